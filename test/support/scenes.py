"""Boxes in a box room, rendered exactly: the smallest scene with known geometry and ids."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Frame

CAMERA = Pinhole(128, 96, 100.0, 102.0, 62.0, 48.5)
WALLS, FLOOR, CEILING = (1, 2, 3, 4), 5, 6  # walls at low x, high x, low y, high y
_NOISE = np.random.default_rng(0).uniform(-1, 1, (32, 32, 32))


@dataclass(frozen=True)
class Box:
    low: tuple
    high: tuple
    id: int = 0


ROOM = Box((-2.01, -1.51, 0.01), (2.01, 1.51, 2.41))


@dataclass(frozen=True)
class Scene:
    """+Z is up. No face of the default scene lies on a 4 cm grid."""

    room: Box = ROOM
    boxes: tuple = (
        Box((0.81, -0.71, 0.01), (1.41, -0.21, 0.71), 7),
        Box((0.91, 0.31, 0.01), (1.31, 0.81, 1.01), 8),
    )
    textured: bool = True


def look_at(eye, target, up=(0, 0, 1)):
    """world_from_camera of an optical frame at `eye`."""
    forward = np.subtract(target, eye, dtype=float)
    right = np.cross(forward, up)
    axes = np.stack([right, np.cross(forward, right), forward], axis=1)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = axes / np.linalg.norm(axes, axis=0), eye
    return pose


def render(scene, camera, world_from_camera):
    """Colour [H, W, 3] uint8, depth [H, W] float32 and true ids [H, W] uint32."""
    eye = world_from_camera[:3, 3]
    rays = camera.rays() @ world_from_camera[:3, :3].T
    rays[rays == 0] = 1e-12

    def crossings(box):
        return np.stack([(box.low - eye) / rays, (box.high - eye) / rays])

    exits = crossings(scene.room).max(axis=0)
    depth, axis = exits.min(axis=-1), exits.argmin(axis=-1)
    ids = 1 + 2 * axis + (np.take_along_axis(rays, axis[..., None], -1)[..., 0] > 0)
    for box in scene.boxes:
        both = crossings(box)
        enter, leave = both.min(axis=0).max(axis=-1), both.max(axis=0).min(axis=-1)
        hit = (enter > 0) & (enter < leave) & (enter < depth)
        depth[hit], ids[hit] = enter[hit], box.id
    color = 0.55 + 0.2 * np.sin(ids[..., None] * np.array([1.3, 2.9, 4.7]))
    if scene.textured:
        points = np.moveaxis(eye + rays * depth[..., None], -1, 0)
        for cell_m in (0.37, 0.16, 0.07):
            noise = map_coordinates(_NOISE, points / cell_m, order=1, mode="grid-wrap")
            color = color + 0.17 * noise[..., None]
    color = np.rint(255 * color.clip(0, 1)).astype(np.uint8)
    return color, depth.astype(np.float32), ids.astype(np.uint32)


def frame(scene, camera, world_from_camera, stamp_ns, depth=True):
    color, depth_m, _ = render(scene, camera, world_from_camera)
    depth_m = depth_m if depth else None
    return Frame(stamp_ns, "map", camera, color, world_from_camera, np.eye(4), depth_m)


def true_ids(scene, camera, world_from_camera):
    return render(scene, camera, world_from_camera)[2]


def distance_m(scene, points):
    """Unsigned distance from world points [N, 3] to the nearest surface."""
    distances = []
    for box in (scene.room, *scene.boxes):
        beyond = np.maximum(box.low - points, points - box.high)
        outside = np.linalg.norm(np.maximum(beyond, 0), axis=1)
        distances.append(outside - np.minimum(beyond.max(axis=1), 0))
    return np.min(distances, axis=0)
