"""Signed distance to the nearest surfel, and whether anything is known about each point."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import cKDTree

from objectsplat_ros.core.tiles import TILE, as_tiles, group_by_tile, tile_array
from objectsplat_ros.errors import UserError
from objectsplat_ros.map.edits import Edits
from objectsplat_ros.map.free_space import FreeSpace
from objectsplat_ros.map.records import normals_of

MAX_POINTS = 2_000_000
GROUP = 4  # points are answered in cubes of this many tiles, so only a part of the map is loaded
DISC_VOXELS = 0.71  # the radius at which neighbouring surfels leave no gap
KNOWN_VOXELS = 1.5  # this near to measured surface a point is known, though no ray has cleared it


def box_points(low: ArrayLike, high: ArrayLike, step_m: float) -> tuple[np.ndarray, tuple]:
    """Points low + step * (i, j, k) up to `high`, z varying fastest, and their count by axis."""
    low, high = np.asarray(low, float), np.asarray(high, float)
    if not (np.isfinite([*low, *high, step_m]).all() and step_m > 0 and (high >= low).all()):
        raise UserError("The box is not valid: give finite corners, min <= max, and a step over 0.")
    steps = np.minimum(high - low, MAX_POINTS * step_m) / step_m
    shape = tuple(int(count + 1e-6) + 1 for count in steps)
    _check_count(math.prod(shape))
    return low + step_m * np.indices(shape).reshape(3, -1).T, shape


def _check_count(count: int) -> None:
    if count > MAX_POINTS:
        raise UserError(
            f"More than {MAX_POINTS:,} points were asked for: use a larger step or split them."
        )


class Distances:
    def __init__(self, anchors: Edits, free: FreeSpace, max_m: float) -> None:
        self._anchors, self._free = anchors, free
        self._voxel_m, self.max_m = anchors.store.voxel_m, max_m

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Distance [N], unit gradient [N, 3] and known [N] at world points [N, 3].

        With no surface in range, the gradient is zero and the distance is the cap in free space
        and zero elsewhere.
        """
        _check_count(len(points))
        if not np.isfinite(points).all():
            raise UserError("A point is NaN or infinite: ask for finite points only.")
        distance_m, known = np.zeros(len(points), np.float32), np.zeros(len(points), bool)
        gradient = np.zeros((len(points), 3), np.float32)
        tile_m = TILE * self._voxel_m
        tiles = tile_array(self._anchors.store.tiles() + self._free.tiles())
        reach = self.max_m / tile_m + 0.75  # from a tile's centre; surfels stray a little
        mapped = cKDTree(np.unique(tiles, axis=0) + 0.5)
        apart = mapped.query(points / tile_m, p=np.inf, distance_upper_bound=reach)[0]
        near = np.flatnonzero(np.isfinite(apart))
        for _, members in group_by_tile((points[near] // (GROUP * tile_m)).astype(np.int64)):
            rows = near[members]
            group = points[rows]
            low, high = group.min(axis=0) / tile_m - reach, group.max(axis=0) / tile_m + reach
            around = mapped.data[((mapped.data > low) & (mapped.data < high)).all(axis=1)]
            anchors = self._anchors.records(as_tiles(np.floor(around).astype(int)))
            distance_m[rows], gradient[rows], known[rows] = self._measure(group, anchors)
        return distance_m, gradient, known

    def _measure(self, points: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, ...]:
        free = self._free.at(points)
        distance_m, gradient, known = self.max_m * free, np.zeros_like(points), free.copy()
        radius_m = DISC_VOXELS * self._voxel_m
        tree = cKDTree(anchors["position"], 32, compact_nodes=False, balanced_tree=False)
        nearest = tree.query(points, distance_upper_bound=self.max_m + radius_m, workers=-1)[1]
        found = nearest < len(anchors)
        nearest, free = nearest[found], free[found]

        normals, offsets = normals_of(anchors)[nearest], points[found] - tree.data[nearest]
        above = (offsets * normals).sum(axis=1, keepdims=True)
        aside = offsets - above * normals
        aside_m = np.linalg.norm(aside, axis=1, keepdims=True)
        past_rim = 1 - radius_m / np.maximum(aside_m, radius_m)
        away = above * normals + past_rim * aside
        length = np.linalg.norm(away, axis=1)
        sign = np.where(free | (above[:, 0] >= 0), 1, -1)
        distance_m[found] = sign * np.minimum(length, self.max_m)
        direction = away * (sign / np.maximum(length, 1e-9))[:, None]
        gradient[found] = np.where(length[:, None] > 1e-9, direction, normals)
        # Out beyond its rim, a surfel cannot tell which side of the surface a point is on.
        faced = (aside_m <= radius_m + np.abs(above))[:, 0]
        near = faced & (length < KNOWN_VOXELS * self._voxel_m)
        known[found] |= near & ~anchors["completed"][nearest]
        return distance_m, gradient, known
