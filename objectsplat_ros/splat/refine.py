"""Adam on the anchors that some keyframes see: QuickSplat's last stage, and its baseline."""

from dataclasses import replace

import torch
from torch.nn.functional import normalize

from objectsplat_ros.core.keyframe import Keyframe, resampled
from objectsplat_ros.core.transfer import indices
from objectsplat_ros.splat import losses
from objectsplat_ros.splat.anchors import Anchors
from objectsplat_ros.splat.rasterizer import render
from objectsplat_ros.splat.surfels import Surfels
from objectsplat_ros.splat.views import View

# Adam's first steps, sized for a few tens of iterations. Positions are in voxels, scales in log
# and opacities in logit.
RATES = {"position": 0.035, "rotation": 0.012, "scale": 0.06, "opacity": 0.3, "color": 0.02}
REACH = 8.0  # of those steps: how far all visits together may take a surfel from its measurement
HALVED_FROM_FX = 200  # from here on, half the resolution still has a few pixels for each surfel
SHORT_RUN = 32  # iterations; longer runs take smaller steps
EPSILON = 1e-3  # of the loss summed over pixels: a surfel that barely shows barely moves

DEPTH_WEIGHT, NORMAL_WEIGHT, DISTORTION_WEIGHT, HOLE_WEIGHT = 0.15, 0.3, 0.5, 0.3
MIN_OPACITY = 0.05
MIN_SCALE, MAX_SCALE = 0.05, 1.5  # voxels


def refine(
    anchors: Anchors, views: list[Keyframe], iterations: int
) -> tuple[Anchors, dict[int, float]]:
    """A refined copy, and the exposure (`log_gain`) of each view that was used, by its number.

    Views take turns, one an iteration.
    """
    views = views[:iterations]
    if not views:
        return anchors, {}
    seen = [anchors.in_view(view.camera, view.world_from_camera, 2 * view.far_m) for view in views]
    if not len(rows := indices(torch.stack(seen).any(0))):
        return anchors, {}
    anchors, part = anchors.copy(), anchors[rows]
    changes, log_gains = _optimise(part, views, iterations)
    anchors[rows] = changed(part, changes)
    return anchors, log_gains


def changed(anchors: Anchors, changes: torch.Tensor) -> Anchors:
    """A copy after `changes` [N, PARAMETERS], which add to its refinement."""
    anchors, voxel_m = anchors.copy(), anchors.voxel_m
    own = anchors.offset * voxel_m, anchors.rotation, anchors.scale_m, anchors.opacity
    surfels = changed_surfels(Surfels(*own, anchors.color), changes.T, voxel_m)
    anchors.offset, anchors.rotation = surfels.means / voxel_m, normalize(surfels.quats)
    anchors.scale_m, anchors.opacity = surfels.scales, surfels.opacities
    anchors.color, anchors.refinement = surfels.colors, anchors.refinement + changes
    return anchors


def is_sound(anchors: Anchors) -> torch.Tensor:
    """Neither faint nor degenerate."""
    finite = (anchors.offset.sum(1) + anchors.rotation.sum(1)).isfinite()
    wide = anchors.scale_m.amin(1) > MIN_SCALE * anchors.voxel_m
    return finite & wide & (anchors.opacity > MIN_OPACITY)


def _optimise(
    anchors: Anchors, keyframes: list[Keyframe], iterations: int
) -> tuple[torch.Tensor, dict[int, float]]:
    origin, voxel_m = keyframes[0].world_from_camera[:3, 3], anchors.voxel_m
    start, earlier = anchors.surfels(origin), anchors.refinement.T.contiguous()
    pixels, keyframes = keyframes[0].usable.numel(), [coarse(each) for each in keyframes]
    views = [View.of(keyframe, origin) for keyframe in keyframes]
    changes = torch.zeros_like(earlier, requires_grad=True)
    reach = REACH * max(1, iterations / SHORT_RUN) ** 0.5
    mean, square = torch.zeros_like(changes), torch.zeros_like(changes)
    log_gains: dict[int, torch.Tensor] = {}
    first_alphas: dict[int, torch.Tensor] = {}
    for iteration in range(iterations):
        turn = iteration % len(views)
        view = views[turn]
        with torch.enable_grad():
            surfels = changed_surfels(start, changes, voxel_m)
            rendering = render(surfels, view.camera, view.camera_from_world)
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
            (gradient,) = torch.autograd.grad(loss * pixels, changes)
        # Adam, with the plain mean of squares: a surfel may show in only one view of the round.
        mean.lerp_(gradient, 0.2)
        square.lerp_(gradient.square(), 1 / min(iteration + 1, 100))
        rate = min(1, (SHORT_RUN / iterations) ** 0.5) * (1 - 0.8 * iteration / iterations)
        changes.detach().addcdiv_(mean, square.sqrt() + EPSILON, value=-rate)
        changes.detach().nan_to_num_(0).clamp_(-reach - earlier, reach - earlier)
    numbers = (keyframe.number for keyframe in keyframes)
    gains = torch.stack(list(log_gains.values())).tolist()
    return changes.detach().T, dict(zip(numbers, gains, strict=True))


def coarse(keyframe: Keyframe) -> Keyframe:
    """Stereo matches depth at half the resolution. A depth camera's detail is kept."""
    camera = keyframe.camera
    if keyframe.from_sensor or camera.fx < HALVED_FROM_FX:
        return keyframe
    half = resampled(keyframe, camera.resized(camera.width // 2, camera.height // 2))
    return half if keyframe.ids is None else replace(half, ids=keyframe.ids[1::2, 1::2])


def changed_surfels(start: Surfels, changes: torch.Tensor, voxel_m: float) -> Surfels:
    """The surfels after `changes` [PARAMETERS, N], which are in units of RATES."""
    shift, turn, growth, logit, tint = (part.T for part in changes.split([3, 4, 2, 1, 3]))
    return Surfels(
        means=start.means + RATES["position"] * voxel_m * shift,
        quats=start.quats + RATES["rotation"] * turn,
        scales=(start.scales * (RATES["scale"] * growth).exp()).clamp(max=MAX_SCALE * voxel_m),
        opacities=(start.opacities.logit(1e-3) + RATES["opacity"] * logit.squeeze(1)).sigmoid(),
        colors=(start.colors + RATES["color"] * tint).clamp(0, 1),
    )
