"""Losses between a rendering and a view.

Each is a mean over the whole image in which pixels outside `mask` count as zero. Colour, normals
and ids are divided by alpha first, so no term gains by spreading surfels over uncovered pixels.
"""

import math

import torch
from torch.nn.functional import avg_pool2d, normalize

from objectsplat_ros.splat.rasterizer import SOLID_ALPHA
from objectsplat_ros.splat.surfels import Rendering
from objectsplat_ros.splat.views import View

CLOSED_ALPHA = 0.9
SSIM_SHARE = 0.2
SSIM_WINDOW = 8
NORMAL_STEP = 4  # pixels: about the spacing of surfels, so that a normal spans several
GAIN_PRIOR = 0.002  # the keyframe's earlier gain counts as this share of a white image


@torch.no_grad()
def comparable(rendering: Rendering, view: View, margin_m: float) -> torch.Tensor:
    """Usable pixels that the surfels cover, unless the camera saw something in front of them."""
    hidden = (view.depth_m > 0) & (view.depth_m + 3 * view.sigma_m + margin_m < rendering.depth)
    return view.usable & (rendering.alpha > SOLID_ALPHA) & ~hidden


@torch.no_grad()
def fit_log_gain(rendering: Rendering, view: View, mask: torch.Tensor) -> torch.Tensor:
    """The exposure at which the rendering is as bright as the view, where that is not clipped."""
    mask = mask & (view.color.amax(2) < 0.98)
    seen = (view.color.mean(2) * rendering.alpha * mask).mean()
    drawn = (rendering.color.mean(2) * mask).mean()
    return ((seen + GAIN_PRIOR * math.exp(view.log_gain)) / (drawn + GAIN_PRIOR)).log()


def photometric(
    rendering: Rendering, view: View, mask: torch.Tensor, log_gain: torch.Tensor
) -> torch.Tensor:
    """0.8 L1 + 0.2 (1 - SSIM) at the view's exposure."""
    exposure = log_gain.exp() * mask / rendering.alpha.clamp(min=SOLID_ALPHA)
    drawn = (rendering.color.permute(2, 0, 1) * exposure).clamp(max=1)
    seen = view.color.permute(2, 0, 1) * mask
    return (1 - SSIM_SHARE) * (drawn - seen).abs().mean() + SSIM_SHARE * (1 - ssim(drawn, seen))


def ssim(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Mean SSIM of images [C, H, W] over square windows that overlap by half."""

    def local(image: torch.Tensor) -> torch.Tensor:
        return avg_pool2d(avg_pool2d(image, SSIM_WINDOW // 2), 2, stride=1)

    a, b = local(first), local(second)
    product, squares = local(first * second), local(first * first + second * second)
    brightness = (2 * a * b + 0.01**2) / (a * a + b * b + 0.01**2)
    structure = (2 * (product - a * b) + 0.03**2) / (squares - a * a - b * b + 0.03**2)
    return (brightness * structure).mean()


def depth(rendering: Rendering, view: View, mask: torch.Tensor, floor_m: float) -> torch.Tensor:
    """Cauchy loss on the error in units of sigma_m + floor_m, so wrong depths hardly pull."""
    precision = (mask & (view.depth_m > 0)) / (view.sigma_m + floor_m)
    return ((rendering.depth - view.depth_m) * precision).square().log1p().mean()


def normal(rendering: Rendering, view: View, mask: torch.Tensor) -> torch.Tensor:
    """1 - cosine between the surfels' normals and the slope of their depth, away from edges."""
    grid = (slice(None, None, NORMAL_STEP),) * 2
    z, mask = rendering.depth[grid], mask[grid]
    points = z[..., None] * view.rays[grid]
    down, across = points[2:, 1:-1] - points[:-2, 1:-1], points[1:-1, 2:] - points[1:-1, :-2]
    slope = normalize(torch.linalg.cross(down, across), dim=2, eps=1e-8)
    cosine = (slope * normalize(rendering.normal[grid][1:-1, 1:-1], dim=2, eps=1e-3)).sum(2)
    inside = mask[1:-1, 1:-1] & mask[2:, 1:-1] & mask[:-2, 1:-1] & mask[1:-1, 2:] & mask[1:-1, :-2]
    return ((1 - cosine) * (inside & (cosine > 0.7))).mean()


def distortion(rendering: Rendering, mask: torch.Tensor) -> torch.Tensor:
    """Metres between the layers that share a pixel."""
    return (rendering.distortion * mask / rendering.alpha.clamp(min=SOLID_ALPHA).square()).mean()


def holes(
    rendering: Rendering, view: View, earlier_alpha: torch.Tensor, margin_m: float
) -> torch.Tensor:
    """Cover lost since `earlier_alpha`, except where the camera saw past the surfels."""
    seen_past = view.depth_m > rendering.depth + 3 * view.sigma_m + margin_m
    lost = (earlier_alpha.clamp(max=CLOSED_ALPHA) - rendering.alpha).relu()
    return (lost * (view.usable & ~seen_past)).mean()


def classification(rendering: Rendering, target: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """ObjectGS's -log P[target] on one-hot extra channels. Pixels with target -1 are ignored."""
    weight = rendering.extra.gather(2, target.clamp(min=0)[..., None]).squeeze(2)
    share = weight / rendering.alpha.clamp(min=SOLID_ALPHA)
    # The floor bounds the pull of a wrong mask on a far-off surfel's faint rim.
    return -((0.02 + 0.98 * share).log() * (mask & (target >= 0))).mean()
