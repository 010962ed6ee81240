"""Where each id is and how large, kept up to date from the tiles that changed."""

import numpy as np
import torch

from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.core.transfer import download
from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.map.cell_index import TileIndex
from objectsplat_ros.objectgs import shapes

_TILES_AT_ONCE = 128


class Catalog:
    """Counts are needed for every mask and boxes only for a snapshot, so each has a reader."""

    def __init__(self, store: AnchorStore) -> None:
        self._store, self._voxel_m = store, store.voxel_m
        self._uncounted, self._unshaped = (
            store.memory.changes.reader(store.name, starting_with=store.tiles()) for _ in range(2)
        )
        self._counts: dict[Tile, dict[int, int]] = {}
        self._tiles: dict[int, set[Tile]] = {}
        self._sizes: dict[int, int] = {}
        self._pieces: dict[Tile, np.ndarray] = {}
        self._forms: dict[int, shapes.Form] = {}
        self._reshaped: set[int] = set()
        self.recounted: set[int] = set()  # ids whose size may have fallen; its reader empties it

    def sizes(self) -> dict[int, int]:
        """Anchors of each id that has any."""
        tiles = self._uncounted.take()
        for first in range(0, len(tiles), _TILES_AT_ONCE):
            self._count(tiles[first : first + _TILES_AT_ONCE])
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
        return shapes.upright_box(self._pieces_of(object_id), self._voxel_m)

    def form(self, object_id: int) -> shapes.Form:
        self._catch_up()
        if object_id not in self._forms:
            self._forms[object_id] = shapes.form_of(self._pieces_of(object_id), self._voxel_m)
        return self._forms[object_id]

    def _pieces_of(self, object_id: int) -> np.ndarray:
        self._catch_up()
        parts = (self._pieces[tile] for tile in self.tiles_of(object_id))
        pieces = np.concatenate([part[part["id"] == object_id] for part in parts])
        return shapes.without_outliers(pieces, self._voxel_m)

    def _count(self, tiles: list[Tile]) -> None:
        anchors = self._store.gather(tiles)
        homes = TileIndex(tiles, anchors.device).homes(anchors.cell)
        found = download(torch.stack((homes << 32 | anchors.label).unique(return_counts=True)))
        for tile in tiles:
            for object_id, count in self._counts.pop(tile, {}).items():
                self.recounted.add(object_id)
                self._sizes[object_id] -= count
                self._tiles[object_id].remove(tile)
                if not self._sizes[object_id]:
                    del self._sizes[object_id], self._tiles[object_id]
        for key, count in found.T.tolist():
            if object_id := key & 0xFFFFFFFF:
                self._counts.setdefault(tiles[key >> 32], {})[object_id] = count
                self._sizes[object_id] = self._sizes.get(object_id, 0) + count
                self._tiles.setdefault(object_id, set()).add(tiles[key >> 32])

    def _catch_up(self) -> None:
        for tile in self._unshaped.take():
            self._shape(tile)

    def _shape(self, tile: Tile) -> None:
        pieces = shapes.pieces_of(self._store.records([tile]), self._voxel_m)
        earlier = self._pieces.pop(tile, pieces[:0])
        if len(pieces):
            self._pieces[tile] = pieces
        for object_id in {*earlier["id"].tolist(), *pieces["id"].tolist()}:
            self._reshaped.add(object_id)
            self._forms.pop(object_id, None)
