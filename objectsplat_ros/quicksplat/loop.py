"""QuickSplat's Algorithm 1 on one region: initialise, densify and update T times, refine."""

import numpy as np
import torch
from torch.nn.functional import normalize

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.quicksplat import latent
from objectsplat_ros.quicksplat.gradients import Gradients
from objectsplat_ros.quicksplat.grid import rows
from objectsplat_ros.quicksplat.latent import Voxels
from objectsplat_ros.quicksplat.networks import (
    GROWING_STEPS,
    SURFACE_LOGIT,
    Initializer,
    Refiners,
    densified,
    plain_latents,
)
from objectsplat_ros.quicksplat.region import RegionInput
from objectsplat_ros.settings.reconstruction import SplatSettings
from objectsplat_ros.splat.anchors import facing, seed, with_surfels
from objectsplat_ros.splat.records import ANCHOR
from objectsplat_ros.splat.refine import refine
from objectsplat_ros.weights import load_weights

MIN_POINTS = 200  # fewer say nothing about a surface's shape
MIN_OPACITY = 0.3
INITIALIZER_EFFORT = 0.25


class QuickSplat:
    def __init__(
        self, settings: SplatSettings, voxel_m: float, device: torch.device, weights: str = ""
    ) -> None:
        self._settings, self._voxel_m, self._device = settings, voxel_m, device
        self._initializer = Initializer()
        self._refiners = Refiners()
        if settings.initializer:
            load_weights(self._initializer, "initializer", weights).to(device)
        if settings.steps:
            load_weights(self._refiners, "refiners", weights).to(device)

    def reconstruct(
        self, points: np.ndarray, views: list[Keyframe], effort: float = 1.0
    ) -> np.ndarray:
        """Unlabelled anchors for measured points. Less effort drops the later stages first."""
        initialise = self._settings.initializer and effort >= INITIALIZER_EFFORT
        steps = int(effort * self._settings.steps)
        # The networks mend stereo's faults. A depth camera's detail they would only smooth away.
        from_stereo = not all(view.from_sensor for view in views)
        if len(points) >= MIN_POINTS and from_stereo and (initialise or steps):
            anchors = self._predict(
                RegionInput(points, views, self._voxel_m, self._device), initialise, steps
            )
        else:
            anchors = seed(points, self._voxel_m)
        iterations = int(effort**2 * self._settings.refine_iterations)
        return refine(anchors, views, iterations, self._voxel_m, self._device)

    @torch.no_grad()
    def _predict(self, region: RegionInput, initialise: bool, steps: int) -> np.ndarray:
        if initialise:
            proposal = self._initializer(region)
            voxels = proposal.chosen(proposal.logits > SURFACE_LOGIT)
        else:
            voxels = Voxels(region.grid, plain_latents(region.features))
        if not steps or len(voxels.grid) < MIN_POINTS:
            return to_anchors(region, voxels)

        networks = self._refiners
        gradients = Gradients(region, networks.decoder)
        for step in range(steps):
            gradient = gradients(voxels, step)
            if self._settings.densifier and step < GROWING_STEPS:
                grown = densified(voxels, networks.densifier(region, voxels, gradient, step), step)
                voxels, gradient = grown, rows(gradient, voxels.grid.find(grown.grid.keys))
            voxels = networks.optimizer(region, voxels, gradient, step)
        return to_anchors(region, Voxels(voxels.grid, networks.decoder(voxels.latents)))


def to_anchors(region: RegionInput, voxels: Voxels) -> np.ndarray:
    grid, values = voxels.grid, voxels.latents
    surfels = latent.to_surfels(grid.cells, values, region.voxel_m)
    anchors = with_surfels(np.zeros(len(grid), ANCHOR), surfels, region.origin)
    anchors["cell"] = grid.cells.cpu().numpy() + region.corner
    anchors["rotation"] = facing(normalize(values[:, latent.NORMAL]).cpu().numpy())
    anchors["completed"] = ~region.grid.dilated().has(grid.keys).cpu().numpy()
    return anchors[anchors["opacity"] > MIN_OPACITY]
