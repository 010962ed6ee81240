"""The pixels that a keyframe's depth does not explain.

Smoothing takes a shelf or a pole for the wall behind it, and is sure of that. The other views,
warped by that depth, then show other colours there.
"""

import cv2
import numpy as np

from objectsplat_ros.core.camera import Pinhole

CHECKED = 4  # sources whose colours the depth has to explain
NOISE = 5.0  # grey levels
TEXTURE = 0.25  # of the local contrast, which resampling and blur leave as a residual too
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def unexplained(
    camera: Pinhole,
    color: np.ndarray,
    depth_m: np.ndarray,
    sources: list[np.ndarray],
    sources_from_reference: np.ndarray,
) -> np.ndarray:
    """[h, w] bool, from colour images [h, w, 3] uint8."""
    size = camera.width, camera.height
    points = camera.rays() * depth_m[..., None].astype(np.float32)
    own = color.astype(np.float32)
    own_low, own_high = _within_half_a_pixel(own)
    total, count = np.zeros((2, *depth_m.shape), np.float32)
    for source, pose in zip(sources, sources_from_reference, strict=True):
        x, y, z = cv2.split(cv2.transform(points, (camera.matrix @ pose[:3]).astype(np.float32)))
        x, y = x / np.maximum(z, 1e-3), y / np.maximum(z, 1e-3)
        seen = (depth_m > 0) & (x > 0) & (y > 0) & (x < size[0] - 1) & (y < size[1] - 1)
        if not (sample := seen[::4, ::4]).any():
            continue
        warped = cv2.remap(source, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        warped = warped.astype(np.float32)
        # Exposure changes the whole image, and shading and gloss change broad parts of it.
        gain = np.median((own[::4, ::4][sample] + 4) / (warped[::4, ::4][sample] + 4), axis=0)
        warped = cv2.transform(warped, np.diag(gain))
        shading = cv2.medianBlur(own[2::4, 2::4] - warped[2::4, 2::4], 5)
        low, high = _within_half_a_pixel(warped + cv2.resize(shading, size))
        red, green, blue = cv2.split(np.maximum(low - own_high, own_low - high))
        total += np.maximum(np.maximum(red, green), np.maximum(blue, 0)) * seen
        count += seen
    grey = cv2.cvtColor(own, cv2.COLOR_RGB2GRAY)
    contrast = np.sqrt(np.maximum(cv2.blur(grey * grey, (7, 7)) - cv2.blur(grey, (7, 7)) ** 2, 0))
    return cv2.blur(total / np.maximum(count, 1), (3, 3)) > NOISE + TEXTURE * contrast


def _within_half_a_pixel(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest value there, as Birchfield and Tomasi compare pixels."""
    return (image + cv2.erode(image, _CROSS)) / 2, (image + cv2.dilate(image, _CROSS)) / 2
