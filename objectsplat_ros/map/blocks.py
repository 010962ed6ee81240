"""Layers that hold their voxels in blocks of 8x8x8, wherever there are any."""

from collections.abc import Collection

import numpy as np
import torch

from objectsplat_ros.core.tiles import TILE, Tile, as_tiles, cell_keys, tile_array
from objectsplat_ros.core.transfer import upload
from objectsplat_ros.map.layer import Layer
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.map.packing import Arrays

BLOCK = 8
ACROSS = TILE // BLOCK
VOXELS = BLOCK**3  # of a block, with z varying fastest

Only = Collection[Tile] | None  # the tiles that an update is kept to; None for all


def in_blocks(voxels: np.ndarray) -> np.ndarray:
    """A tile's voxels [x, y, z] as [ACROSS^3, VOXELS]."""
    return voxels.reshape((ACROSS, BLOCK) * 3).transpose(0, 2, 4, 1, 3, 5).reshape(-1, VOXELS)


class BlockLayer(Layer):
    """A block's index is floor(cell / BLOCK). New voxels are zero."""

    def find(self, blocks: np.ndarray) -> np.ndarray:
        """The slots of blocks [N, 3] to read; -1 where there is none."""
        _, table, where = self._look_up(blocks)
        return table[where]

    def open(self, blocks: np.ndarray, create: np.ndarray, only: Only) -> np.ndarray:
        """The slots of distinct blocks to write. Missing ones are made where `create` is set."""
        if only is not None:
            inside = np.isin(cell_keys(blocks // ACROSS), cell_keys(tile_array(only)))
            slots = np.full(len(blocks), -1, np.int32)
            slots[inside] = self.open(blocks[inside], create[inside], None)
            return slots
        tiles, table, where = self._look_up(blocks)
        slots = table[where]
        if len(new := np.flatnonzero(create & (slots < 0))):
            slots[new] = self._take(len(new))
            self.pool.index_fill_(0, upload(slots[new], self.device, np.int64), 0)
            table[where] = slots
            grown = np.flatnonzero(np.bincount(where[0][new]))
            self._assign([tiles[row] for row in grown], table[grown], releasing=False)
            self._account(tiles)
        written = [tiles[row] for row in np.flatnonzero(np.bincount(where[0][slots >= 0])).tolist()]
        self._written(written)
        self.memory.changes.mark(self.name, written)
        return slots

    def blocks_of(self, tiles: list[Tile]) -> np.ndarray:
        """[N, 3] those that the tiles hold."""
        held = [tile for tile in tiles if tile in self]
        rows, *within = np.nonzero(self._table(held).reshape(-1, ACROSS, ACROSS, ACROSS) >= 0)
        return tile_array(held)[rows] * ACROSS + np.column_stack(within)

    def _look_up(self, blocks: np.ndarray) -> tuple[list[Tile], np.ndarray, tuple]:
        """The tiles concerned, their slots [T, ACROSS^3], and each block's place in those."""
        homes, (x, y, z) = blocks >> 2, (blocks & 3).T
        _, first, rows = np.unique(cell_keys(homes), return_index=True, return_inverse=True)
        tiles = as_tiles(homes[first])
        return tiles, self._table(tiles), (rows, (x * ACROSS + y) * ACROSS + z)

    def _table(self, tiles: list[Tile]) -> np.ndarray:
        table = np.full((len(tiles), ACROSS**3), -1, np.int32)
        for row, slots in enumerate(self._fetch(tiles)):
            if slots is not None:
                table[row] = slots
        return table


class ScoreLayer(BlockLayer):
    """An int8 for each voxel."""

    def __init__(self, name: str, memory: Memory) -> None:
        super().__init__(name, memory, (VOXELS,), torch.int8)

    def scores(self, tile: Tile) -> np.ndarray:
        """On the host, a tile's voxels [x, y, z]; 0 where nothing was seen."""
        page = self.page(tile)
        return np.zeros((TILE,) * 3, np.int8) if page is None else page["scores"]

    def is_sound(self, tile: Tile, page: Arrays) -> bool:
        return (page["scores"].dtype, page["scores"].shape) == (np.int8, (TILE,) * 3)

    def _to_page(self, rows: np.ndarray, filled: np.ndarray) -> Arrays | None:
        if not rows.any():
            return None
        blocks = np.zeros((ACROSS**3, VOXELS), np.int8)
        blocks[filled] = rows
        cube = blocks.reshape((ACROSS,) * 3 + (BLOCK,) * 3).transpose(0, 3, 1, 4, 2, 5)
        return {"scores": cube.reshape((TILE,) * 3)}

    def _from_page(self, page: Arrays) -> tuple[np.ndarray, np.ndarray]:
        blocks = in_blocks(page["scores"])
        filled = np.count_nonzero(blocks, axis=1) > 0
        return blocks[filled], filled
