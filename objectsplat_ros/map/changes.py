"""Tells any number of readers which tiles of the map have changed."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from objectsplat_ros.core.tiles import Tile


class Reader:
    def __init__(self, tiles: Iterable[Tile]) -> None:
        self.tiles = set(tiles)

    def take(self) -> list[Tile]:
        """The tiles that have changed since the last call, in order."""
        tiles, self.tiles = self.tiles, set()
        return sorted(tiles)


class Changes:
    def __init__(self) -> None:
        self._readers: WeakKeyDictionary[Reader, tuple[str, ...]] = WeakKeyDictionary()

    def reader(self, *layers: str, starting_with: Iterable[Tile] = ()) -> Reader:
        """It is told for as long as somebody holds it."""
        reader = Reader(starting_with)
        self._readers[reader] = layers
        return reader

    def mark(self, layer: str, tiles: list[Tile]) -> None:
        for reader, layers in self._readers.items():
            if layer in layers:
                reader.tiles.update(tiles)
