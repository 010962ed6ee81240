"""The map's surfels, one for each voxel, stored by tile."""

from collections.abc import Iterable

import numpy as np
from numba import njit

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.tiles import (
    TILE,
    Tile,
    group_by_tile,
    in_frustum,
    tiles_between,
    tiles_in_view,
)
from objectsplat_ros.map.packing import Arrays
from objectsplat_ros.map.pages import PageKey, Pages
from objectsplat_ros.splat.records import ANCHOR, cell_keys

LAYER = "anchors"

# NumPy copies structured arrays field by field, which is many times slower than as plain bytes.
_BYTES = np.dtype((np.void, ANCHOR.itemsize))


class AnchorStore:
    """An anchor belongs to the tile of its cell. Everything returned is a copy."""

    def __init__(self, pages: Pages, voxel_m: float) -> None:
        self.voxel_m = voxel_m
        self._pages = pages
        self._watchers: list[tuple[set[Tile], int]] = []

    def watch(self, margin_cells: int = 0) -> set[Tile]:
        """A set that gains each tile in or near which anchors change. Its reader empties it.

        A change of votes alone, which leaves the label as it was, does not count.
        """
        self._watchers.append((set(), margin_cells))
        return self._watchers[-1][0]

    def tiles(self) -> list[Tile]:
        return [key[1:] for key in self._pages.keys(LAYER)]

    def __contains__(self, tile: Tile) -> bool:
        return (LAYER, *tile) in self._pages

    def tile(self, tile: Tile) -> np.ndarray:
        return self.gather([tile])

    def gather(self, tiles: Iterable[Tile]) -> np.ndarray:
        return join(self._stored(tile) for tile in tiles if tile in self)

    def in_view(self, camera: Pinhole, world_from_camera: np.ndarray, far_m: float) -> np.ndarray:
        """The anchors that may show in the view, hidden ones included."""
        near = self.gather(tiles_in_view(camera, world_from_camera, far_m, TILE * self.voxel_m))
        seen = in_frustum(near["position"], camera, world_from_camera, far_m, 2 * self.voxel_m)
        return select(near, seen)

    def in_box(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The anchors of the cells from `low` to `high`, both included."""
        near = (self._stored(t) for t in tiles_between(low // TILE, high // TILE) if t in self)
        return join(select(anchors, _within(anchors["cell"].copy(), low, high)) for anchors in near)

    def update(self, anchors: np.ndarray) -> None:
        """Write anchors by cell, over whatever is there."""
        for tile, rows in group_by_tile(anchors["cell"] // TILE):
            old, new = self._stored(tile), select(anchors, rows)
            both = join([new, old])
            merged = select(both, np.unique(cell_keys(both["cell"]), return_index=True)[1])
            self._pages.put((LAYER, *tile), {"anchors": merged})
            if len(merged) != len(old):
                self._announce(new["cell"])
            else:
                self._announce(merged["cell"][_differ(merged, old)])

    def remove(self, cells: np.ndarray) -> None:
        for tile, rows in group_by_tile(cells // TILE):
            old = self._stored(tile)
            gone = np.isin(cell_keys(old["cell"]), cell_keys(cells[rows]))
            if gone.all():
                self._pages.delete((LAYER, *tile))
            elif gone.any():
                self._pages.put((LAYER, *tile), {"anchors": select(old, ~gone)})
            self._announce(old["cell"][gone])

    def check(self, key: PageKey, page: Arrays) -> None:
        """Raise ValueError for a page of this layer that holds anything but anchors."""
        if key[0] == LAYER and (page["anchors"].dtype, page["anchors"].ndim) != (ANCHOR, 1):
            raise ValueError(f"the page {key} is malformed")

    def touch(self, tiles: Iterable[Tile]) -> None:
        """Tell the watchers that these tiles' anchors now look different."""
        for tile in tiles:
            self._announce(self._stored(tile)["cell"])

    def _stored(self, tile: Tile) -> np.ndarray:
        page = self._pages.get((LAYER, *tile))
        return np.empty(0, ANCHOR) if page is None else page["anchors"]

    def _announce(self, cells: np.ndarray) -> None:
        if len(cells):
            low, high = cells.min(axis=0), cells.max(axis=0)
            for changed, margin in self._watchers:
                changed.update(tiles_between((low - margin) // TILE, (high + margin) // TILE))


def select(anchors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`anchors[rows]`, quickly."""
    return anchors.view(_BYTES)[rows].view(ANCHOR)


def join(parts: Iterable[np.ndarray]) -> np.ndarray:
    """`np.concatenate(parts)` for anchors, quickly, and for no parts too."""
    filled = [part.view(_BYTES) for part in parts if len(part)]
    return np.concatenate(filled).view(ANCHOR) if filled else np.empty(0, ANCHOR)


@njit(cache=True, nogil=True)
def _within(cells: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    inside = np.ones(len(cells), np.bool_)
    for row, axis in np.ndindex(len(cells), 3):
        inside[row] &= low[axis] <= cells[row, axis] <= high[axis]
    return inside


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Which anchors differ in any field before the votes, which come last."""
    shown = ANCHOR.itemsize - ANCHOR["vote_ids"].itemsize - ANCHOR["vote_weights"].itemsize
    a, b = (anchors.view(np.uint8).reshape(len(anchors), -1) for anchors in (first, second))
    return (a[:, :shown] != b[:, :shown]).any(axis=1)
