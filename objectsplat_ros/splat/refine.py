"""Adam on the anchors that some keyframes see: QuickSplat's last stage, and its baseline."""

import numpy as np
import torch

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.map.surfel_store import select
from objectsplat_ros.splat import losses
from objectsplat_ros.splat.anchors import to_surfels, to_tensor, with_surfels
from objectsplat_ros.splat.ids import id_channels, in_view
from objectsplat_ros.splat.rasterizer import render
from objectsplat_ros.splat.surfels import Surfels
from objectsplat_ros.splat.views import View

# Adam's first steps, sized for a few tens of iterations. Positions are in voxels, scales in log
# and opacities in logit.
RATES = {"position": 0.035, "rotation": 0.012, "scale": 0.06, "opacity": 0.3, "color": 0.02}
SHORT_RUN = 32  # iterations; longer runs take smaller steps
EPSILON = 1e-3  # of the loss summed over pixels: a surfel that barely shows barely moves

DEPTH_WEIGHT, NORMAL_WEIGHT, DISTORTION_WEIGHT, HOLE_WEIGHT = 0.15, 0.3, 0.5, 0.3
MIN_OPACITY = 0.05
MIN_SCALE, MAX_SCALE = 0.05, 1.5  # voxels


def refine(
    anchors: np.ndarray,
    views: list[Keyframe],
    iterations: int,
    voxel_m: float,
    device: torch.device,
    id_weight: float = 0.0,
) -> np.ndarray:
    """A refined copy, in order, without faint or degenerate surfels. Sets the views' log_gain.

    Views take turns, one an iteration. With `id_weight`, views that have ids add ObjectGS's loss.
    """
    anchors, views = anchors.copy(), views[:iterations]
    seen = np.zeros(len(anchors), bool)
    for keyframe in views:
        seen |= in_view(anchors, keyframe.camera, keyframe.world_from_camera)
    if seen.any():
        anchors[seen] = _optimise(
            select(anchors, seen), views, iterations, voxel_m, device, id_weight
        )
    return prune(anchors, voxel_m)


def prune(anchors: np.ndarray, voxel_m: float) -> np.ndarray:
    sound = np.isfinite(anchors["position"].sum(1) + anchors["rotation"].sum(1))
    sound &= anchors["scale_m"].min(1) > MIN_SCALE * voxel_m
    return select(anchors, sound & (anchors["opacity"] > MIN_OPACITY))


def _optimise(
    anchors: np.ndarray,
    keyframes: list[Keyframe],
    iterations: int,
    voxel_m: float,
    device: torch.device,
    id_weight: float,
) -> np.ndarray:
    origin = keyframes[0].world_from_camera[:3, 3]
    start = to_surfels(anchors, origin, device)
    views = [View.of(keyframe, origin, device) for keyframe in keyframes]
    changes = torch.zeros(13, len(anchors), device=device, requires_grad=True)
    mean, square = torch.zeros_like(changes), torch.zeros_like(changes)
    log_gains: dict[int, torch.Tensor] = {}
    first_alphas: dict[int, torch.Tensor] = {}
    for iteration in range(iterations):
        turn = iteration % len(views)
        view = views[turn]
        extra, target = _id_task(anchors, keyframes[turn].ids if id_weight > 0 else None, device)
        with torch.enable_grad():
            surfels = _changed(start, changes, voxel_m)
            rendering = render(surfels, view.camera, view.camera_from_world, extra)
            first_alpha = first_alphas.setdefault(turn, rendering.alpha.detach().clone())
            mask = losses.comparable(rendering, view, 2 * voxel_m)
            log_gains[turn] = losses.fit_log_gain(rendering, view, mask)
            loss = (
                losses.photometric(rendering, view, mask, log_gains[turn])
                + DEPTH_WEIGHT * losses.depth(rendering, view, mask, voxel_m / 8)
                + NORMAL_WEIGHT * losses.normal(rendering, view, mask)
                + DISTORTION_WEIGHT * losses.distortion(rendering, mask)
                + HOLE_WEIGHT * losses.holes(rendering, view, first_alpha, voxel_m)
            )
            if target is not None:
                loss = loss + id_weight * losses.classification(rendering, target, mask)
            (gradient,) = torch.autograd.grad(loss * mask.numel(), changes)
        # Adam, with the plain mean of squares: a surfel may show in only one view of the round.
        mean.lerp_(gradient, 0.2)
        square.lerp_(gradient.square(), 1 / min(iteration + 1, 100))
        rate = min(1, (SHORT_RUN / iterations) ** 0.5) * (1 - 0.8 * iteration / iterations)
        changes.detach().addcdiv_(mean, square.sqrt() + EPSILON, value=-rate)
    for turn, log_gain in log_gains.items():
        keyframes[turn].log_gain = float(log_gain)
    return with_surfels(anchors, _changed(start, changes.detach(), voxel_m), origin)


def _changed(start: Surfels, changes: torch.Tensor, voxel_m: float) -> Surfels:
    """The surfels after `changes` [13, N], which are in units of RATES."""
    shift, turn, growth, logit, tint = (part.T for part in changes.split([3, 4, 2, 1, 3]))
    return Surfels(
        means=start.means + RATES["position"] * voxel_m * shift,
        quats=start.quats + RATES["rotation"] * turn,
        scales=(start.scales * (RATES["scale"] * growth).exp()).clamp(max=MAX_SCALE * voxel_m),
        opacities=(start.opacities.logit(1e-3) + RATES["opacity"] * logit.squeeze(1)).sigmoid(),
        colors=(start.colors + RATES["color"] * tint).clamp(0, 1),
    )


def _id_task(
    anchors: np.ndarray, ids: np.ndarray | None, device: torch.device
) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """The one-hot channels to render and each pixel's channel, if any id is on an anchor."""
    if ids is not None:
        channels, target = id_channels(anchors["label"], ids)
        if channels.size:
            return to_tensor(channels, device), torch.tensor(target, device=device)
    return None, None
