"""Anchor records to surfel tensors and back."""

import numpy as np
import torch

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.splat.rasterizer import render
from objectsplat_ros.splat.records import ANCHOR
from objectsplat_ros.splat.surfels import Rendering, Surfels

SEED_SCALE = 0.55  # voxels: neighbours overlap enough to close a surface, and edges stay tight
SEED_OPACITY = 0.95


def seed(points: np.ndarray, voxel_m: float) -> np.ndarray:
    """One unlabelled round surfel on each POINT."""
    anchors = np.zeros(len(points), ANCHOR)
    for name in ("cell", "position", "color"):
        anchors[name] = points[name]
    anchors["rotation"] = facing(points["normal"])
    anchors["scale_m"] = SEED_SCALE * voxel_m
    anchors["opacity"] = SEED_OPACITY
    return anchors


def facing(normals: np.ndarray) -> np.ndarray:
    """Unit wxyz quaternions [N, 4] whose third axis is each unit normal."""
    x, y, z = normals.T
    zero = np.zeros_like(z)
    # The shortest turn from +z, or from -z after a half turn: each is stable in its hemisphere.
    quats = np.where(z >= 0, [1 + z, -y, x, zero], [-y, 1 - z, zero, x]).T
    return quats / np.linalg.norm(quats, axis=1, keepdims=True)


def normals_of(anchors: np.ndarray) -> np.ndarray:
    w, x, y, z = anchors["rotation"].T
    return np.stack([2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)], axis=1)


def to_surfels(anchors: np.ndarray, origin: np.ndarray, device: torch.device) -> Surfels:
    """Copies, with `origin` subtracted before positions become float32."""
    rest = (anchors[name] for name in ("rotation", "scale_m", "opacity", "color"))
    values = (anchors["position"] - origin, *rest)
    return Surfels(*(to_tensor(value, device) for value in values))


def with_surfels(anchors: np.ndarray, surfels: Surfels, origin: np.ndarray) -> np.ndarray:
    """A copy of the anchors with the surfels' values; cells and votes stay."""
    changed = anchors.copy()
    changed["position"] = surfels.means.numpy(force=True) + np.asarray(origin, np.float64)
    changed["rotation"] = torch.nn.functional.normalize(surfels.quats, dim=1).numpy(force=True)
    changed["scale_m"] = surfels.scales.numpy(force=True)
    changed["opacity"] = surfels.opacities.numpy(force=True)
    changed["color"] = surfels.colors.numpy(force=True)
    return changed


def to_tensor(array: np.ndarray, device: torch.device) -> torch.Tensor:
    # Flat, since an empty or one-row field of a record array keeps strides that torch refuses.
    return torch.from_numpy(array.astype(np.float32).ravel()).view(array.shape).to(device)


def camera_from_origin(world_from_camera: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The pose that renders surfels made with this origin."""
    origin_from_camera = world_from_camera.astype(np.float64)
    origin_from_camera[:3, 3] -= origin
    return rigid.invert(origin_from_camera)


@torch.no_grad()
def render_anchors(
    anchors: np.ndarray,
    camera: Pinhole,
    world_from_camera: np.ndarray,
    device: torch.device,
    extra: np.ndarray | None = None,  # [N, E]
) -> Rendering:
    origin = world_from_camera[:3, 3]
    surfels = to_surfels(anchors, origin, device)
    channels = None if extra is None else to_tensor(extra, device)
    return render(surfels, camera, camera_from_origin(world_from_camera, origin), channels)
