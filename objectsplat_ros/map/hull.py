"""Space that may hold something thin: the visual hull of what stereo's depth does not explain.

One such pixel says only that something lies somewhere on its ray. A voxel that shows in them from
most sides is where it lies.
"""

from collections.abc import Collection

import numpy as np
from numba import njit

from objectsplat_ros.core import rigid
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import TILE, Tile, tiles_in_view
from objectsplat_ros.map.fusion import transform
from objectsplat_ros.map.pages import Pages
from objectsplat_ros.map.tile_layer import ScoreLayer

LAYER = "hull"
SUSPECT = 6  # the score from which a voxel is in the hull
LIMIT = 48
RESOLVED_PX = 3.0  # a voxel that looks smaller than this shows nothing thin
STEEPEST = 0.25  # from further above, a board is broad, and stereo finds it or the ground's absence
VOTE = 3.0  # of a keyframe at the range where voxels are just resolved; nearer ones have more
AGAINST = 2  # a view that shows nothing there weighs this much more


class Hull(ScoreLayer):
    def __init__(self, pages: Pages, voxel_m: float) -> None:
        super().__init__(LAYER, pages)
        self._voxel_m = voxel_m

    def integrate(self, keyframe: Keyframe, only: Collection[Tile] | None = None) -> None:
        assert keyframe.depth_m is not None
        camera, pose, voxel_m = keyframe.camera, keyframe.world_from_camera, self._voxel_m
        far_m = camera.fx * voxel_m / RESOLVED_PX
        measured = keyframe.usable & np.isfinite(keyframe.depth_m)
        depth_m = np.where(measured, keyframe.depth_m, 0).astype(np.float32)
        marked = np.zeros_like(measured) if keyframe.unexplained is None else keyframe.unexplained
        lens = float(camera.fx), float(camera.fy), float(camera.cx), float(camera.cy)
        world_from_cell = np.diag([voxel_m] * 3 + [1.0])
        for tile in tiles_in_view(camera, pose, min(far_m, float(depth_m.max())), TILE * voxel_m):
            if only is not None and tile not in only:
                continue
            if keyframe.unexplained is None and tile not in self:
                continue
            world_from_cell[:3, 3] = (np.multiply(tile, TILE) + 0.5) * voxel_m
            scores, view = self.scores(tile), rigid.invert(pose) @ world_from_cell
            written, flipped = _vote(scores, view, lens, pose[2, :3].copy(), depth_m, marked, far_m)
            if written:
                self._pages.put((LAYER, *tile), {"scores": scores})
            if flipped:
                self.changed.add(tile)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _vote(
    scores: np.ndarray,
    camera_from_index: np.ndarray,
    lens: tuple[float, float, float, float],
    up: np.ndarray,
    depth_m: np.ndarray,
    marked: np.ndarray,
    far_m: float,
) -> tuple[bool, bool]:
    """Update a tile in place. Returns whether any score changed, and whether the hull did."""
    fx, fy, cx, cy = lens
    height, width = depth_m.shape
    written = flipped = False
    for i, j, k in np.ndindex(TILE, TILE, TILE):
        x, y, z = transform(camera_from_index, i, j, k)
        if not far_m / 40 < z < far_m:
            continue
        column, row = x / z * fx + cx + 0.5, y / z * fy + cy + 0.5
        if not (0 <= column < width and 0 <= row < height) or z > depth_m[int(row), int(column)]:
            continue
        old, vote = scores[i, j, k], int(VOTE * min(far_m / z, 4.0))
        if not marked[int(row), int(column)]:
            new = max(old - AGAINST * vote, -LIMIT)
        elif x * up[0] + y * up[1] + z * up[2] > -STEEPEST * z:
            new = min(old + vote, LIMIT)
        else:
            continue
        scores[i, j, k] = new
        written |= new != old
        flipped |= (new >= SUSPECT) != (old >= SUSPECT)
    return written, flipped
