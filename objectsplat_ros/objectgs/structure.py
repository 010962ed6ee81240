"""Floor, ceiling and walls from geometry, since blank surfaces give a segmenter no outline.

The world's z axis is taken to point up, as it does in ROS.
"""

from dataclasses import dataclass

import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.objectgs.association import commonest
from objectsplat_ros.objectgs.visibility import Sighting

MIN_AREA_M2 = 0.3
_MIN_LEVEL_AREA_M2 = 0.6
_MIN_WALL_HEIGHT_M = 0.8
_THICKNESS_M = 0.05  # on either side
_MIN_COSINE = 0.8
_MAX_PLANES = 14
_SAMPLES, _GUESSES = 1000, 40


@dataclass(frozen=True)
class Plane:
    role: str  # "wall", "floor" or "ceiling"
    normal: np.ndarray
    members: np.ndarray  # indices into the sighting


def find_planes(
    anchors: np.ndarray, sighting: Sighting, keyframe: Keyframe, voxel_m: float
) -> list[Plane]:
    """The view's large level or upright planes that bound the room, unlike a table or a shelf."""
    eye = keyframe.world_from_camera[:3, 3]
    points = (anchors["position"][sighting.index] - eye).astype(np.float32)
    heights_m = anchors["position"][:, 2] - eye[2]
    planes = []
    for normal, members in _aligned_planes(points, sighting.normals, voxel_m):
        level_m = float(np.median(points[members, 2]))
        if normal[2] == 0:
            if _is_wall(points[members] + eye, normal, sighting, keyframe):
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
    points: np.ndarray, normals: np.ndarray, voxel_m: float
) -> list[tuple[np.ndarray, np.ndarray]]:
    """RANSAC in which each anchor, with its normal snapped to gravity, proposes a plane."""
    rng = np.random.default_rng(0)
    snapped = np.where(abs(normals[:, 2:]) > 0.7, (0, 0, 1), (1, 1, 0)) * normals
    snapped = (snapped / np.linalg.norm(snapped, axis=1, keepdims=True)).astype(np.float32)
    left = np.flatnonzero(np.sum(snapped * normals, axis=1) > _MIN_COSINE)
    needed = max(MIN_AREA_M2 / voxel_m**2, 12)
    planes: list[tuple[np.ndarray, np.ndarray]] = []

    def on(index: np.ndarray, normal: np.ndarray, offset_m: np.ndarray) -> np.ndarray:
        near = abs(points[index] @ normal.T - offset_m) < max(_THICKNESS_M, voxel_m)
        return near & (snapped[index] @ normal.T > _MIN_COSINE)

    while len(left) >= needed and len(planes) < _MAX_PLANES:
        sample = rng.permutation(left)[:_SAMPLES]
        seeds = sample[:_GUESSES]
        offsets_m = np.sum(points[seeds] * snapped[seeds], axis=1)
        best = on(sample, snapped[seeds], offsets_m).sum(axis=0).argmax()
        normal = snapped[seeds[best]]
        inside = on(left, normal, offsets_m[best])
        for _ in range(2):
            normal = _refit(points[left[inside]], normal)
            inside = on(left, normal, np.median(points[left[inside]] @ normal))
            if not inside.any():
                return planes
        if inside.sum() < needed:
            break
        planes.append((normal, left[inside]))
        left = left[~inside]
    return planes


def _refit(points: np.ndarray, normal: np.ndarray) -> np.ndarray:
    if normal[2] != 0 or len(points) < 3:
        return normal
    thinnest = np.append(np.linalg.eigh(np.cov(points[:, :2].T))[1][:, 0], 0)
    cosine = thinnest @ normal
    return thinnest * np.sign(cosine) if abs(cosine) > _MIN_COSINE else normal


def _is_wall(points: np.ndarray, normal: np.ndarray, sighting: Sighting, view: Keyframe) -> bool:
    """One can see over furniture, but not over a wall."""
    low_m, high_m = np.quantile(points[:, 2], (0.02, 0.98))
    if high_m - low_m < _MIN_WALL_HEIGHT_M:
        return False
    above = points[points[:, 2] >= high_m] + (0, 0, 0.2) - 0.15 * normal
    above = rigid.apply(rigid.invert(view.world_from_camera), above)
    rows, columns, inside = view.camera.project(above)
    return bool(np.mean(inside & (sighting.depth_m[rows, columns] > above[:, 2])) < 0.5)
