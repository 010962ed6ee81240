"""Matching cost of every pixel at every plane of a sweep, by normalised cross-correlation.

Each step is a loop of its own over one row, which the compiler can vectorise.
"""

import numpy as np
from numba import njit, prange

NO_EVIDENCE = 0.8  # the cost where no source sees a textured point
HIDDEN, SEEN_PAST = 1.15, 0.9  # a point's depth in a source, over that source's own
FRACTION = 128  # steps of a grey level in `with_neighbours`
_F = np.float32
_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


def with_neighbours(grey: np.ndarray) -> np.ndarray:
    """Each pixel with those right of and below it as four int16, so that a sample is one load."""
    padded = np.pad(np.rint(grey * FRACTION).astype(np.int16), (0, 1), "edge")
    corners = [padded[:-1, :-1], padded[:-1, 1:], padded[1:, :-1], padded[1:, 1:]]
    return np.stack(corners, 2).view(np.int64)[..., 0]


@_kernel
def _locate(h: np.ndarray, v: int, height: int, where: np.ndarray, parts: np.ndarray) -> None:
    """The source pixel of each pixel of row v, and the fractions right of and below it."""
    width, row = len(where), _F(v)
    x0, y0, z0 = h[0, 1] * row + h[0, 2], h[1, 1] * row + h[1, 2], h[2, 1] * row + h[2, 2]
    hx, hy, hz, fx, fy = h[0, 0], h[1, 0], h[2, 0], parts[0], parts[1]
    for u in range(width):
        column = _F(np.int32(u))
        scale = _F(1) / max(z0 + hz * column, _F(1e-6))
        x = min(max((x0 + hx * column) * scale, _F(0)), _F(width - 1))
        y = min(max((y0 + hy * column) * scale, _F(0)), _F(height - 1))
        left, top = np.floor(x), np.floor(y)
        where[u], fx[u], fy[u] = np.int32(top * _F(width) + left), x - left, y - top


@_kernel
def _fetch(image: np.ndarray, where: np.ndarray, out: np.ndarray) -> None:
    for u in range(len(where)):
        out[u] = image[where[u]]


@_kernel
def _interpolate(corners: np.ndarray, parts: np.ndarray, out: np.ndarray) -> None:
    fx, fy = parts[0], parts[1]
    for u in range(len(out)):
        a, b = _F(np.int16(corners[u])), _F(np.int16(corners[u] >> 16))
        c, d = _F(np.int16(corners[u] >> 32)), _F(np.int16(corners[u] >> 48))
        above, below = a + fx[u] * (b - a), c + fx[u] * (d - c)
        out[u] = (above + fy[u] * (below - above)) * _F(1 / FRACTION)


@_kernel
def _block_sums(a: np.ndarray, b: np.ndarray, blocks: np.ndarray, out: np.ndarray) -> None:
    """For two rows of each image, the sums of b, b * b and a * b over six columns. Ends repeat."""
    a0, a1, b0, b1, width = a[0], a[1], b[0], b[1], out.shape[1]
    s0, s1, s2 = blocks[0, 1:], blocks[1, 1:], blocks[2, 1:]
    for u in range(width):
        p, q, r, s = b0[2 * u], b0[2 * u + 1], b1[2 * u], b1[2 * u + 1]
        s0[u] = p + q + r + s
        s1[u] = p * p + q * q + r * r + s * s
        s2[u] = p * a0[2 * u] + q * a0[2 * u + 1] + r * a1[2 * u] + s * a1[2 * u + 1]
    for channel in range(3):
        row, summed = blocks[channel], out[channel]
        row[0], row[width + 1] = row[1], row[width]
        for u in range(width):
            summed[u] = row[u] + row[u + 1] + row[u + 2]


@_kernel
def _window_sums(sums: np.ndarray, v: int, out: np.ndarray) -> None:
    above, here, below = sums[max(v - 1, 0)], sums[v], sums[min(v + 1, len(sums) - 1)]
    for channel in range(3):
        a, b, c, summed = above[channel], here[channel], below[channel], out[channel]
        for u in range(len(summed)):
            summed[u] = a[u] + b[u] + c[u]


@_kernel
def _see(h: np.ndarray, v: int, height: int, where: np.ndarray, depth: np.ndarray) -> int:
    """For row v of blocks: the source's block, and the depth there, or 0 if out of its view."""
    width, row, count = len(where), _F(2 * v + 0.5), np.int32(0)
    x0, y0, z0 = h[0, 1] * row + h[0, 2], h[1, 1] * row + h[1, 2], h[2, 1] * row + h[2, 2]
    hx, hy, hz, right, bottom = h[0, 0], h[1, 0], h[2, 0], _F(2 * width - 2), _F(2 * height - 2)
    for u in range(width):
        column = _F(2) * _F(np.int32(u)) + _F(0.5)
        z = z0 + hz * column
        x, y = (x0 + hx * column) / max(z, _F(1e-6)), (y0 + hy * column) / max(z, _F(1e-6))
        seen = (z > 0) & (x > 1) & (x < right) & (y > 1) & (y < bottom)
        block = np.floor(_F(0.5) * y + _F(0.25)) * _F(width) + np.floor(_F(0.5) * x + _F(0.25))
        where[u], depth[u] = np.int32(block if seen else _F(0)), z if seen else _F(0)
        count += seen
    return int(count)


@_kernel
def _vote(
    window: np.ndarray,
    own: np.ndarray,
    floor: np.float32,
    depth: np.ndarray,
    surface: np.ndarray,
    plane: int,
    trust: np.ndarray,
    tally: np.ndarray,
) -> None:
    """Add one source's costs and their weights to a row's tally."""
    s0, s1, s2, mean, variance = window[0], window[1], window[2], own[0], own[1]
    total, weight, per_plane = tally[0], tally[1], _F(1 / (plane + 1))
    for u in range(len(depth)):
        other = max(s1[u] - s0[u] * s0[u] * _F(1 / 36), _F(0)) + floor
        match = max((s2[u] - s0[u] * mean[u]) / np.sqrt(variance[u] * other), _F(0))
        behind = surface[u] * depth[u] * per_plane
        # A source that matches counts for more: the others may be occluded.
        gain = trust[u] * (_F(0.6) + _F(3) * match * match * match)
        gain *= (_F(0.1) if behind > _F(HIDDEN) else _F(1)) * _F(depth[u] > 0)
        match *= _F(0.6) if (behind > 0) & (behind < _F(SEEN_PAST)) else _F(1)
        total[u] += gain * (_F(1) - match)
        weight[u] += gain


@_kernel
def _statistics(reference: np.ndarray, floor: np.float32) -> np.ndarray:
    """[H/2, 3, W/2]: each window's mean, its sum of squares about that, and its cost unseen."""
    height, width = reference.shape[0] // 2, reference.shape[1] // 2
    sums, own = np.empty((height, 3, width), _F), np.empty((height, 3, width), _F)
    for v in range(height):
        rows = reference[2 * v : 2 * v + 2]
        _block_sums(rows, rows, np.empty((3, width + 2), _F), sums[v])
    for v in range(height):
        _window_sums(sums, v, own[v])
        for u in range(width):
            mean = own[v, 0, u] / 36
            variance = max(own[v, 1, u] - own[v, 0, u] * mean, 0) + floor
            own[v, 0, u], own[v, 1, u] = mean, variance
            own[v, 2, u] = 1 - (1 - NO_EVIDENCE) * (1 - floor / variance)
    return own


@_kernel
def _plane_costs(
    reference: np.ndarray,
    own: np.ndarray,
    sources: np.ndarray,
    homographies: np.ndarray,
    trust: np.ndarray,
    floor: np.float32,
    surfaces: np.ndarray,
    plane: int,
    costs: np.ndarray,
) -> None:
    height, width = costs.shape
    where, corners = np.empty(2 * width, np.uint32), np.empty(2 * width, np.int64)
    parts, warped = np.empty((2, 2 * width), _F), np.empty((2, 2 * width), _F)
    blocks, sums = np.empty((3, width + 2), _F), np.empty((height, 3, width), _F)
    block_of, depth = np.empty((height, width), np.uint32), np.empty((height, width), _F)
    window, surface = np.empty((3, width), _F), np.empty(width, _F)
    tally, seen = np.zeros((height, 2, width), _F), np.zeros(height + 2, np.bool_)
    for view in range(len(sources)):
        h, source, own_surface = homographies[view], sources[view].ravel(), surfaces[view].ravel()
        for v in range(height):
            seen[v + 1] = _see(h, v, height, block_of[v], depth[v]) > 0
        for v in range(height):
            if seen[v] or seen[v + 1] or seen[v + 2]:
                for row in range(2):
                    _locate(h, 2 * v + row, 2 * height, where, parts)
                    _fetch(source, where, corners)
                    _interpolate(corners, parts, warped[row])
                _block_sums(reference[2 * v : 2 * v + 2], warped, blocks, sums[v])
        for v in range(height):
            if seen[v + 1]:
                _window_sums(sums, v, window)
                _fetch(own_surface, block_of[v], surface)
                _vote(window, own[v], floor, depth[v], surface, plane, trust[view, v], tally[v])
    for v in range(height):
        total, weight, unseen, out = tally[v, 0], tally[v, 1], own[v, 2], costs[v]
        for u in range(width):
            out[u] = (total[u] + _F(0.5) * unseen[u]) / (weight[u] + _F(0.5))


@njit(cache=True, nogil=True, parallel=True)
def sweep_costs(
    reference: np.ndarray,  # [H, W] grey about zero
    sources: np.ndarray,  # [V, H, W] from `with_neighbours`
    homographies: np.ndarray,  # [D, V, 3, 3] reference pixel to source pixel
    trust: np.ndarray,  # [V, H/2, W/2]
    noise: float,  # variance of a blank surface
    surfaces: np.ndarray,  # [V, H/2, W/2] each source's own inverse depth, in planes; 0 = unknown
) -> np.ndarray:
    """[D, H/2, W/2] from 0 to 1, over windows of 6x6 pixels."""
    floor = _F(36 * noise)
    own = _statistics(reference, floor)
    costs = np.empty((len(homographies), own.shape[0], own.shape[2]), _F)
    for index in prange(len(homographies)):
        k = int(np.int64(index))  # prange counts without a sign
        _plane_costs(reference, own, sources, homographies[k], trust, floor, surfaces, k, costs[k])
    return costs
