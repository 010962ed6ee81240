"""The blocks around a keyframe's view, and which of them its rays reach."""

import numpy as np
import torch
from torch.nn.functional import pad

from objectsplat_ros.core import rigid
from objectsplat_ros.core.images import lens_of
from objectsplat_ros.core.kernels import (
    Array,
    Floats,
    Kernel,
    floats,
    floor,
    inline,
    real,
    threads,
    transform,
)
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import box_of_view
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.map.blocks import BLOCK, BlockLayer, Only

VISIT, CREATE = 1, 2  # a block's mark: update it if it exists, or make it if it does not
PATCH = 8  # pixels that are skipped together where no ray reaches


class ViewBox:
    """Kernels count voxels from its corner, so float32 is exact anywhere in the map."""

    def __init__(self, keyframe: Keyframe, far_m: float, voxel_m: float) -> None:
        pose, self._far_m, self._voxel_m = keyframe.world_from_camera, far_m, voxel_m
        self.low, high = box_of_view(keyframe.camera, pose, far_m, BLOCK * voxel_m)
        shape = (high - self.low + 1).tolist()
        self.marks = torch.zeros(shape, dtype=torch.uint8, device=keyframe.device)
        world_from_voxel = np.diag([voxel_m] * 3 + [1.0])
        world_from_voxel[:3, 3] = (self.low * BLOCK + 0.5) * voxel_m
        camera_from_voxel = rigid.invert(pose) @ world_from_voxel
        self.lens = lens_of(keyframe.camera)
        self.camera_from_voxel = floats(camera_from_voxel[:3])  # of a voxel's centre, by its index
        # The floor of this gives the index of the voxel that holds a point.
        self.voxel_from_camera = floats(
            pose[:3] / voxel_m - np.outer(self.low * BLOCK, (0, 0, 0, 1))
        )

    def mark_reached(self, depth_m: torch.Tensor, mark: int) -> None:
        """The blocks with any voxel that may lie on a ray before this depth."""
        height, width = depth_m.shape
        rows = pad(depth_m, (0, -width % PATCH, 0, -height % PATCH)).unflatten(0, (-1, PATCH))
        furthest_m = rows.amax(1).unflatten(1, (-1, PATCH)).amax(2).clamp_(max=self._far_m)
        radius_m = 0.87 * (BLOCK - 1) * self._voxel_m
        _mark_reached(self.marks, furthest_m, self.camera_from_voxel, self.lens, radius_m, mark)

    def marked(self) -> tuple[np.ndarray, np.ndarray]:
        """On the host: the marked blocks [N, 3], and which of them are to be created."""
        marks = download(self.marks)
        chosen = np.flatnonzero(marks)
        blocks = np.column_stack(np.unravel_index(chosen, marks.shape))
        return blocks + self.low, marks.take(chosen) == CREATE

    def open(self, layer: BlockLayer, only: Only) -> torch.Tensor:
        """The table of the marked blocks that the layer has by now."""
        blocks, create = self.marked()
        slots = layer.open(blocks, create, only)
        return self.table(blocks[slots >= 0], slots[slots >= 0])

    def table(self, blocks: np.ndarray, slots: np.ndarray) -> torch.Tensor:
        """[N, 4] for kernels: each block's index within the box, and its slot."""
        return upload(np.column_stack([blocks - self.low, slots]), self.marks.device, np.int32)


@inline
def voxel_of(blocks: Array, row: int, voxel: int) -> tuple[float, float, float]:
    """The index within the box of a voxel of one row of a table."""
    x, y, z = np.int32(voxel >> 6), np.int32(voxel >> 3 & 7), np.int32(voxel & 7)
    i, j, k = real(blocks[row, 0]), real(blocks[row, 1]), real(blocks[row, 2])
    return 8.0 * i + real(x), 8.0 * j + real(y), 8.0 * k + real(z)


@inline
def pixel_of(x: float, y: float, z: float, lens: Floats, height: int, width: int) -> tuple:
    """Whether a point of the camera's frame is in the image, and its row and column there."""
    column, row = x / z * lens[0] + lens[2] + 0.5, y / z * lens[1] + lens[3] + 0.5
    seen = (z > 1e-6) & (column >= 0.0) & (column < real(width)) & (row >= 0.0)
    seen &= row < real(height)
    return seen, np.uint32(row if seen else 0.0), np.uint32(column if seen else 0.0)


@inline
def block_at(marks: Array, x: int, y: int, z: int) -> tuple:
    """Whether a voxel is in the box, and the index of its block."""
    i, j, k = np.uint32(x >> 3), np.uint32(y >> 3), np.uint32(z >> 3)
    return (i < marks.shape[0]) & (j < marks.shape[1]) & (k < marks.shape[2]), (i, j, k)


@inline
def _patches(
    middle: float, radius: float, near: float, far: float, focal: float, centre: float
) -> tuple:
    """Along one axis of the image, the first and the last that a ball may cover."""
    low = min((middle - radius) / near, (middle - radius) / far) * focal + centre + 0.5
    high = max((middle + radius) / near, (middle + radius) / far) * focal + centre + 0.5
    return floor(max(low, 0.0) / real(PATCH)), floor(high / real(PATCH))


@Kernel
def _mark_reached(
    marks: Array,
    furthest_m: Array,
    camera_from_voxel: Floats,
    lens: Floats,
    radius: float,
    mark: int,
) -> None:
    size_y, size_z = marks.shape[1], marks.shape[2]
    for block in threads(marks.size):
        i, j, k = block // (size_y * size_z), block // size_z % size_y, block % size_z
        middle = real(8 * i) + 3.5, real(8 * j) + 3.5, real(8 * k) + 3.5
        x, y, z = transform(camera_from_voxel, middle[0], middle[1], middle[2])
        if z < -radius or marks[i, j, k] >= mark:
            continue
        near, far = max(z - radius, 1e-3), z + radius + 1e-3
        left, right = _patches(x, radius, near, far, lens[0], lens[2])
        top, bottom = _patches(y, radius, near, far, lens[1], lens[3])
        reached = False
        for row in range(top, min(bottom + 1, furthest_m.shape[0])):
            for column in range(left, min(right + 1, furthest_m.shape[1])):
                reached |= furthest_m[row, column] > near
            if reached:
                marks[i, j, k] = mark
                break
