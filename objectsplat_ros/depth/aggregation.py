"""Semi-global aggregation of costs along rows and columns."""

import numpy as np
from numba import njit, prange


@njit(cache=True, nogil=True, fastmath=True)
def _walk(
    costs: np.ndarray, grey: np.ndarray, total: np.ndarray, step: float, jump: float, edge: float
) -> None:
    """Add the path costs along one line [N, D], in both directions."""
    count, labels = costs.shape
    last, new = np.full(labels + 2, 1e6, np.float32), np.empty(labels, np.float32)
    for backwards in range(2):
        last[1:-1] = 0
        least, before = np.float32(0), count - 1 if backwards else 0
        for position in range(count):
            at = count - 1 - position if backwards else position
            far = np.float32(jump / (1 + abs(grey[at] - grey[before]) / edge))
            near, here, out = min(np.float32(step), far), costs[at], total[at]
            for d in range(labels):
                best = min(min(last[d + 1], least + far), min(last[d], last[d + 2]) + near)
                new[d] = here[d] + max(best - least, np.float32(0))
            for d in range(labels):
                out[d] += new[d]
                last[d + 1] = new[d]
            # Floats that are not negative order as their bits do, and integers vectorise.
            before, least = at, np.int32(new.view(np.int32).min()).view(np.float32)


@njit(cache=True, nogil=True, parallel=True)
def aggregate(
    costs: np.ndarray, grey: np.ndarray, step: float, jump: float, edge: float
) -> np.ndarray:
    """Costs [H, W, D], none negative, with penalties for a step to the next label and for a jump.

    A jump costs half as much where the grey level changes by `edge`.
    """
    total = np.zeros_like(costs)
    for v in prange(costs.shape[0]):
        _walk(costs[v], grey[v], total[v], step, jump, edge)
    for u in prange(costs.shape[1]):
        column = np.zeros((costs.shape[0], costs.shape[2]), np.float32)
        _walk(np.ascontiguousarray(costs[:, u]), grey[:, u].copy(), column, step, jump, edge)
        total[:, u] += column
    return total
