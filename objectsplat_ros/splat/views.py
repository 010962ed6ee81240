"""A keyframe as tensors, to render into and compare with."""

from dataclasses import dataclass

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.splat.anchors import camera_from_origin, to_tensor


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
    def of(keyframe: Keyframe, origin: np.ndarray, device: torch.device) -> "View":
        depth_m = sigma_m = np.zeros(keyframe.usable.shape, np.float32)
        if keyframe.depth_m is not None and keyframe.sigma_m is not None:
            depth_m = keyframe.depth_m * keyframe.usable
            sigma_m = np.where(depth_m > 0, keyframe.sigma_m, 0)
        # One plane a channel in memory, as the CPU rasterizer's images are.
        planes = np.ascontiguousarray(keyframe.color.transpose(2, 0, 1))
        return View(
            camera=keyframe.camera,
            camera_from_world=camera_from_origin(keyframe.world_from_camera, origin),
            rays=to_tensor(keyframe.camera.rays(), device),
            color=to_tensor(planes, device).permute(1, 2, 0) / 255,
            usable=torch.tensor(keyframe.usable, device=device),
            depth_m=to_tensor(depth_m, device),
            sigma_m=to_tensor(sigma_m, device),
            log_gain=keyframe.log_gain,
        )
