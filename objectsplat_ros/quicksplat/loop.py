"""QuickSplat's Algorithm 1 on one region: initialise, densify and update T times, refine.

Each visit starts from the measurements as they are now, plus what earlier visits learned where
those have not moved. That is bounded, so revisits improve a surfel and cannot make it drift.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch.nn.functional import normalize

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.points import Points
from objectsplat_ros.core.tiles import cell_keys
from objectsplat_ros.core.transfer import indices
from objectsplat_ros.map.region import Region
from objectsplat_ros.quicksplat import latent
from objectsplat_ros.quicksplat.gradients import Gradients
from objectsplat_ros.quicksplat.grid import Grid, rows
from objectsplat_ros.quicksplat.inputs import RegionInput
from objectsplat_ros.quicksplat.latent import Voxels
from objectsplat_ros.quicksplat.networks import (
    GROWING_STEPS,
    SURFACE_LOGIT,
    Initializer,
    Refiners,
    densified,
    in_measured_colors,
    plain_latents,
)
from objectsplat_ros.quicksplat.strays import without_strays
from objectsplat_ros.settings.reconstruction import SplatSettings
from objectsplat_ros.splat.anchors import Anchors, facing, seed
from objectsplat_ros.splat.refine import RATES, changed, is_sound, refine
from objectsplat_ros.weights import load_weights

MIN_POINTS = 200  # fewer say nothing about a surface's shape
MAX_POINTS = 60_000  # a larger region is solved in pieces
CONTEXT = 4  # voxels that are solved around a region and not kept, so that it has no seam
MIN_OPACITY = 0.3
INITIALIZER_EFFORT = 0.25
MOVED_VOXELS = 0.5  # what was learned on a measurement that has moved this far no longer holds
MAX_LATENT_UPDATE = 1.0
RESUMED_SHARE = 0.5  # of what it learned, that a stage goes on from; all of it would pile up noise


class QuickSplat:
    def __init__(self, settings: SplatSettings, device: torch.device, weights: str = "") -> None:
        self._settings = settings
        if settings.initializer:
            self._initializer = load_weights(Initializer(), "initializer", weights).to(device)
        if settings.steps:
            self._refiners = load_weights(Refiners(), "refiners", weights).to(device)

    @torch.no_grad()
    def improve(
        self,
        region: Region,
        keyframes: list[Keyframe],
        older: int,
        effort: float = 1.0,
        rough: bool = False,
    ) -> tuple[Anchors, dict[int, float]]:
        """The region's new anchors, without ids, and `refine`'s exposures. The map is not changed.

        Up to `older` earlier keyframes are looked at too. Less effort drops the later stages first.
        With `rough` poses only the initializer runs, as rendering gradients then mislead.
        """
        # The networks mend stereo's faults. A depth camera's detail they would only smooth away.
        from_stereo = not all(keyframe.from_sensor for keyframe in keyframes)
        initialise = from_stereo and self._settings.initializer and effort >= INITIALIZER_EFFORT
        steps = int(effort * self._settings.steps) * (from_stereo and not rough)
        iterations = int(effort**2 * self._settings.refine_iterations) * (not rough)
        inside = indices(region.covers(region.points.cell))
        if not len(inside) or not (initialise or steps or iterations):
            return _resumed(seed(region.points[inside]), region, 1.0), {}

        views, parts = keyframes + region.older_views(older), []
        gains: dict[int, float] = {}
        for points, owned in _pieces(with_context(region.points, inside), []):
            if len(points) >= MIN_POINTS and (initialise or steps):
                anchors = self._predict(RegionInput(points, views), region, initialise, steps)
            else:
                anchors = seed(points)
            anchors = _resumed(anchors, region, RESUMED_SHARE if iterations else 1.0)
            anchors, found = refine(anchors, views, iterations)
            kept = is_sound(anchors) & region.covers(anchors.cell)
            for axis, middle, above in owned:
                kept &= (anchors.cell[:, axis] >= middle) == above
            parts.append(anchors[indices(kept)])
            gains |= found
        return region.without_disproved(Anchors.joined(parts)), gains

    def _predict(self, given: RegionInput, region: Region, initialise: bool, steps: int) -> Anchors:
        if initialise:
            proposal = self._initializer(given)
            voxels = in_measured_colors(given, proposal.chosen(proposal.logits > SURFACE_LOGIT))
        else:
            voxels = Voxels(given.grid, plain_latents(given.features))
        anchors = to_anchors(given, voxels)
        if steps and len(voxels.grid) >= MIN_POINTS:
            anchors = self._optimise(given, voxels, _learned(anchors, region), steps)
        return without_strays(anchors[indices(anchors.opacity > MIN_OPACITY)], given)

    def _optimise(
        self, given: RegionInput, start: Voxels, learned: Anchors | None, steps: int
    ) -> Anchors:
        networks, voxels = self._refiners, start
        if learned is not None:
            voxels = replace(start, latents=start.latents + RESUMED_SHARE * learned.latent_update)
        gradients = Gradients(given, networks.decoder)
        for step in range(steps):
            gradient = gradients(voxels, step)
            if self._settings.densifier and step < GROWING_STEPS:
                grown = densified(voxels, networks.densifier(given, voxels, gradient, step), step)
                voxels, gradient = grown, rows(gradient, voxels.grid.find(grown.grid.keys))
            voxels = networks.optimizer(given, voxels, gradient, step)
        anchors = to_anchors(given, Voxels(voxels.grid, networks.decoder(voxels.latents)))
        first = start.grid.find(voxels.grid.keys)
        update = (voxels.latents - rows(start.latents, first)) * (first < len(start.grid))[:, None]
        anchors.latent_update = update.clamp(-MAX_LATENT_UPDATE, MAX_LATENT_UPDATE)
        return anchors


def to_anchors(given: RegionInput, voxels: Voxels) -> Anchors:
    grid, values = voxels.grid, voxels.latents
    surfels = latent.to_surfels(grid.cells, values, given.voxel_m)
    anchors = Anchors.blank(len(grid), given.voxel_m, given.device)
    anchors.cell = grid.cells + given.corner
    anchors.offset = latent.centres(grid.cells, values) - grid.cells - 0.5
    anchors.rotation = facing(normalize(values[:, latent.NORMAL]))
    anchors.scale_m, anchors.opacity = surfels.scales, surfels.opacities
    anchors.color, anchors.completed = surfels.colors, ~given.has_measured_beside(grid)
    return anchors


def _learned(anchors: Anchors, region: Region) -> Anchors | None:
    """Each anchor's predecessor, with as much of what it learned as still holds, if any did."""
    old = region.anchors
    if not (len(anchors) and bool(old.refinement.any() | old.latent_update.any())):
        return None
    nearest, _ = region.predecessors(anchors)
    before = old[nearest.clamp(min=0)]
    moved = anchors.cell - before.cell + _measured_offset(anchors) - _measured_offset(before)
    holds = ((1 - moved.norm(dim=1) / MOVED_VOXELS).clamp_(min=0) * (nearest >= 0))[:, None]
    before.refinement, before.latent_update = (
        before.refinement * holds,
        before.latent_update * holds,
    )
    return before


def _measured_offset(anchors: Anchors) -> torch.Tensor:
    learned = (
        RATES["position"] * anchors.refinement[:, :3] + anchors.latent_update[:, latent.OFFSET]
    )
    return anchors.offset - learned


def _resumed(anchors: Anchors, region: Region, share: float) -> Anchors:
    learned = _learned(anchors, region)
    return anchors if learned is None else changed(anchors, share * learned.refinement)


def with_context(points: Points, inside: torch.Tensor) -> Points:
    """The points with these indices, and those around them."""
    coarse = points.cell // CONTEXT
    return points[indices(Grid.of(coarse[inside]).dilated().has(cell_keys(coarse)))]


_Cut = tuple[int, int, bool]  # an axis, a cell on it, and whether a piece owns from there on


def _pieces(points: Points, cuts: list[_Cut]) -> Iterator[tuple[Points, list[_Cut]]]:
    """Points in halves until they are few enough, each with context and the cuts that bound it."""
    if len(points) > MAX_POINTS:
        low, high = torch.stack(points.cell.aminmax(dim=0)).tolist()
        axis = max(range(3), key=lambda axis: high[axis] - low[axis])
        along, middle = points.cell[:, axis], (low[axis] + high[axis]) // 2
        yield from _pieces(
            points[indices(along < middle + CONTEXT)], [*cuts, (axis, middle, False)]
        )
        yield from _pieces(
            points[indices(along >= middle - CONTEXT)], [*cuts, (axis, middle, True)]
        )
    else:
        yield points, cuts
