"""Floor, ceiling and walls from geometry, since blank surfaces give a segmenter no outline.

The world's z axis is taken to point up, as it does in ROS.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.planes import level_planes, upright_planes
from objectsplat_ros.objectgs.association import commonest
from objectsplat_ros.objectgs.visibility import Shapes, Visible

ROLES = ("wall", "floor", "ceiling")
MIN_AREA_M2 = 0.3
_MIN_LEVEL_AREA_M2 = 0.6
MIN_WALL_HEIGHT_M = 0.8
_THICKNESS_M = 0.05  # on either side
_MIN_COSINE = 0.8


@dataclass(frozen=True)
class Plane:
    role: str  # "wall", "floor" or "ceiling"
    normal: np.ndarray
    members: np.ndarray  # indices into the visible anchors


def room_planes(visible: Visible, keyframe: Keyframe) -> list[Plane]:
    """The view's large level or upright planes that bound the room, unlike a table or a shelf."""
    shapes, voxel_m = visible.shapes, visible.anchors.voxel_m
    points, heights_m = shapes.positions, shapes.heights_m
    planes = []
    for normal, members in _aligned_planes(shapes, keyframe.world_from_camera[:3, :3], voxel_m):
        level_m = float(np.median(points[members, 2]))
        if normal[2] == 0:
            if _is_wall(points[members], normal, shapes.depth_m, keyframe):
                planes.append(Plane("wall", normal, members))
        elif len(members) * voxel_m**2 >= _MIN_LEVEL_AREA_M2:
            beyond = np.count_nonzero((level_m - heights_m) * normal[2] > 0.25)
            if beyond < 0.2 * len(members):
                planes.append(Plane("floor" if normal[2] > 0 else "ceiling", normal, members))
    return planes


def main_label(plane: Plane, labels: np.ndarray, heights_m: np.ndarray) -> int:
    """The id that is the plane itself, not a rug, picture or door on it; 0 if there is none."""
    members = plane.members
    if plane.role == "wall":
        members = members[heights_m[members] >= np.quantile(heights_m[members], 0.8)]
    best = commonest(labels[members][labels[members] > 0])
    mostly_on_it = np.sum(labels[plane.members] == best) > np.sum(labels == best) / 2
    return best if mostly_on_it else 0


def _aligned_planes(
    shapes: Shapes, turn: np.ndarray, voxel_m: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Normals, and the anchors that lie on each plane and face its way."""
    points, normals, thickness_m = shapes.positions, shapes.normals, max(_THICKNESS_M, voxel_m)
    local = points @ turn.astype(np.float32)
    inverse = 1 / local[:, 2]
    slack = (
        thickness_m * inverse / np.maximum(abs(np.sum(points * normals, axis=1)), 4 * thickness_m)
    )
    rays, rise = local * inverse[:, None], abs(normals[:, 2])
    candidates = []
    for find, lying in ((level_planes, rise > _MIN_COSINE), (upright_planes, rise < 0.6)):
        found = find(rays[lying], inverse[lying], slack[lying], turn[2])
        for plane in found @ turn.T:
            normal, away_m = (-plane / np.linalg.norm(plane)).round(6), 1 / np.linalg.norm(plane)
            on = (abs(points @ normal + away_m) < thickness_m) & (normals @ normal > _MIN_COSINE)
            candidates.append((normal, on))
    left = np.ones(len(points), bool)
    for normal, on in sorted(candidates, key=lambda pair: -np.count_nonzero(pair[1])):
        if len(members := np.flatnonzero(on & left)) >= max(MIN_AREA_M2 / voxel_m**2, 12):
            left[members] = False
            yield normal, members


def _is_wall(points: np.ndarray, normal: np.ndarray, depth_m: np.ndarray, view: Keyframe) -> bool:
    """One can see over furniture, but not over a wall."""
    low_m, high_m = np.quantile(points[:, 2], (0.02, 0.98))
    if high_m - low_m < MIN_WALL_HEIGHT_M:
        return False
    above = points[points[:, 2] >= high_m] + (0, 0, 0.2) - 0.15 * normal
    above = above @ view.world_from_camera[:3, :3]
    rows, columns, inside = view.camera.project(above)
    return bool(np.mean(inside & (depth_m[rows, columns] > above[:, 2])) < 0.5)
