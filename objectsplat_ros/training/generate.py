"""Fills a folder with generated training rooms."""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import cv2
import torch
from tqdm import tqdm

from objectsplat_ros.synthetic.models import convert
from objectsplat_ros.synthetic.sequence import generate
from objectsplat_ros.training.rooms import SIZE, Room, numbered

LIGHT_PATHS = {"cpu": 2, "cuda": 6}  # for each pixel


def one_thread(_worker: int = 0) -> None:
    """Workers fill the cores by their number."""
    cv2.setNumThreads(0)
    torch.set_num_threads(1)


def in_parallel(job: Callable, items: Sequence, workers: int, name: str) -> None:
    # Spawned, because neither CUDA nor Numba's threads survive a fork.
    with ProcessPoolExecutor(max(1, workers), get_context("spawn"), one_thread) as pool:
        for _ in tqdm(pool.map(job, items), name, len(items), disable=None):
            pass


def converted_furniture(catalogue: Path | None, out: Path) -> Path | None:
    """OUT/furniture.npz, which may also be carried over from another machine."""
    packed = out / "furniture.npz"
    if catalogue:
        convert(packed, catalogue)
    return packed if packed.exists() else None


def write_generated(
    folder: Path, views: int, furniture: Path | None, device: str, seed: int
) -> None:
    path = numbered(folder, seed)
    if not path.exists():
        made = generate(seed, views, SIZE, furniture, device, LIGHT_PATHS[device])
        Room(made.camera, made.world_from_camera, made.color, made.depth_m).save(path)
