"""The true surface and instances, prepared once to score any number of maps against."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.evaluation.linking import link_segments
from objectsplat_ros.evaluation.thinning import Thinner
from objectsplat_ros.sensors.registration import resize_nearest

NEAR_M, FAR_M = 0.1, 5.0
MAX_PIXELS = 80_000


@dataclass(frozen=True)
class TrueView:
    """A posed image, on the pixels that are judged. Make one with `true_view`."""

    camera: Pinhole
    map_from_camera: np.ndarray
    depth_m: np.ndarray | None  # along z; None where the truth is a cloud
    numbers: np.ndarray | None = None  # instance masks; 0 = unknown
    base_from_camera: np.ndarray | None = None  # where the robot's base is, if TF has one

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """Map-frame directions [N, 3], of unit depth, through the pixels of a boolean image."""
        return self.camera.rays()[pixels] @ self.map_from_camera[:3, :3].T


def pixel_stride(camera: Pinhole) -> int:
    return max(2, math.ceil(math.sqrt(camera.width * camera.height / MAX_PIXELS)))


def judged_pixels(camera: Pinhole, image: np.ndarray) -> np.ndarray:
    """From an image that covers the camera's view at any resolution."""
    stride = pixel_stride(camera)
    return resize_nearest(image, camera)[::stride, ::stride].copy()


def true_view(
    camera: Pinhole,
    map_from_camera: np.ndarray,
    depth_m: np.ndarray | None,
    numbers: np.ndarray | None = None,
) -> TrueView:
    """Keeps every second row and column, or fewer of an image larger than 640x480."""
    stride = pixel_stride(camera)
    size = (math.ceil(side / stride) for side in (camera.width, camera.height))
    lens = (value / stride for value in (camera.fx, camera.fy, camera.cx, camera.cy))
    return TrueView(
        Pinhole(*size, *lens),  # type: ignore[arg-type]
        map_from_camera,
        None if depth_m is None else judged_pixels(camera, depth_m),
        None if numbers is None else judged_pixels(camera, numbers),
    )


def build_tree(points: np.ndarray) -> cKDTree:
    return cKDTree(points, leafsize=32, balanced_tree=False)


@dataclass(frozen=True)
class Truth:
    views: Sequence[TrueView]  # their depth is 0 wherever it is not judged
    points: np.ndarray  # [N, 3] the thinned surface
    ids: np.ndarray  # [N] the instance of each point; 0 = unknown
    far_m: float

    @cached_property
    def tree(self) -> cKDTree:
        return build_tree(self.points)


def prepare_truth(
    views: Sequence[TrueView], stable_ids: bool = False, far_m: float = FAR_M
) -> Truth:
    """From views with depth. Unless `stable_ids`, mask numbers mean nothing outside their view."""
    judged, thinner, observations, segments = [], Thinner(columns=4), [], 0
    # A cell takes the instance of its first point, so views that have masks go first.
    for view in sorted(views, key=lambda view: view.numbers is None):
        assert view.depth_m is not None
        valid = (view.depth_m > NEAR_M) & (view.depth_m < far_m)
        judged.append(replace(view, depth_m=np.where(valid, view.depth_m, 0)))
        points = view.map_from_camera[:3, 3] + view.rays(valid) * view.depth_m[valid, None]
        numbers = np.zeros(len(points), np.int64)
        if view.numbers is not None:
            numbers = view.numbers[valid].astype(np.int64).clip(0)
        if not stable_ids and numbers.any():
            rank = np.searchsorted(np.union1d(numbers, 0), numbers)
            numbers = np.where(rank > 0, rank + segments, 0)
            segments += int(rank.max())
        cells, rows = thinner.add(np.column_stack([points, numbers]))
        if (masked := rows[:, 3] > 0).any():
            observations.append((cells[masked], rows[masked, 3].astype(np.uint32)))
    rows = thinner.rows()
    points, ids = rows[:, :3].copy(), rows[:, 3].astype(np.int64)
    if observations and not stable_ids:
        ids = link_segments(observations, segments)[ids]
    return Truth(judged, points, ids, far_m)
