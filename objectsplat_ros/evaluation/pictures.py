"""Small images of one view: what the camera saw beside what the map renders."""

import cv2
import numpy as np

from objectsplat_ros.evaluation.recording import Photo
from objectsplat_ros.objectgs.colors import id_colors

PIXELS = 360 * 270
ERROR_RANGE_M = 0.10
ERROR_RAMP = ((44, 98, 196), (90, 190, 200), (250, 228, 110), (242, 140, 52), (200, 30, 40))
NOT_JUDGED = (120, 124, 130)
MISSED = (235, 70, 225)


def error_colors(error_m: np.ndarray) -> np.ndarray:
    steps_m = np.linspace(0, ERROR_RANGE_M, len(ERROR_RAMP))
    channels = [np.interp(error_m, steps_m, values) for values in zip(*ERROR_RAMP, strict=True)]
    return np.stack(channels, axis=-1).astype(np.uint8)


def strip(
    photo: Photo, color: np.ndarray, depth_m: np.ndarray, ids: np.ndarray
) -> dict[str, bytes]:
    """JPEG files by their titles."""
    view, images = photo.view, {"Input": photo.color, "Render": color}
    if view.depth_m is not None:
        error = images["Depth error, coloured as in 3D"] = error_colors(
            np.abs(depth_m - view.depth_m)
        )
        error[depth_m <= 0] = MISSED
        error[view.depth_m <= 0] = NOT_JUDGED
    if ids.any() and view.numbers is not None:
        objects = images["Objects, with true outlines"] = id_colors(ids)
        around = np.ones((3, 3), np.uint8)
        objects[cv2.morphologyEx(view.numbers.astype(float), cv2.MORPH_GRADIENT, around) > 0] = 255
    elif ids.any():
        images["Objects"] = id_colors(ids)
    small = view.camera.with_area(min(PIXELS, depth_m.size), multiple=1)
    return {title: _jpeg(image, (small.width, small.height)) for title, image in images.items()}


def _jpeg(rgb: np.ndarray, size: tuple[int, int]) -> bytes:
    bgr = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()
