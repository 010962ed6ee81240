"""A voxel's latent, and how it decodes to a flat Gaussian. Lengths are in voxels."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import normalize

from objectsplat_ros.core.tiles import cell_keys
from objectsplat_ros.quicksplat.grid import Grid
from objectsplat_ros.splat.anchors import LATENT
from objectsplat_ros.splat.surfels import Surfels

OFFSET, NORMAL, COLOR, SCALE, OPACITY = slice(0, 3), slice(3, 6), slice(6, 9), 9, 10
EXPLICIT = 11  # the channels above; the rest mean whatever the networks make of them
REACH = 4.0  # how far a Gaussian may stray from its voxel's centre
BASE_SCALE = 0.6


@dataclass(frozen=True)
class Voxels:
    grid: Grid
    latents: torch.Tensor  # [N, LATENT]


def centres(cells: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return cells + 0.5 + values[:, OFFSET].clamp(-REACH, REACH)


def to_surfels(cells: torch.Tensor, values: torch.Tensor, voxel_m: float) -> Surfels:
    """Read the explicit channels as a Gaussian."""
    normal = normalize(values[:, NORMAL])
    # A disc has no front, so the shortest turn from +z can always be under a right angle.
    x, y, z = torch.where(normal[:, 2:] < 0, -normal, normal).unbind(1)
    scale = voxel_m * BASE_SCALE * torch.exp(0.7 * values[:, SCALE, None].tanh())
    return Surfels(
        means=voxel_m * centres(cells, values),
        quats=normalize(torch.stack([1 + z, -y, x, torch.zeros_like(z)], 1)),
        scales=scale.expand(-1, 2).contiguous(),
        opacities=values[:, OPACITY].sigmoid(),
        colors=values[:, COLOR].clamp(0, 1),
    )


class Decoder(nn.Module):
    """Latents to explicit channels. It starts as the identity."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(LATENT, 32)
        self.head = zero_linear(32, EXPLICIT)

    def forward(self, latents: torch.Tensor) -> torch.Tensor:
        return latents[:, :EXPLICIT] + 0.1 * self.head(self.hidden(latents).relu())


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def settle(cells: torch.Tensor, latents: torch.Tensor, rank: torch.Tensor) -> Voxels:
    """Move each Gaussian to the voxel that holds its centre, where the highest rank stays.

    Candidates on both sides of a surface point at it, so this leaves one layer.
    """
    home = centres(cells, latents.detach()).floor().long()
    order = rank.argsort(descending=True, stable=True)
    keys, within = cell_keys(home)[order].sort(stable=True)
    first = torch.cat([keys.new_ones(min(1, len(keys)), dtype=torch.bool), keys[1:] != keys[:-1]])
    chosen = order[within[first]]
    offsets = latents[chosen, OFFSET].clamp(-REACH, REACH) + (cells - home)[chosen]
    return Voxels(Grid(keys[first]), torch.cat([offsets, latents[chosen, OFFSET.stop :]], 1))
