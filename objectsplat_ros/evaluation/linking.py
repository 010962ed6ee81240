"""Joins masks that are numbered afresh in every view into instances.

Only measured depth and poses decide, so the truth owes nothing to the labeller under test.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from objectsplat_ros.evaluation.thinning import coarser

MIN_IOU = 0.5
MIN_SHARED_CELLS = 3
# Far or slanting surface is sampled too sparsely for two views to meet in a small cell.
SCALES = (1, 2, 4)
# A large cell can hold both sides of a wall, so it links only views taken soon after each other.
NEAR_VIEWS = 4

Observation = tuple[np.ndarray, np.ndarray]  # one view's cells, and the segment in each


def link_segments(observations: Sequence[Observation], segments: int) -> np.ndarray:
    """The instance of each segment from 0 (unknown) to `segments`.

    A segment is one mask in one view. Two are one instance if they agree on most of what both
    views saw of either. The best supported pairs go first, and two segments of one view never end
    up together.
    """
    view_of = np.zeros(segments + 1, np.int64)
    for view, (_, seen) in enumerate(observations):
        view_of[seen] = view
    leader = list(range(segments + 1))
    views = [1 << view for view in view_of.tolist()]  # of each leader's instance, as bits

    def find(segment: int) -> int:
        while leader[segment] != segment:
            leader[segment] = leader[leader[segment]]
            segment = leader[segment]
        return segment

    for scale in SCALES:
        for first, second in _agreeing([_enlarged(each, scale) for each in observations], view_of):
            low, high = sorted((find(first), find(second)))
            trusted = scale == 1 or view_of[second] - view_of[first] <= NEAR_VIEWS
            if trusted and not views[low] & views[high]:
                leader[high] = low
                views[low] |= views[high]
    return np.unique([find(each) for each in range(segments + 1)], return_inverse=True)[1]


def _enlarged(observation: Observation, scale: int) -> Observation:
    """In larger cells, without those that hold more than one segment."""
    if scale == 1:
        return observation
    cells, seen = observation
    cells, first, group = np.unique(coarser(cells, scale), return_index=True, return_inverse=True)
    pure = np.bincount(group, seen != seen[first][group]) == 0
    return cells[pure], seen[first][pure]


def _agreeing(
    observations: Sequence[Observation], view_of: np.ndarray
) -> Iterator[tuple[int, int]]:
    shared = _shared_cells(observations, len(view_of))
    first, second, cells = shared.row, shared.col, shared.data
    union = _total(cells, first, view_of[second]) + _total(cells, second, view_of[first]) - cells
    margin = cells - MIN_IOU * union
    agreed = np.flatnonzero((margin > 0) & (cells >= MIN_SHARED_CELLS))
    order = agreed[np.argsort(-margin[agreed], kind="stable")]
    return zip(first[order].tolist(), second[order].tolist(), strict=True)


def _shared_cells(observations: Sequence[Observation], size: int) -> sparse.coo_matrix:
    """For pairs of segments, the earlier first, how many cells both were seen in."""
    cells, seen = (np.concatenate(column) for column in zip(*observations, strict=True))
    order = np.argsort(cells, kind="stable")
    cells, seen = cells[order], seen[order]
    shared = sparse.csr_matrix((size, size), dtype=np.int64)
    # An observation meets the 1st, 2nd, 4th... later one of its cell. All pairs would be quadratic.
    lag = 1
    while (same := cells[lag:] == cells[:-lag]).any():
        pairs = seen[:-lag][same], seen[lag:][same]
        shared += sparse.csr_matrix((np.ones(same.sum(), np.int64), pairs), shared.shape)
        lag *= 2
    return shared.tocoo()


def _total(cells: np.ndarray, segment: np.ndarray, view: np.ndarray) -> np.ndarray:
    """For each pair, the cells that this one of its segments shares with the other's whole view."""
    group = np.unique(segment.astype(np.int64) << 32 | view, return_inverse=True)[1]
    return np.bincount(group, cells)[group]
