"""From a frame at the camera's resolution to an image at the working one."""

import cv2
import numpy as np

from objectsplat_ros.core.frames import Frame
from objectsplat_ros.core.keyframe import PosedImage
from objectsplat_ros.settings.mapping import MapSettings

EDGE = 0.03  # depths further apart than this share belong to different surfaces
MIN_CONTRAST = 1.5  # grey levels


def working_image(
    frame: Frame, number: int, world_from_camera: np.ndarray, settings: MapSettings
) -> PosedImage:
    area = min(settings.keyframe_pixels, frame.camera.width * frame.camera.height)
    camera = frame.camera.with_area(area)
    size = camera.width, camera.height
    color = cv2.resize(frame.color, size, interpolation=cv2.INTER_AREA)
    usable, depth_m = np.ones(color.shape[:2], bool), None
    if frame.ignore is not None:
        usable = (
            cv2.resize(frame.ignore.astype(np.float32), size, interpolation=cv2.INTER_AREA) == 0
        )
    if frame.depth_m is not None:
        measured = frame.depth_m if frame.ignore is None else frame.depth_m * ~frame.ignore
        depth_m = resize_depth(measured, size) * usable
    elif _is_featureless(color, usable):
        usable[:] = False  # stereo would match the noise
    poses = frame.odom_from_camera, world_from_camera
    return PosedImage(
        number, frame.stamp_ns, camera, *poses, color, usable, depth_m, frame.base_from_camera
    )


def _is_featureless(color: np.ndarray, usable: np.ndarray) -> bool:
    """Black, burnt out or covered: nothing but the sensor's noise."""
    smooth = cv2.blur(color, (7, 7))
    return cv2.meanStdDev(smooth, mask=usable.view(np.uint8))[1].max() < MIN_CONTRAST


def resize_depth(depth_m: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The mean depth under each new pixel, or at an edge one side's depth and never a blend.

    Holes one or two pixels wide, as registering depth to colour leaves, are filled from the
    nearer side.
    """
    depth_m = np.where(np.isfinite(depth_m) & (depth_m > 0), depth_m, 0).astype(np.float32)
    valid = (depth_m > 0).astype(np.uint8)
    around = np.ones((3, 3), np.uint8)
    small_hole = cv2.morphologyEx(valid, cv2.MORPH_CLOSE, around) > valid
    nearest = cv2.erode(np.where(valid, depth_m, np.float32(1e9)), around)
    filled = np.where(small_hole, nearest, depth_m)

    sample = cv2.resize(filled, size, interpolation=cv2.INTER_NEAREST_EXACT)
    covered = cv2.resize(valid.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    mean = cv2.resize(depth_m, size, interpolation=cv2.INTER_AREA) / np.maximum(covered, 1e-6)
    return np.where(np.abs(mean - sample) < EDGE * sample, mean, sample)
