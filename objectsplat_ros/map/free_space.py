"""Space that measured rays have passed through. Nothing else is ever free.

Each voxel holds a bounded score: rays that pass it raise the score, and rays that end in it or
just before it lower it. Zero, as in every voxel never seen, is not free.
"""

import numpy as np
import torch

from objectsplat_ros.core.images import erode
from objectsplat_ros.core.kernels import Array, Floats, Kernel, groups, lanes, real, transform
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import TILE, group_by_tile
from objectsplat_ros.core.transfer import upload
from objectsplat_ros.map.blocks import VOXELS, Only, ScoreLayer
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.map.view_box import CREATE, ViewBox, pixel_of, voxel_of

LAYER = "free"
FREE, HIGHEST, LOWEST = 3, 8, -4
SENSOR_VOTE, STEREO_VOTE = 3, 1  # one depth image frees a voxel; stereo needs three keyframes
SHORT_SIGMAS = 3.0  # a ray stops this far short of its depth
MAX_SIGMA_SHARE = 0.03  # of the depth: a less certain ray clears nothing
FAR_VOXELS = 60  # from this depth on, that share grows as the error of a good match does
BEYOND_VOXELS = 6  # how far behind the furthest depth voxels are updated
RADII = (1, 2, 4, 8)  # pixels around a voxel's centre that must all pass it, by its apparent size


class FreeSpace(ScoreLayer):
    def __init__(self, memory: Memory, voxel_m: float) -> None:
        super().__init__(LAYER, memory)
        self._voxel_m = voxel_m

    def integrate(self, keyframe: Keyframe, only: Only = None) -> None:
        voxel_m, limits = self._voxel_m, self._limits(keyframe)
        far_m = keyframe.far_m + BEYOND_VOXELS * voxel_m
        box = ViewBox(keyframe, far_m, voxel_m)
        box.mark_reached(limits[-1], CREATE)
        blocks, vote = box.open(self, only), SENSOR_VOTE if keyframe.from_sensor else STEREO_VOTE
        view = box.camera_from_voxel, box.lens, voxel_m, keyframe.far_m, far_m
        _cast(self.pool, blocks, limits, *view, vote)

    def close(self, blocks: np.ndarray, voxels: torch.Tensor) -> None:
        """Voxels [N, VOXELS] of blocks in which rays ended, though others passed the centre."""
        slots = self.open(blocks, np.zeros(len(blocks), bool), None)
        _close(self.pool, upload(slots, self.device), voxels)

    def at(self, points: np.ndarray) -> np.ndarray:
        """Which world points [N, 3] are in free voxels."""
        cells = np.floor(points / self._voxel_m).astype(np.int64)
        free = np.zeros(len(points), bool)
        for tile, rows in group_by_tile(cells // TILE):
            free[rows] = self.scores(tile)[tuple((cells[rows] % TILE).T)] >= FREE
        return free

    def _limits(self, keyframe: Keyframe) -> torch.Tensor:
        """Depth images: how far is clear for each of RADII, then where surface begins and ends."""
        depth_m, sigma_m, voxel_m = keyframe.depth_m, keyframe.sigma_m, self._voxel_m
        farness = (depth_m / (FAR_VOXELS * voxel_m)).clamp_(min=1)
        certain = sigma_m < MAX_SIGMA_SHARE * farness * depth_m
        clear_m, images = depth_m - SHORT_SIGMAS * sigma_m - voxel_m, []
        for growth in np.diff(RADII, prepend=0).tolist():
            images.append(clear_m := erode(clear_m, growth))
        images += [depth_m - voxel_m / 2, depth_m + sigma_m + 2 * voxel_m]
        return torch.stack(images).mul_(certain.float())


@Kernel
def _cast(
    pool: Array,
    blocks: Array,
    limits: Array,
    camera_from_voxel: Floats,
    lens: Floats,
    voxel_m: float,
    range_m: float,
    far_m: float,
    vote: int,
) -> None:
    size_px = voxel_m * max(lens[0], lens[1]) / 2.0  # half a voxel, from 1 m
    for row in groups(len(blocks)):
        scores = pool[blocks[row, 3]]
        for index in lanes(VOXELS):
            i, j, k = voxel_of(blocks, row, index)
            x, y, z = transform(camera_from_voxel, i, j, k)
            seen, v, u = pixel_of(x, y, z, lens, limits.shape[1], limits.shape[2])
            if not (seen and voxel_m < z < far_m) or z > limits[len(RADII) + 1, v, u]:
                continue
            level = 0
            for step in range(len(RADII) - 1):
                level += real(RADII[step]) * z < size_px
            if z < min(limits[level, v, u], range_m):
                scores[index] = min(scores[index] + vote, HIGHEST)
            elif z > limits[len(RADII), v, u]:
                scores[index] = max(scores[index] - 2 * vote, LOWEST)


@Kernel
def _close(pool: Array, slots: Array, voxels: Array) -> None:
    for row in groups(len(slots)):
        if slots[row] >= 0:
            scores = pool[slots[row]]
            for index in lanes(VOXELS):
                if voxels[row, index]:
                    scores[index] = min(scores[index], FREE - 1)
