"""A reference view and its sources, with the flaws of a real camera and a real localiser."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from torch.utils.data import IterableDataset

from objectsplat_ros.stereo.sources import choose_sources, rig_arrays
from objectsplat_ros.synthetic.flaws import degrade, perturb
from objectsplat_ros.training.rooms import Room, endless_paths

SOURCES = 5
SAMPLES_PER_LOAD = 8  # spreads the cost of degrading a room
POOL = 96  # samples are shuffled through this many, so that a batch mixes rooms
MIRROR = np.diag([-1.0, 1, 1, 1])


def mirrored(room: Room) -> Room:
    camera = replace(room.camera, cx=room.camera.width - 1 - room.camera.cx)
    poses = MIRROR @ room.world_from_camera @ MIRROR
    return Room(camera, poses, room.color[:, :, ::-1], room.depth_m[:, :, ::-1])


def restyled(color: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same views in other colours and under another tone curve."""
    saturation = rng.choice([0.0, rng.uniform(0.4, 1.6), 1.0], p=[0.05, 0.55, 0.4])
    mix = saturation * np.eye(3) + (1 - saturation) / 3
    if rng.random() < 0.3:
        mix = mix[rng.permutation(3)]
    curve = np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.3))
    black, white = rng.uniform(-0.1, 0.1), rng.uniform(0.85, 1.2)
    table = np.clip(255 * (black + (white - black) * curve), 0, 255).astype(np.uint8)
    stacked = np.ascontiguousarray(color).reshape(-1, *color.shape[2:])
    return cv2.LUT(cv2.transform(stacked, mix), table).reshape(color.shape)


def draw_sample(room: Room, rng: np.random.Generator) -> dict[str, np.ndarray] | None:
    """None where the drawn view has too little depth, or no parallax."""
    count = len(room.color)
    index = int(rng.integers(count))
    depth = room.depth_m[index].astype(np.float32)
    known = depth[::8, ::8][depth[::8, ::8] > 0]
    if len(known) < 100:
        return None
    nearest, typical = np.percentile(known, [2, 50])
    poses = perturb(room.world_from_camera, rng)
    heading, delay = rng.choice([1, -1], p=[0.7, 0.3]), rng.integers(0, 7)
    others = np.flatnonzero(
        ((np.arange(count) - index) * heading <= delay) & (rng.random(count) < 0.85)
    )
    relative = np.linalg.inv(poses[others]) @ poses[index]
    wanted = SOURCES if rng.random() < 0.75 else int(rng.integers(1, SOURCES))
    chosen = choose_sources(room.camera, relative, typical * np.exp(rng.normal(0, 0.3)), wanted)
    if not chosen:
        return None

    views = np.array([index, *others[chosen]])
    slots = np.arange(SOURCES) % len(chosen)
    near = nearest * np.exp(rng.uniform(np.log(0.35), 0))
    sample = rig_arrays(room.camera, poses[index], relative[chosen][slots], near)
    sample["present"][len(chosen) :] = 0
    if rng.random() < 0.05:  # some SLAM frames know nothing of gravity
        direction = rng.normal(size=3)
        sample["up"][:] = direction / np.linalg.norm(direction)
    sample["color"] = room.color[views[[0, *(slots + 1)]]]
    sample["depth"] = (depth / near).astype(np.float32)
    sample["near_m"] = np.array(near, np.float32)
    return sample


class StereoSamples(IterableDataset):
    def __init__(self, folder: Path, seed: tuple[int, ...], held_out: bool = False) -> None:
        self._source = folder, seed, held_out

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        pool: list[dict[str, np.ndarray]] = []
        for path, rng in endless_paths(*self._source):
            room = Room.load(path)
            room = mirrored(room) if rng.random() < 0.5 else room
            color = degrade(restyled(room.color, rng), room.world_from_camera, rng)
            samples = (
                draw_sample(replace(room, color=color), rng) for _ in range(SAMPLES_PER_LOAD)
            )
            pool += [sample for sample in samples if sample is not None]
            while len(pool) > POOL:
                yield pool.pop(rng.integers(len(pool)))
