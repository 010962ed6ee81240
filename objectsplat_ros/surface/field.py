"""The signed distance that the surfels imply: the weighted mean of the distances to their planes.

It is worked out for the tiles that are being meshed, and never stored.
"""

import torch

from objectsplat_ros.core.kernels import Array, Kernel, groups, inline, lanes, real
from objectsplat_ros.core.tiles import TILE
from objectsplat_ros.map.cell_index import CellIndex, row_at
from objectsplat_ros.splat.anchors import OFFSET, OPACITY, ROTATION, normal_of

SIDE = TILE + 2  # a tile and one cell more all round
RADIUS = 1.75  # voxels: a surfel's weight has fallen to zero here
UNKNOWN = 1e6

_normal_of = inline(normal_of)


def distances(index: CellIndex, detail: int) -> torch.Tensor:
    """[T, L, L, L] in voxels for each tile asked, where L is SIDE * `detail`."""
    floats, count = index.anchors.floats, len(index.around)
    near = torch.zeros(count, SIDE + 4, SIDE + 4, SIDE + 4, dtype=torch.bool, device=floats.device)
    field = floats.new_full((count, *(SIDE * detail,) * 3), UNKNOWN)
    _mark_near(near, index.rows, index.around)
    _sample(field, near, index.rows, index.around, floats, detail)
    return field


@inline
def pull(values: Array, row: int, x: float, y: float, z: float) -> tuple[float, float, float]:
    """A surfel's weight, its plane's distance and the squared gap, at a point. The point is in
    voxels from the centre of the surfel's cell."""
    x, y, z = x - values[row, OFFSET], y - values[row, OFFSET + 1], z - values[row, OFFSET + 2]
    q = values[row, ROTATION:]
    nx, ny, nz = _normal_of(q[0], q[1], q[2], q[3])
    square = x * x + y * y + z * z
    fall = max(1.0 - square / (RADIUS * RADIUS), 0.0)
    return values[row, OPACITY] * fall * fall * fall * fall, nx * x + ny * y + nz * z, square


@Kernel
def _mark_near(near: Array, rows: Array, around: Array) -> None:
    """The cells that have an anchor beside them. Cell 0 of a tile is at index 3."""
    for line in groups(len(near) * (SIDE + 2)):
        tile, x = line // (SIDE + 2), line % (SIDE + 2)
        for y in lanes(SIDE + 2):
            for z in range(SIDE + 2):
                if row_at(rows, around, tile, x - 2, y - 2, z - 2) >= 0:
                    for side in range(27):
                        near[tile, x + side // 9, y + side // 3 % 3, z + side % 3] = True


@Kernel
def _sample(
    field: Array, near: Array, rows: Array, around: Array, values: Array, detail: int
) -> None:
    for line in groups(len(near) * SIDE):
        tile, x = line // SIDE, line % SIDE
        for place in lanes(SIDE * SIDE):
            y, z = place // SIDE, place % SIDE
            if not near[tile, x + 2, y + 2, z + 2]:
                continue
            for point in range(detail**3):
                i, j, k = point >> 2, point >> 1 & 1, point & 1
                px, py = (real(i) + 0.5) / real(detail) - 0.5, (real(j) + 0.5) / real(detail) - 0.5
                pz, total, weights = (real(k) + 0.5) / real(detail) - 0.5, 0.0, 0.0
                for a in range(-1, 2):
                    for b in range(-1, 2):
                        for c in range(-1, 2):
                            row = row_at(rows, around, tile, x - 1 + a, y - 1 + b, z - 1 + c)
                            if row >= 0:
                                found = pull(values, row, px - real(a), py - real(b), pz - real(c))
                                total, weights = total + found[0] * found[1], weights + found[0]
                if weights > 0.0:
                    field[tile, x * detail + i, y * detail + j, z * detail + k] = total / weights
