"""A layer of the map that has a page for each tile, and tells its reader which have changed."""

from collections.abc import Collection

import numpy as np

from objectsplat_ros.core.tiles import TILE, Tile
from objectsplat_ros.map.pages import Pages


class TileLayer:
    def __init__(self, name: str, pages: Pages) -> None:
        self._name, self._pages = name, pages
        self.changed: set[Tile] = set()  # its reader empties it

    def __contains__(self, tile: Tile) -> bool:
        return (self._name, *tile) in self._pages

    def tiles(self) -> list[Tile]:
        return [key[1:] for key in self._pages.keys(self._name)]

    def drop(self, tiles: Collection[Tile]) -> None:
        for tile in tiles:
            if tile in self:
                self._pages.delete((self._name, *tile))
                self.changed.add(tile)


class ScoreLayer(TileLayer):
    """A score for each voxel. A tile has changed when one crosses a threshold of the layer."""

    def scores(self, tile: Tile) -> np.ndarray:
        """A tile's voxels [x, y, z]; 0 where nothing was seen."""
        page = self._pages.get((self._name, *tile))
        return np.zeros((TILE,) * 3, np.int8) if page is None else page["scores"]
