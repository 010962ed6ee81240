"""The one differentiable rasterizer of 2D Gaussians: gsplat on CUDA, Numba on the CPU."""

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.splat.cpu import render_cpu
from objectsplat_ros.splat.surfels import Rendering, Surfels

SOLID_ALPHA = 0.5
SOLID_DISTORTION = 0.2  # as a share of the depth


def render(
    surfels: Surfels,
    camera: Pinhole,
    camera_from_world: np.ndarray,  # [4, 4]
    extra: torch.Tensor | None = None,  # [N, E] more channels to blend
) -> Rendering:
    """Render on the surfels' device, with gradients for every surfel value and for `extra`.

    Depth lies on the blended plane where the surfels of a pixel agree, and on the plane of its
    median surfel where they do not, so it never hangs between two surfaces.
    """
    if extra is None:
        extra = surfels.means.new_empty(len(surfels.means), 0)
    if not surfels.means.is_cuda:
        return render_cpu(surfels, camera, camera_from_world, extra)
    from objectsplat_ros.splat.cuda import render_cuda  # gsplat is needed only with a GPU

    return render_cuda(surfels, camera, camera_from_world, extra)


def solid_depth(rendering: Rendering) -> torch.Tensor:
    """Depth to build a surface from: 0 where cover is thin or is split between distant layers."""
    solid = rendering.alpha > SOLID_ALPHA
    solid &= rendering.distortion < SOLID_DISTORTION * rendering.depth
    return rendering.depth * solid
