"""Semi-global aggregation of costs along rows and columns."""

import numpy as np
import torch

from objectsplat_ros.core.kernels import Array, barrier, groups, inline, lanes, parallel_kernel


def aggregate(
    costs: torch.Tensor, grey: torch.Tensor, step: float, jump: float, edge: float
) -> torch.Tensor:
    """Costs [H, W, D], none negative, with penalties for a step to the next label and for a jump.

    A jump costs half as much where the grey level changes by `edge`.
    """
    height, width, labels = costs.shape
    total = torch.empty_like(costs)
    pixels = costs.view(-1, labels), grey.view(-1), total.view(-1, labels)
    paths = costs.new_full((max(height, width), 2, labels + 2), 1e6)
    _walk(*pixels, paths, height, width, width, 1, True, step, jump, edge)
    _walk(*pixels, paths, width, 1, height, width, False, step, jump, edge)
    return total


@inline
def least_of(values: Array) -> np.float32:
    """Floats that are not negative order as their bits do, and integers vectorise."""
    least = np.int32(0x7F000000)
    for d in range(len(values)):
        least = min(least, np.float32(values[d]).view(np.int32))
    return np.int32(least).view(np.float32)


@inline
def cheapest(values: Array) -> np.int32:
    """The first index of the least of values that are not negative."""
    least, first = least_of(values), np.int32(len(values))
    for d in range(len(values)):
        first = min(first, np.int32(d) if values[d] <= least else np.int32(len(values)))
    return first


@parallel_kernel
def _walk(
    costs: Array,
    grey: Array,
    total: Array,
    paths: Array,
    lines: int,
    line_stride: int,
    length: int,
    stride: int,
    overwrite: bool,
    step: float,
    jump: float,
    edge: float,
) -> None:
    """Add the path costs along each line, in both directions."""
    labels = costs.shape[1]
    for line in groups(lines):
        start = np.int64(line) * line_stride
        for backwards in range(2):
            for d in lanes(labels):
                paths[line, 0, d + 1] = 0
            barrier()
            before = start + backwards * (length - 1) * stride
            for position in range(length):
                at = start + (length - 1 - position if backwards else position) * stride
                last, new = paths[line, position & 1], paths[line, 1 - (position & 1), 1:]
                least = least_of(last[1:-1])
                far = jump / (1.0 + abs(grey[at] - grey[before]) / edge)
                near, here, out = min(step, far), costs[at], total[at]
                for d in lanes(labels):
                    best = min(min(last[d + 1], least + far), min(last[d], last[d + 2]) + near)
                    new[d] = here[d] + max(best - least, 0.0)
                if overwrite and not backwards:
                    for d in lanes(labels):
                        out[d] = new[d]
                else:
                    for d in lanes(labels):
                        out[d] += new[d]
                barrier()
                before = at
