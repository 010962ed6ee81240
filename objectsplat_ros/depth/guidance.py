"""Gathers the evidence on a keyframe's depth, and remembers what may give the next its scale."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import along, blur, padded_by, project, rays_of, resized
from objectsplat_ros.core.keyframe import Depth, PosedImage
from objectsplat_ros.core.onednn import with_packed_convolutions
from objectsplat_ros.core.precision import halved_precision
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.depth.axes import WallAxes
from objectsplat_ros.depth.backbone import Backbone
from objectsplat_ros.depth.cues import asinh
from objectsplat_ros.depth.guide import (
    NO_ERROR,
    PIXEL_CUES,
    Evidence,
    Guide,
    Guided,
    weighted_median,
)
from objectsplat_ros.depth.matching import Match
from objectsplat_ros.depth.prior import CEILING, FLOOR, Prior, Shape, grid_camera, views_of
from objectsplat_ros.weights import load_weights

REMEMBERED = 12  # keyframes whose stereo is a hint for the next
SURE = 0.05  # of the depth: the error up to which it is
SAME_SURFACE = 0.1  # of the depth
LEVELS_REMEMBERED, FADING = 200, 0.97
MIN_LEVEL_SHARE = 0.002  # of the image
LEVEL_ERROR_M = 0.01
GRAZING = 0.03  # the slope of a ray under which a level says nothing


@dataclass(frozen=True)
class Matched:
    """What stereo found in one keyframe, at half its resolution."""

    match: Match
    first_m: torch.Tensor  # depth before the ground corrected it
    corrected_m: torch.Tensor
    error: torch.Tensor  # as a share of the depth
    shake: float  # of the poses, as `PoseAdjuster` found it

    @cached_property
    def depth_m(self) -> torch.Tensor:
        """With what lay under the ground, which may have been a table."""
        return torch.where(self.corrected_m > 0, self.corrected_m, self.first_m)


class Networks(NamedTuple):
    backbone: Backbone
    prior: Prior
    guide: Callable[[Evidence], Guided]


def load_networks(model: str, weights: str, device: torch.device) -> Networks:
    prior, guide = load_weights(Prior(), "prior", weights), load_weights(Guide(), "guide", weights)
    ours = with_packed_convolutions(prior, device), with_packed_convolutions(guide, device)
    return Networks(Backbone(model, device), *ours)


@dataclass(frozen=True)
class _Sighting:
    odom_from_camera: np.ndarray
    points: torch.Tensor  # [N, 3] in the camera's frame; zero where it is not sure
    error: torch.Tensor  # [N]


class Guidance:
    """For one run."""

    def __init__(self, networks: Callable[[], Networks]) -> None:
        self.networks = cache(networks)
        self.reset()

    def reset(self) -> None:
        self._sightings: deque[_Sighting] = deque(maxlen=REMEMBERED)
        # For each keyframe: the world heights of its floor and its ceiling, and their weights.
        self._levels: deque[np.ndarray] = deque(maxlen=LEVELS_REMEMBERED)
        self.axes = WallAxes()

    def depth(self, image: PosedImage, color: torch.Tensor, found: Matched | None) -> Depth | None:
        """At the keyframe's resolution. None if nothing gives it a scale."""
        if found is None and not self._sightings:
            return None
        backbone, prior, guide = self.networks()
        grid, device = grid_camera(image.camera), color.device
        rays, up = rays_of(grid, device), image.world_from_camera[2, :3]
        large, small = views_of(color[None].float(), image.camera)
        features = backbone(large).float()
        with halved_precision():
            shape = prior(features, small, rays[None], upload(up[None], device, np.float32))
        shape = self.axes.squared(shape, image.world_from_camera)
        pixels = _pixel_evidence(found, small[0])
        rise, height_m = along(rays, up.tolist()), float(image.world_from_camera[2, 3])
        if found:
            self._note_levels(shape, rise, height_m, found)
        hints = torch.stack([self._by_levels(rise, height_m), self._by_others(image, grid, device)])
        if found is None and not _gives_scale(shape, hints):
            return None
        guided = guide(Evidence(shape.values, rays[None], hints[None], *pixels))
        size = image.camera.height, image.camera.width
        depth_m = 1 / resampled_inverse((-guided.log_depth[0, 0]).exp(), *size)
        error = resized(guided.log_error[0, 0].exp(), *size)
        return Depth(depth_m, depth_m * error)

    def remember(self, image: PosedImage, found: Matched) -> None:
        """Only stereo is remembered, so that a guess cannot come to confirm itself."""
        step = max(found.depth_m.shape[1] // 128, 1)
        depth_m, error = (each[::step, ::step] for each in (found.depth_m, found.error))
        points = found.match.rays[:, ::step, ::step] * (depth_m * (error < SURE))
        points = points.flatten(1).T.contiguous()
        self._sightings.append(_Sighting(image.odom_from_camera, points, error.flatten()))

    def _note_levels(
        self, shape: Shape, rise: torch.Tensor, camera_m: float, found: Matched
    ) -> None:
        half_rise = resized(rise, *found.depth_m.shape)
        pair = torch.stack([found.depth_m * half_rise, found.error + (found.depth_m <= 0)])
        over_m, error = _picked(pair, rise.shape)
        sure = (shape.parts[0].softmax(0)[[FLOOR, CEILING]] > 0.7) & (error < SURE)
        weights = (sure / (error * over_m.abs() + LEVEL_ERROR_M) ** 2).flatten(1)
        heights_m = weighted_median(over_m.flatten().expand(2, -1), weights)[:, 0] + camera_m
        enough = sure.flatten(1).float().mean(1) > MIN_LEVEL_SHARE
        self._levels.append(download(torch.stack([heights_m, weights.sum(1).sqrt() * enough], 1)))

    def _by_levels(self, rise: torch.Tensor, camera_m: float) -> torch.Tensor:
        """[2, h, w] where each ray would meet the floor or the ceiling."""
        hint = rise.new_zeros(2, *rise.shape)
        if not self._levels:
            return hint
        heights_m, weights = torch.from_numpy(np.stack(self._levels)).permute(2, 1, 0)
        weights = weights * FADING ** torch.arange(len(self._levels) - 1, -1, -1)
        middles_m = weighted_median(heights_m, weights)
        spreads_m = weighted_median((heights_m - middles_m).abs(), weights)
        views = weights.sum(1) / weights.amax(1).clamp(min=1e-9)
        levels = torch.column_stack([middles_m - camera_m, spreads_m, views]).tolist()
        for side, (over_m, spread_m, count) in zip((-1, 1), levels, strict=True):
            if count and side * over_m > 0.05:
                error = (spread_m + LEVEL_ERROR_M * (0.5 + 2 / count)) / abs(over_m)
                slope = (side * rise).clamp(min=GRAZING)
                own = torch.stack([abs(over_m) / slope, (error + 0.002 / slope).clamp(max=0.5)])
                hint += own.log() * (side * rise > GRAZING)
        return hint

    def _by_others(self, image: PosedImage, grid: Pinhole, device: torch.device) -> torch.Tensor:
        """[2, h, w] the nearest surface that other keyframes' stereo put in each cell."""
        count = grid.height * grid.width
        sums = torch.zeros(3, count + 1, device=device)
        if self._sightings:
            cells, depths_m = [], []
            for other in self._sightings:
                pose = rigid.invert(image.odom_from_camera) @ other.odom_from_camera
                cell, seen, depth_m = project(other.points, grid, pose)
                cells.append(torch.where(seen & (other.points[:, 2] > 0), cell, count))
                depths_m.append(depth_m)
            cell, x = torch.cat(cells), torch.cat(depths_m).clamp_(min=1e-3).log_()
            weight = torch.cat([other.error for other in self._sightings]) ** -2
            nearest = torch.full_like(sums[0], 9).scatter_reduce_(0, cell, x, "amin")
            x -= nearest[cell]
            weight *= x < SAME_SURFACE
            sums.index_add_(1, cell, torch.stack([weight, weight * x, weight * x * x]))
            total = sums[0] + 1e-6
            mean = sums[1] / total
            variance = (sums[2] / total - mean * mean).clamp_(min=0) + 3 / total + 1e-5
            sums = torch.stack([nearest + mean, variance.clamp_(max=0.25).log_() / 2]) * (
                sums[0] > 0
            )
        return sums[:2, :count].view(2, grid.height, grid.width)


def _gives_scale(shape: Shape, hints: torch.Tensor) -> bool:
    level = shape.parts[0].softmax(0)[[FLOOR, CEILING]].sum(0) > 0.7
    given = (hints[0, 1] < NO_ERROR) & level | (hints[1, 1] < NO_ERROR)
    return bool(given.float().mean() > 10 * MIN_LEVEL_SHARE)


def _pixel_evidence(found: Matched | None, color: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Evidence's stereo, cues, costs and spacing, at the size of `color` [3, 2h, 2w]."""
    size, grey = color.shape[1:], (color.mean(0) + 8).log()
    cues = color.new_zeros(1, PIXEL_CUES, *size)
    cues[0, -1] = asinh(30 * (grey - blur(grey, 2))) / 2
    if found is None:
        return color.new_zeros(1, 2, *size), cues, color.new_zeros(1, *size, 2), color.new_ones(1)
    match, known = found.match, found.depth_m > 0
    parallax = (match.camera.fx * match.across_m.amax(0) * match.inverse_depth + 0.3).log() - 2
    inverse = resampled_inverse(known / found.depth_m.clamp(min=1e-3), *size)
    log_error = found.error.clamp(max=0.5).log() * known
    flags = match.distinct, parallax, found.depth_m != found.first_m, found.corrected_m == 0
    own = _picked(torch.stack([log_error, match.typical_cost, *flags]), size)
    cues[0, :-2], cues[0, -2] = own[1:], math.log(found.shake + 0.1) + 0.7
    stereo = torch.stack([-inverse.clamp(min=1e-3).log(), own[0]]) * (inverse > 0)
    height, width, planes = match.costs.shape
    pixels = torch.arange(height * width, device=color.device).view(height, width)
    nearest = _picked(pixels, size).long().flatten()
    costs = match.costs.view(-1, planes).index_select(0, nearest).view(1, *size, planes)
    return stereo[None], cues, costs, color.new_full((1,), match.spacing)


def _picked(images: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    return resized(images, size[0], size[1], "nearest-exact")


def resampled_inverse(inverse: torch.Tensor, height: int, width: int) -> torch.Tensor:
    """Inverse depth [h, w] at another size: exact on a plane, and never a blend across an edge."""
    around = padded_by(inverse, 1, "replicate")[0]
    bend = around[1:-1].diff(2, 1).abs() + around[:, 1:-1].diff(2, 0).abs()
    sharp, bend = _picked(torch.stack([inverse, bend]), (height, width))
    return torch.where(bend < 0.03 * sharp, resized(inverse, height, width), sharp)
