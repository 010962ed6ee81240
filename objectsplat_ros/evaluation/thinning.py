"""One point for each small cell, so that a surface counts by its area and not by its pixels."""

import numpy as np

CELL_M = 0.02
_WRAP = 1 << 21  # cells along an axis that get keys of their own: 42 km
_MIN_BATCH = 1 << 20


def cell_keys(points: np.ndarray, cell_m: float = CELL_M) -> np.ndarray:
    x, y, z = (np.floor(points / cell_m).astype(np.int64) % _WRAP).T
    return (x * _WRAP + y) * _WRAP + z


def coarser(keys: np.ndarray, scale: int) -> np.ndarray:
    """The keys of cells that are `scale` times as large, a power of two."""
    return keys & ~((scale - 1) * (1 + _WRAP + _WRAP**2))


def first_of_each(keys: np.ndarray) -> np.ndarray:
    """The index at which each key first occurs, in the order of the keys."""
    # Neighbouring pixels often share a cell, and dropping those first shortens the sort.
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return starts[np.unique(keys[starts], return_index=True)[1]]


class Thinner:
    """Keeps the first row to fall in each cell. Memory follows the area, not the views."""

    def __init__(self, columns: int = 3) -> None:
        self._keys, self._rows = [np.zeros(0, np.int64)], [np.zeros((0, columns))]
        self._waiting = 0

    def add(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows start with x, y and z. Gives the cells that these fill, and the first in each."""
        keys = cell_keys(rows[:, :3])
        first = first_of_each(keys)
        cells, rows = keys[first], rows[first]
        self._keys.append(cells)
        self._rows.append(rows)
        self._waiting += len(first)
        if self._waiting > max(_MIN_BATCH, len(self._keys[0])):
            self.rows()
        return cells, rows

    def rows(self) -> np.ndarray:
        keys = np.concatenate(self._keys)
        first = first_of_each(keys)
        self._keys, self._rows = [keys[first]], [np.concatenate(self._rows)[first]]
        self._waiting = 0
        return self._rows[0]
