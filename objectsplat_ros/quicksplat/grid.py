"""Sets of occupied cells, and the index tables that sparse convolution gathers through."""

from functools import cached_property

import torch

from objectsplat_ros.core.kernels import Array, Kernel, threads
from objectsplat_ros.core.tiles import KEY_BITS, MAX_CELL, cell_keys

_STRIDES = (1 << 2 * KEY_BITS, 1 << KEY_BITS, 1)
_RUN = 32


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
        starts = _offsets(range(-1, 2), self.keys.device)[::3].contiguous()
        found = self.keys.new_empty(len(self), 27)
        first = torch.searchsorted(self.keys, self.keys[::_RUN, None] + starts)
        _walk(found, self.keys, starts, first)
        return found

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


@Kernel
def _walk(found: Array, keys: Array, starts: Array, first: Array) -> None:
    """Neighbours are in key order too, so one search serves a run of cells, and a row of three."""
    count = len(keys)
    for job in threads(9 * len(first)):
        run, row = job // 9, job % 9
        index = first[run, row]
        for cell in range(run * _RUN, min((run + 1) * _RUN, count)):
            wanted = keys[cell] + starts[row]
            while index < count and keys[index] < wanted:
                index += 1
            at = index
            for step in range(3):
                hit = at < count and keys[at] == wanted + step
                found[cell, 3 * row + step] = at if hit else count
                at += hit


def rows(values: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """values[index], with zeros where Grid.find found nothing."""
    return torch.cat([values, values.new_zeros(1, *values.shape[1:])]).index_select(0, index)
