"""The true surface of a training region, and the losses against it. Lengths are in voxels."""

from dataclasses import dataclass

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from objectsplat_ros.core.tiles import cell_keys
from objectsplat_ros.quicksplat import latent
from objectsplat_ros.quicksplat.grid import Grid, rows
from objectsplat_ros.quicksplat.latent import Voxels
from objectsplat_ros.quicksplat.networks import Proposal
from objectsplat_ros.splat import losses
from objectsplat_ros.splat.rasterizer import render, solid_depth
from objectsplat_ros.splat.views import View
from objectsplat_ros.training.fit import Losses, mean_over

BAND = 3  # cells this near the surface know their nearest true point
ON_SURFACE = 1.0
WORTH_KEEPING = 1.5  # a wall that is this far off still serves a planner better than a hole
OVERHANG = 2.5  # how much worse it is to pass a surface's edge than to lie in front of it
RIM = 0.6  # a true point stands for a disc this wide; a wider one would fatten silhouettes
HOLE_COST = 0.7  # what an empty pixel costs: as much as depth that is 2.3 voxels off


@dataclass(frozen=True)
class Truth:
    surface: Grid
    band: Grid
    nearest: torch.Tensor  # [len(band), 7] position, normal and a one
    views: list[View]  # true poses and depth, which is negated for surface outside the region
    voxel_m: float

    def gap(self, positions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For each position: the step to the surface, how far off it counts, and the normal."""
        found = rows(self.nearest, self.band.find(cell_keys(positions.detach().floor().long())))
        step, normal = found[:, :3] - positions, found[:, 3:6]
        across = (step * normal).sum(1, keepdim=True) * normal
        along = step - across
        beyond = along * (1 - RIM / along.detach().norm(dim=1, keepdim=True).clamp_min(RIM))
        distance = (across + OVERHANG * beyond).detach().norm(dim=1)
        return across + beyond, torch.where(found[:, 6] > 0, distance, 2.0 * BAND), normal


def proposal_losses(proposal: Proposal, truth: Truth, present: Grid | None = None) -> Losses:
    """Occupancy at every level, and geometry. What `present` has is not missing."""
    cells = proposal.grid.cells
    step, distance, normal = truth.gap(cells + 0.5)
    wanted, surface = torch.ones_like(distance, dtype=torch.bool), truth.surface.cells
    if present is not None:
        home = cell_keys((cells + 0.5 + step).floor().long())
        wanted = ~present.has(proposal.grid.keys) & ~present.has(home)
        surface = torch.cat([surface[:1], surface[~present.has(truth.surface.keys)]])
    occupancy = [
        binary_cross_entropy_with_logits(
            level.logits, Grid.of(surface >> level.depth).has(level.grid.keys).float()
        )
        for level in proposal.levels[:-1]
    ]
    hit = wanted & (distance < ON_SURFACE)
    miss = (proposal.latents[:, latent.OFFSET] - step).norm(dim=1)
    turn = (normalize(proposal.latents[:, latent.NORMAL]) - normal).norm(dim=1)
    return {
        "coarse": torch.stack(occupancy).mean(),
        "occupancy": 3 * binary_cross_entropy_with_logits(proposal.logits, hit.float()),
        "offset": 0.5 * mean_over(torch.log1p(miss / 0.3), wanted & (distance < BAND - 0.5)),
        "direction": 0.3 * mean_over(turn, hit),
    }


def surfel_losses(voxels: Voxels, truth: Truth, view: View) -> Losses:
    """Of decoded voxels: against the surface itself, and rendered."""
    cells, values = voxels.grid.cells, voxels.latents
    step, distance, normal = truth.gap(latent.centres(cells, values))
    near = distance < BAND
    # Opacity crosses a half where the chance of being right crosses 0.3. Surface is worth keeping
    # down to a chance of half the F-score.
    belief = values[:, latent.OPACITY] / 3 - 0.85
    surfels = latent.to_surfels(cells, values, truth.voxel_m)
    rendering = render(surfels, view.camera, view.camera_from_world)
    known = view.depth_m > 0
    error = (rendering.depth - view.depth_m).abs() / truth.voxel_m
    cost = rendering.alpha * (error / (error + 1) - HOLE_COST) + HOLE_COST
    stray = rendering.alpha * (rendering.depth < -view.depth_m - 2 * truth.voxel_m)
    depth = mean_over(cost, known) + stray.sum() / known.sum().clamp_min(500)
    mask = losses.comparable(rendering, view, 2 * truth.voxel_m)
    log_gain = losses.fit_log_gain(rendering, view, mask)
    return {
        "position": 0.7 * mean_over(torch.log1p(step.norm(dim=1) / 0.3), near),
        "normal": 0.3 * mean_over((normalize(values[:, latent.NORMAL]) - normal).norm(dim=1), near),
        "opacity": binary_cross_entropy_with_logits(belief, (distance < WORTH_KEEPING).float()),
        "depth": depth + losses.distortion(rendering, known),
        "color": losses.photometric(rendering, view, mask, log_gain),
    }


@torch.no_grad()
def rendered_fscore(voxels: Voxels, truth: Truth) -> float:
    """Harmonic mean of the shares of drawn and of true pixels with depth right to 5 cm."""
    surfels = latent.to_surfels(voxels.grid.cells, voxels.latents, truth.voxel_m)
    right, total = 0, 0
    for view in truth.views:
        depth = solid_depth(render(surfels, view.camera, view.camera_from_world))
        known = view.depth_m > 0
        right += int((known & ((depth - view.depth_m).abs() < 0.05)).sum())
        total += int(known.sum() + ((known | (depth < -view.depth_m - 0.05)) & (depth > 0)).sum())
    return 2 * right / max(total, 1)
