"""The anchors as the user has edited them.

An edit belongs to an id and is applied on the way out. The anchors keep their ids and votes, so
a removed object is recognised, and stays removed, however often it is seen again.
"""

from collections.abc import Iterable

import numpy as np

from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.map.surfel_store import AnchorStore, select


class Edits:
    """Reads like an AnchorStore, so that planners see the edited map."""

    def __init__(self, store: AnchorStore) -> None:
        self.removed: set[int] = set()
        self.recolored: dict[int, tuple[int, ...]] = {}
        self.tiles, self.watch, self.holds = store.tiles, store.watch, store.__contains__
        self._store = store

    def gather(self, tiles: Iterable[Tile]) -> np.ndarray:
        return self.apply(self._store.gather(tiles))

    def gather_removed(self, tiles: Iterable[Tile]) -> np.ndarray:
        anchors = self._store.gather(tiles if self.removed else ())
        return select(anchors, ~self.shown(anchors["label"]))

    def apply(self, anchors: np.ndarray) -> np.ndarray:
        anchors = select(anchors, self.shown(anchors["label"]))
        anchors["color"] = self.colors(anchors["label"], anchors["color"])
        return anchors

    def shown(self, labels: np.ndarray) -> np.ndarray:
        return ~np.isin(labels, list(self.removed))

    def colors(self, labels: np.ndarray, colors: np.ndarray) -> np.ndarray:
        """Colours from 0 to 1, with those of recoloured objects replaced."""
        if self.recolored:
            colors = colors.copy()
            for object_id in self.recolored.keys() & set(np.unique(labels).tolist()):
                colors[labels == object_id] = np.divide(self.recolored[object_id], 255)
        return colors
