"""The points on the zero level of the signed distance field."""

import math

import numpy as np
import torch

from objectsplat_ros.core.kernels import Array, Kernel, clamp, groups, inline, lanes, real, threads
from objectsplat_ros.core.points import FEATURES, Points
from objectsplat_ros.core.transfer import indices
from objectsplat_ros.map.blocks import VOXELS
from objectsplat_ros.map.fusion import COLOR, DISTANCE, GUESSED, SQUARE, WEIGHT

MIN_WEIGHT = 0.1
SIDES = np.array([[-1, 0, 0], [1, 0, 0], [0, -1, 0], [0, 1, 0], [0, 0, -1], [0, 0, 1], [0, 0, 0]])
_OWN = 6


def zero_level(
    pool: torch.Tensor, blocks: torch.Tensor, slots: torch.Tensor, voxel_m: float
) -> Points:
    """For blocks [N, 3], with the `slots` [N, 7] of their SIDES."""
    crossed = torch.empty(len(blocks), VOXELS, dtype=torch.bool, device=pool.device)
    _find(pool, slots, voxel_m, crossed)
    voxels = indices(crossed)
    cells, features = blocks.new_empty(len(voxels), 3), pool.new_empty(len(voxels), FEATURES)
    _describe(pool, slots, blocks, voxels, voxel_m, cells, features)
    return Points(cells, features, voxel_m)


@inline
def _along(pool: Array, slots: Array, voxel: int, axis: int, voxel_m: float) -> tuple[bool, float]:
    """Whether the surface crosses an axis here, and the distance's rise along that.

    Of two neighbours with opposite signs, the one nearer to zero holds the surface.
    """
    here, shift = pool[slots[_OWN], voxel, DISTANCE], 6 - 3 * axis
    crossed, rise, steps, steepest = False, 0.0, 0.0, 0.0
    for side in range(2):
        sign, slot = 2 * side - 1, slots[_OWN]
        other = voxel + (sign << shift)
        if voxel >> shift & 7 == 7 * side:
            slot, other = slots[2 * axis + side], other - (sign << shift + 3)
        if slot < 0 or pool[slot, other, WEIGHT] <= 0.0:
            continue
        there = pool[slot, other, DISTANCE]
        rise, steps = rise + real(sign) * (there - here), steps + 1.0
        if (here < 0.0) != (there < 0.0) and abs(there - here) < 4.0 * voxel_m:
            crossed |= abs(here) < abs(there) or (here == -there and here < 0.0)
            if abs(there - here) > abs(steepest):
                steepest = real(sign) * (there - here)
    rise /= max(steps, 1.0)
    # A thin sheet rises on both sides.
    return crossed, steepest if abs(rise) < abs(steepest) / 2.0 else rise


@Kernel
def _find(pool: Array, slots: Array, voxel_m: float, crossed: Array) -> None:
    for row in groups(len(slots)):
        block, found = pool[slots[row, _OWN]], crossed[row]
        for voxel in lanes(VOXELS):
            found[voxel] = False
            if block[voxel, WEIGHT] >= MIN_WEIGHT and abs(block[voxel, DISTANCE]) < 2.0 * voxel_m:
                for axis in range(3):
                    found[voxel] |= _along(pool, slots[row], voxel, axis, voxel_m)[0]


@Kernel
def _describe(
    pool: Array,
    slots: Array,
    blocks: Array,
    voxels: Array,
    voxel_m: float,
    cells: Array,
    features: Array,
) -> None:
    for n in threads(len(voxels)):
        row, voxel = voxels[n] >> 9, voxels[n] & 511
        own, out, square = pool[slots[row, _OWN], voxel], features[n], 0.0
        for axis in range(3):
            out[3 + axis] = _along(pool, slots[row], voxel, axis, voxel_m)[1]
            square += out[3 + axis] * out[3 + axis]
        for axis in range(3):
            cells[n, axis] = 8 * blocks[row, axis] + (voxel >> 6 - 3 * axis & 7)
            out[axis] = clamp(-own[DISTANCE] * out[3 + axis] / square, -0.499, 0.499)
            out[3 + axis] /= math.sqrt(square)
            out[6 + axis] = clamp(own[COLOR + axis], 0.0, 1.0)
        out[9] = own[WEIGHT]
        out[10] = math.sqrt(max(own[SQUARE] - own[DISTANCE] * own[DISTANCE], 0.0))
        out[11] = own[GUESSED]
