"""Turns a room into regions as the mapper meets them, with our stereo's holes and errors."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import cKDTree

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.depth.refiner import DepthRefiner
from objectsplat_ros.depth.stereo import Stereo
from objectsplat_ros.map.pages import Pages
from objectsplat_ros.map.tsdf import Evidence
from objectsplat_ros.quicksplat.gradients import shrunk
from objectsplat_ros.quicksplat.grid import Grid
from objectsplat_ros.quicksplat.update import Region
from objectsplat_ros.settings.reconstruction import StereoSettings
from objectsplat_ros.synthetic.flaws import degrade, perturb
from objectsplat_ros.training.region_samples import VOXEL_M, RegionSample
from objectsplat_ros.training.rooms import Room
from objectsplat_ros.training.truth import BAND
from objectsplat_ros.weights import load_weights

POINT_LIMITS = (1000, 150_000)
OLDER_VIEWS = 4


def true_keyframes(room: Room) -> list[Keyframe]:
    usable = np.ones(room.depth_m.shape[1:], bool)
    sigma_m = np.full(usable.shape, 0.005, np.float32)
    depths = room.depth_m.astype(np.float32)
    return [
        Keyframe(number, number, room.camera, color, usable, pose, pose, depth_m, sigma_m, True)
        for number, (color, pose, depth_m) in enumerate(
            zip(room.color, room.world_from_camera, depths, strict=True)
        )
    ]


def flawed(truths: list[Keyframe], rng: np.random.Generator) -> list[Keyframe]:
    """As a real camera and a real localiser would give them."""
    poses = np.stack([truth.world_from_camera for truth in truths])
    colors = degrade(np.stack([truth.color for truth in truths]), poses, rng)
    return [
        replace(truth, color=color, odom_from_camera=pose, world_from_camera=pose)
        for truth, color, pose in zip(truths, colors, perturb(poses, rng), strict=True)
    ]


def run_stereo(stereo: Stereo, keyframes: list[Keyframe]) -> list[Keyframe]:
    done = [new for each in keyframes for new in stereo.add(replace(each, from_sensor=False))]
    return done + stereo.flush()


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
    truths = true_keyframes(Room.load(path))
    stereo = Stereo(settings, load_weights(DepthRefiner(), "doubt", weights))
    keyframes = run_stereo(stereo, flawed(truths, rng))
    evidence, true_evidence = (Evidence(Pages(1 << 32), VOXEL_M) for _ in range(2))
    start = 0
    while start < len(keyframes):
        numbers = list(range(len(keyframes)))[start : start + rng.choice([4, 6, 8, 8])]
        for number in numbers:
            evidence.integrate(keyframes[number])
            true_evidence.integrate(truths[number])
        batch = [keyframes[number] for number in numbers]
        points, surface = (Region(batch, source).points for source in (evidence, true_evidence))
        if all(POINT_LIMITS[0] < len(part) < POINT_LIMITS[1] for part in (points, surface)):
            chosen = [*numbers, *rng.permutation(start)[:OLDER_VIEWS]]
            views, true_views = ([shrunk(all_[n]) for n in chosen] for all_ in (keyframes, truths))
            sample = RegionSample(points, views, surface, true_views, *_band(surface))
            sample.save(folder / f"{path.stem}-{start:04d}.npz")
        start += len(numbers)
    finished.touch()
