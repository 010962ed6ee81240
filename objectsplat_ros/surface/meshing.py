"""Surface nets: a vertex in each cell that the zero level crosses, and a quad for each edge."""

import numpy as np
from numba import njit

from objectsplat_ros.map.fusion import COLOR, DISTANCE, WEIGHT

INSET = 0.96  # keeps a vertex strictly inside its cell, so that no two coincide
MIN_DOUBLE_AREA = 1e-4  # in square voxels


@njit(cache=True, nogil=True, inline="always")
def _crossing(window: np.ndarray, i: int, j: int, k: int, axis: int, max_rise: float) -> float:
    """The share of the way to the next voxel along an axis at which the sign changes, or -1."""
    a, b, c = i + (axis == 0), j + (axis == 1), k + (axis == 2)
    if window[i, j, k, WEIGHT] <= 0 or window[a, b, c, WEIGHT] <= 0:
        return -1.0
    here, there = window[i, j, k, DISTANCE], window[a, b, c, DISTANCE]
    if (here < 0) == (there < 0) or abs(here - there) > max_rise:
        return -1.0
    return here / (here - there)


@njit(cache=True, nogil=True, error_model="numpy")
def _place_vertex(
    window: np.ndarray, i: int, j: int, k: int, max_rise: float, vertex: np.ndarray
) -> None:
    """Position and colour: the mean over the crossings of the twelve edges of a cell."""
    vertex[:] = 0
    count = 0
    for axis, x, y, z in np.ndindex(3, 2, 2, 2):
        dx, dy, dz = int(axis == 0), int(axis == 1), int(axis == 2)
        if x * dx + y * dy + z * dz:
            continue
        share = _crossing(window, i + x, j + y, k + z, axis, max_rise)
        if share < 0:
            continue
        count += 1
        vertex[0] += x + share * dx
        vertex[1] += y + share * dy
        vertex[2] += z + share * dz
        for channel in range(3):
            here = window[i + x, j + y, k + z, COLOR + channel]
            there = window[i + x + dx, j + y + dy, k + z + dz, COLOR + channel]
            vertex[3 + channel] += here + share * (there - here)
    for axis, corner in enumerate((i, j, k)):
        vertex[axis] = corner + INSET * (vertex[axis] / count - 0.5)
        vertex[3 + axis] /= count


@njit(cache=True, nogil=True)
def _double_area(vertices: np.ndarray, a: int, b: int, c: int) -> float:
    total = 0.0
    for x, y in ((0, 1), (1, 2), (2, 0)):
        first = (vertices[b, x] - vertices[a, x]) * (vertices[c, y] - vertices[a, y])
        second = (vertices[b, y] - vertices[a, y]) * (vertices[c, x] - vertices[a, x])
        total += (first - second) ** 2
    return np.sqrt(total)


@njit(cache=True, nogil=True)
def surface_nets(window: np.ndarray, voxel_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Vertices [V, 6] (voxels from the tile's corner, then colour) and triangles [T, 3].

    A tile meshes the edges that start in its own voxels. Its neighbour computes the vertices
    along their border from the same values, so the two meet without a crack.
    """
    side, max_rise = len(window) - 2, 4 * voxel_m
    edges = []
    for x, y, z in np.ndindex(side, side, side):
        if window[x + 1, y + 1, z + 1, WEIGHT] > 0:
            for axis in range(3):
                if _crossing(window, x + 1, y + 1, z + 1, axis, max_rise) >= 0:
                    edges.append((x + 1, y + 1, z + 1, axis))
    numbers = np.full((side + 1, side + 1, side + 1), -1, np.int32)
    vertices = np.empty((min(4 * len(edges), numbers.size), 6))
    triangles = np.empty((2 * len(edges), 3), np.int32)
    quad = np.empty(4, np.int64)
    vertex_count = triangle_count = 0
    for x, y, z, axis in edges:
        u, v = (axis + 1) % 3, (axis + 2) % 3
        for corner, (du, dv) in enumerate(((1, 1), (0, 1), (0, 0), (1, 0))):
            i = x - du * (u == 0) - dv * (v == 0)
            j = y - du * (u == 1) - dv * (v == 1)
            k = z - du * (u == 2) - dv * (v == 2)
            if numbers[i, j, k] < 0:
                numbers[i, j, k] = vertex_count
                _place_vertex(window, i, j, k, max_rise, vertices[vertex_count])
                vertex_count += 1
            quad[corner if window[x, y, z, DISTANCE] < 0 else 3 - corner] = numbers[i, j, k]
        a, b, c, d = quad[0], quad[1], quad[2], quad[3]
        thinnest = min(_double_area(vertices, a, b, c), _double_area(vertices, a, c, d))
        if thinnest < min(_double_area(vertices, b, c, d), _double_area(vertices, b, d, a)) / 2:
            a, b, c, d = b, c, d, a
        for second, third in ((b, c), (c, d)):
            if _double_area(vertices, a, second, third) > MIN_DOUBLE_AREA:
                triangles[triangle_count] = a, second, third
                triangle_count += 1
    return vertices[:vertex_count], triangles[:triangle_count]
