"""Adam on the anchors that some keyframes see: QuickSplat's last stage, and its baseline."""

from dataclasses import dataclass

import numpy as np
import torch

from objectsplat_ros.atlas.keyframe import Keyframe
from objectsplat_ros.splat import losses
from objectsplat_ros.splat.anchors import normals_of, to_surfels, to_tensor, with_surfels
from objectsplat_ros.splat.ids import id_channels, in_view
from objectsplat_ros.splat.rasterizer import render
from objectsplat_ros.splat.surfels import Surfels
from objectsplat_ros.splat.views import View

# Adam's first step for each value. Positions are in voxels, scales in log, opacity in logit.
RATES = {
    "along_normal": 0.01,
    "position": 0.01,
    "rotation": 0.01,
    "scale": 0.02,
    "opacity": 0.1,
    "color": 0.01,
}
DEPTH_WEIGHT, NORMAL_WEIGHT, DISTORTION_WEIGHT = 0.05, 0.05, 0.0
MIN_OPACITY = 0.05
MIN_SCALE, MAX_SCALE = 0.05, 1.5  # voxels
EPS = 1e-3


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
        anchors[seen] = _optimise(anchors[seen], views, iterations, voxel_m, device, id_weight)
    return prune(anchors, voxel_m)


def prune(anchors: np.ndarray, voxel_m: float) -> np.ndarray:
    sound = np.isfinite(anchors["position"].sum(1) + anchors["rotation"].sum(1))
    sound &= anchors["scale_m"].min(1) > MIN_SCALE * voxel_m
    return anchors[sound & (anchors["opacity"] > MIN_OPACITY)]


@dataclass(frozen=True)
class _Start:
    """Surfels as a function of one matrix [13 + 1, N] of changes from where they began."""

    surfels: Surfels
    normals: torch.Tensor
    voxel_m: float

    def moved(self, changes: torch.Tensor) -> Surfels:
        lift, shift, turn, growth, logit, tint = (
            part.T for part in changes.split([1, 3, 4, 2, 1, 3])
        )
        start, step = (
            self.surfels,
            RATES["along_normal"] * lift * self.normals + RATES["position"] * shift,
        )
        return Surfels(
            means=start.means + self.voxel_m * step,
            quats=start.quats + RATES["rotation"] * turn,
            scales=(start.scales * (RATES["scale"] * growth).exp()).clamp(
                max=MAX_SCALE * self.voxel_m
            ),
            opacities=(start.opacities.logit(1e-3) + RATES["opacity"] * logit.squeeze(1)).sigmoid(),
            colors=(start.colors + RATES["color"] * tint).clamp(0, 1),
        )


def _optimise(
    anchors: np.ndarray,
    keyframes: list[Keyframe],
    iterations: int,
    voxel_m: float,
    device: torch.device,
    id_weight: float,
) -> np.ndarray:
    origin = keyframes[0].world_from_camera[:3, 3]
    start = _Start(
        to_surfels(anchors, origin, device), to_tensor(normals_of(anchors), device), voxel_m
    )
    views = [View.of(keyframe, origin, device) for keyframe in keyframes]
    changes = torch.zeros(14, len(anchors), device=device, requires_grad=True)
    mean, square = torch.zeros_like(changes), torch.zeros_like(changes)
    log_gains = {}
    for iteration in range(iterations):
        turn = iteration % len(views)
        view, ids = views[turn], keyframes[turn].ids
        extra = target = None
        if id_weight > 0 and ids is not None:
            channels, targets = id_channels(anchors["label"], ids)
            if channels.size:
                extra, target = to_tensor(channels, device), torch.tensor(targets, device=device)
        with torch.enable_grad():
            rendering = render(start.moved(changes), view.camera, view.camera_from_world, extra)
            mask = losses.comparable(rendering, view, 2 * voxel_m)
            log_gains[turn] = losses.fit_log_gain(rendering, view, mask)
            loss = losses.photometric(rendering, view, mask, log_gains[turn])
            loss = loss + DEPTH_WEIGHT * losses.depth(rendering, view, mask, voxel_m / 8)
            loss = loss + NORMAL_WEIGHT * losses.normal(rendering, view, mask)
            loss = loss + DISTORTION_WEIGHT * losses.distortion(rendering, mask)
            if target is not None:
                loss = loss + id_weight * losses.classification(rendering, target, mask)
            (gradient,) = torch.autograd.grad(loss * mask.numel(), changes)
        with torch.no_grad():
            mean.lerp_(gradient, 0.2)
            square.lerp_(gradient.square(), 1 / min(iteration + 1, 100))
            rate = 1 - 0.8 * iteration / iterations
            changes.addcdiv_(mean, square.sqrt() + EPS, value=-rate)
    for turn, log_gain in log_gains.items():
        keyframes[turn].log_gain = float(log_gain)
    return with_surfels(anchors, start.moved(changes), origin)
