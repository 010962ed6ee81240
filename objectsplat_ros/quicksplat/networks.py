"""QuickSplat's three networks. Each starts out changing nothing, and learns corrections."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import normalize

from objectsplat_ros.quicksplat import cues
from objectsplat_ros.quicksplat.grid import Grid, rows
from objectsplat_ros.quicksplat.inputs import POINT_FEATURES, RegionInput
from objectsplat_ros.quicksplat.latent import (
    COLOR,
    LATENT,
    NORMAL,
    OFFSET,
    OPACITY,
    SCALE,
    Decoder,
    Voxels,
    centres,
    settle,
    zero_linear,
)
from objectsplat_ros.quicksplat.unet import GrowingUNet, Level, UNet

STEPS = 5
GROWING_STEPS = 2
SHAPE = 8  # values that say how a surfel lies against its neighbours and its measurements
STATE = 2 * LATENT + POINT_FEATURES + cues.CUES + SHAPE
# What the initializer's and the densifier's cells need. A hole costs more than an even guess.
SURFACE_LOGIT, GROWTH_LOGIT = -1.0, -0.5
FIRST_OPACITY_LOGIT = 2.5
COLOR_REACH = 4  # voxels
GROWTH = 0.2  # the most that the first step may add, as a share of the voxels; it halves each step


@dataclass(frozen=True)
class Proposal:
    """Candidate cells with the latent that each would get."""

    levels: list[Level]
    latents: torch.Tensor

    @property
    def grid(self) -> Grid:
        return self.levels[-1].grid

    @property
    def logits(self) -> torch.Tensor:
        return self.levels[-1].logits

    def chosen(self, keep: torch.Tensor) -> Voxels:
        latents = self.latents[keep]
        # A candidate knows best about the surface that is closest to it.
        rank = self.logits[keep] - 2 * latents[:, :3].norm(dim=1)
        return settle(self.grid.cells[keep], latents, rank.detach())


def plain_latents(point_features: torch.Tensor) -> torch.Tensor:
    """Latents that decode to the points as they were measured."""
    latents = point_features.new_zeros(len(point_features), LATENT)
    latents[:, : COLOR.stop] = point_features[:, : COLOR.stop]
    latents[:, OPACITY] = FIRST_OPACITY_LOGIT
    return latents


class Proposer(nn.Module):
    def __init__(
        self, inputs: int, widths: tuple[int, ...], blocks: tuple[int, ...], steps: int
    ) -> None:
        super().__init__()
        self.unet = GrowingUNet(inputs, widths, blocks, steps)
        self.hidden = nn.Linear(widths[0] + POINT_FEATURES, 48)
        self.head = zero_linear(48, LATENT)

    def propose(self, region: RegionInput, x: torch.Tensor, grid: Grid, step: int) -> Proposal:
        x, seen, levels = self.unet.grow(x, grid, step, region.look)
        point = region.features_at(levels[-1].grid)
        guess = plain_latents(point)
        unmeasured = 1 - point[:, -1:]
        guess[:, 3:6] += 0.3 * unmeasured * seen[:, cues.TOWARDS_CAMERA]
        guess[:, COLOR] += unmeasured * seen[:, cues.COLOR]
        change = self.head(self.hidden(torch.cat([x, point], 1)).relu())
        return Proposal(levels, guess + gentle_on_color(change))


def gentle_on_color(change: torch.Tensor) -> torch.Tensor:
    return torch.cat([change[:, : COLOR.start], 0.1 * change[:, COLOR], change[:, COLOR.stop :]], 1)


class Initializer(Proposer):
    """From measured points, with their holes and outliers, to a whole surface."""

    def __init__(self) -> None:
        super().__init__(POINT_FEATURES, (16, 32, 48, 64), (1, 2, 2, 2), 1)

    def forward(self, region: RegionInput) -> Proposal:
        return self.propose(region, region.features, region.grid, 0)


def in_measured_colors(region: RegionInput, voxels: Voxels) -> Voxels:
    """The colour of the point in each cell, or of those nearest along the surface.

    The views' own colour there is often that of something in front, and is kept only far from any.
    """
    point = region.features_at(voxels.grid)
    known = torch.cat([point[:, COLOR], point[:, -1:]], 1)
    for _ in range(COLOR_REACH):
        around = rows(known, voxels.grid.neighbours.flatten()).view(len(known), 27, 4).sum(1)
        known = torch.where(known[:, 3:] > 0, known, around / around[:, 3:].clamp(min=1))
    latents = voxels.latents.clone()
    latents[:, COLOR] = torch.where(known[:, 3:] > 0, known[:, :3], latents[:, COLOR])
    return Voxels(voxels.grid, latents)


def state_of(region: RegionInput, voxels: Voxels, gradient: torch.Tensor) -> torch.Tensor:
    """[N, STATE]. Products with the normal are given, as small networks learn them slowly."""
    grid, latents = voxels.grid, voxels.latents
    centre, normal = centres(grid.cells, latents), normalize(latents[:, NORMAL])
    seen, point = region.cues.at(centre, 1.0), region.features_at(grid)
    near = _mean_around(torch.cat([centre, normal], 1), grid)
    wide = _mean_around(_mean_around(near, grid), grid)
    vectors = [
        gradient[:, OFFSET],
        3 * (point[:, OFFSET] - latents[:, OFFSET]) * point[:, -1:],
        6 * (near[:, :3] - centre),
        3 * (wide[:, :3] - centre),
        3 * (wide[:, 3:] - normal),
        seen[:, cues.TOWARDS_CAMERA],
    ]
    along = (torch.stack(vectors, 1) * normal[:, None]).sum(2)
    rim = 2 * (near[:, :3] - centre).norm(dim=1, keepdim=True)
    shape = torch.cat([along, along[:, -1:] * seen[:, cues.AHEAD, None] * 3, rim], 1).asinh()
    return torch.cat([latents / 2, gradient, point, seen, shape], 1)


def _mean_around(values: torch.Tensor, grid: Grid) -> torch.Tensor:
    around = rows(values, grid.neighbours.flatten()).view(len(grid), 27, -1)
    return around.sum(1) / (grid.neighbours < len(grid)).sum(1, keepdim=True)


class Densifier(Proposer):
    """From the present voxels and their rendering gradients, to surface that is still missing."""

    def __init__(self) -> None:
        super().__init__(STATE, (16, 24, 32), (1, 1, 2), GROWING_STEPS)

    def forward(
        self, region: RegionInput, voxels: Voxels, gradient: torch.Tensor, step: int
    ) -> Proposal:
        return self.propose(region, state_of(region, voxels, gradient), voxels.grid, step)


def densified(voxels: Voxels, proposal: Proposal, step: int) -> Voxels:
    """`voxels` with the likeliest of the proposed ones in the cells that are free."""
    logits = proposal.logits.detach().masked_fill(voxels.grid.has(proposal.grid.keys), -torch.inf)
    best = logits.topk(int(GROWTH / 2**step * len(voxels.grid)))
    new = proposal.chosen(best.indices[best.values > GROWTH_LOGIT])
    free = ~voxels.grid.has(new.grid.keys)
    keys, order = torch.cat([voxels.grid.keys, new.grid.keys[free]]).sort()
    return Voxels(Grid(keys), torch.cat([voxels.latents, new.latents[free]])[order])


class Optimizer(nn.Module):
    """From latents and their rendering gradients, to a bounded update."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(STATE, (16, 32, 48), (1, 1, 2), STEPS)
        self.hidden = nn.Linear(16 + STATE, 48)
        self.head = zero_linear(48, LATENT)

    def forward(
        self, region: RegionInput, voxels: Voxels, gradient: torch.Tensor, step: int
    ) -> Voxels:
        state = state_of(region, Voxels(voxels.grid, voxels.latents.detach()), gradient)
        x = self.hidden(torch.cat([self.unet(state, voxels.grid, step), state], 1)).relu()
        change = gentle_on_color(self.head(x).tanh())
        # A surfel that slides in its own plane changes nothing but the gaps.
        normal = normalize(voxels.latents[:, NORMAL].detach())
        change = torch.cat([0.5 * change[:, :1] * normal, change[:, OFFSET.stop :]], 1)
        change[:, NORMAL] *= 0.1
        change[:, SCALE] *= 0.2
        change[:, OPACITY] *= 2
        return Voxels(voxels.grid, voxels.latents + max(0.7**step, 0.5) * change)


class Refiners(nn.Module):
    """What the second training stage learns."""

    def __init__(self) -> None:
        super().__init__()
        self.densifier = Densifier()
        self.optimizer = Optimizer()
        self.decoder = Decoder()
