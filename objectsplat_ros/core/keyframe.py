"""A frame that the map keeps, at the working resolution."""

from dataclasses import dataclass

import numpy as np

from objectsplat_ros.core.camera import Pinhole


@dataclass
class Keyframe:
    """The world frame is the map frame shifted to the first camera, so coordinates stay small."""

    number: int
    stamp_ns: int
    camera: Pinhole  # both sides are multiples of 16
    color: np.ndarray  # [H, W, 3] uint8 RGB
    usable: np.ndarray  # [H, W] bool; other pixels add nothing and clear nothing
    odom_from_camera: np.ndarray
    world_from_camera: np.ndarray
    depth_m: np.ndarray | None = None  # [H, W] float32, 0 = none; None until it is measured
    sigma_m: np.ndarray | None = None  # [H, W] float32, the expected error of depth_m
    from_sensor: bool = False  # depth_m is a depth camera's, not stereo's
    far_m: float = 0.0  # how far it was fused in its own run, whose range may have been longer
    log_gain: float = 0.0  # exposure: the image is the map's colour times exp(log_gain)
    ids: np.ndarray | None = None  # [H, W] uint32 map ids of its masks, once they are matched
    base_from_camera: np.ndarray | None = None  # where the robot's base is, if TF has one
    level: np.ndarray | None = None  # [H, W] bool: stereo matched level ground at these pixels
    unexplained: np.ndarray | None = None  # [H, W] bool: other views contradict stereo's depth here
    opening: np.ndarray | None = None  # [H, W] bool: stereo saw through the ground's plane here
    ground: np.ndarray | None = None  # [3] that plane: its product with a ray is inverse depth
