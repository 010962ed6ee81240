"""Finds anchors by their cell, and the nearest one to a point."""

import numpy as np
import torch

from objectsplat_ros.core.kernels import Array, Kernel, inline, real, threads
from objectsplat_ros.core.tiles import AROUND, TILE, Tile, cell_keys, tile_array
from objectsplat_ros.core.transfer import upload
from objectsplat_ros.splat.anchors import OFFSET, Anchors

REACH_VOXELS = 3


class TileIndex:
    """Some tiles in order, at least one."""

    def __init__(self, tiles: list[Tile], device: torch.device) -> None:
        self.tiles = tile_array(tiles)
        self._keys = upload(cell_keys(self.tiles), device)

    def homes(self, cells: torch.Tensor) -> torch.Tensor:
        """The place of each cell's tile, which has to be among them."""
        return torch.searchsorted(self._keys, cell_keys(cells >> 5))

    def has(self, cells: torch.Tensor) -> torch.Tensor:
        homes = self.homes(cells).clamp_(max=len(self.tiles) - 1)
        return self._keys[homes] == cell_keys(cells >> 5)

    def around(self, tiles: np.ndarray) -> torch.Tensor:
        """[T, 27] the places of what lies AROUND tiles [T, 3]; -1 for none."""
        keys, wanted = cell_keys(self.tiles), cell_keys(tiles[:, None] + AROUND)
        places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        return upload(np.where(keys[places] == wanted, places, -1), self._keys.device, np.int32)


class CellIndex:
    """Of anchors that lie in the tiles `held`, for looking up cells of the tiles `asked`."""

    def __init__(self, anchors: Anchors, held: list[Tile], asked: TileIndex) -> None:
        self.anchors, self._asked, own = anchors, asked, TileIndex(held, anchors.device)
        self.around = own.around(asked.tiles)
        self.rows = anchors.table.new_full((len(held), TILE**3), -1)
        _fill(self.rows, anchors.table, own.homes(anchors.cell))

    def nearest(self, others: Anchors) -> tuple[torch.Tensor, torch.Tensor]:
        """For each, the row of the nearest within REACH_VOXELS or -1, and how many voxels away."""
        homes = self._asked.homes(others.cell).clamp_(max=len(self.around) - 1)
        rows, gaps = torch.empty_like(homes), others.floats.new_empty(len(others))
        ours = self.rows, self.around, self.anchors.floats
        _nearest(*ours, others.table, others.floats, homes, rows, gaps)
        return rows, gaps.sqrt_()


@inline
def row_at(rows: Array, around: Array, home: int, x: int, y: int, z: int) -> np.int32:
    """The anchor of a cell, counted from the corner of the tile `home` up to a tile beyond it."""
    tile = around[home, np.uint32(((x >> 5) * 3 + (y >> 5)) * 3 + (z >> 5) + 13)]
    if tile < 0:
        return np.int32(-1)
    return rows[np.uint32(tile), np.uint32((x & 31) << 10 | (y & 31) << 5 | z & 31)]


@Kernel
def _fill(rows: Array, table: Array, homes: Array) -> None:
    for n in threads(len(table)):
        rows[homes[n], (table[n, 0] & 31) << 10 | (table[n, 1] & 31) << 5 | table[n, 2] & 31] = n


@Kernel
def _nearest(
    rows: Array,
    around: Array,
    values: Array,
    table: Array,
    floats: Array,
    homes: Array,
    nearest: Array,
    squares: Array,
) -> None:
    """Looks in ever larger cubes, while one further out could be nearer."""
    for n in threads(len(table)):
        x, y, z = table[n, 0] & 31, table[n, 1] & 31, table[n, 2] & 31
        best, least = -1, real(REACH_VOXELS**2)
        for radius in range(REACH_VOXELS + 1):
            for a in range(-radius, radius + 1):
                for b in range(-radius, radius + 1):
                    on_side = max(abs(a), abs(b)) == radius
                    for c in range(-radius, radius + 1, 1 if on_side else 2 * radius):
                        row = row_at(rows, around, homes[n], x + a, y + b, z + c)
                        if row < 0:
                            continue
                        dx = real(a) + values[row, OFFSET] - floats[n, OFFSET]
                        dy = real(b) + values[row, OFFSET + 1] - floats[n, OFFSET + 1]
                        dz = real(c) + values[row, OFFSET + 2] - floats[n, OFFSET + 2]
                        if dx * dx + dy * dy + dz * dz < least:
                            best, least = row, dx * dx + dy * dy + dz * dz
            if least <= (real(radius) + 0.5) * (real(radius) + 0.5):
                break
        nearest[n], squares[n] = best, least
