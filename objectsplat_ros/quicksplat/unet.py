"""The sparse U-Net behind all three networks. It keeps its cells, or grows new ones."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import nn

from objectsplat_ros.quicksplat.convolution import Block, Down, Up
from objectsplat_ros.quicksplat.cues import CUES
from objectsplat_ros.quicksplat.grid import Grid, rows

KEEP_LOGIT = -1.5


@dataclass(frozen=True)
class Level:
    """Candidate cells, 2^depth voxels wide, and the logit that each holds surface."""

    depth: int
    grid: Grid
    logits: torch.Tensor


class Stack(nn.Module):
    def __init__(self, width: int, count: int, steps: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, steps) for _ in range(count))

    def forward(self, x: torch.Tensor, grid: Grid, step: int) -> torch.Tensor:
        for block in self.blocks:
            x = block(x, grid, step)
        return x


class UNet(nn.Module):
    """`widths` and `blocks` run from the finest level to the coarsest."""

    def __init__(
        self, inputs: int, widths: tuple[int, ...], blocks: tuple[int, ...], steps: int
    ) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(inputs, 48), nn.ReLU(), nn.Linear(48, widths[0]))
        self.encode = nn.ModuleList(Stack(width, 1, steps) for width in widths)
        self.decode = nn.ModuleList(Stack(w, n, steps) for w, n in zip(widths, blocks, strict=True))
        self.down = nn.ModuleList(Down(slim, wide) for slim, wide in pairwise(widths))
        self.up = nn.ModuleList(Up(wide, slim) for slim, wide in pairwise(widths))

    def _descend(self, x: torch.Tensor, grid: Grid, step: int) -> list[tuple[torch.Tensor, Grid]]:
        levels = [(self.encode[0](self.stem(x), grid, step), grid)]
        for down, stack in zip(self.down, self.encode[1:], strict=True):
            x, grid = levels[-1]
            levels.append((stack(down(x, grid), grid.coarser, step), grid.coarser))
        return levels

    def forward(self, x: torch.Tensor, grid: Grid, step: int) -> torch.Tensor:
        *skips, (x, grid) = self._descend(x, grid, step)
        x = self.decode[-1](x, grid, step)
        for depth, (skip, fine) in reversed(list(enumerate(skips))):
            x = self.decode[depth](skip + self.up[depth](x, grid, fine), fine, step)
            grid = fine
        return x


class GrowingUNet(UNet):
    """Widens the coarsest level, then makes all eight children of each cell that it keeps."""

    def __init__(
        self, inputs: int, widths: tuple[int, ...], blocks: tuple[int, ...], steps: int
    ) -> None:
        super().__init__(inputs, widths, blocks, steps)
        self.cues = nn.ModuleList(
            nn.Sequential(nn.Linear(CUES, 32), nn.ReLU(), nn.Linear(32, width)) for width in widths
        )
        self.occupancy = nn.ModuleList(nn.Linear(width, 1) for width in widths)

    def grow(
        self, x: torch.Tensor, grid: Grid, step: int, look: Callable[[Grid, int], torch.Tensor]
    ) -> tuple[torch.Tensor, torch.Tensor, list[Level]]:
        """Features and cues of the finest candidates, and every level, finest last."""
        levels: list[Level] = []
        for depth, (skip, known) in reversed(list(enumerate(self._descend(x, grid, step)))):
            if levels:
                above = levels[-1]
                # In training, noise lets doubtful cells through, so their children learn too.
                logits = above.logits + torch.randn_like(above.logits) * self.training
                keep = (logits > KEEP_LOGIT) | known.coarser.has(above.grid.keys)
                grid = above.grid.children(keep)
                x = self.up[depth](x, above.grid, grid)
            else:
                grid = known.dilated()
                x = skip.new_zeros(len(grid), skip.shape[1])
            cues = look(grid, depth)
            x = x + rows(skip, known.find(grid.keys)) + self.cues[depth](cues)
            x = self.decode[depth](x, grid, step)
            levels.append(Level(depth, grid, self.occupancy[depth](x)[:, 0]))
        return x, cues, levels
