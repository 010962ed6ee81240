"""A bounding volume hierarchy over triangles, walked without a stack."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable

from objectsplat_ros.synthetic.vectors import F, Vector, cross, dot, load, subtract

_BINS = 12
_LEAF = 3
_index: Any = np.uint32  # spares Numba the test for a negative index


class Bvh(NamedTuple):
    boxes: np.ndarray  # [nodes, 6] low and high corners
    # [8, nodes, 2]: for each octant of ray directions, the nearer child (for a leaf, minus
    # 4 * first triangle + count) and the node that follows this subtree (0 at the end).
    links: np.ndarray
    triangles: np.ndarray  # [T, 9] a corner and two edges, in leaf order


def build(corners: np.ndarray) -> tuple[Bvh, np.ndarray]:
    """The tree over [T, 3, 3] corners, and the original index of each of its triangles."""
    a, b, c = np.moveaxis(corners.astype(np.float32), 1, 0)
    low, high = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    boxes, links, order = _split(np.hstack([low - F(1e-5), high + F(1e-5)]))
    return Bvh(boxes, links, np.hstack([a, b - a, c - a])[order]), order


@njit(cache=True, nogil=True)
def _grow(boxes: np.ndarray, row: int, others: np.ndarray, other: int) -> float:
    """Enclose another box, and return half the surface area."""
    for k in range(3):
        boxes[row, k] = min(boxes[row, k], others[other, k])
        boxes[row, k + 3] = max(boxes[row, k + 3], others[other, k + 3])
    x, y, z = subtract(load(boxes, row, 3), load(boxes, row, 0))
    return x * y + y * z + z * x


@njit(cache=True, nogil=True)
def _empty(boxes: np.ndarray, row: int) -> None:
    for k in range(3):
        boxes[row, k], boxes[row, k + 3] = 1e15, -1e15


@njit(cache=True, nogil=True)
def _split(bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Top down, by the binned surface area heuristic along the centres' longest axis."""
    order = np.arange(len(bounds))
    most = 2 * len(bounds) + 1
    boxes, links = np.empty((most, 6), np.float32), np.zeros((8, most, 2), np.int32)
    spans, bin_of = np.zeros((most, 2), np.int32), np.zeros(len(bounds), np.int32)
    bins, counts, costs = np.empty((_BINS + 1, 6), np.float32), np.zeros(_BINS), np.zeros(_BINS)
    spans[0, 1], node, nodes = len(bounds), -1, 1
    while node + 1 < nodes:
        node += 1
        start, end = spans[node, 0], spans[node, 1]
        _empty(boxes, node)
        _empty(bins, 0)
        for i in range(start, end):
            _grow(boxes, node, bounds, order[i])
            for k in range(3):
                centre = bounds[order[i], k] + bounds[order[i], k + 3]
                bins[0, k], bins[0, k + 3] = min(bins[0, k], centre), max(bins[0, k + 3], centre)
        if end - start <= _LEAF:
            for octant in range(8):
                links[octant, node, 0] = -(4 * start + end - start)
            continue
        axis, extent = 0, 0.0
        for k in range(3):
            if bins[0, k + 3] - bins[0, k] > extent:
                axis, extent = k, bins[0, k + 3] - bins[0, k]
        first = bins[0, axis]
        for k in range(_BINS + 1):
            _empty(bins, k)
        counts[:] = 0
        for i in range(start, end):
            centre = bounds[order[i], axis] + bounds[order[i], axis + 3]
            k = min(int((centre - first) / (extent + 1e-20) * _BINS), _BINS - 1)
            bin_of[order[i]] = k
            counts[k] += 1
            _grow(bins, k, bounds, order[i])
        count, cut, best = 0.0, 0, np.inf
        for k in range(_BINS - 1):
            count += counts[k]
            costs[k + 1] = count * _grow(bins, _BINS, bins, k)
        _empty(bins, _BINS)
        count = 0.0
        for k in range(_BINS - 1, 0, -1):
            count += counts[k]
            cost = costs[k] + count * _grow(bins, _BINS, bins, k)
            if cost < best:
                cut, best = k, cost
        middle = start
        for i in range(start, end):
            if bin_of[order[i]] < cut:
                order[i], order[middle] = order[middle], order[i]
                middle += 1
        if not start < middle < end:
            middle = (start + end) // 2
        spans[nodes, 0], spans[nodes, 1] = start, middle
        spans[nodes + 1, 0], spans[nodes + 1, 1] = middle, end
        for octant in range(8):
            backward = octant >> axis & 1
            near, far = nodes + backward, nodes + 1 - backward
            links[octant, node, 0] = near
            links[octant, near, 1] = far
            links[octant, far, 1] = links[octant, node, 1]
        nodes += 2
    return boxes[:nodes].copy(), links[:, :nodes].copy(), order


@register_jitable
def _reciprocal(value: float) -> float:
    return F(1) / (value if abs(value) > F(1e-12) else F(1e-12))


@register_jitable
def trace(
    tree: Bvh, origin: Vector, ray: Vector, reach: float, any_hit: bool
) -> tuple[int, float, float, float]:
    """The first triangle within reach (-1 if none), its distance in rays, and two barycentrics."""
    boxes, links, triangles = tree.boxes, tree.links, tree.triangles
    ix, iy, iz = _reciprocal(ray[0]), _reciprocal(ray[1]), _reciprocal(ray[2])
    octant = _index((1 if ix < F(0) else 0) + (2 if iy < F(0) else 0) + (4 if iz < F(0) else 0))
    hit, hit_u, hit_v = -1, F(0), F(0)
    node = _index(0)
    while True:
        x0, x1 = (boxes[node, 0] - origin[0]) * ix, (boxes[node, 3] - origin[0]) * ix
        y0, y1 = (boxes[node, 1] - origin[1]) * iy, (boxes[node, 4] - origin[1]) * iy
        z0, z1 = (boxes[node, 2] - origin[2]) * iz, (boxes[node, 5] - origin[2]) * iz
        enter = max(max(min(x0, x1), min(y0, y1)), max(min(z0, z1), F(0)))
        leave = min(min(max(x0, x1), max(y0, y1)), min(max(z0, z1), reach))
        if enter <= leave:
            child = links[octant, node, 0]
            if child > 0:
                node = _index(child)
                continue
            for k in range(-child & 3):
                index = _index((-child >> 2) + k)
                first, second = load(triangles, index, 3), load(triangles, index, 6)
                p = cross(ray, second)
                determinant = dot(first, p)
                if abs(determinant) < F(1e-14):
                    continue
                offset = subtract(origin, load(triangles, index, 0))
                q, inverse = cross(offset, first), F(1) / determinant
                u, v, t = dot(offset, p) * inverse, dot(ray, q) * inverse, dot(second, q) * inverse
                # The slack keeps rays from slipping between two triangles.
                if min(u, v) >= F(-1e-5) and u + v <= F(1.00001) and F(0) < t < reach:
                    hit, reach, hit_u, hit_v = int(index), t, u, v
            if any_hit and hit >= 0:
                break
        node = _index(links[octant, node, 1])
        if node == 0:
            break
    return hit, reach, hit_u, hit_v
