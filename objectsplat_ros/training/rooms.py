"""Training sequences on disk: posed colour with true depth, generated or from a bag."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import get_worker_info

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.errors import UserError

SIZE = (320, 240)  # of a room's images
VALIDATION_EVERY = 25  # every 25th room is held out
PER_LISTING = 1024  # files that are drawn before the folder is read again


@dataclass(frozen=True)
class Room:
    camera: Pinhole
    world_from_camera: np.ndarray  # [N, 4, 4]
    color: np.ndarray  # [N, H, W, 3] uint8
    depth_m: np.ndarray  # [N, H, W] float16, 0 = unknown
    parts: np.ndarray  # [N, H, W] int8 index into the prior's PARTS; -1 = unknown

    def save(self, path: Path) -> None:
        arrays = vars(self) | {"camera": np.array(astuple(self.camera))}
        save_arrays(path, arrays | {"depth_m": self.depth_m.astype(np.float16)})

    def mirrored(self) -> "Room":
        camera = replace(self.camera, cx=self.camera.width - 1 - self.camera.cx)
        mirror = np.diag([-1.0, 1, 1, 1])
        images = (each[:, :, ::-1].copy() for each in (self.color, self.depth_m, self.parts))
        return Room(camera, mirror @ self.world_from_camera @ mirror, *images)

    @staticmethod
    def load(path: Path) -> "Room":
        with np.load(path) as file:
            camera = pinhole_of(file["camera"])
            images = file["color"], file["depth_m"], file["parts"]
            return Room(camera, file["world_from_camera"], *images)


def pinhole_of(values: np.ndarray) -> Pinhole:
    width, height, *lens = values.tolist()
    return Pinhole(int(width), int(height), *lens)


def save_arrays(path: Path, arrays: dict) -> None:
    """Atomic, so that training can read a folder that is still being filled."""
    partial = path.with_suffix(".partial")
    with open(partial, "wb") as file:
        np.savez(file, **arrays)
    partial.replace(path)


def numbered(folder: Path, number: int) -> Path:
    return folder / f"{number:08d}.npz"


def listed(folder: Path) -> list[Path]:
    """Files whose names start with their room's number."""
    return sorted(folder.glob("[0-9]" * 8 + "*.npz"))


def split(folder: Path, held_out: bool) -> list[Path]:
    paths = [p for p in listed(folder) if (int(p.name[:8]) % VALIDATION_EVERY == 0) == held_out]
    if not paths:
        purpose = "validate" if held_out else "train"
        raise UserError(
            f"{folder} has nothing to {purpose} on. Add rooms with `objectsplat train`."
        )
    return paths


def endless_paths(
    folder: Path, seed: tuple[int, ...], held_out: bool
) -> Iterator[tuple[Path, np.random.Generator]]:
    """Files at random, including those added meanwhile, with this data worker's generator."""
    worker = get_worker_info()
    rng = np.random.default_rng([*seed, worker.id if worker else 0])
    while True:
        paths = split(folder, held_out)
        for index in rng.permutation(len(paths))[:PER_LISTING]:
            yield paths[index], rng


def batches(
    folder: Path,
    names: Sequence[str],
    size: int,
    seed: tuple[int, ...],
    held_out: bool,
    device: torch.device,
) -> Iterator[list[torch.Tensor]]:
    """The named arrays of `size` files at a time, stacked, as floats."""
    paths = endless_paths(folder, seed, held_out)
    while True:
        samples = []
        for path, _ in islice(paths, size):
            with np.load(path) as file:
                samples.append([file[name] for name in names])
        parts = zip(*samples, strict=True)
        yield [torch.from_numpy(np.stack(part)).to(device).float() for part in parts]
