"""Space that measured rays have passed through. Nothing else is ever free.

Each voxel holds a bounded score: rays that pass it raise the score, and rays that end in it or
just before it lower it. Zero, as in every voxel never seen, is not free.
"""

from collections.abc import Collection

import cv2
import numpy as np
from numba import njit

from objectsplat_ros import rigid
from objectsplat_ros.atlas.keyframe import Keyframe
from objectsplat_ros.atlas.tiles import TILE, Tile, group_by_tile, tiles_in_view
from objectsplat_ros.storage.pages import Pages

LAYER = "free"
FREE, HIGHEST, LOWEST = 3, 8, -4
SENSOR_VOTE, STEREO_VOTE = 3, 1  # one depth image frees a voxel; stereo needs three keyframes
SHORT_SIGMAS = 3.0  # a ray stops this far short of its depth
MAX_SIGMA_SHARE = 0.1  # of the depth: a less certain ray clears nothing
RADII = (1, 2, 4, 8)  # pixels around a voxel's centre that must all pass it, by its apparent size


class FreeSpace:
    def __init__(self, pages: Pages, voxel_m: float, max_range_m: float) -> None:
        self._pages, self._voxel_m, self._max_range_m = pages, voxel_m, max_range_m
        self.changed: set[Tile] = set()  # tiles whose free voxels changed; its reader empties it

    def tiles(self) -> list[Tile]:
        return [key[1:] for key in self._pages.keys(LAYER)]

    def drop(self, tiles: Collection[Tile]) -> None:
        for tile in tiles:
            if (LAYER, *tile) in self._pages:
                self._pages.delete((LAYER, *tile))
                self.changed.add(tile)

    def integrate(self, keyframe: Keyframe, only: Collection[Tile] | None = None) -> None:
        """Cast a measured keyframe's rays, through `only` those tiles if given."""
        camera, pose = keyframe.camera, keyframe.world_from_camera
        limits = self._limits(keyframe)
        far_m = min(self._max_range_m, float(limits[-1].max()))
        lens = float(camera.fx), float(camera.fy), float(camera.cx), float(camera.cy)
        vote = SENSOR_VOTE if keyframe.from_sensor else STEREO_VOTE
        camera_from_world = rigid.invert(pose)
        world_from_index = np.diag([self._voxel_m] * 3 + [1.0])
        for tile in tiles_in_view(camera, pose, far_m, TILE * self._voxel_m):
            if only is not None and tile not in only:
                continue
            page = self._pages.get((LAYER, *tile)) or {"scores": np.zeros((TILE,) * 3, np.int8)}
            world_from_index[:3, 3] = (np.array(tile) * TILE + 0.5) * self._voxel_m
            placement = camera_from_world @ world_from_index, self._voxel_m, lens
            written, flipped = _cast(page["scores"], *placement, limits, far_m, vote)
            if written:
                self._pages.put((LAYER, *tile), page)
            if flipped:
                self.changed.add(tile)

    def tile(self, tile: Tile) -> np.ndarray:
        """Which of a tile's voxels [x, y, z] are free."""
        page = self._pages.get((LAYER, *tile))
        return np.zeros((TILE,) * 3, bool) if page is None else page["scores"] >= FREE

    def at(self, points: np.ndarray) -> np.ndarray:
        """Which world points [N, 3] are in free voxels."""
        cells = np.floor(points / self._voxel_m).astype(np.int64)
        free = np.zeros(len(points), bool)
        for tile, rows in group_by_tile(cells // TILE):
            free[rows] = self.tile(tile)[tuple((cells[rows] % TILE).T)]
        return free

    def _limits(self, keyframe: Keyframe) -> np.ndarray:
        """Depth images: how far is clear for each of RADII, then where surface begins and ends."""
        assert keyframe.depth_m is not None and keyframe.sigma_m is not None
        measured = keyframe.usable & (keyframe.depth_m > 0) & np.isfinite(keyframe.depth_m)
        measured &= np.isfinite(keyframe.sigma_m)
        depth_m, sigma_m = (np.where(measured, v, 0) for v in (keyframe.depth_m, keyframe.sigma_m))
        certain = sigma_m < MAX_SIGMA_SHARE * depth_m
        clear_m = (depth_m - SHORT_SIGMAS * sigma_m - self._voxel_m).astype(np.float32)
        images = [cv2.erode(clear_m, np.ones((2 * radius + 1,) * 2, np.uint8)) for radius in RADII]
        images += [depth_m - self._voxel_m / 2, depth_m + sigma_m + 2 * self._voxel_m]
        return np.stack(images, dtype=np.float32) * certain


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _cast(
    scores: np.ndarray,
    camera_from_index: np.ndarray,
    voxel_m: float,
    lens: tuple[float, float, float, float],
    limits: np.ndarray,
    far_m: float,
    vote: int,
) -> tuple[bool, bool]:
    """Update a tile in place. Returns whether any score changed, and whether any crossed FREE."""
    fx, fy, cx, cy = lens
    height, width = limits.shape[1:]
    m = camera_from_index
    written = flipped = False
    for i, j in np.ndindex(TILE, TILE):
        x0 = m[0, 0] * i + m[0, 1] * j + m[0, 3]
        y0 = m[1, 0] * i + m[1, 1] * j + m[1, 3]
        z0 = m[2, 0] * i + m[2, 1] * j + m[2, 3]
        for k in range(TILE):
            z = z0 + m[2, 2] * k
            column = (x0 + m[0, 2] * k) * fx + (cx + 0.5) * z
            row = (y0 + m[1, 2] * k) * fy + (cy + 0.5) * z
            if not (voxel_m < z < far_m and 0 <= column < width * z and 0 <= row < height * z):
                continue
            u, v = min(int(column / z), width - 1), min(int(row / z), height - 1)
            if z > limits[-1, v, u]:
                continue
            level = 0
            while level < len(RADII) - 1 and 2 * RADII[level] * z < voxel_m * max(fx, fy):
                level += 1
            old = new = scores[i, j, k]
            if z < limits[level, v, u]:
                new = min(old + vote, HIGHEST)
            elif z > limits[-2, v, u]:
                new = max(old - 2 * vote, LOWEST)
            scores[i, j, k] = new
            written |= new != old
            flipped |= (new >= FREE) != (old >= FREE)
    return written, flipped
