"""Joins masks that are numbered afresh in every view into instances.

Only measured depth and poses decide, so the truth owes nothing to the labeller under test.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

MIN_IOU = 0.5
MIN_SHARED_CELLS = 3


def link_segments(sightings: Sequence[tuple[np.ndarray, np.ndarray]], segments: int) -> np.ndarray:
    """The instance of each segment from 0 (unknown) to `segments`.

    A segment is one mask in one view. A sighting is a view's cells and the segment in each. Two
    segments are one instance if they agree on most of what both views saw of either. The best
    supported pairs go first, and two segments of one view never end up together.
    """
    view_of = np.zeros(segments + 1, np.int64)
    for view, (_, seen) in enumerate(sightings):
        view_of[seen] = view
    shared = _shared_cells(sightings, segments)
    first, second, cells = shared.row, shared.col, shared.data
    union = _total(cells, first, view_of[second]) + _total(cells, second, view_of[first]) - cells
    agreed = np.flatnonzero((cells > MIN_IOU * union) & (cells >= MIN_SHARED_CELLS))

    leader = list(range(segments + 1))
    views = [1 << view for view in view_of.tolist()]  # of each leader's instance, as bits

    def find(segment: int) -> int:
        while leader[segment] != segment:
            leader[segment] = leader[leader[segment]]
            segment = leader[segment]
        return segment

    order = agreed[np.argsort(-cells[agreed], kind="stable")]
    for pair in zip(first[order].tolist(), second[order].tolist(), strict=True):
        low, high = sorted(map(find, pair))
        if not views[low] & views[high]:
            leader[high] = low
            views[low] |= views[high]
    return np.unique([find(each) for each in range(segments + 1)], return_inverse=True)[1]


def _shared_cells(
    sightings: Sequence[tuple[np.ndarray, np.ndarray]], segments: int
) -> sparse.coo_matrix:
    """For pairs of segments, the earlier first, how many cells both were seen in."""
    cells, seen = (np.concatenate(column) for column in zip(*sightings, strict=True))
    order = np.argsort(cells, kind="stable")
    cells, seen = cells[order], seen[order]
    shared = sparse.csr_matrix((segments + 1, segments + 1), dtype=np.int64)
    # A sighting meets the 1st, 2nd, 4th... later one of its cell. All pairs would be quadratic.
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
