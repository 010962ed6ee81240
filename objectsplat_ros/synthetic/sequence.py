"""Seeded image sequences of generated rooms, with exact depth and instance ids."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.synthetic import materials, models
from objectsplat_ros.synthetic.building import lay_out
from objectsplat_ros.synthetic.furnishing import Furnisher
from objectsplat_ros.synthetic.motion import MOTIONS, trajectory
from objectsplat_ros.synthetic.render import Exposure, render
from objectsplat_ros.synthetic.scene import Scene
from objectsplat_ros.synthetic.shapes import turn


@dataclass(frozen=True)
class Sequence:
    camera: Pinhole
    world_from_camera: np.ndarray  # [N, 4, 4] float64: true poses of the optical frame, +Z up
    color: np.ndarray  # [N, H, W, 3] uint8 RGB, free of a sensor's flaws
    depth_m: np.ndarray  # [N, H, W] float32 along z at the pixel's centre; 0 = nothing
    ids: np.ndarray  # [N, H, W] int32 instances; 0 = nothing
    names: tuple[str, ...]  # by id
    kinds: tuple[str, ...]  # by id: "wall", "floor", "ceiling" or "object"


def generate(
    seed: int,
    count: int,
    size: tuple[int, int] = (320, 240),
    furniture: Path | None = None,
    device: str = "cpu",
    samples: int = 4,
    motion: str | None = None,
    frames_per_keyframe: float = 1,
) -> Sequence:
    """`count` views of `size` (width, height), spaced like keyframes.

    `furniture` is a file written by `models.convert`, `samples` the light paths to a pixel, and
    `motion` one of `MOTIONS`. Where nothing can be circled, an orbit becomes a hand-held walk.
    """
    if motion is not None and motion not in MOTIONS:
        raise ValueError(f"motion is {motion!r}, and must be one of {', '.join(MOTIONS)}")
    rng = np.random.default_rng(seed)
    scene, camera = random_scene(rng, furniture), random_lens(rng, *size)
    poses = trajectory(
        rng, scene, motion or materials.choose(rng, MOTIONS), count, frames_per_keyframe
    )
    exposure = Exposure(rng, frames_per_keyframe)
    shape = (count, camera.height, camera.width)
    color = np.empty((*shape, 3), np.uint8)
    depth_m, ids = np.empty(shape, np.float32), np.empty(shape, np.int32)
    for k, view in enumerate(render(scene, camera, poses, samples, device)):
        color[k], depth_m[k], ids[k] = exposure.develop(view[0]), view[1], view[2]
    world_from_scene = np.eye(4)
    world_from_scene[:3, :3] = turn(rng.uniform(0, 2 * np.pi))
    world_from_scene[:3, 3] = rng.uniform((-5, -5, -2), (5, 5, 1))
    return Sequence(camera, world_from_scene @ poses, color, depth_m, ids, scene.names, scene.kinds)


def random_scene(rng: Generator, furniture: Path | None = None) -> Scene:
    columns, rows = ((1, 1), (1, 1), (2, 1), (2, 1), (1, 2), (2, 2), (3, 1))[rng.integers(7)]
    widths, depths = (2.8 + 4.2 * rng.random(n) ** 1.4 for n in (columns, rows))
    if columns * rows == 1 and rng.random() < 0.3:
        widths, depths = rng.uniform(6, 12, (2, 1))  # a hall
    elif columns > 1 and rng.random() < 0.35:
        widths[1] = rng.uniform(1.4, 2.3)  # a corridor
        depths[0] += rng.uniform(0, 4)
    builder, rooms = lay_out(rng, widths, depths)
    furnisher = Furnisher(builder, rng, models.load(furniture) if furniture else ())
    fullness = rng.uniform(0.05, 0.4) if rng.random() < 0.2 else rng.uniform(0.5, 1.3)
    for room in rooms:
        furnisher.furnish(room, fullness * min(1, 7 / room.area_m2**0.5))
    return builder.finish(materials.texels(rng))


def random_lens(rng: Generator, width: int, height: int) -> Pinhole:
    fx = width / 2 / np.tan(np.radians(rng.triangular(50, 65, 105)) / 2)
    cx, cy = (0.5 + rng.uniform(-0.04, 0.04, 2)) * (width, height) - 0.5
    return Pinhole(
        width, height, float(fx), float(fx * rng.uniform(0.96, 1.04)), float(cx), float(cy)
    )
