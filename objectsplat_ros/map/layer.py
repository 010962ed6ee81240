"""A layer of the map: rows of one tensor on the device, which come and go by the tile."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import torch

from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.map.packing import Arrays

ROWS_AT_ONCE_BYTES = 16 << 20  # of one download
HEADROOM = 1.3  # a pool's size over its rows in use, when it has just grown or shrunk


class Layer(ABC):
    """A tile has a list of slots, each a row of `pool` or -1.

    Slots hold only until any layer fetches or compacts. A tile that is written has no page until
    the host reads it or it has to leave the device.
    """

    def __init__(self, name: str, memory: Memory, row: tuple[int, ...], dtype: torch.dtype) -> None:
        self.name, self.memory, self.device = name, memory, memory.device
        self.pool = torch.empty(0, *row, dtype=dtype, device=memory.device)
        self._row_bytes = int(np.prod(row)) * self.pool.element_size()
        self._slots: dict[Tile, np.ndarray] = {}
        self._bytes: dict[Tile, int] = {}  # of each tile on the device
        self._unsaved: set[Tile] = set()
        self._spare = np.empty(0, np.int32)  # the next to be taken is last
        memory.layers[name] = self

    @abstractmethod
    def _to_page(self, rows: np.ndarray, filled: np.ndarray) -> Arrays | None:
        """`filled` says which slots have a row. None for a tile that holds nothing."""

    @abstractmethod
    def _from_page(self, page: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and which slots they fill."""

    @abstractmethod
    def is_sound(self, tile: Tile, page: Arrays) -> bool:
        """False for a page from a file that would lead a kernel out of bounds."""

    def __contains__(self, tile: Tile) -> bool:
        return tile in self._slots or (self.name, *tile) in self.memory.pages

    def is_empty(self) -> bool:
        return not self._slots and not self.memory.pages.count(self.name)

    def tiles(self) -> list[Tile]:
        return sorted({key[1:] for key in self.memory.pages.keys(self.name)}.union(self._slots))

    def page(self, tile: Tile) -> Arrays | None:
        """For a reader on the host, which must not change it."""
        if tile in self._unsaved:
            self.write_back()
        return self.memory.pages.get((self.name, *tile))

    def write_back(self, tiles: Iterable[Tile] | None = None) -> None:
        """Give a page to these tiles, or to all, where they have none."""
        waiting = sorted(self._unsaved if tiles is None else self._unsaved.intersection(tiles))
        sizes = np.array([self._bytes[tile] for tile in waiting], int)
        batches = sizes.cumsum() // ROWS_AT_ONCE_BYTES
        for batch in np.unique(batches):
            part = [waiting[index] for index in np.flatnonzero(batches == batch)]
            slots = np.concatenate([self._slots[tile] for tile in part])
            rows = download(self.pool.index_select(0, upload(slots[slots >= 0], self.device)))
            for tile in part:
                filled = self._slots[tile] >= 0
                own, rows = np.split(rows, [np.count_nonzero(filled)])
                if page := self._to_page(own, filled):
                    self.memory.pages.put((self.name, *tile), page)
                self._unsaved.remove(tile)

    def drop(self, tiles: Collection[Tile]) -> None:
        held = [tile for tile in tiles if tile in self]
        self._assign(held, [np.empty(0, np.int32)] * len(held), releasing=True)
        self._account(held)
        self.memory.changes.mark(self.name, held)

    def evict(self, tiles: list[Tile]) -> None:
        self.write_back(tiles)
        self._release(tiles)

    def compact(self) -> None:
        """Give back the room that many spare rows take."""
        count = len(self.pool) - len(self._spare)
        if len(self.pool) > HEADROOM**2 * count:
            used = np.ones(len(self.pool), bool)
            used[self._spare] = False
            pool = self.pool.new_empty(int(HEADROOM * count), *self.pool.shape[1:])
            torch.index_select(
                self.pool, 0, upload(used.nonzero()[0], self.device), out=pool[:count]
            )
            moved = np.append(used.cumsum() - 1, -1).astype(np.int32)
            self._slots = {tile: moved[slots] for tile, slots in self._slots.items()}
            self.pool, self._spare = pool, np.arange(len(pool) - 1, count - 1, -1, dtype=np.int32)

    def _fetch(self, tiles: Sequence[Tile]) -> list[np.ndarray | None]:
        """Each tile's slots, once it is on the device."""
        absent = (tile for tile in tiles if tile not in self._slots)
        pages = ((tile, self.memory.pages.get((self.name, *tile))) for tile in absent)
        if paged := {tile: self._from_page(page) for tile, page in pages if page}:
            rows = np.concatenate([rows for rows, _ in paged.values()])
            taken = self._take(len(rows))
            self.pool.index_copy_(
                0, upload(taken, self.device, np.int64), upload(rows, self.device)
            )
            for tile, (own, filled) in paged.items():
                self._slots[tile] = np.full(len(filled), -1, np.int32)
                self._slots[tile][filled], taken = np.split(taken, [len(own)])
                self._bytes[tile] = len(own) * self._row_bytes
        self._account(tiles)
        return [self._slots.get(tile) for tile in tiles]

    def _assign(self, tiles: Sequence[Tile], slots: Iterable[np.ndarray], releasing: bool) -> None:
        """Give tiles new slots, whose rows are about to be written. With none, a tile is gone."""
        self._written(tiles)
        if releasing:
            self._release(tiles)
        for tile, own in zip(tiles, slots, strict=True):
            if len(own):
                self._slots[tile] = own.copy()
                self._bytes[tile] = int(np.count_nonzero(own >= 0)) * self._row_bytes
            else:
                self._unsaved.remove(tile)

    def _written(self, tiles: Sequence[Tile]) -> None:
        for tile in tiles:
            if tile not in self._unsaved:
                self.memory.pages.delete((self.name, *tile))
                self._unsaved.add(tile)

    def _take(self, count: int) -> np.ndarray:
        """Slots for so many rows, whose values are arbitrary."""
        if count > len(self._spare):
            had = len(self.pool)
            grown = self.pool.new_empty(
                int(HEADROOM * (had - len(self._spare) + count)), *self.pool.shape[1:]
            )
            grown[:had] = self.pool
            fresh = np.arange(len(grown) - 1, had - 1, -1, dtype=np.int32)
            self.pool, self._spare = grown, np.concatenate([fresh, self._spare])
        left = len(self._spare) - count
        self._spare, taken = self._spare[:left], self._spare[left:]
        return taken[::-1]

    def _release(self, tiles: Iterable[Tile]) -> None:
        if held := [tile for tile in tiles if self._bytes.pop(tile, None) is not None]:
            slots = np.concatenate([self._slots.pop(tile) for tile in held])
            self._spare = np.concatenate([self._spare, slots[slots >= 0][::-1]])

    def _account(self, tiles: Sequence[Tile]) -> None:
        self.memory.use(self.name, [(tile, self._bytes.get(tile, 0)) for tile in tiles])
