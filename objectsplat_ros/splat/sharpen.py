"""ObjectGS's classification loss on rendered one-hot ids: surfels draw back to their outlines."""

import torch

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.transfer import indices
from objectsplat_ros.splat import losses
from objectsplat_ros.splat.anchors import PARAMETERS, Anchors
from objectsplat_ros.splat.ids import id_channels
from objectsplat_ros.splat.rasterizer import render
from objectsplat_ros.splat.refine import REACH, changed, changed_surfels, coarse
from objectsplat_ros.splat.views import View

_RATE = 1000.0  # at the default weight, a surfel that lies across an outline takes a whole step
_MIN_STEP, _MAX_STEP = 0.1, 3.0  # in the units of refine.RATES; the most is a tenth of a voxel


def sharpen(anchors: Anchors, keyframe: Keyframe, weight: float) -> Anchors:
    """A copy after one step of gradient descent on the keyframe's `ids`.

    Surfels only slide and stretch within their planes, so the surface stays where it was measured.
    """
    keyframe, origin = coarse(keyframe), keyframe.world_from_camera[:3, 3]
    assert keyframe.ids is not None
    if not (len(anchors) and keyframe.ids.any()):
        return anchors
    view, voxel_m = View.of(keyframe, origin), anchors.voxel_m
    extra, target = id_channels(anchors.label, keyframe.ids)
    changes = extra.new_zeros(PARAMETERS, len(anchors)).requires_grad_()
    with torch.enable_grad():
        surfels = changed_surfels(anchors.surfels(origin), changes, voxel_m)
        rendering = render(surfels, view.camera, view.camera_from_world, extra)
        mask = losses.comparable(rendering, view, 2 * voxel_m)
        loss = losses.classification(rendering, target, mask) * target.numel()
    (gradient,) = torch.autograd.grad(loss, changes)
    # Per pixel that a surfel covers, so that near and far ones move alike.
    pixels = (voxel_m * view.camera.fx / anchors.positions(origin).norm(dim=1)).square()
    steps = (-weight * _RATE * gradient.T / pixels[:, None].clamp(min=4)).nan_to_num_(0)
    normals = anchors.normals()
    steps[:, :3] -= normals * (steps[:, :3] * normals).sum(1, keepdim=True)
    steps[:, 3:7], steps[:, 9:] = 0, 0  # rotation; opacity and colour
    steps *= steps.abs() > _MIN_STEP  # or every tile in view would be meshed again
    steps.clamp_(-_MAX_STEP, _MAX_STEP).clamp_(
        -REACH - anchors.refinement, REACH - anchors.refinement
    )
    anchors, moved = anchors.copy(), indices(steps.any(1))
    anchors[moved] = changed(anchors[moved], steps[moved])
    return anchors
