"""Surface nets: a vertex in each cell that the zero level crosses, and a quad for each edge.

A tile meshes the edges that start in its own voxels. Its neighbour computes the vertices along
their border from the same values, so the two meet without a crack.
"""

import math
from dataclasses import dataclass

import torch

from objectsplat_ros.core.kernels import Array, Kernel, groups, inline, lanes, real, threads
from objectsplat_ros.core.tiles import TILE
from objectsplat_ros.core.transfer import indices
from objectsplat_ros.map.cell_index import CellIndex, row_at
from objectsplat_ros.splat.anchors import COLOR
from objectsplat_ros.surface.field import UNKNOWN, distances, pull

INSET = 0.96  # keeps a vertex strictly inside its cell, so that no two coincide
MIN_DOUBLE_AREA = 1e-5  # in square voxels
RIM = 1.0  # voxels: the surface ends this far from its last surfel


@dataclass(frozen=True)
class TileMeshes:
    """Of several tiles, in their order."""

    vertices: torch.Tensor  # [V, 6] voxels from the corner of their tile, then colour
    tiles: torch.Tensor  # [V] the place of that tile
    anchors: torch.Tensor  # [V] the row of the nearest; -1 for a vertex beyond the rim
    triangles: torch.Tensor  # [T, 3] counter-clockwise seen from free space; -1 for none


def surface_nets(index: CellIndex, detail: int) -> TileMeshes:
    """Of the tiles asked, with `detail` cells along a voxel's edge."""
    field = distances(index, detail)
    edges = torch.zeros_like(field, dtype=torch.uint8)  # a bit for each axis
    used = torch.zeros_like(field, dtype=torch.bool)
    _find_edges(field, detail, edges, used)
    starts, cells = indices(edges), indices(used)

    vertices, nearest = field.new_empty(len(cells), 6), torch.empty_like(cells)
    surfels = index.rows, index.around, index.anchors.floats
    _place_vertices(field, detail, cells, *surfels, vertices, nearest)
    numbers = torch.empty(field.numel(), dtype=torch.int32, device=field.device)
    numbers[cells] = torch.arange(len(cells), dtype=torch.int32, device=field.device)
    triangles = numbers.new_full((len(starts), 3, 2, 3), -1)
    flat = field.view(-1), edges.view(-1), field.shape[1]
    _make_triangles(*flat, starts, numbers, vertices, nearest, triangles)
    triangles = triangles.view(-1, 3)
    tiles = cells // field[0].numel()
    return TileMeshes(vertices, tiles, nearest, triangles[indices(triangles[:, 0] >= 0)])


@inline
def _crossing(field: Array, i: int, j: int, k: int, axis: int) -> float:
    """The share of the way to the next point along an axis at which the sign changes, or -1."""
    here, there = field[i, j, k], field[i + (axis == 0), j + (axis == 1), k + (axis == 2)]
    if max(here, there) >= UNKNOWN or (here < 0.0) == (there < 0.0):
        return -1.0
    return here / (here - there)


@Kernel
def _find_edges(fields: Array, detail: int, edges: Array, used: Array) -> None:
    """Also marks the four cells around each edge, by their lowest corner."""
    side = TILE * detail
    for line in groups(len(fields) * side):
        tile, i = line // side, line % side + detail
        field = fields[tile]
        for row in lanes(side):
            j = row + detail
            for k in range(detail, side + detail):
                if field[i, j, k] >= UNKNOWN:
                    continue
                for axis in range(3):
                    if _crossing(field, i, j, k, axis) >= 0.0:
                        edges[tile, i, j, k] |= 1 << axis
                        for back in range(8):
                            if not back >> axis & 1:
                                used[tile, i - (back & 1), j - (back >> 1 & 1), k - (back >> 2)] = 1


@Kernel
def _place_vertices(
    fields: Array,
    detail: int,
    cells: Array,
    rows: Array,
    around: Array,
    values: Array,
    vertices: Array,
    nearest: Array,
) -> None:
    """At the mean of the crossings of a cell's twelve edges, in the colour of the surfels there."""
    side = fields.shape[1]
    for n in threads(len(cells)):
        tile, i = cells[n] // side**3, cells[n] // (side * side) % side
        j, k = cells[n] // side % side, cells[n] % side
        x = y = z = count = 0.0
        for edge in range(24):
            axis, a, b, c = edge >> 3, edge & 1, edge >> 1 & 1, edge >> 2 & 1
            share = -1.0 if edge >> axis & 1 else _crossing(fields[tile], i + a, j + b, k + c, axis)
            if share >= 0.0:
                x, y = x + (share if axis == 0 else real(a)), y + (share if axis == 1 else real(b))
                z, count = z + (share if axis == 2 else real(c)), count + 1.0
        # Within the voxel that holds the cell's lowest corner, so both tiles round alike.
        x = (real(i % detail + 1) + INSET * (x / count - 0.5)) / real(detail)
        y = (real(j % detail + 1) + INSET * (y / count - 0.5)) / real(detail)
        z = (real(k % detail + 1) + INSET * (z / count - 0.5)) / real(detail)
        x, y = real(round(x * 4096.0)) / 4096.0, real(round(y * 4096.0)) / 4096.0
        z = real(round(z * 4096.0)) / 4096.0
        i, j, k = i // detail - 1, j // detail - 1, k // detail - 1
        out, best, least, weights = vertices[n], -1, RIM * RIM, 1e-12
        out[0], out[1], out[2], out[3], out[4], out[5] = (
            real(i) + x,
            real(j) + y,
            real(k) + z,
            0,
            0,
            0,
        )
        for a in range(int(x) - 1, int(x) + 2):
            for b in range(int(y) - 1, int(y) + 2):
                for c in range(int(z) - 1, int(z) + 2):
                    row = row_at(rows, around, tile, i + a, j + b, k + c)
                    if row < 0:
                        continue
                    point = x - 0.5 - real(a), y - 0.5 - real(b), z - 0.5 - real(c)
                    weight, _, square = pull(values, row, point[0], point[1], point[2])
                    weights += weight
                    for channel in range(3):
                        out[3 + channel] += weight * values[row, COLOR + channel]
                    if square < least:
                        best, least = row, square
        out[3], out[4], out[5], nearest[n] = (
            out[3] / weights,
            out[4] / weights,
            out[5] / weights,
            best,
        )


@inline
def _double_area(vertices: Array, a: int, b: int, c: int) -> float:
    total = 0.0
    for x in range(3):
        y = (x + 1) % 3
        first = (vertices[b, x] - vertices[a, x]) * (vertices[c, y] - vertices[a, y])
        second = (vertices[b, y] - vertices[a, y]) * (vertices[c, x] - vertices[a, x])
        total += (first - second) * (first - second)
    return math.sqrt(total)


@Kernel
def _make_triangles(
    field: Array,
    edges: Array,
    side: int,
    starts: Array,
    numbers: Array,
    vertices: Array,
    nearest: Array,
    triangles: Array,
) -> None:
    strides = side * side, side, 1
    for n in threads(len(starts)):
        at = starts[n]
        for axis in range(3):
            if not edges[at] >> axis & 1:
                continue
            u, v = strides[(axis + 1) % 3], strides[(axis + 2) % 3]
            a, b, c, d = numbers[at - u - v], numbers[at - v], numbers[at], numbers[at - u]
            if field[at] >= 0.0:
                b, d = d, b
            thinnest = min(_double_area(vertices, a, b, c), _double_area(vertices, a, c, d))
            if 2.0 * thinnest < min(
                _double_area(vertices, b, c, d), _double_area(vertices, b, d, a)
            ):
                a, b, c, d = b, c, d, a
            for half in range(2):
                second, out = d if half else b, triangles[n, axis, half]
                within = min(nearest[a], nearest[second], nearest[c]) >= 0
                if within and _double_area(vertices, a, second, c) > MIN_DOUBLE_AREA:
                    out[0], out[1], out[2] = a, c if half else b, d if half else c
