"""The map's anchors, by tile."""

from collections.abc import Iterable

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.kernels import Array, Kernel, threads
from objectsplat_ros.core.tiles import AROUND, TILE, Tile, as_tiles, tiles_around, tiles_in_view
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.map import records
from objectsplat_ros.map.cell_index import TileIndex
from objectsplat_ros.map.layer import Layer
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.map.packing import Arrays
from objectsplat_ros.map.records import ANCHOR
from objectsplat_ros.splat.anchors import COLUMNS, VOTE_IDS, Anchors

LAYER = "anchors"
BORDERS = "borders"  # changes that reach the mesh of a neighbouring tile
MARGIN_CELLS = 2


class AnchorStore(Layer):
    """An anchor belongs to the tile of its cell. Lists of tiles are in order."""

    def __init__(self, memory: Memory, voxel_m: float) -> None:
        super().__init__(LAYER, memory, (COLUMNS,), torch.int32)
        self.voxel_m = voxel_m

    def in_view(self, camera: Pinhole, world_from_camera: np.ndarray, far_m: float) -> list[Tile]:
        tiles = tiles_in_view(camera, world_from_camera, far_m, TILE * self.voxel_m)
        return [tile for tile in tiles if tile in self]

    def gather(self, tiles: list[Tile]) -> Anchors:
        """A copy, in an order that holds until one of the tiles is replaced."""
        slots = self._slots_of(tiles)
        return Anchors(self.pool.index_select(0, slots), self.voxel_m)

    def write(self, tiles: list[Tile], rows: torch.Tensor, anchors: Anchors) -> None:
        """Over these rows of `gather(tiles)`, whose cells stay the same.

        A change of votes alone, which leaves the label as it was, is not announced.
        """
        if len(anchors):
            slots = self._slots_of(tiles)[rows].long()
            shown = self.pool[:, :VOTE_IDS].index_select(0, slots), anchors.table[:, :VOTE_IDS]
            changed = (shown[0] != shown[1]).any(1)
            self.pool.index_copy_(0, slots, anchors.table)
            self._written([tile for tile in tiles if tile in self])
            index = TileIndex(tiles, self.device)
            self._announce(index, anchors, index.homes(anchors.cell), changed)

    def replace(
        self, tiles: list[Tile], anchors: Anchors, stays: torch.Tensor, changed: torch.Tensor
    ) -> None:
        """The tiles now hold the anchors that stay. Those that came or went are `changed`."""
        if not tiles:
            return
        index = TileIndex(tiles, self.device)
        homes = index.homes(anchors.cell)
        places, order = homes.masked_fill(~stays, len(tiles)).int().sort(stable=True)
        marks = torch.arange(1, len(tiles) + 1, dtype=torch.int32, device=self.device)
        *splits, count = torch.searchsorted(places, marks).tolist()
        slots = self._take(count)
        self.pool.index_copy_(0, upload(slots, self.device).long(), anchors[order[:count]].table)
        self._assign(tiles, np.split(slots, splits), releasing=True)
        self._account(tiles)
        self._announce(index, anchors, homes, changed)

    def drop(self, tiles: Iterable[Tile]) -> None:
        held = [tile for tile in tiles if tile in self]
        self.touch(held)
        super().drop(held)

    def touch(self, tiles: list[Tile]) -> None:
        """Tell the readers that these tiles' anchors now look different."""
        self.memory.changes.mark(LAYER, tiles)
        self.memory.changes.mark(BORDERS, tiles_around(tiles))

    def records(self, tiles: Iterable[Tile]) -> np.ndarray:
        """On the host, as a copy."""
        pages = (page for tile in tiles if (page := self.page(tile)))
        parts = [page["anchors"].view(np.uint8) for page in pages]  # fields are copied slowly
        return np.concatenate(parts).view(ANCHOR) if parts else np.empty(0, ANCHOR)

    def is_sound(self, tile: Tile, page: Arrays) -> bool:
        anchors = page["anchors"]
        if (anchors.dtype, anchors.ndim) != (ANCHOR, 1):
            return False
        return bool((anchors["cell"] // TILE == tile).all()) and all(
            page[name].shape == (len(anchors), part.stop - part.start)
            for name, part in records.LEARNED.items()
            if name in page
        )

    def _slots_of(self, tiles: list[Tile]) -> torch.Tensor:
        slots = [own for own in self._fetch(tiles) if own is not None]
        return upload(np.concatenate([np.empty(0, np.int32), *slots]), self.device)

    def _announce(
        self, index: TileIndex, anchors: Anchors, homes: torch.Tensor, changed: torch.Tensor
    ) -> None:
        reached = changed.new_zeros(len(index.tiles), len(AROUND))
        _mark_reach(reached, anchors.table, homes, changed)
        places, sides = np.nonzero(download(reached))
        self.memory.changes.mark(LAYER, as_tiles(index.tiles[np.unique(places)]))
        self.memory.changes.mark(BORDERS, as_tiles(index.tiles[places] + AROUND[sides]))

    def _to_page(self, rows: np.ndarray, filled: np.ndarray) -> Arrays:
        return records.to_page(rows, self.voxel_m)

    def _from_page(self, page: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return records.from_page(page, self.voxel_m), np.ones(len(page["anchors"]), bool)


@Kernel
def _mark_reach(reached: Array, table: Array, homes: Array, changed: Array) -> None:
    """For each tile, its neighbours that lie within MARGIN_CELLS of a changed anchor."""
    for n in threads(len(table)):
        if changed[n]:
            x, y, z = table[n, 0] & 31, table[n, 1] & 31, table[n, 2] & 31
            for a in range(x - MARGIN_CELLS >> 5, (x + MARGIN_CELLS >> 5) + 1):
                for b in range(y - MARGIN_CELLS >> 5, (y + MARGIN_CELLS >> 5) + 1):
                    for c in range(z - MARGIN_CELLS >> 5, (z + MARGIN_CELLS >> 5) + 1):
                        reached[homes[n], (a * 3 + b) * 3 + c + 13] = True
