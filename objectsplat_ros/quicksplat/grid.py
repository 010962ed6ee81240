"""Sets of occupied cells, and the index tables that sparse convolution gathers through."""

from functools import cached_property

import torch

from objectsplat_ros.core.tiles import KEY_BITS, MAX_CELL, cell_keys

_STRIDES = (1 << 2 * KEY_BITS, 1 << KEY_BITS, 1)


def _offsets(span: range, device: torch.device) -> torch.Tensor:
    steps = torch.arange(span.start, span.stop, device=device)
    return (steps[:, None, None] * _STRIDES[0] + steps[:, None] * _STRIDES[1] + steps).flatten()


class Grid:
    """At least one cell, in key order. Lookups give len(grid) for a cell that is absent."""

    def __init__(self, sorted_keys: torch.Tensor) -> None:
        self.keys = sorted_keys
        self._padded = torch.cat([sorted_keys, sorted_keys.new_full((1,), -1)])

    @staticmethod
    def of(cells: torch.Tensor) -> "Grid":
        return Grid(cell_keys(cells).unique())

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def cells(self) -> torch.Tensor:
        mask = (1 << KEY_BITS) - 1
        return (
            torch.stack(
                [self.keys >> 2 * KEY_BITS, self.keys >> KEY_BITS & mask, self.keys & mask], 1
            )
            - MAX_CELL
        )

    def find(self, keys: torch.Tensor) -> torch.Tensor:
        index = torch.searchsorted(self.keys, keys)
        return torch.where(self._padded[index] == keys, index, len(self))

    def has(self, keys: torch.Tensor) -> torch.Tensor:
        return self.find(keys) < len(self)

    @cached_property
    def neighbours(self) -> torch.Tensor:
        """[N, 27] in the order of a dense 3x3x3 kernel."""
        # Cells in a row along z are adjacent in key order, so one search finds three.
        wanted = _offsets(range(-1, 2), self.keys.device)[::3, None] + self.keys
        index, found = torch.searchsorted(self.keys, wanted), []
        for step in range(3):
            hit = self._padded[index] == wanted + step
            found.append(torch.where(hit, index, len(self)).T)
            index = index + hit
        return torch.stack(found, 2).flatten(1)

    @cached_property
    def parent_keys(self) -> torch.Tensor:
        return cell_keys(self.cells >> 1)

    @cached_property
    def octants(self) -> torch.Tensor:
        """Which of its parent's eight children each cell is."""
        x, y, z = (self.cells & 1).unbind(1)
        return 4 * x + 2 * y + z

    @cached_property
    def coarser(self) -> "Grid":
        return Grid(self.parent_keys.unique())

    def children(self, keep: torch.Tensor) -> "Grid":
        first = cell_keys(self.cells[keep] * 2)
        return Grid((first[:, None] + _offsets(range(2), first.device)).flatten().sort().values)

    def dilated(self) -> "Grid":
        return Grid((self.keys[:, None] + _offsets(range(-1, 2), self.keys.device)).unique())


def rows(values: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """values[index], with zeros where Grid.find found nothing."""
    return torch.cat([values, values.new_zeros(1, *values.shape[1:])]).index_select(0, index)
