"""Connected groups, numbered from 0 in the order of their first members.

Every changed tile needs them, and SciPy spends longer building its graph than searching it.
"""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def components(pairs: np.ndarray, count: int) -> np.ndarray:
    """The group of each of `count` items, which `pairs` [P, 2] link."""
    parents = np.arange(count)
    for row in range(len(pairs)):
        _link(parents, pairs[row, 0], pairs[row, 1])
    return _numbered(parents)


@njit(cache=True, nogil=True)
def linked_groups(points: np.ndarray, labels: np.ndarray, reach: float) -> np.ndarray:
    """The group of each of one tile's points, linked to those of its label within `reach`."""
    cells = np.floor(points / reach).astype(np.int64)
    parents, following = np.arange(len(points)), np.empty(len(points), np.int64)
    first = np.full((32, 32, 32), -1, np.int32)  # cells that wrap round merely share a list
    for n in range(len(points)):
        i, j, k = cells[n, 0], cells[n, 1], cells[n, 2]
        for a, b, c in np.ndindex(3, 3, 3):
            other = first[(i + a - 1) & 31, (j + b - 1) & 31, (k + c - 1) & 31]
            while other >= 0:
                square = 0.0
                for axis in range(3):
                    square += (points[n, axis] - points[other, axis]) ** 2
                if square <= reach * reach and labels[n] == labels[other]:
                    _link(parents, n, other)
                other = following[other]
        following[n] = first[i & 31, j & 31, k & 31]
        first[i & 31, j & 31, k & 31] = n
    return _numbered(parents)


@njit(cache=True, nogil=True, inline="always")
def _root(parents: np.ndarray, item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@njit(cache=True, nogil=True, inline="always")
def _link(parents: np.ndarray, first: int, second: int) -> None:
    first, second = _root(parents, first), _root(parents, second)
    parents[max(first, second)] = min(first, second)


@njit(cache=True, nogil=True)
def _numbered(parents: np.ndarray) -> np.ndarray:
    groups, count = np.empty_like(parents), 0
    for item, parent in enumerate(parents):
        groups[item] = count if parent == item else groups[parent]  # a parent comes earlier
        count += parent == item
    return groups
