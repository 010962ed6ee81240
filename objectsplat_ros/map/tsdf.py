"""Measured depth, averaged over keyframes in a truncated signed distance field."""

import math

import numpy as np
import torch

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.points import Points
from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.map import fusion
from objectsplat_ros.map.blocks import ACROSS, BLOCK, VOXELS, BlockLayer, Only
from objectsplat_ros.map.fusion import BEHIND, CHANNELS, DEPTH, DISTANCE, SLANT, WEIGHT
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.map.packing import Arrays
from objectsplat_ros.map.view_box import VISIT, ViewBox
from objectsplat_ros.map.zero_level import SIDES, zero_level

LAYER = "tsdf"
SENSOR_SURVIVAL, STEREO_SURVIVAL = 0.4, 0.7  # a stereo ray is more often wrong
BEYOND_VOXELS = 6  # how far behind the furthest depth voxels are updated


class Tsdf(BlockLayer):
    """Distances are positive in free space, and measured to each pixel's tangent plane."""

    def __init__(self, memory: Memory, voxel_m: float) -> None:
        super().__init__(LAYER, memory, (VOXELS, CHANNELS), torch.float32)
        self.voxel_m = voxel_m

    def integrate(self, keyframe: Keyframe, only: Only = None) -> None:
        voxel_m, far_m = self.voxel_m, keyframe.far_m + BEYOND_VOXELS * self.voxel_m
        box = ViewBox(keyframe, far_m, voxel_m)
        pixels = fusion.pixels_of(keyframe, box.lens, voxel_m)
        fusion.mark_surface(box.marks, pixels, box.voxel_from_camera, box.lens, voxel_m)
        box.mark_reached(pixels[DEPTH].addcdiv(pixels[BEHIND], pixels[SLANT]), VISIT)
        blocks = box.open(self, only)
        view = pixels, keyframe.color, box.camera_from_voxel, box.lens, voxel_m, far_m
        survival = SENSOR_SURVIVAL if keyframe.from_sensor else STEREO_SURVIVAL
        fusion.fuse(self.pool, blocks, *view, math.exp(-keyframe.log_gain) / 255, survival)

    def points(self, tiles: list[Tile]) -> Points:
        """One for each voxel of these tiles that the zero level passes through."""
        blocks = self.blocks_of(tiles)
        slots = self.find((blocks[:, None] + SIDES).reshape(-1, 3)).reshape(-1, len(SIDES))
        tables = upload(blocks, self.device, np.int32), upload(slots, self.device)
        return zero_level(self.pool, *tables, self.voxel_m)

    def is_free(self, cells: torch.Tensor) -> torch.Tensor:
        """Which cells the measurements confidently put in front of a surface."""
        blocks, within = np.divmod(download(cells), BLOCK)
        slots = self.find(blocks)
        if not (slots >= 0).any():
            return torch.zeros(len(cells), dtype=torch.bool, device=self.device)
        index = upload(slots * np.int64(VOXELS) + within @ (BLOCK**2, BLOCK, 1), self.device)
        voxels = self.pool.view(-1, CHANNELS).index_select(0, index.clamp(min=0))
        in_front = (voxels[:, WEIGHT] > 2) & (voxels[:, DISTANCE] > 1.5 * self.voxel_m)
        return (in_front | (voxels[:, WEIGHT] < -1)) & (index >= 0)

    def is_sound(self, tile: Tile, page: Arrays) -> bool:
        slots, blocks = page["slots"], page["blocks"]
        layout = slots.dtype, slots.shape, blocks.dtype, blocks.shape[1:]
        wanted = np.int16, (ACROSS,) * 3, np.float32, (BLOCK,) * 3 + (CHANNELS,)
        return bool(layout == wanted and slots.max() < len(blocks))

    def _to_page(self, rows: np.ndarray, filled: np.ndarray) -> Arrays:
        slots = np.where(filled, filled.cumsum() - 1, -1).astype(np.int16).reshape((ACROSS,) * 3)
        return {"slots": slots, "blocks": rows.reshape(-1, BLOCK, BLOCK, BLOCK, CHANNELS).copy()}

    def _from_page(self, page: Arrays) -> tuple[np.ndarray, np.ndarray]:
        slots = page["slots"].ravel()
        return page["blocks"][slots[slots >= 0]].reshape(-1, VOXELS, CHANNELS), slots >= 0
