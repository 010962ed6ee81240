"""Turns a room into regions as the mapper meets them, with our stereo's holes and errors."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import cKDTree

from objectsplat_ros.core.keyframe import Keyframe, PosedImage
from objectsplat_ros.core.transfer import CPU, indices
from objectsplat_ros.depth.stereo import Stereo, load_stereo
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.map.region import Region
from objectsplat_ros.quicksplat.gradients import shrunk
from objectsplat_ros.quicksplat.grid import Grid
from objectsplat_ros.quicksplat.loop import with_context
from objectsplat_ros.settings.mapping import MapSettings
from objectsplat_ros.settings.reconstruction import StereoSettings
from objectsplat_ros.synthetic.flaws import degrade, mistime, perturb
from objectsplat_ros.training.region_samples import VOXEL_M, RegionSample, stored_view, to_records
from objectsplat_ros.training.rooms import Room
from objectsplat_ros.training.truth import BAND

POINT_LIMITS = (1000, 150_000)
OLDER_VIEWS = 4
ROUGHNESS = 1.0, 3.0  # of the poses; the roughest are like those of a hand-held camera's tracker
_MAP = MapSettings(voxel_m=VOXEL_M, memory_mb=4096)


def flawed(room: Room, rng: np.random.Generator, roughness: float = 1.0) -> list[PosedImage]:
    """As a real camera and a real localiser would give them."""
    colors = degrade(room.color, room.world_from_camera, rng)
    poses = perturb(mistime(room.world_from_camera, rng), rng, roughness)
    usable = np.ones(room.depth_m.shape[1:], bool)
    return [
        PosedImage(number, number, room.camera, pose, pose, color, usable)
        for number, (color, pose) in enumerate(zip(colors, poses, strict=True))
    ]


def run_stereo(stereo: Stereo, images: list[PosedImage]) -> list[Keyframe]:
    """In the order in which they come, so some may come twice."""
    return [keyframe for image in images for keyframe in stereo.add(image)] + stereo.flush()


def _true_keyframes(room: Room) -> list[Keyframe]:
    sigma_m = np.full(room.depth_m.shape[1:], 0.005, np.float32)
    views = zip(room.color, room.world_from_camera, room.depth_m, strict=True)
    return [replace(stored_view(room.camera, *view, sigma_m), from_sensor=True) for view in views]


def _points(batch: list[Keyframe], layers: Layers) -> np.ndarray:
    """POINT records of what the keyframes see."""
    region = Region(batch, layers, _MAP.max_range_m)
    return to_records(with_context(region.points, indices(region.covers(region.points.cell))))


def _band(surface: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells near a surface, and the index of the point nearest to each."""
    grid = Grid.of(torch.from_numpy(surface["cell"].astype(np.int64)))
    for _ in range(BAND):
        grid = grid.dilated()
    cells = grid.cells.numpy().astype(np.int32)
    return cells, cKDTree(surface["position"] / VOXEL_M).query(cells + 0.5)[1].astype(np.int32)


def write_regions(
    folder: Path, settings: StereoSettings, weights: str, seed: int, path: Path
) -> None:
    """Regions are named after their room, so that a held-out room's regions are held out."""
    finished = folder / f"{path.stem}.done"
    if finished.exists():
        return
    rng = np.random.default_rng([seed, int(path.stem)])
    room = Room.load(path).mirrored()
    truths = _true_keyframes(room)
    images = flawed(room, rng, rng.uniform(*ROUGHNESS))
    latest = run_stereo(load_stereo(settings, weights, CPU), images)
    keyframes = list({keyframe.number: keyframe for keyframe in latest}.values())
    measured, true = Layers(_MAP, CPU), Layers(_MAP, CPU)
    start = 0
    while start < len(keyframes):
        numbers = list(range(len(keyframes)))[start : start + rng.choice([4, 6, 8, 8])]
        for number in numbers:
            for layers, keyframe in ((measured, keyframes[number]), (true, truths[number])):
                layers.tsdf.integrate(
                    replace(keyframe, far_m=min(keyframe.far_m, _MAP.max_range_m))
                )
        batch = [keyframes[number] for number in numbers]
        points, surface = _points(batch, measured), _points(batch, true)
        if all(POINT_LIMITS[0] < len(part) < POINT_LIMITS[1] for part in (points, surface)):
            chosen = [*numbers, *rng.permutation(start)[:OLDER_VIEWS]]
            views, true_views = ([shrunk(all_[n]) for n in chosen] for all_ in (keyframes, truths))
            sample = RegionSample(points, views, surface, true_views, *_band(surface))
            sample.save(folder / f"{path.stem}-{start:04d}.npz")
        start += len(numbers)
    finished.touch()
