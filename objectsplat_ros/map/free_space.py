"""Space that measured rays have passed through. Nothing else is ever free.

Each voxel holds a bounded score: rays that pass it raise the score, and rays that end in it or
just before it lower it. Zero, as in every voxel never seen, is not free.
"""

from collections.abc import Collection

import cv2
import numpy as np
from numba import njit

from objectsplat_ros.core import rigid
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import TILE, Tile, group_by_tile, tiles_in_view
from objectsplat_ros.map.fusion import transform
from objectsplat_ros.map.pages import Pages
from objectsplat_ros.map.tile_layer import ScoreLayer

LAYER = "free"
FREE, HIGHEST, LOWEST = 3, 8, -4
SENSOR_VOTE, STEREO_VOTE = 3, 1  # one depth image frees a voxel; stereo needs three keyframes
SHORT_SIGMAS = 3.0  # a ray stops this far short of its depth
MAX_SIGMA_SHARE = 0.03  # of the depth: a less certain ray clears nothing
FAR_VOXELS = 60  # from this depth on, that share grows as the error of a good match does
RADII = (1, 2, 4, 8)  # pixels around a voxel's centre that must all pass it, by its apparent size
BLOCK = 8  # voxels, and pixels, that are skipped together where no ray reaches

Lens = tuple[float, float, float, float]  # fx, fy, cx, cy


class FreeSpace(ScoreLayer):
    def __init__(self, pages: Pages, voxel_m: float, max_range_m: float) -> None:
        super().__init__(LAYER, pages)
        self._voxel_m, self._max_range_m = voxel_m, max_range_m

    def integrate(self, keyframe: Keyframe, only: Collection[Tile] | None = None) -> None:
        """Cast a measured keyframe's rays, through `only` those tiles if given."""
        camera, pose = keyframe.camera, keyframe.world_from_camera
        limits = self._limits(keyframe)
        far_m = min(self._max_range_m, float(limits[-1].max()))
        lens = float(camera.fx), float(camera.fy), float(camera.cx), float(camera.cy)
        vote = SENSOR_VOTE if keyframe.from_sensor else STEREO_VOTE
        world_from_cell = np.diag([self._voxel_m] * 3 + [1.0])
        world_from_cell[:3, 3] = self._voxel_m / 2
        view = rigid.invert(pose) @ world_from_cell, self._voxel_m, lens
        furthest = cv2.dilate(limits[-1], np.ones((BLOCK, BLOCK), np.uint8), anchor=(0, 0))
        furthest = np.minimum(furthest[::BLOCK, ::BLOCK], np.float32(far_m))
        for tile in tiles_in_view(camera, pose, far_m, TILE * self._voxel_m):
            if only is not None and tile not in only:
                continue
            scores = self.scores(tile)
            written, flipped = _cast(scores, tile, *view, limits, furthest, far_m, vote)
            if written:
                self._pages.put((LAYER, *tile), {"scores": scores})
            if flipped:
                self.changed.add(tile)

    def close(self, cells: np.ndarray, only: Collection[Tile] | None = None) -> None:
        """Voxels [N, 3] in which rays ended, as on a table top, though others passed the centre."""
        for tile, rows in group_by_tile(cells // TILE):
            scores, where = self.scores(tile), tuple((cells[rows] % TILE).T)
            if (only is None or tile in only) and (scores[where] >= FREE).any():
                scores[where] = np.minimum(scores[where], FREE - 1)
                self._pages.put((LAYER, *tile), {"scores": scores})
                self.changed.add(tile)

    def at(self, points: np.ndarray) -> np.ndarray:
        """Which world points [N, 3] are in free voxels."""
        cells = np.floor(points / self._voxel_m).astype(np.int64)
        free = np.zeros(len(points), bool)
        for tile, rows in group_by_tile(cells // TILE):
            free[rows] = self.scores(tile)[tuple((cells[rows] % TILE).T)] >= FREE
        return free

    def _limits(self, keyframe: Keyframe) -> np.ndarray:
        """Depth images: how far is clear for each of RADII, then where surface begins and ends."""
        assert keyframe.depth_m is not None and keyframe.sigma_m is not None
        measured = keyframe.usable & (keyframe.depth_m > 0) & np.isfinite(keyframe.depth_m)
        measured &= np.isfinite(keyframe.sigma_m)
        depth_m, sigma_m = (np.where(measured, v, 0) for v in (keyframe.depth_m, keyframe.sigma_m))
        farness = np.maximum(depth_m / (FAR_VOXELS * self._voxel_m), 1)
        certain = sigma_m < MAX_SIGMA_SHARE * farness * depth_m
        clear_m = (depth_m - SHORT_SIGMAS * sigma_m - self._voxel_m).astype(np.float32)
        images = [cv2.erode(clear_m, np.ones((2 * radius + 1,) * 2, np.uint8)) for radius in RADII]
        images += [depth_m - self._voxel_m / 2, depth_m + sigma_m + 2 * self._voxel_m]
        return np.stack(images, dtype=np.float32) * certain


@njit(cache=True, nogil=True, error_model="numpy")
def _reached(
    centre: tuple[float, float, float], radius: float, lens: Lens, furthest: np.ndarray
) -> bool:
    """Whether any ray may get as far as a ball in the camera frame."""
    fx, fy, cx, cy = lens
    x, y, z = centre
    if z < -radius:
        return False
    near, far = max(z - radius, 1e-3), z + radius + 1e-3
    left = min((x - radius) / near, (x - radius) / far) * fx + cx + 0.5
    right = max((x + radius) / near, (x + radius) / far) * fx + cx + 0.5
    top = min((y - radius) / near, (y - radius) / far) * fy + cy + 0.5
    bottom = max((y + radius) / near, (y + radius) / far) * fy + cy + 0.5
    for row in range(int(max(top, 0) / BLOCK), min(int(bottom // BLOCK) + 1, furthest.shape[0])):
        for column in range(
            int(max(left, 0) / BLOCK), min(int(right // BLOCK) + 1, furthest.shape[1])
        ):
            if furthest[row, column] > near:
                return True
    return False


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _cast(
    scores: np.ndarray,
    tile: Tile,
    camera_from_cell: np.ndarray,
    voxel_m: float,
    lens: Lens,
    limits: np.ndarray,
    furthest: np.ndarray,
    far_m: float,
    vote: int,
) -> tuple[bool, bool]:
    """Update a tile in place. Returns whether any score changed, and whether any state did."""
    fx, fy, cx, cy = lens
    height, width = limits.shape[1:]
    x0, y0, z0 = tile[0] * TILE, tile[1] * TILE, tile[2] * TILE
    across, middle = TILE // BLOCK, (BLOCK - 1) / 2
    written = flipped = False
    for block in np.ndindex(across, across, across):
        a, b, c = block[0] * BLOCK, block[1] * BLOCK, block[2] * BLOCK
        centre = transform(camera_from_cell, x0 + a + middle, y0 + b + middle, z0 + c + middle)
        if not _reached(centre, 1.74 * middle * voxel_m, lens, furthest):
            continue
        for i in range(a, a + BLOCK):
            for j in range(b, b + BLOCK):
                for k in range(c, c + BLOCK):
                    x, y, z = transform(camera_from_cell, x0 + i, y0 + j, z0 + k)
                    column, row = x / z * fx + cx + 0.5, y / z * fy + cy + 0.5
                    if not (voxel_m < z < far_m and 0 <= column < width and 0 <= row < height):
                        continue
                    u, v = np.uint64(column), np.uint64(row)
                    if z > limits[-1, v, u]:
                        continue
                    level = 0
                    for radius in RADII[:-1]:
                        level += 2 * radius * z < voxel_m * max(fx, fy)
                    old = new = scores[i, j, k]
                    if z < limits[level, v, u]:
                        new = min(old + vote, HIGHEST)
                    elif z > limits[-2, v, u]:
                        new = max(old - 2 * vote, LOWEST)
                    scores[i, j, k] = new
                    written |= new != old
                    flipped |= (new >= FREE) != (old >= FREE) or (new == LOWEST) != (old == LOWEST)
    return written, flipped
