"""The CUDA rasterizer: gsplat's tile sorting and 2D-Gaussian compositing.

gsplat's own projection is not used. Its boxes cut surfels off at tile edges under perspective, it
keeps surfels that cross the camera plane, and it leaves those it culls uninitialised.
"""

import math

import gsplat
import numpy as np
import torch
from torch.nn.functional import pad

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.splat import footprint
from objectsplat_ros.splat.planes import Planes, pixel_rays, to_planes, to_rendering
from objectsplat_ros.splat.surfels import Rendering, Surfels

GSPLAT_TILE_PX = 16
# Channels in one pass: the backward kernel's shared memory then fits every GPU's 48 KiB.
GROUP = 32


def render_cuda(
    surfels: Surfels, camera: Pinhole, camera_from_world: np.ndarray, extra: torch.Tensor
) -> Rendering:
    planes = to_planes(surfels, camera_from_world)
    # gsplat puts pixel centres at halves.
    lens = torch.tensor([[camera.fx, camera.fy], [camera.cx + 0.5, camera.cy + 0.5]])
    focal, principal = lens.float().to(extra.device, non_blocking=True)[:, :, None]
    sideways, forward = torch.cat([planes.axes, planes.centres[:, :, None]], 2).split([2, 1], 1)
    transforms = torch.cat([focal * sideways + principal * forward, forward], dim=1)
    pixels = transforms[:, :2, 2] / forward[:, :, 2].clamp(min=footprint.NEAR_M)

    columns, rows = (
        math.ceil(camera.width / GSPLAT_TILE_PX),
        math.ceil(camera.height / GSPLAT_TILE_PX),
    )
    middles, radii = _boxes(planes, transforms, pixels)
    depths = planes.centres[None, :, 2].detach()
    _, keys, listed = gsplat.isect_tiles(
        middles[None], radii[None], depths, GSPLAT_TILE_PX, columns, rows
    )
    starts = gsplat.isect_offset_encode(keys, 1, columns, rows)

    def composite(channels: torch.Tensor) -> list[torch.Tensor]:
        """Blend, alpha, and the distortion and median of the last channel."""
        count = channels.shape[1]
        # gsplat would pad to a power of two itself, with uninitialised memory.
        channels = pad(channels, (0, (1 << (count - 1).bit_length()) - count))
        blend, alpha, _, distortion, median = gsplat.rasterize_to_pixels_2dgs(
            means2d=pixels[None],
            ray_transforms=transforms[None],
            colors=channels[None],
            opacities=surfels.opacities[None],
            normals=torch.zeros_like(surfels.means)[None],
            densify=torch.zeros_like(pixels)[None],
            image_width=camera.width,
            image_height=camera.height,
            tile_size=GSPLAT_TILE_PX,
            isect_offsets=starts,
            flatten_ids=listed,
            distloss=True,
        )
        shape = camera.height, camera.width
        singles = [image.view(shape) for image in (alpha, distortion, median)]
        return [blend.squeeze(0)[..., :count], *singles]

    blend, alpha, distortion, _ = composite(planes.features)
    with torch.no_grad():
        numbers = torch.arange(len(extra), dtype=torch.float32, device=extra.device)
        median = composite(numbers[:, None])[3].long()
    groups = [composite(extra[:, at : at + GROUP])[0] for at in range(0, extra.shape[1], GROUP)]
    extra = torch.cat(groups, dim=2) if groups else blend[..., :0]
    return to_rendering(planes, pixel_rays(camera, blend), blend, alpha, distortion, median, extra)


@torch.no_grad()
def _boxes(
    planes: Planes, transforms: torch.Tensor, pixels: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Middles and whole radii [N, 2] that hold each surfel's edge and its low-pass disc."""
    rise, z = transforms[:, 2:, :2], transforms[:, 2:, 2]
    slopes = transforms[:, :2, :2] - pixels[:, :, None] * rise
    scale = 1 / ((z / footprint.EDGE_SIGMAS) ** 2 - rise.square().sum(2))
    shift = -scale * (slopes * rise).sum(2)
    half = (shift.square() + scale * slopes.square().sum(2)).sqrt()
    least = footprint.EDGE_SIGMAS / math.sqrt(footprint.LOW_PASS)
    low, high = (shift - half).clamp(max=-least), (shift + half).clamp(min=least)
    radii = torch.where(planes.drawn[:, None], ((high - low) / 2).ceil(), 0)
    return pixels + (low + high) / 2, radii.int()
