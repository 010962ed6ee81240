"""A frame that the map keeps: first as an image on the host, then with depth on the device.

The world frame is the map frame shifted to the first camera, so coordinates stay small.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import resized, shrunk_to
from objectsplat_ros.core.transfer import upload


@dataclass(frozen=True)
class PosedImage:
    """At the working resolution."""

    number: int
    stamp_ns: int
    camera: Pinhole  # both sides are multiples of 16
    odom_from_camera: np.ndarray
    world_from_camera: np.ndarray
    color: np.ndarray  # [H, W, 3] uint8 RGB
    usable: np.ndarray  # [H, W] bool; other pixels add nothing and clear nothing
    depth_m: np.ndarray | None = None  # [H, W] float32 from a depth camera; 0 = none
    base_from_camera: np.ndarray | None = None  # where the robot's base is, if TF has one


@dataclass(frozen=True)
class GroundMarks:
    """What stereo found out about the ground. Masks are [H, W]."""

    level: torch.Tensor  # it matched level ground here
    unexplained: torch.Tensor  # other views contradict its depth here
    opening: torch.Tensor  # it saw through the ground's plane here
    plane: np.ndarray | None  # [3] that plane: its product with a ray is inverse depth


class Depth(NamedTuple):
    depth_m: torch.Tensor  # [H, W] 0 = none
    sigma_m: torch.Tensor  # [H, W] its expected error


@dataclass(frozen=True)
class Keyframe:
    number: int
    stamp_ns: int
    camera: Pinhole
    odom_from_camera: np.ndarray
    world_from_camera: np.ndarray
    color: torch.Tensor  # [3, H, W] uint8 RGB
    usable: torch.Tensor  # [H, W] bool
    depth_m: torch.Tensor  # [H, W] finite; 0 = none, as wherever a pixel is not usable
    sigma_m: torch.Tensor  # [H, W] the expected error of depth_m
    far_m: float  # depth beyond this is not mapped
    from_sensor: bool = False  # depth_m is a depth camera's, not stereo's
    ground: GroundMarks | None = None  # only stereo has them
    base_from_camera: np.ndarray | None = None
    log_gain: float = 0.0  # exposure: the image is the map's colour times exp(log_gain)
    ids: np.ndarray | None = None  # [H, W] uint32 map ids of its masks, if it was segmented
    unguided: Depth | None = None  # stereo's own, if the image prior has had a part in depth_m
    shapes: bool = True  # the surface; else guided keyframes beside it do, and it only frees space

    def as_measured(self) -> "Keyframe":
        """Without what the prior added. Only this may clear space, or show ground."""
        return replace(self, **self.unguided._asdict(), unguided=None) if self.unguided else self

    @property
    def device(self) -> torch.device:
        return self.depth_m.device


def upload_color(color: np.ndarray, device: torch.device) -> torch.Tensor:
    return upload(color.transpose(2, 0, 1), device)


def with_depth(
    image: PosedImage,
    color: torch.Tensor,
    usable: torch.Tensor,
    depth_m: torch.Tensor,
    sigma_m: torch.Tensor,
    ground: GroundMarks | None = None,
) -> Keyframe:
    depth_m = depth_m * usable
    poses = image.odom_from_camera, image.world_from_camera
    return Keyframe(
        *(image.number, image.stamp_ns, image.camera, *poses, color, usable, depth_m, sigma_m),
        far_m=float(depth_m.max()),
        from_sensor=image.depth_m is not None,
        ground=ground,
        base_from_camera=image.base_from_camera,
    )


def with_guidance(keyframe: Keyframe, guided: Depth) -> Keyframe:
    depth_m, own = guided.depth_m * keyframe.usable, Depth(keyframe.depth_m, keyframe.sigma_m)
    far_m = max(keyframe.far_m, float(depth_m.max()))
    return replace(keyframe, depth_m=depth_m, sigma_m=guided.sigma_m, far_m=far_m, unguided=own)


def from_sensor(image: PosedImage, noise_m: float, device: torch.device) -> Keyframe:
    """`noise_m` is the depth camera's error at 1 m."""
    assert image.depth_m is not None
    color, usable = upload_color(image.color, device), upload(image.usable, device)
    depth_m = upload(image.depth_m, device, np.float32)
    return with_depth(image, color, usable, depth_m, noise_m * depth_m.maximum(depth_m**2))


def resampled(keyframe: Keyframe, camera: Pinhole) -> Keyframe:
    """At a lower resolution, with no more than colour and depth. Depths are never blended."""
    size = camera.height, camera.width
    images = torch.stack([keyframe.depth_m, keyframe.sigma_m, keyframe.usable.float()])
    depth_m, sigma_m, usable = resized(images, *size, "nearest-exact")
    color = shrunk_to(keyframe.color, *size).round_().byte()
    small = replace(keyframe, camera=camera, color=color, ground=None, ids=None, unguided=None)
    return replace(small, usable=usable > 0, depth_m=depth_m, sigma_m=sigma_m)
