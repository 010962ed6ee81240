"""Where measured rays ended: how many keyframes saw each voxel, when, and at what height."""

import numpy as np
import torch

from objectsplat_ros.core.images import along, rays_of
from objectsplat_ros.core.kernels import (
    Array,
    Floats,
    Kernel,
    accumulate,
    floor,
    groups,
    inline,
    lanes,
    real,
    transform,
)
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import TILE, Tile, in_cells
from objectsplat_ros.core.transfer import upload
from objectsplat_ros.map.blocks import ACROSS, BLOCK, VOXELS, BlockLayer, Only, in_blocks
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.map.packing import Arrays
from objectsplat_ros.map.view_box import CREATE, ViewBox, block_at

LAYER = "hits"
HIT = np.dtype(
    [
        ("index", "<u2"),  # (x * TILE + y) * TILE + z within the tile, increasing
        ("views", "u1"),  # keyframes that saw surface here; one depth image counts as SENSOR_VIEWS
        ("level_views", "u1"),  # the same for those to which it may have been ground
        ("through", "u1"),  # keyframes that expected ground here, and saw through it
        ("last", "<u4"),  # the number of the newest
        ("weight", "<f4"),
        ("height_m", "<f4"),  # the weighted mean, in the world frame
    ]
)
SENSOR_VIEWS = 2
MAX_SIGMA_VOXELS = 3.0
MAX_STRIDE_VOXELS = 5.0  # ground between two rows of pixels that are further apart was not seen
MEMORY = 16.0  # keyframes' worth of weight, so that a height can change

# On the device, a voxel has HIT's other fields as floats.
_FIELDS = (HIT.names or ())[1:]
_VIEWS, _LEVEL_VIEWS, _THROUGH, _LAST, _WEIGHT, _HEIGHT = range(len(_FIELDS))
# HIT's index of each voxel of each of a tile's blocks, and the other way round.
_INDEX = in_blocks(np.arange(TILE**3))
_PLACE = _INDEX.argsort(axis=None)


class Hits(BlockLayer):
    def __init__(self, memory: Memory, voxel_m: float) -> None:
        super().__init__(LAYER, memory, (len(_FIELDS), VOXELS), torch.float32)
        self._voxel_m = voxel_m

    def tile(self, tile: Tile) -> np.ndarray:
        """HIT records, on the host."""
        page = self.page(tile)
        return np.empty(0, HIT) if page is None else page["hits"]

    def integrate(self, keyframe: Keyframe, only: Only = None) -> tuple[np.ndarray, torch.Tensor]:
        """Returns blocks [N, 3], and their voxels in which its rays ended and earlier ones too."""
        sure, ground = keyframe.sigma_m <= MAX_SIGMA_VOXELS * self._voxel_m, keyframe.ground
        level = ground.level if ground else sure & keyframe.from_sensor
        views = SENSOR_VIEWS if keyframe.from_sensor else 1
        again = self._add(keyframe, keyframe.depth_m * sure, level, views, only)
        if ground and ground.plane is not None:
            on_plane = along(rays_of(keyframe.camera, self.device), ground.plane.tolist())
            self._add(keyframe, ground.opening / on_plane.clamp_(min=1e-3), ground.opening, 0, only)
        return again

    def _add(
        self, keyframe: Keyframe, depth_m: torch.Tensor, level: torch.Tensor, views: int, only: Only
    ) -> tuple[np.ndarray, torch.Tensor]:
        """With no `views`, the rays went through where this depth has the ground."""
        voxel_m, step = self._voxel_m, 1 if keyframe.from_sensor else 2  # stereo's own resolution
        box = ViewBox(keyframe, keyframe.far_m + voxel_m, voxel_m)
        stride = in_cells(MAX_STRIDE_VOXELS, voxel_m)
        rays = depth_m, level, box.voxel_from_camera, box.lens, keyframe.far_m, step, stride
        rows = torch.full_like(box.marks, -1, dtype=torch.int32)
        _trace(box.marks, rows, depth_m.new_empty(0, 4, VOXELS), *rays)

        blocks, create = box.marked()
        slots = self.open(blocks, create, only)
        blocks, slots = blocks[slots >= 0], slots[slots >= 0]
        again = level.new_zeros(len(blocks), VOXELS)
        if len(blocks):
            table, sums = box.table(blocks, slots), depth_m.new_zeros(len(blocks), 4, VOXELS)
            rows[table[:, :3].unbind(1)] = torch.arange(len(table), device=self.device).int()
            _trace(box.marks, rows, sums, *rays)
            base_m = float(box.low[2] * BLOCK * voxel_m)
            seen = float(views), float(keyframe.number), base_m, voxel_m
            _merge(self.pool, upload(slots, self.device), sums, again, *seen)
        return blocks, again

    def is_sound(self, tile: Tile, page: Arrays) -> bool:
        hits = page["hits"]
        return (hits.dtype, hits.ndim) == (HIT, 1) and bool((hits["index"] < TILE**3).all())

    def _to_page(self, rows: np.ndarray, filled: np.ndarray) -> Arrays:
        block, voxel = np.divmod(np.flatnonzero(rows[:, _WEIGHT] > 0), VOXELS)
        index = _INDEX[np.flatnonzero(filled)[block], voxel]
        order, hits = index.argsort(), np.empty(len(index), HIT)
        hits["index"], values = index[order], rows[block[order], :, voxel[order]]
        for name, column in zip(_FIELDS, values.T, strict=True):
            hits[name] = column
        return {"hits": hits}

    def _from_page(self, page: Arrays) -> tuple[np.ndarray, np.ndarray]:
        hits = page["hits"]
        block, voxel = np.divmod(_PLACE[hits["index"]], VOXELS)
        filled = np.bincount(block, minlength=ACROSS**3) > 0
        rows = np.zeros((filled.sum(), len(_FIELDS), VOXELS), np.float32)
        rows[(filled.cumsum() - 1)[block], :, voxel] = np.column_stack([hits[n] for n in _FIELDS])
        return rows, filled


@inline
def _end(
    depth: float, level: bool, v: int, u: int, pose: Floats, lens: Floats, coverage: float
) -> tuple[float, float, float, bool]:
    """Where a ray ends, and whether that may be ground.

    A pixel covers more ground the more obliquely it looks, until a hole fits in it.
    """
    x, y = (real(u) - lens[2]) / lens[0] * depth, (real(v) - lens[3]) / lens[1] * depth
    x, y, z = transform(pose, x, y, depth)
    return x, y, z, level & (coverage * depth * depth < pose[11] - z)


@Kernel
def _trace(
    marks: Array,
    rows: Array,
    sums: Array,
    depth_m: Array,
    level: Array,
    pose: Floats,
    lens: Floats,
    far_m: float,
    step: int,
    max_stride: float,
) -> None:
    """Without `sums`, mark the blocks where rays end. With them, add 1, height, being level and
    depth to each voxel, in the block that `rows` gives."""
    per_m2 = pose[0] * pose[0] + pose[4] * pose[4] + pose[8] * pose[8]
    coverage = real(step) / lens[1] * per_m2 / max_stride
    for line in groups((depth_m.shape[0] + step - 1) // step):
        for column in lanes((depth_m.shape[1] + step - 1) // step):
            v, u = line * step, column * step
            depth = depth_m[v, u]
            if not 0.0 < depth <= far_m:
                continue
            x, y, z, is_level = _end(depth, level[v, u], v, u, pose, lens, coverage)
            x0, y0, parts = x, y, 1
            if is_level and line > 0 and 0.0 < depth_m[v - step, u] <= far_m:
                above, was_level = depth_m[v - step, u], level[v - step, u]
                x0, y0, z0, joins = _end(above, was_level, v - step, u, pose, lens, coverage)
                stride = max(abs(x - x0), abs(y - y0))
                if joins and stride < 1.5 * max_stride and abs(z - z0) < 0.25 * stride:
                    parts += int(stride)
            for part in range(parts):
                back = real(part) / real(parts)
                i, j, k = floor(x + back * (x0 - x)), floor(y + back * (y0 - y)), floor(z)
                inside, block = block_at(marks, i, j, k)
                if inside and len(sums) == 0:
                    marks[block] = CREATE
                elif inside and rows[block] >= 0:
                    row, voxel = np.int64(rows[block]), (i & 7) << 6 | (j & 7) << 3 | k & 7
                    accumulate(sums, (row, 0, voxel), 1.0)
                    accumulate(sums, (row, 1, voxel), z)
                    accumulate(sums, (row, 2, voxel), real(is_level))
                    accumulate(sums, (row, 3, voxel), depth)


@Kernel
def _merge(
    pool: Array,
    slots: Array,
    sums: Array,
    again: Array,
    views: float,
    number: float,
    base_m: float,
    voxel_m: float,
) -> None:
    for row in groups(len(slots)):
        hits, new = pool[slots[row]], sums[row]
        for voxel in lanes(VOXELS):
            count, had = new[0, voxel], hits[_WEIGHT, voxel]
            if count == 0.0:
                continue
            level, nearness = min(new[2, voxel], 1.0), count / new[3, voxel]
            weight = nearness * nearness if views > 0.0 else 1e-9  # errors grow with depth
            hits[_VIEWS, voxel] = min(hits[_VIEWS, voxel] + views, 255.0)
            counted = _LEVEL_VIEWS if views > 0.0 else _THROUGH
            hits[counted, voxel] = min(hits[counted, voxel] + level * max(views, 1.0), 255.0)
            height_m = base_m + new[1, voxel] / count * voxel_m
            hits[_HEIGHT, voxel] = height_m + had / (had + weight) * (
                hits[_HEIGHT, voxel] - height_m
            )
            hits[_WEIGHT, voxel] = min(had + weight, max(MEMORY * weight, had))
            hits[_LAST, voxel], again[row, voxel] = number, had > 0.0
