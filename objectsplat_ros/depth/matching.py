"""One keyframe against its sources: a cost volume, and the depth that fits it smoothly."""

from dataclasses import dataclass

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import halved, rays_of
from objectsplat_ros.core.kernels import Array, Kernel, clamp, groups, inline, lanes, real
from objectsplat_ros.core.tiles import Values
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.depth.aggregation import aggregate, cheapest
from objectsplat_ros.depth.sweep import homographies, sweep

FULL_TRUST_RAD = 0.05  # a source with less parallax than this counts for less
STEP, JUMP, EDGE = 24.0, 5.0, 8.0  # STEP is divided by the number of planes
MANY_SOURCES = 5  # from here on, every second pixel of a window averages enough noise away
GOOD_COST, GOOD_CONTRAST = 0.35, 0.2


@dataclass(frozen=True)
class Sources:
    greys: torch.Tensor  # [V, H, W]
    surfaces: torch.Tensor  # [V, H/2, W/2] their own inverse depth; 0 = unknown
    from_reference: np.ndarray  # [V, 4, 4]


@dataclass(frozen=True)
class Match:
    """At half the keyframe's resolution. Plane k lies at inverse depth (k + 1) * spacing."""

    camera: Pinhole
    rays: torch.Tensor  # [3, h, w]
    grey: torch.Tensor  # [h, w]
    costs: torch.Tensor  # [h, w, planes]
    spacing: float
    inverse_depth: torch.Tensor  # [h, w]
    slack: torch.Tensor  # [h, w] the error of that, up to which a pixel lies on a plane
    distinct: torch.Tensor  # [h, w] bool: the pixel's own texture decides its depth
    typical_cost: torch.Tensor  # [h, w] the mean over the planes
    sources_from_reference: np.ndarray  # [V, 4, 4]
    across_m: torch.Tensor  # [V, h, w] the part of each baseline that lies across each ray

    def distinct_points(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """On the host: their rays [N, 3], inverse depth and slack."""
        inverse, slack = download(torch.stack([self.inverse_depth * self.distinct, self.slack]))
        distinct = np.flatnonzero(inverse)
        rays = self.camera.rays().reshape(-1, 3).take(distinct, axis=0)
        return rays, inverse.take(distinct), slack.take(distinct)


def grey_of(color: Values, usable: Values) -> Values:
    """From float colour [3, H, W]. About zero, which keeps sums of squares exact.

    Ignored pixels have no texture to match.
    """
    return (color[0] * 0.3 + color[1] * 0.5 + color[2] * 0.2 - 128) * usable


def match(
    camera: Pinhole,
    grey: torch.Tensor,
    sources: Sources,
    near_m: float,
    typical_m: float,
    planes: int,
    thorough: bool = True,
) -> Match:
    poses, spacing = sources.from_reference, 1 / (planes * near_m)
    warps = homographies(camera, poses, np.outer(spacing * np.arange(1, planes + 1), (0, 0, 1)))
    half = camera.resized(camera.width // 2, camera.height // 2)
    rays, small = rays_of(half, grey.device), halved(grey)
    across_m = _baselines_across(rays, -np.einsum("vij,vi->vj", poses[:, :3, :3], poses[:, :3, 3]))
    trust = (across_m / (typical_m * FULL_TRUST_RAD)).clamp_(max=1)
    taps = 4 if thorough and len(poses) < MANY_SOURCES else 2
    costs = sweep(grey, sources.greys, warps, trust, sources.surfaces / spacing, taps)

    total = aggregate(costs, small, STEP / planes, JUMP, EDGE)
    inverse_depth, cost, typical_cost = found = grey.new_empty(3, half.height, half.width)
    _choose(total, costs, spacing, found)
    # The inverse depth that one pixel of mismatch amounts to.
    per_pixel = 1 / (half.fx * across_m.amax(0).clamp_(min=1e-4))
    distinct = (cost < GOOD_COST) & (typical_cost - cost > GOOD_CONTRAST)
    distinct &= per_pixel < 0.4 * inverse_depth
    slack = (0.35 * per_pixel).clamp_(0.012 * inverse_depth, 0.05 * inverse_depth)
    images = inverse_depth, slack, distinct, typical_cost
    return Match(half, rays, small, costs, spacing, *images, poses, across_m)


def _baselines_across(rays: torch.Tensor, centres: np.ndarray) -> torch.Tensor:
    """[V, h, w] the part of each baseline that lies across each ray; zero at the epipole."""
    baselines = upload(centres, rays.device, np.float32)
    along = torch.tensordot(baselines, rays, 1).square_() / rays.square().sum(0)
    return (baselines.square().sum(1)[:, None, None] - along).clamp_(min=0).sqrt_()


@inline
def vertex(below: float, here: float, above: float) -> float:
    """How far from the middle of three samples their parabola is lowest."""
    return clamp((below - above) / (2.0 * max(below + above - 2.0 * here, 1e-6)), -0.5, 0.5)


@Kernel
def _choose(total: Array, costs: Array, spacing: float, found: Array) -> None:
    """Inverse depth, its cost, and the mean cost."""
    height, width, planes = total.shape
    for v in groups(height):
        for u in lanes(width):
            smooth, own = total[v, u], costs[v, u]
            best, summed = clamp(cheapest(smooth), 1, planes - 2), 0.0
            for d in range(planes):
                summed += own[d]
            shift = vertex(smooth[best - 1], smooth[best], smooth[best + 1])
            found[0, v, u] = (real(best + 1) + shift) * spacing
            found[1, v, u], found[2, v, u] = own[best], summed / real(planes)
