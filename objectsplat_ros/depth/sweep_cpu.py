"""The sweep's costs on a CPU, where neighbouring windows share their sums.

Each step is a loop of its own over one row, which the compiler can vectorise.
"""

import cv2
import numpy as np
import torch
from numba import njit, prange

from objectsplat_ros.core.kernels import inline

NOISE = 0.05  # grey levels squared; low, so that the faintest shading still votes
NO_EVIDENCE = 0.8  # the cost where no source sees a textured point
HIDDEN, SEEN_PAST = 1.15, 0.9  # a point's depth in a source, over that source's own
TAPS = ((0, 0), (1, 1), (0, 1), (1, 0))  # a block's pixels; the first two make a chequerboard
FRACTION = 128  # steps of a grey level in `_with_neighbours`
_F = np.float32
_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_STEP = 16  # blocks; a stretch of a row is rounded out to whole vectors


def plane_costs(
    costs: torch.Tensor,
    reference: torch.Tensor,
    sources: torch.Tensor,
    warps: torch.Tensor,
    trust: torch.Tensor,
    surfaces: torch.Tensor,
    taps: int,
) -> None:
    """As `sweep.plane_costs`."""
    packed = _with_neighbours(sources.numpy()).view(np.int64)[..., 0]
    own = np.stack([reference.numpy()[down::2, across::2] for down, across in TAPS[:taps]], 1)
    known = surfaces.flatten(1).amax(1).numpy() > 0
    by_plane = _sweep(own, packed, warps.numpy(), trust.numpy(), surfaces.numpy(), known)
    cv2.transpose(by_plane.reshape(len(by_plane), -1), costs.numpy().reshape(-1, len(by_plane)))


@_kernel
def _with_neighbours(greys: np.ndarray) -> np.ndarray:
    """Each pixel with those right of and below it as four int16, so that a sample is one load."""
    count, height, width = greys.shape
    packed = np.empty((count, height, width, 4), np.int16)
    levels = np.empty((height + 1, width + 1), np.int16)
    for view in range(count):
        for v in range(height + 1):
            row, out = greys[view, min(v, height - 1)], levels[v]
            for u in range(width):
                out[u] = np.int32(np.floor(row[u] * _F(FRACTION) + _F(0.5)))
            out[width] = out[width - 1]
        for v in range(height):
            above, below, corners = levels[v], levels[v + 1], packed[view, v].ravel()
            for u in range(width):
                corners[4 * u], corners[4 * u + 1] = above[u], above[u + 1]
                corners[4 * u + 2], corners[4 * u + 3] = below[u], below[u + 1]
    return packed


@inline
def _locate(
    h: np.ndarray, v: int, first: int, size: tuple[int, int], where: np.ndarray, parts: np.ndarray
) -> None:
    """The source pixel of every second pixel of row v from `first` on, and fractions past it."""
    (height, width), row = size, _F(v)
    x0, y0, z0 = h[0, 1] * row + h[0, 2], h[1, 1] * row + h[1, 2], h[2, 1] * row + h[2, 2]
    hx, hy, hz, fx, fy = h[0, 0], h[1, 0], h[2, 0], parts[0], parts[1]
    for u in range(len(where)):
        column = _F(np.int32(first + 2 * u))
        scale = _F(1) / max(z0 + hz * column, _F(1e-6))
        x = min(max((x0 + hx * column) * scale, _F(0)), _F(width - 1))
        y = min(max((y0 + hy * column) * scale, _F(0)), _F(height - 1))
        left, top = np.floor(x), np.floor(y)
        where[u], fx[u], fy[u] = np.int32(top * _F(width) + left), x - left, y - top


@inline
def _fetch(image: np.ndarray, where: np.ndarray, out: np.ndarray) -> None:
    for u in range(len(where)):
        out[u] = image[where[u]]


@inline
def _interpolate(corners: np.ndarray, parts: np.ndarray, out: np.ndarray) -> None:
    fx, fy = parts[0], parts[1]
    for u in range(len(out)):
        upper, lower = np.int32(corners[u]), np.int32(corners[u] >> 32)
        a, b = _F(np.int16(upper)), _F(np.int32(upper >> 16))
        c, d = _F(np.int16(lower)), _F(np.int32(lower >> 16))
        above, below = a + fx[u] * (b - a), c + fx[u] * (d - c)
        out[u] = (above + fy[u] * (below - above)) * _F(1 / FRACTION)


@inline
def _block_sums(
    a: np.ndarray, b: np.ndarray, first: int, count: int, blocks: np.ndarray, out: np.ndarray
) -> None:
    """For the taps [T, W/2] of a row of blocks, their part of a window's mean b, b * b and a * b.

    Ends repeat. `b` holds only the `count` blocks from `first` on.
    """
    s0, s1, s2, share = blocks[0, 1:], blocks[1, 1:], blocks[2, 1:], _F(1) / _F(9 * len(a))
    for tap in range(0, len(a), 2):
        a0, a1, b0, b1 = a[tap, first:], a[tap + 1, first:], b[tap], b[tap + 1]
        for u in range(count):
            p, q = b0[u], b1[u]
            s0[u] = p + q + (s0[u] if tap else _F(0))
            s1[u] = p * p + q * q + (s1[u] if tap else _F(0))
            s2[u] = p * a0[u] + q * a1[u] + (s2[u] if tap else _F(0))
    for channel in range(3):
        row, summed = blocks[channel], out[channel, first:]
        row[0], row[count + 1] = row[1], row[count]
        for u in range(count):
            summed[u] = (row[u] + row[u + 1] + row[u + 2]) * share


@inline
def _window_sums(sums: np.ndarray, v: int, first: int, count: int, out: np.ndarray) -> None:
    above, here, below = sums[max(v - 1, 0)], sums[v], sums[min(v + 1, len(sums) - 1)]
    for channel in range(3):
        a, b, c = above[channel, first:], here[channel, first:], below[channel, first:]
        summed = out[channel]
        for u in range(count):
            summed[u] = a[u] + b[u] + c[u]


@inline
def _see(h: np.ndarray, v: int, height: int, where: np.ndarray, depth: np.ndarray) -> tuple:
    """For row v of blocks: the source's block, and the depth there, or 0 if out of its view.

    Returns the first block in view and the one after the last.
    """
    width, row = len(where), _F(2 * v + 0.5)
    x0, y0, z0 = h[0, 1] * row + h[0, 2], h[1, 1] * row + h[1, 2], h[2, 1] * row + h[2, 2]
    hx, hy, hz, right, bottom = h[0, 0], h[1, 0], h[2, 0], _F(2 * width - 2), _F(2 * height - 2)
    first, end = np.int32(width), np.int32(0)
    for u in range(width):
        column = _F(2) * _F(np.int32(u)) + _F(0.5)
        z = z0 + hz * column
        scale = _F(1) / max(z, _F(1e-6))
        x, y = (x0 + hx * column) * scale, (y0 + hy * column) * scale
        seen = (z > 0) & (x > 1) & (x < right) & (y > 1) & (y < bottom)
        block = np.floor(_F(0.5) * y + _F(0.25)) * _F(width) + np.floor(_F(0.5) * x + _F(0.25))
        where[u], depth[u] = np.int32(block if seen else _F(0)), z if seen else _F(0)
        first = min(first, np.int32(u) if seen else np.int32(width))
        end = max(end, np.int32(u + 1) if seen else np.int32(0))
    return first, end


@inline
def _stretch(first: int, end: int, width: int) -> tuple[int, int]:
    """The start and length of whole vectors that hold these blocks."""
    count = min(-((max(first, 0) - end) // _STEP) * _STEP, width)
    return max(min(first, width - count), 0), count


@inline
def _vote(
    window: np.ndarray,
    own: np.ndarray,
    depth: np.ndarray,
    surface: np.ndarray,
    plane: int,
    trust: np.ndarray,
    tally: np.ndarray,
    first: int,
) -> None:
    """Add one source's costs and their weights to a row's tally."""
    s0, s1, s2, mean, variance = window[0], window[1], window[2], own[0, first:], own[1, first:]
    total, weight, per_plane = tally[0, first:], tally[1, first:], _F(1 / (plane + 1))
    for u in range(len(depth)):
        other = max(s1[u] - s0[u] * s0[u], _F(0)) + _F(NOISE)
        match = max((s2[u] - s0[u] * mean[u]) / np.sqrt(variance[u] * other), _F(0))
        behind = surface[u] * depth[u] * per_plane
        # A source that matches counts for more: the others may be occluded.
        gain = trust[u] * (_F(0.6) + _F(3) * match * match * match)
        gain *= (_F(0.1) if behind > _F(HIDDEN) else _F(1)) * _F(depth[u] > 0)
        match *= _F(0.6) if (behind > 0) & (behind < _F(SEEN_PAST)) else _F(1)
        total[u] += gain * (_F(1) - match)
        weight[u] += gain


@_kernel
def _statistics(reference: np.ndarray) -> np.ndarray:
    """[H/2, 3, W/2]: each window's mean, its variance, and its cost unseen."""
    height, _, width = reference.shape
    sums, own = np.empty((height, 3, width), _F), np.empty((height, 3, width), _F)
    for v in range(height):
        _block_sums(reference[v], reference[v], 0, width, np.empty((3, width + 2), _F), sums[v])
    for v in range(height):
        _window_sums(sums, v, 0, width, own[v])
        for u in range(width):
            own[v, 1, u] = variance = max(own[v, 1, u] - own[v, 0, u] ** 2, 0) + NOISE
            own[v, 2, u] = 1 - (1 - NO_EVIDENCE) * (1 - NOISE / variance)
    return own


@inline
def _add_view(
    reference: np.ndarray,
    own: np.ndarray,
    source: np.ndarray,
    h: np.ndarray,
    trust: np.ndarray,
    own_surface: np.ndarray,
    plane: int,
    tally: np.ndarray,
    scratch: tuple,
) -> None:
    """Only the stretch of each row that the source sees is warped and matched."""
    where, corners, parts, warped, blocks, sums, block_of, depth, window, surface, seen = scratch
    height, width = depth.shape
    surface[:] = 0
    for v in range(height):
        seen[v + 1, 0], seen[v + 1, 1] = _see(h, v, height, block_of[v], depth[v])
    for v in range(height):
        first = min(seen[v, 0], seen[v + 1, 0], seen[v + 2, 0])
        end = max(seen[v, 1], seen[v + 1, 1], seen[v + 2, 1])
        if first < end:
            first, count = _stretch(first - 1, min(end + 1, width), width)
            for tap in range(reference.shape[1]):
                row, column = 2 * v + TAPS[tap][0], 2 * first + TAPS[tap][1]
                _locate(h, row, column, (2 * height, 2 * width), where[:count], parts)
                _fetch(source, where[:count], corners)
                _interpolate(corners, parts, warped[tap, :count])
            _block_sums(reference[v], warped, first, count, blocks, sums[v])
    for v in range(height):
        if seen[v + 1, 0] < seen[v + 1, 1]:
            first, count = _stretch(seen[v + 1, 0], seen[v + 1, 1], width)
            _window_sums(sums, v, first, count, window)
            if len(own_surface):
                _fetch(own_surface, block_of[v, first : first + count], surface)
            depths, trusted = depth[v, first : first + count], trust[v, first:]
            _vote(window, own[v], depths, surface, plane, trusted, tally[v], first)


@_kernel
def _plane_costs(
    reference: np.ndarray,
    own: np.ndarray,
    sources: np.ndarray,
    homographies: np.ndarray,
    trust: np.ndarray,
    surfaces: np.ndarray,
    known: np.ndarray,
    plane: int,
    costs: np.ndarray,
) -> None:
    height, width = costs.shape
    tally, seen = np.zeros((height, 2, width), _F), np.zeros((height + 2, 2), np.int64)
    seen[:, 0] = width
    scratch = (
        *(np.empty(width, np.uint32), np.empty(width, np.int64)),
        *(np.empty((2, width), _F), np.empty((len(TAPS), width), _F)),
        *(np.empty((3, width + 2), _F), np.zeros((height, 3, width), _F)),
        *(np.empty((height, width), np.uint32), np.empty((height, width), _F)),
        *(np.empty((3, width), _F), np.empty(width, _F), seen),
    )
    for view in range(len(sources)):
        h, source, surface = homographies[view], sources[view].ravel(), surfaces[view].ravel()
        surface = surface if known[view] else surface[:0]  # fetching is the dearest step
        _add_view(reference, own, source, h, trust[view], surface, plane, tally, scratch)
    for v in range(height):
        total, weight, unseen, out = tally[v, 0], tally[v, 1], own[v, 2], costs[v]
        for u in range(width):
            out[u] = (total[u] + _F(0.5) * unseen[u]) / (weight[u] + _F(0.5))


@njit(cache=True, nogil=True, parallel=True)
def _sweep(
    reference: np.ndarray,
    sources: np.ndarray,
    homographies: np.ndarray,
    trust: np.ndarray,
    surfaces: np.ndarray,
    known: np.ndarray,
) -> np.ndarray:
    """[D, H/2, W/2], from the reference's taps [H/2, T, W/2]."""
    own = _statistics(reference)
    costs = np.empty((len(homographies), own.shape[0], own.shape[2]), _F)
    for index in prange(len(homographies)):
        k = int(np.int64(index))  # prange counts without a sign
        _plane_costs(reference, own, sources, homographies[k], trust, surfaces, known, k, costs[k])
    return costs
