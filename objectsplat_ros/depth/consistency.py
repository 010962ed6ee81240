"""What the depth images of other keyframes say about a new one."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole

AGREEMENT = 0.025  # of the depth
APART = 0.03  # of the depth; a witness nearer than this repeats the same mistakes


@dataclass(frozen=True)
class Guess:
    """Depth as matched, at half resolution; 0 where pixels are ignored."""

    camera: Pinhole
    odom_from_camera: np.ndarray
    depth_m: np.ndarray


@dataclass(frozen=True)
class Testimony:
    """For each pixel [h, w], how many witnesses..."""

    agree: np.ndarray
    agree_from_afar: np.ndarray
    agree_closely: np.ndarray
    see_past: np.ndarray
    see_nearer: np.ndarray
    # How far behind it those that see the same surface put it, as a share of the depth.
    mean_excess: np.ndarray
    mean_miss: np.ndarray  # the same without its sign

    def counts(self) -> tuple[np.ndarray, ...]:
        return self.agree, self.agree_from_afar, self.agree_closely, self.see_past, self.see_nearer

    def undisputed(self) -> np.ndarray:
        return 0.75 * (1 + self.see_past) < self.agree**1.5


def testify(guess: Guess, witnesses: Iterable[Guess]) -> Testimony:
    depth_m = guess.depth_m
    points = (guess.camera.rays() * depth_m[..., None]).reshape(-1, 3)
    sums = np.zeros((8, len(points)), np.float32)
    agree, afar, closely, past, nearer, mean_excess, mean_miss, same = sums
    for other in witnesses:
        other_from_this = rigid.invert(other.odom_from_camera) @ guess.odom_from_camera
        moved = rigid.apply(other_from_this.astype(np.float32), points)
        row, column, seen = other.camera.project(moved)
        excess = other.depth_m[row, column] / np.maximum(moved[:, 2], 1e-3) - 1
        miss = np.abs(excess)
        agrees = seen & (miss < AGREEMENT)
        agree += agrees
        afar += agrees & (APART * points[:, 2] < float(np.linalg.norm(other_from_this[:3, 3])))
        closely += seen & (miss < AGREEMENT / 3)
        past += seen & (excess > 2 * AGREEMENT)
        nearer += seen & (excess < -2 * AGREEMENT)
        near = seen & (miss < 3 * AGREEMENT)
        same += near
        mean_excess += near * excess
        mean_miss += near * miss
    sums[5:7] /= same + 1
    return Testimony(*sums[:7].reshape(7, *depth_m.shape))


def doubled(image: np.ndarray) -> np.ndarray:
    """Twice the size: smooth within a surface, and never a blend across an edge."""
    image = image.astype(np.float32)
    smooth = cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR)
    sharp = cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    return np.where(np.abs(smooth - sharp) < 0.015 * sharp, smooth, sharp)
