"""Fills a folder with generated training rooms."""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torch
from tqdm import tqdm

from objectsplat_ros.depth.prior import PARTS
from objectsplat_ros.synthetic.models import convert
from objectsplat_ros.synthetic.sequence import Sequence as Rendered
from objectsplat_ros.synthetic.sequence import generate
from objectsplat_ros.training.rooms import SIZE, Room, numbered

LIGHT_PATHS = {"cpu": 1, "cuda": 6}  # for each pixel
STILLS, STILL_SIZE, STILLS_PER_KEYFRAME = 3, (280, 210), 1 / 12
FIRST_STILLS = 5_000_000  # so that the later stages meet rooms that the prior has not seen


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
    """A sequence of keyframes, for stereo."""
    _write(folder, seed, views, SIZE, furniture, device, 1)


def write_stills(folder: Path, furniture: Path | None, device: str, seed: int) -> None:
    """A few views far apart. The prior learns more from another room than from another view."""
    _write(folder, FIRST_STILLS + seed, STILLS, STILL_SIZE, furniture, device, STILLS_PER_KEYFRAME)


def _write(
    folder: Path,
    seed: int,
    views: int,
    size: tuple[int, int],
    furniture: Path | None,
    device: str,
    views_per_keyframe: float,
) -> None:
    path = numbered(folder, seed)
    if not path.exists():
        motion = None if seed % 3 else "wheeled"  # which makes half of all rooms a robot's
        effort = furniture, device, LIGHT_PATHS[device]
        room_of(generate(seed, views, size, *effort, motion, views_per_keyframe)).save(path)


def room_of(made: Rendered) -> Room:
    names = ["floor" if name == "rug" else name for name in made.names]
    parts = np.array([PARTS.index(name) if name in PARTS else 0 for name in names], np.int8)
    return Room(made.camera, made.world_from_camera, made.color, made.depth_m, parts[made.ids])
