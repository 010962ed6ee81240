"""Measured depth, averaged over keyframes, and the surface points that it supports."""

from collections.abc import Collection, Iterable

import numpy as np
from numba import njit

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import TILE, Tile
from objectsplat_ros.map.fusion import COLOR, DISTANCE, SQUARE, WEIGHT
from objectsplat_ros.map.pages import Pages
from objectsplat_ros.splat.records import POINT
from objectsplat_ros.surface.volume import Scan, Volume

MAX_PIXEL_WEIGHT = 4.0
MAX_WEIGHT = 32.0  # bounded, so that the map can change its mind
MIN_POINT_WEIGHT = 0.1
MAX_SIGMA_VOXELS = 3.0
SENSOR_SURVIVAL, STEREO_SURVIVAL = 0.4, 0.7  # a stereo ray is more often wrong


class Evidence:
    def __init__(self, pages: Pages, voxel_m: float, max_range_m: float = 8.0) -> None:
        self.voxel_m, self.max_range_m = voxel_m, max_range_m
        self.volume = Volume(pages, "evidence", voxel_m, MAX_WEIGHT)

    def integrate(self, keyframe: Keyframe, only: Collection[Tile] | None = None) -> None:
        """Add a measured keyframe, to `only` those tiles if given."""
        assert keyframe.depth_m is not None and keyframe.sigma_m is not None
        depth_m, sigma_m = keyframe.depth_m * keyframe.usable, keyframe.sigma_m
        weight = np.minimum((self.voxel_m / np.maximum(sigma_m, 1e-6)) ** 2, MAX_PIXEL_WEIGHT)
        far_m = max(self.max_range_m, keyframe.far_m)
        weight *= (sigma_m <= MAX_SIGMA_VOXELS * self.voxel_m) & (depth_m <= far_m)
        color = keyframe.color * np.float32(np.exp(-keyframe.log_gain) / 255)
        survival = SENSOR_SURVIVAL if keyframe.from_sensor else STEREO_SURVIVAL
        pose = keyframe.world_from_camera
        scan = Scan(keyframe.camera, pose, depth_m, sigma_m, weight, color, survival)
        self.volume.integrate(scan, far_m, only)

    def points(self, tiles: Iterable[Tile] | None = None) -> np.ndarray:
        """One POINT for each voxel that the zero level passes through, in some tiles or in all."""
        parts = [np.empty((0, 14))]
        for tile in self.volume.tiles() if tiles is None else tiles:
            if tile in self.volume:
                part = _zero_level(self.volume.window(tile), self.voxel_m, MIN_POINT_WEIGHT)
                part[:, :3] += np.array(tile) * TILE
                parts.append(part)
        rows = np.concatenate(parts)
        points = np.empty(len(rows), POINT)
        points["cell"] = rows[:, :3]
        points["position"] = (rows[:, :3] + 0.5 + rows[:, 3:6]) * self.voxel_m
        points["normal"], points["color"] = rows[:, 6:9], rows[:, 9:12].clip(0, 1)
        points["weight"], points["spread_m"] = rows[:, 12], rows[:, 13]
        return points

    def is_free(self, positions: np.ndarray) -> np.ndarray:
        """Which positions the measurements confidently put in front of a surface."""
        voxels = self.volume.at(positions)
        in_front = (voxels[:, WEIGHT] > 2) & (voxels[:, DISTANCE] > 1.5 * self.voxel_m)
        return in_front | (voxels[:, WEIGHT] < -1)


@njit(cache=True, nogil=True, error_model="numpy")
def _zero_level(window: np.ndarray, voxel_m: float, min_weight: float) -> np.ndarray:
    """Rows of cell, offset from its centre in voxels, normal, colour, weight and spread.

    Of two neighbours with opposite signs, the one nearer to zero holds the surface.
    """
    side = len(window) - 2
    rows = np.empty((side**3, 14))
    gradient = np.empty(3)
    count = 0
    for x, y, z in np.ndindex(side, side, side):
        i, j, k = x + 1, y + 1, z + 1
        if window[i, j, k, WEIGHT] < min_weight:
            continue
        here = window[i, j, k, DISTANCE]
        crossed = False
        for axis in range(3):
            rise, steps, steepest = 0.0, 0, 0.0
            for sign in (-1, 1):
                a, b, c = i + sign * (axis == 0), j + sign * (axis == 1), k + sign * (axis == 2)
                if window[a, b, c, WEIGHT] <= 0:
                    continue
                there = window[a, b, c, DISTANCE]
                rise += sign * (there - here)
                steps += 1
                if (here < 0) != (there < 0) and abs(there - here) < 4 * voxel_m:
                    crossed |= abs(here) < abs(there) or (here == -there and here < 0)
                    if abs(there - here) > abs(steepest):
                        steepest = sign * (there - here)
            gradient[axis] = rise / max(steps, 1)
            if abs(gradient[axis]) < abs(steepest) / 2:  # a thin sheet rises on both sides
                gradient[axis] = steepest
        if not crossed:
            continue
        length = np.sqrt(gradient[0] ** 2 + gradient[1] ** 2 + gradient[2] ** 2)
        rows[count, 0], rows[count, 1], rows[count, 2] = x, y, z
        for axis in range(3):
            rows[count, 3 + axis] = min(max(-here * gradient[axis] / length**2, -0.499), 0.499)
            rows[count, 6 + axis] = gradient[axis] / length
            rows[count, 9 + axis] = window[i, j, k, COLOR + axis]
        rows[count, 12] = window[i, j, k, WEIGHT]
        rows[count, 13] = np.sqrt(max(window[i, j, k, SQUARE] - here**2, 0.0))
        count += 1
    return rows[:count].copy()
