"""The rendering gradient that the densifier and the optimizer read."""

import torch

from objectsplat_ros.core.keyframe import Keyframe, resampled
from objectsplat_ros.quicksplat.inputs import RegionInput
from objectsplat_ros.quicksplat.latent import Decoder, Voxels, to_surfels
from objectsplat_ros.splat import losses
from objectsplat_ros.splat.rasterizer import render
from objectsplat_ros.splat.surfels import Surfels
from objectsplat_ros.splat.views import View

PIXELS = 160 * 120  # a voxel still covers a few of these across a room
VIEWS_PER_STEP = 4
DEPTH_WEIGHT = 0.02


def shrunk(keyframe: Keyframe) -> Keyframe:
    area = min(PIXELS, keyframe.usable.numel())
    return resampled(keyframe, keyframe.camera.with_area(area, multiple=8))


class Gradients:
    def __init__(self, region: RegionInput, decoder: Decoder) -> None:
        self._decoder, self._voxel_m = decoder, region.voxel_m
        self._views = [View.of(shrunk(view), region.origin) for view in region.views]

    @torch.enable_grad()
    def __call__(self, voxels: Voxels, step: int) -> torch.Tensor:
        """[N, LATENT], summed over some of the views; the steps take turns through all of them."""
        latents = voxels.latents.detach().requires_grad_()
        decoded = list(
            vars(to_surfels(voxels.grid.cells, self._decoder(latents), self._voxel_m)).values()
        )
        # Each view's graph is freed as soon as it is used, so memory does not grow with views.
        leaves = [value.detach().requires_grad_() for value in decoded]
        stride = -(-len(self._views) // VIEWS_PER_STEP)
        for view in self._views[step % stride :: stride]:
            rendering = render(Surfels(*leaves), view.camera, view.camera_from_world)
            mask = losses.comparable(rendering, view, 2 * self._voxel_m)
            loss = losses.photometric(
                rendering, view, mask, losses.fit_log_gain(rendering, view, mask)
            )
            loss = loss + DEPTH_WEIGHT * losses.depth(rendering, view, mask, self._voxel_m / 8)
            (loss * mask.numel()).backward()
        (gradient,) = torch.autograd.grad(decoded, latents, [leaf.grad for leaf in leaves])  # type: ignore[misc]
        gradient = gradient.nan_to_num(0, 0, 0)
        # The mean, not the largest value, which would depend on the region's size and outliers.
        return torch.asinh(gradient / (gradient.abs().mean(0) + 1e-12)) / 2
