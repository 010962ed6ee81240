"""Surfels as planes in the camera frame, in PyTorch: shared by gsplat's path and the reference."""

from dataclasses import dataclass

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.splat import footprint
from objectsplat_ros.splat.surfels import Rendering, Surfels


@dataclass(frozen=True)
class Planes:
    centres: torch.Tensor  # [N, 3]
    axes: torch.Tensor  # [N, 3, 2] tangents, each one standard deviation long
    features: torch.Tensor  # [N, 8] colour, normal, the plane's offset, the centre's depth
    reach: torch.Tensor  # [N] how far from the centre's depth the plane holds
    drawn: torch.Tensor  # [N] bool


def rotation_matrices(quats: torch.Tensor) -> torch.Tensor:
    """[N, 3, 3] from wxyz quaternions [N, 4] of any length."""
    w, axis = torch.nn.functional.normalize(quats, dim=1)[:, :, None].split([1, 3], dim=1)
    identity = torch.eye(3, dtype=quats.dtype, device=quats.device)[None]
    skew = torch.linalg.cross(axis, identity, dim=1)
    return (2 * w * w - 1) * identity + 2 * (axis * axis.transpose(1, 2) + w * skew)


def to_planes(surfels: Surfels, camera_from_world: np.ndarray) -> Planes:
    pose = torch.tensor(camera_from_world[:3], dtype=surfels.means.dtype)
    pose = pose.to(surfels.means.device, non_blocking=True)
    frames = torch.cat([rotation_matrices(surfels.quats), surfels.means[:, :, None]], dim=2)
    # Not a matrix product, which TF32 and autocast would round to centimetres.
    frames = (pose[:, :3, None] * frames[:, None]).sum(2)
    tangents, normals, centres = frames.split([2, 1, 1], dim=2)
    normals, centres = normals.squeeze(2), centres.squeeze(2) + pose[:, 3]
    axes = tangents * surfels.scales[:, None]
    offsets = (normals * centres).sum(1, keepdim=True)
    planes = torch.cat([normals, offsets], dim=1) * torch.where(offsets > 0, -1, 1)
    features = torch.cat([surfels.colors, planes, centres[:, 2:]], dim=1)
    with torch.no_grad():
        z = centres[:, 2]
        drawn = z - footprint.EDGE_SIGMAS * axes[:, 2].norm(dim=1) > footprint.NEAR_M
        drawn &= (surfels.opacities > footprint.MIN_ALPHA) & (surfels.scales.amin(1) > 0)
        reach = footprint.EDGE_SIGMAS * surfels.scales.amax(1) + footprint.PLANE_REACH * z
    return Planes(centres, axes, features, reach, drawn)


def pixel_rays(camera: Pinhole, like: torch.Tensor) -> torch.Tensor:
    """Pinhole.rays, made on a tensor's device."""
    x = (torch.arange(camera.width, dtype=like.dtype, device=like.device) - camera.cx) / camera.fx
    y = (torch.arange(camera.height, dtype=like.dtype, device=like.device) - camera.cy) / camera.fy
    return torch.stack(torch.broadcast_tensors(x, y[:, None], like.new_ones(())), dim=2)


def to_rendering(
    planes: Planes,
    rays: torch.Tensor,  # [H, W, 3]
    blend: torch.Tensor,  # [H, W, 8] the features, composited
    alpha: torch.Tensor,
    distortion: torch.Tensor,
    median: torch.Tensor,  # [H, W] index of the median surfel
    extra: torch.Tensor,
) -> Rendering:
    def meet(normal: torch.Tensor, offset: torch.Tensor) -> torch.Tensor:
        return offset.squeeze(2) / (normal * rays).sum(2).clamp(max=-footprint.MIN_FACING)

    if len(planes.features) == 0:
        return Rendering(blend[..., :3], alpha, alpha, blend[..., 3:6], distortion, extra)
    chosen = planes.features.index_select(0, median.flatten()).unflatten(0, median.shape)
    _, normal, offset, z = chosen.split([3, 3, 1, 1], dim=2)
    depth, z = meet(normal, offset), z.squeeze(2)
    depth = torch.where((depth - z).abs() < planes.reach[median], depth, z)
    color, normal, offset, _ = blend.split([3, 3, 1, 1], dim=2)
    blended = meet(normal, offset)
    depth = torch.where((blended - depth).abs() < footprint.BLEND_TOLERANCE * depth, blended, depth)
    return Rendering(color, alpha, torch.where(alpha > 0, depth, 0), normal, distortion, extra)
