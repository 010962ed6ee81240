"""How far to trust a depth image, judged by the depth images before it."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from objectsplat_ros import rigid
from objectsplat_ros.camera import Pinhole

AGREEMENT = 0.025  # of the depth
MISMATCH_PIXELS = 0.2
LEAST_ERROR, UNCONFIRMED_ERROR = 0.008, 0.25  # of the depth


@dataclass(frozen=True)
class Guess:
    """Depth as matched, at half resolution; 0 where pixels are ignored."""

    camera: Pinhole
    odom_from_camera: np.ndarray
    depth_m: np.ndarray


def expected_error_m(
    guess: Guess, earlier: Iterable[Guess], per_pixel: np.ndarray, decided: np.ndarray
) -> np.ndarray:
    """`decided` marks pixels whose depth rests on their own texture or on a plane."""
    depth_m = guess.depth_m
    points = (guess.camera.rays() * depth_m[..., None]).reshape(-1, 3)
    agree, see_past = np.zeros((2, len(points)), np.float32)
    for other in earlier:
        other_from_this = rigid.invert(other.odom_from_camera) @ guess.odom_from_camera
        moved = rigid.apply(other_from_this.astype(np.float32), points)
        row, column, seen = other.camera.project(moved)
        excess = other.depth_m[row, column] / np.maximum(moved[:, 2], 1e-3) - 1
        agree += seen & (np.abs(excess) < AGREEMENT)
        see_past += seen & (excess > 2 * AGREEMENT)
    agree, see_past = agree.reshape(depth_m.shape), see_past.reshape(depth_m.shape)
    geometric = np.maximum(MISMATCH_PIXELS * per_pixel * depth_m, LEAST_ERROR)
    disputed = 0.03 * (1 + see_past) / np.maximum(agree, 1) ** 1.5
    relative = np.hypot(geometric, disputed) * np.where(decided, 1, 1.5)
    return depth_m * np.where(agree > 0, relative, np.maximum(relative, UNCONFIRMED_ERROR))


def doubled(image: np.ndarray) -> np.ndarray:
    """Twice the size: smooth within a surface, and never a blend across an edge."""
    image = image.astype(np.float32)
    smooth = cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR)
    sharp = cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    return np.where(np.abs(smooth - sharp) < 0.015 * sharp, smooth, sharp)
