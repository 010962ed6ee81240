"""Matching cost of every pixel at every plane of a sweep, by normalised cross-correlation."""

import numpy as np
from numba import njit, prange

NO_EVIDENCE = 0.8  # the cost where no source sees a textured point
HIDDEN, SEEN_PAST = 1.15, 0.9  # a point's depth in a source, over that source's own
_F = np.float32


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _box(image: np.ndarray, spare: np.ndarray) -> None:
    """Sum over 3x3 in place; the border repeats."""
    height, width = image.shape
    for v in range(height):
        above, below = image[max(v - 1, 0)], image[min(v + 1, height - 1)]
        for u in range(width):
            spare[v, u] = above[u] + image[v, u] + below[u]
    for v in range(height):
        row, out = spare[v], image[v]
        for u in range(width - 2):
            out[u + 1] = row[u] + row[u + 1] + row[u + 2]
        out[0], out[width - 1] = 2 * row[0] + row[1], 2 * row[width - 1] + row[width - 2]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _block_sums(reference: np.ndarray, source: np.ndarray, h: np.ndarray, sums: np.ndarray) -> None:
    """Sums of b, b * b and a * b over 2x2 blocks, with b the source under the homography h."""
    height, width = reference.shape
    flat, line = source.ravel(), np.uint32(width)
    warped = np.empty((2, width), np.float32)
    where = np.empty(width, np.uint32)
    fx, fy = np.empty(width, np.float32), np.empty(width, np.float32)
    for v in range(height):
        x0, y0, z0 = h[0, 1] * _F(v) + h[0, 2], h[1, 1] * _F(v) + h[1, 2], h[2, 1] * _F(v) + h[2, 2]
        hx, hy, hz = h[0, 0], h[1, 0], h[2, 0]
        for u in range(width):
            scale = _F(1) / max(z0 + hz * _F(u), _F(1e-6))
            x = min(max((x0 + hx * _F(u)) * scale, _F(0)), _F(width - 1.001))
            y = min(max((y0 + hy * _F(u)) * scale, _F(0)), _F(height - 1.001))
            left, top = np.int32(x), np.int32(y)
            where[u], fx[u], fy[u] = top * np.int32(width) + left, x - _F(left), y - _F(top)
        out = warped[v & 1]
        for u in range(width):
            at = where[u]
            a, b = flat[at], flat[at + line]
            a += fx[u] * (flat[at + np.uint32(1)] - a)
            b += fx[u] * (flat[at + line + np.uint32(1)] - b)
            out[u] = a + fy[u] * (b - a)
        if v & 1:
            r0, r1, w0, w1 = reference[v - 1], reference[v], warped[0], warped[1]
            s0, s1, s2 = sums[0, v >> 1], sums[1, v >> 1], sums[2, v >> 1]
            for u in range(width // 2):
                p, q, r, s = w0[2 * u], w0[2 * u + 1], w1[2 * u], w1[2 * u + 1]
                s0[u] = p + q + r + s
                s1[u] = p * p + q * q + r * r + s * s
                s2[u] = p * r0[2 * u] + q * r0[2 * u + 1] + r * r1[2 * u] + s * r1[2 * u + 1]


@njit(cache=True, nogil=True, parallel=True, fastmath=True, error_model="numpy")
def sweep_costs(
    reference: np.ndarray,  # [H, W] grey about zero
    sources: np.ndarray,  # [V, H, W]
    homographies: np.ndarray,  # [D, V, 3, 3] reference pixel to source pixel
    trust: np.ndarray,  # [V, H/2, W/2]
    noise: float,  # variance of a blank surface
    surfaces: np.ndarray,  # [V, H/2, W/2] each source's own depth, in planes; 0 = unknown
) -> np.ndarray:
    """[D, H/2, W/2] from 0 to 1, over windows of 6x6 pixels."""
    height, width = reference.shape[0] // 2, reference.shape[1] // 2
    own = np.empty((3, height, width), np.float32)
    _block_sums(reference, reference, np.eye(3, dtype=np.float32), own)
    scratch = np.empty((height, width), np.float32)
    _box(own[0], scratch)
    _box(own[1], scratch)
    mean, floor = own[0] / _F(36), _F(36 * noise)
    variance = own[1] - own[0] * mean + floor
    right, bottom = _F(2 * width - 2), _F(2 * height - 2)
    costs = np.empty((len(homographies), height, width), np.float32)
    for plane in prange(len(homographies)):
        sums, spare = (
            np.empty((3, height, width), np.float32),
            np.empty((height, width), np.float32),
        )
        total, weight = np.zeros((height, width), np.float32), np.zeros((height, width), np.float32)
        behind = np.empty(width, np.float32)
        for view in range(len(sources)):
            h = homographies[plane, view]
            _block_sums(reference, sources[view], h, sums)
            for channel in range(3):
                _box(sums[channel], spare)
            for v in range(height):
                row = _F(2 * v + 0.5)
                x0, y0, z0 = (
                    h[0, 1] * row + h[0, 2],
                    h[1, 1] * row + h[1, 2],
                    h[2, 1] * row + h[2, 2],
                )
                hx, hy, hz = h[0, 0], h[1, 0], h[2, 0]
                s0, s1, s2, m, own_variance = (
                    sums[0, v],
                    sums[1, v],
                    sums[2, v],
                    mean[v],
                    variance[v],
                )
                t, w, share = total[v], weight[v], trust[view, v]
                for u in range(width):
                    column = _F(2) * _F(u) + _F(0.5)
                    x, y, z = x0 + hx * column, y0 + hy * column, z0 + hz * column
                    scale = _F(0.5) / max(z, _F(1e-6))
                    at_u = np.uint32(min(max(x * scale + _F(0.25), _F(0)), _F(width - 1)))
                    at_v = np.uint32(min(max(y * scale + _F(0.25), _F(0)), _F(height - 1)))
                    behind[u] = surfaces[view, at_v, at_u] * z / _F(plane + 1)
                for u in range(width):
                    column = _F(2) * _F(u) + _F(0.5)
                    x, y, z = x0 + hx * column, y0 + hy * column, z0 + hz * column
                    seen = (z > 0) & (x > z) & (x < right * z) & (y > z) & (y < bottom * z)
                    other = max(s1[u] - s0[u] * s0[u] / _F(36), _F(0)) + floor
                    match = (s2[u] - s0[u] * m[u]) / np.sqrt(own_variance[u] * other)
                    match = max(match, _F(0))
                    # A source that matches counts for more: the others may be occluded.
                    gain = share[u] * (_F(0.6) + _F(3) * match * match * match) if seen else _F(0)
                    gain *= _F(0.1) if behind[u] > _F(HIDDEN) else _F(1)
                    match *= _F(0.6) if (behind[u] > 0) & (behind[u] < _F(SEEN_PAST)) else _F(1)
                    t[u] += gain * (_F(1) - match)
                    w[u] += gain
        for v in range(height):
            for u in range(width):
                blank = _F(1) - _F(1 - NO_EVIDENCE) * (_F(1) - floor / variance[v, u])
                costs[plane, v, u] = (total[v, u] + _F(0.5) * blank) / (weight[v, u] + _F(0.5))
    return costs
