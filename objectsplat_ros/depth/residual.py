"""The pixels that a keyframe's depth does not explain.

Smoothing takes a shelf or a pole for the wall behind it, and is sure of that. The other views,
warped by that depth, then show other colours there.
"""

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import bilinear, blur, median, padded_by, rays_of, resized
from objectsplat_ros.core.kernels import Array, Kernel, groups, inline, lanes, real, transform
from objectsplat_ros.core.transfer import upload

CHECKED = 4  # sources whose colours the depth has to explain
NOISE = 5.0  # grey levels
TEXTURE = 0.25  # of the local contrast, which resampling and blur leave as a residual too


def unexplained(
    camera: Pinhole,
    color: torch.Tensor,
    depth_m: torch.Tensor,
    sources: list[torch.Tensor],
    sources_from_reference: np.ndarray,
) -> torch.Tensor:
    """[h, w] bool, from float colour images [3, h, w] up to 255."""
    if not sources:
        return torch.zeros_like(depth_m, dtype=torch.bool)
    others, device = torch.stack(sources), color.device
    projections = (camera.matrix @ sources_from_reference[:, :3]).reshape(-1, 12)
    warped, seen = torch.empty_like(others), color.new_empty(len(others), *depth_m.shape)
    points = rays_of(camera, device) * depth_m
    _warp(warped, seen, others, points, upload(projections, device, np.float32))

    # Exposure changes the whole image, and shading and gloss change broad parts of it.
    ratios = (color[:, ::4, ::4] + 4) / (warped[..., ::4, ::4] + 4)
    ratios.masked_fill_(seen[:, None, ::4, ::4] == 0, torch.nan)
    gain = ratios.flatten(2).nanmedian(2).values[..., None, None]
    seen *= gain[:, 0].isfinite()
    warped *= gain.nan_to_num(1)
    warped += resized(median(color[:, 2::4, 2::4] - warped[..., 2::4, 2::4]), *depth_m.shape)

    total = torch.zeros_like(depth_m)
    _add_gaps(total, padded_by(color, 1, "replicate"), padded_by(warped, 1, "replicate"), seen)
    grey = 0.299 * color[0] + 0.587 * color[1] + 0.114 * color[2]
    mean, square = blur(torch.stack([grey, grey * grey]), 3)
    contrast = (square - mean * mean).clamp_(min=0).sqrt_()
    return blur(total / seen.sum(0).clamp_(min=1), 1) > NOISE + TEXTURE * contrast


@Kernel
def _warp(warped: Array, seen: Array, sources: Array, points: Array, projections: Array) -> None:
    views, height, width = seen.shape
    for line in groups(views * height):
        view, v = line // height, line % height
        for u in lanes(width):
            x, y, z = transform(
                projections[view], points[0, v, u], points[1, v, u], points[2, v, u]
            )
            x, y = x / max(z, 1e-3), y / max(z, 1e-3)
            inside = 0.0 < x < real(width - 1) and 0.0 < y < real(height - 1)
            seen[view, v, u] = 1.0 if inside and points[2, v, u] > 0.0 else 0.0
            for channel in range(3):
                warped[view, channel, v, u] = bilinear(sources[view, channel], x, y)


@inline
def _within_half_a_pixel(padded: Array, plane: int, v: int, u: int) -> tuple[float, float]:
    """The least and greatest value there, as Birchfield and Tomasi compare pixels."""
    a, b, here = padded[plane, v, u + 1], padded[plane, v + 2, u + 1], padded[plane, v + 1, u + 1]
    c, d = padded[plane, v + 1, u], padded[plane, v + 1, u + 2]
    return (here + min(a, b, c, d, here)) / 2.0, (here + max(a, b, c, d, here)) / 2.0


@Kernel
def _add_gaps(total: Array, own: Array, warped: Array, seen: Array) -> None:
    for v in groups(total.shape[0]):
        for view in range(len(seen)):
            other = warped[3 * view : 3 * view + 3]
            for u in lanes(total.shape[1]):
                gap = 0.0
                for channel in range(3):
                    own_low, own_high = _within_half_a_pixel(own, channel, v, u)
                    low, high = _within_half_a_pixel(other, channel, v, u)
                    gap = max(gap, low - own_high, own_low - high)
                total[v, u] += gap * seen[view, v, u]
