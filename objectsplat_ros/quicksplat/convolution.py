"""Sparse convolution in plain torch: gather the neighbours, then one matrix product."""

from typing import Any

import torch
from torch import nn

from objectsplat_ros.quicksplat.grid import Grid, rows

CPU_ROWS = 512  # gathered at a time, so that they are still in cache for the product


def _gathered(values: torch.Tensor, table: torch.Tensor) -> Any:
    """Slices of rows, each with its neighbours' values [rows, 27 * C]."""
    padded = torch.cat([values, values.new_zeros(1, values.shape[1])])
    size = len(table) if values.is_cuda else CPU_ROWS
    for start in range(0, len(table), size):
        part = slice(start, start + size)
        yield part, padded.index_select(0, table[part].flatten()).view(-1, 27 * values.shape[1])


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, weight: torch.Tensor, table: torch.Tensor
    ) -> torch.Tensor:
        ctx.save_for_backward(x, weight, table)
        result, matrix = x.new_empty(len(x), len(weight)), weight.flatten(1).T.contiguous()
        for part, around in _gathered(x, table):
            torch.mm(around, matrix, out=result[part])
        return result

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:  # type: ignore[override]
        # Being a neighbour is mutual, so the backward pass gathers too, with the kernel flipped.
        x, weight, table = ctx.saved_tensors
        flipped = weight.flip(1).transpose(0, 1).flatten(0, 1)
        grad_x, grad_flipped = torch.empty_like(x), torch.zeros_like(flipped)
        for part, around in _gathered(grad, table):
            torch.mm(around, flipped, out=grad_x[part])
            grad_flipped.addmm_(around.T, x[part])
        return (
            grad_x,
            grad_flipped.unflatten(0, (27, -1)).transpose(0, 1).flip(1).contiguous(),
            None,
        )


class SparseConv(nn.Module):
    """3x3x3, on the grid's own cells."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        # A surface fills about a third of the kernel.
        self.weight = nn.Parameter(torch.randn(outputs, 27, inputs) / (12 * inputs) ** 0.5)

    def forward(self, x: torch.Tensor, grid: Grid) -> torch.Tensor:
        return _Convolve.apply(x.contiguous(), self.weight, grid.neighbours)


class Down(nn.Module):
    """2x2x2 with stride 2, from a grid to grid.coarser."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(8 * inputs, outputs)

    def forward(self, x: torch.Tensor, grid: Grid) -> torch.Tensor:
        slots = grid.coarser.find(grid.parent_keys) * 8 + grid.octants
        packed = x.new_zeros(len(grid.coarser) * 8, x.shape[1]).index_copy(0, slots, x)
        return self.linear(packed.view(len(grid.coarser), -1))


class Up(nn.Module):
    """2x2x2 transposed, to cells whose parents are all in `coarse`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, 8 * outputs)

    def forward(self, x: torch.Tensor, coarse: Grid, fine: Grid) -> torch.Tensor:
        slots = coarse.find(fine.parent_keys) * 8 + fine.octants
        return rows(self.linear(x).view(len(x) * 8, -1), slots)


class Block(nn.Module):
    """A residual convolution and mix, told which step of the loop it is in."""

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        # Per voxel, not per batch: a region's result must not depend on its extent.
        self.norm = nn.LayerNorm(width)
        self.conv = SparseConv(width, width)
        self.time = nn.Parameter(torch.zeros(steps, width))
        self.mix = nn.Linear(width, width)

    def forward(self, x: torch.Tensor, grid: Grid, step: int) -> torch.Tensor:
        return x + self.mix((self.conv(self.norm(x), grid) + self.time[step]).relu())
