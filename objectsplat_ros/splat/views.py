"""A keyframe to render into and compare with."""

from dataclasses import dataclass

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import rays_of
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.splat.anchors import camera_from_origin


@dataclass(frozen=True)
class View:
    camera: Pinhole
    camera_from_world: np.ndarray  # for surfels made with the same origin
    rays: torch.Tensor  # [H, W, 3]
    color: torch.Tensor  # [H, W, 3] 0 to 1
    usable: torch.Tensor  # [H, W] bool
    depth_m: torch.Tensor  # [H, W] 0 where there is none or the pixel is not usable
    sigma_m: torch.Tensor  # [H, W]
    log_gain: float

    @staticmethod
    def of(keyframe: Keyframe, origin: np.ndarray) -> "View":
        """In memory, each channel is a plane, as in the CPU rasterizer's images."""
        return View(
            camera=keyframe.camera,
            camera_from_world=camera_from_origin(keyframe.world_from_camera, origin),
            rays=rays_of(keyframe.camera, keyframe.device).permute(1, 2, 0),
            color=keyframe.color.permute(1, 2, 0) / 255,
            usable=keyframe.usable,
            depth_m=keyframe.depth_m,
            sigma_m=keyframe.sigma_m * (keyframe.depth_m > 0),
            log_gain=keyframe.log_gain,
        )
