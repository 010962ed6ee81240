"""Where each id is and how large, kept up to date from the tiles that changed."""

import numpy as np

from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.map.surfel_store import AnchorStore
from objectsplat_ros.objectgs import shapes


class Catalog:
    """Counts are needed for every mask and boxes only for a snapshot, so each has its own feed."""

    def __init__(self, store: AnchorStore, voxel_m: float) -> None:
        self._store, self._voxel_m = store, voxel_m
        self._uncounted, self._unshaped = store.watch(), store.watch()
        self._counts: dict[Tile, dict[int, int]] = {}
        self._tiles: dict[int, set[Tile]] = {}
        self._sizes: dict[int, int] = {}
        self._pieces: dict[Tile, np.ndarray] = {}
        self._reshaped: set[int] = set()
        self.recounted: set[int] = set()  # ids whose size may have fallen; its reader empties it
        self.rescan()

    def rescan(self) -> None:
        """For when the store was filled or emptied behind its own back, as by loading a map."""
        for feed in (self._uncounted, self._unshaped):
            feed.update(self._store.tiles(), self._counts)

    def sizes(self) -> dict[int, int]:
        """Anchors of each id that has any."""
        while self._uncounted:
            self._count(self._uncounted.pop())
        return self._sizes

    def tiles_of(self, object_id: int) -> list[Tile]:
        return sorted(self._tiles[object_id]) if object_id in self.sizes() else []

    def take_reshaped(self) -> set[int]:
        """The ids whose anchors have changed since the last call."""
        self._catch_up()
        reshaped, self._reshaped = self._reshaped, set()
        return reshaped

    def box(self, object_id: int) -> tuple[np.ndarray, np.ndarray]:
        """world_from_box and edge lengths, of an id that has anchors."""
        self._catch_up()
        parts = (self._pieces[tile] for tile in self.tiles_of(object_id))
        pieces = np.concatenate([part[part["id"] == object_id] for part in parts])
        return shapes.upright_box(shapes.without_outliers(pieces, self._voxel_m), self._voxel_m)

    def _count(self, tile: Tile) -> None:
        for object_id, count in self._counts.pop(tile, {}).items():
            self.recounted.add(object_id)
            self._sizes[object_id] -= count
            self._tiles[object_id].remove(tile)
            if not self._sizes[object_id]:
                del self._sizes[object_id], self._tiles[object_id]
        labels = self._store.tile(tile)["label"]
        ids, counts = np.unique(labels[labels > 0], return_counts=True)
        for object_id, count in zip(ids.tolist(), counts.tolist(), strict=True):
            self._counts.setdefault(tile, {})[object_id] = count
            self._sizes[object_id] = self._sizes.get(object_id, 0) + count
            self._tiles.setdefault(object_id, set()).add(tile)

    def _catch_up(self) -> None:
        while self._unshaped:
            self._shape(self._unshaped.pop())

    def _shape(self, tile: Tile) -> None:
        pieces = shapes.pieces_of(self._store.tile(tile), self._voxel_m)
        earlier = self._pieces.pop(tile, pieces[:0])
        if len(pieces):
            self._pieces[tile] = pieces
        self._reshaped.update(earlier["id"].tolist(), pieces["id"].tolist())
