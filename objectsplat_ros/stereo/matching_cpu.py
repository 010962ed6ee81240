"""matching.correlate for inference on a CPU, without the warped copies of the features."""

import numpy as np
from numba import njit, prange

GROUP = 4  # channels


@njit(cache=True, nogil=True, parallel=True, fastmath=True, error_model="numpy")
def correlate_views(
    features: np.ndarray,  # [1 + V, H + 2, W + 2, C] with a border of zeros
    start: np.ndarray,  # [V, 3, H, W]
    step: np.ndarray,  # [V, 3]
    inverse_depth: np.ndarray,  # [D, H, W]
    scores: np.ndarray,  # [V, groups, D, H, W], filled
    seen: np.ndarray,  # [V, D, H, W], filled
) -> None:
    views, groups, planes, height, width = scores.shape
    one, half = np.float32(1), np.float32(0.5)
    channels = np.uint64(groups * GROUP)
    line = np.uint64(width + 2) * channels
    reference = features[0].ravel()
    for job in prange(views * height):
        view, row = job // height, job % height
        source = features[view + 1].ravel()
        xs, ys = np.empty(width, np.float32), np.empty(width, np.float32)
        for plane in range(planes):
            for column in range(width):
                r = inverse_depth[plane, row, column]
                z = start[view, 2, row, column] + r * step[view, 2]
                x = (start[view, 0, row, column] + r * step[view, 0]) / max(z, np.float32(1e-3))
                y = (start[view, 1, row, column] + r * step[view, 1]) / max(z, np.float32(1e-3))
                seen[view, plane, row, column] = (z > 1e-3) & (abs(x) < one) & (abs(y) < one)
                xs[column] = (x + one) * half * np.float32(width) + half
                ys[column] = (y + one) * half * np.float32(height) + half
            for column in range(width):
                if not seen[view, plane, row, column]:
                    for group in range(groups):
                        scores[view, group, plane, row, column] = 0
                    continue
                left, top = np.int32(xs[column]), np.int32(ys[column])
                across, down = xs[column] - np.float32(left), ys[column] - np.float32(top)
                there = np.uint64(top) * line + np.uint64(left) * channels
                here = np.uint64(row + 1) * line + np.uint64(column + 1) * channels
                for group in range(groups):
                    total = np.float32(0)
                    for lane in range(GROUP):
                        offset = np.uint64(group * GROUP + lane)
                        a, b = there + offset, there + offset + line
                        upper = source[a] + across * (source[a + channels] - source[a])
                        lower = source[b] + across * (source[b + channels] - source[b])
                        total += reference[here + offset] * (upper + down * (lower - upper))
                    scores[view, group, plane, row, column] = total
