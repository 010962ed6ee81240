"""Depth from another viewpoint or pixel grid, as the colour camera would have measured it."""

import cv2
import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole

SAME_PLACE_M = 0.001
SAME_DIRECTION_RAD = 0.001
_SAME_SURFACE = 1.04  # ratio of depths within one pixel
_MAX_SAMPLES = 4_000_000


def coincide(color_from_depth: np.ndarray) -> bool:
    distance_m, angle_rad = rigid.separation(np.eye(4), color_from_depth)
    return distance_m < SAME_PLACE_M and angle_rad < SAME_DIRECTION_RAD


def resize_nearest(image: np.ndarray, camera: Pinhole) -> np.ndarray:
    if image.shape[:2] == (camera.height, camera.width):
        return image
    return cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)


def register(
    depth_m: np.ndarray, source: Pinhole, target: Pinhole, target_from_source: np.ndarray
) -> np.ndarray:
    """Reproject with a z-buffer. What the source did not see stays 0."""
    # Samples denser than the pixels they land in leave no cracks for the background to fill.
    density = 1.5 * max(target.fx / source.fx, target.fy / source.fy)
    density = max(1.0, min(density, (_MAX_SAMPLES / depth_m.size) ** 0.5))
    dense = source.resized(round(source.width * density), round(source.height * density))
    samples_m = resize_nearest(depth_m, dense)
    measured = samples_m > 0
    points = dense.rays()[measured] * samples_m[measured, None]
    points = rigid.apply(target_from_source.astype(np.float32), points)
    rows, columns, seen = target.project(points)
    pixels, z_m = (rows * target.width + columns)[seen], points[seen, 2]
    nearest_m = np.full(target.height * target.width, np.inf, np.float32)
    np.minimum.at(nearest_m, pixels, z_m)
    # The nearest sample alone would pull slanted surfaces towards the camera.
    front = z_m < nearest_m[pixels] * _SAME_SURFACE
    total_m = np.bincount(pixels, z_m * front, len(nearest_m))
    mean_m = total_m / np.maximum(np.bincount(pixels, front, len(nearest_m)), 1)
    return mean_m.astype(np.float32).reshape(target.height, target.width)
