"""One keyframe against its sources: a cost volume, and the depth that fits it smoothly."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.depth.aggregation import aggregate
from objectsplat_ros.depth.sweep import sweep_costs, with_neighbours
from objectsplat_ros.depth.sweep_torch import sweep_costs_on

NOISE = 0.05  # grey levels squared; low, so that the faintest shading still votes
FULL_TRUST_RAD = 0.05  # a source with less parallax than this counts for less
STEP, JUMP, EDGE = 24.0, 5.0, 8.0  # STEP is divided by the number of planes
GOOD_COST, GOOD_CONTRAST = 0.35, 0.2


@dataclass(frozen=True)
class Sources:
    greys: np.ndarray  # [V, H, W]
    surfaces: np.ndarray  # [V, H/2, W/2] their own inverse depth; 0 = unknown
    from_reference: np.ndarray  # [V, 4, 4]


@dataclass(frozen=True)
class Match:
    """At half the keyframe's resolution. Plane k lies at inverse depth (k + 1) * spacing."""

    camera: Pinhole
    grey: np.ndarray  # [h, w]
    costs: np.ndarray  # [h, w, planes]
    spacing: float
    inverse_depth: np.ndarray  # [h, w]
    per_pixel: np.ndarray  # [h, w] the inverse depth that one pixel of mismatch amounts to
    distinct: np.ndarray  # [h, w] bool: the pixel's own texture decides its depth
    typical_cost: np.ndarray  # [h, w] the mean over the planes
    sources_from_reference: np.ndarray  # [V, 4, 4]
    across_m: np.ndarray  # [V, h, w] the part of each baseline that lies across each ray

    def baselines(self, inverse_depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The widest baseline of the sources that have each point in view, and their share."""
        points = (self.camera.rays() / inverse_depth[..., None]).reshape(-1, 3)
        poses = self.sources_from_reference.astype(np.float32)
        seen = [self.camera.project(rigid.apply(pose, points))[2] for pose in poses]
        in_view = np.reshape(seen, self.across_m.shape)
        return (self.across_m * in_view).max(0), in_view.mean(0, dtype=np.float32)


def grey_of(keyframe: Keyframe) -> np.ndarray:
    """About zero, which keeps sums of squares exact. Ignored pixels have no texture to match."""
    return (keyframe.color @ np.array([0.3, 0.5, 0.2], np.float32) - 128) * keyframe.usable


def homographies(
    camera: Pinhole, sources_from_reference: np.ndarray, planes: np.ndarray
) -> np.ndarray:
    """[D, V, 3, 3] for planes [D, 3], each the vector p with p . ray = inverse depth."""
    turns, shifts = sources_from_reference[:, :3, :3], sources_from_reference[:, :3, 3:]
    warps = camera.matrix @ (turns + shifts * planes[:, None, None]) @ np.linalg.inv(camera.matrix)
    return warps.astype(np.float32)


def sweep(
    grey: np.ndarray,
    greys: np.ndarray,
    warps: np.ndarray,
    trust: np.ndarray,
    surfaces: np.ndarray,
    device: torch.device,
) -> np.ndarray:
    """`sweep_costs` on either device."""
    if device.type == "cpu":
        packed = np.stack([with_neighbours(each) for each in greys])
        return sweep_costs(grey, packed, warps, trust, NOISE, surfaces)
    costs = sweep_costs_on(device, grey, greys, warps, trust, surfaces, noise=NOISE)
    return costs.numpy(force=True)


def match(
    camera: Pinhole,
    grey: np.ndarray,
    sources: Sources,
    near_m: float,
    typical_m: float,
    planes: int,
    device: torch.device,
) -> Match:
    poses = sources.from_reference
    turns, shifts = poses[:, :3, :3], poses[:, :3, 3]
    spacing = 1 / (planes * near_m)
    warps = homographies(camera, poses, np.outer(spacing * np.arange(1, planes + 1), (0, 0, 1)))

    half = camera.resized(camera.width // 2, camera.height // 2)
    across_m = _baselines_across(half, -np.einsum("vij,vi->vj", turns, shifts))
    trust = np.minimum(across_m / np.float32(typical_m * FULL_TRUST_RAD), 1)
    surfaces = (sources.surfaces / spacing).astype(np.float32)
    costs = sweep(grey, sources.greys, warps, trust, surfaces, device)
    typical_cost = costs.mean(0)
    costs = cv2.transpose(costs.reshape(planes, -1)).reshape(half.height, half.width, planes)

    small = cv2.resize(grey, (half.width, half.height), interpolation=cv2.INTER_AREA)
    total = aggregate(costs, small, STEP / planes, JUMP, EDGE)
    best = total.argmin(2).clip(1, planes - 2)[..., None]
    below, here, above = (np.take_along_axis(total, best + k, 2)[..., 0] for k in (-1, 0, 1))
    shift = np.clip((below - above) / (2 * np.maximum(below + above - 2 * here, 1e-6)), -0.5, 0.5)
    inverse_depth = ((best[..., 0] + 1 + shift) * spacing).astype(np.float32)

    cost = np.take_along_axis(costs, best, 2)[..., 0]
    per_pixel = 1 / (np.float32(half.fx) * np.maximum(across_m.max(0), 1e-4))
    distinct = (cost < GOOD_COST) & (typical_cost - cost > GOOD_CONTRAST)
    distinct &= per_pixel < 0.4 * inverse_depth
    return Match(
        half,
        small,
        costs,
        spacing,
        inverse_depth,
        per_pixel,
        distinct,
        typical_cost,
        poses,
        across_m,
    )


def _baselines_across(camera: Pinhole, centres: np.ndarray) -> np.ndarray:
    """[V, h, w] the part of each baseline that lies across each ray; zero at the epipole."""
    rays, centres = camera.rays(), centres.astype(np.float32)
    along = np.einsum("hwi,vi->vhw", rays, centres, order="C") ** 2 / (rays * rays).sum(2)
    return np.sqrt(np.maximum((centres**2).sum(1)[:, None, None] - along, 0))
