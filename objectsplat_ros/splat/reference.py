"""The rasterizer in its plainest form, every surfel at every pixel, to check the fast ones."""

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.splat import footprint
from objectsplat_ros.splat.planes import pixel_rays, to_planes, to_rendering
from objectsplat_ros.splat.surfels import Rendering, Surfels


def render_dense(
    surfels: Surfels, camera: Pinhole, camera_from_world: np.ndarray, extra: torch.Tensor
) -> Rendering:
    planes = to_planes(surfels, camera_from_world)
    order = planes.centres[:, 2].argsort(stable=True)
    order = order[planes.drawn[order]]
    centres, axes, features = planes.centres[order], planes.axes[order], planes.features[order]
    rays = pixel_rays(camera, centres)

    # A ray is a multiple of u * first axis + v * second axis + centre: solve for u and v.
    first, second = axes.unbind(2)
    pairs = ((second, centres), (centres, first), (first, second))
    u, v, scale = (rays @ torch.linalg.cross(a, b).T for a, b in pairs)
    dx = (rays[..., :1] - centres[:, 0] / centres[:, 2]) * camera.fx
    dy = (rays[..., 1:2] - centres[:, 1] / centres[:, 2]) * camera.fy
    on_plane = (u * u + v * v) / (scale * scale).clamp(min=1e-24)
    squared = torch.minimum(on_plane, footprint.LOW_PASS * (dx * dx + dy * dy))
    weights, distortion, median = blend_weights(squared, surfels.opacities[order], centres[:, 2])
    blend, alpha = weights @ features, weights.sum(2)
    return to_rendering(
        planes, rays, blend, alpha, distortion, order[median], weights @ extra[order]
    )


def blend_weights(
    squared: torch.Tensor, opacities: torch.Tensor, z: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Weights, distortion and median place from squared distances [H, W, N], nearest first."""
    alpha = (opacities * torch.exp(-squared.clamp(max=30) / 2)).clamp(max=footprint.MAX_ALPHA)
    alpha = alpha * (alpha >= footprint.MIN_ALPHA)
    after = torch.log1p(-alpha).cumsum(2).exp()
    before = after / (1 - alpha)
    weights = alpha * before * (after > footprint.MIN_TRANSMITTANCE)
    distortion = 2 * (weights * (z * weights.cumsum(2) - (weights * z).cumsum(2))).sum(2)
    places = torch.arange(len(z), device=z.device)
    return weights, distortion, (places * ((weights > 0) & (before > 0.5))).amax(2)
