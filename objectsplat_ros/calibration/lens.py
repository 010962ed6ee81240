"""A real lens and shutter, as five small departures from the calibration.

What the calibrated pinhole shows at s = (x, y), at unit depth, the real camera shows at

    s (1 + zoom + k1 |s|^2 - centre . s) + readout * row * flow(s)

`centre` is a shift of the principal point, less the turn that it is mostly like, so the middle of
the image stays in place. `row` runs from -1/2 to 1/2, and `flow` is the image's speed.
"""

from dataclasses import replace

import cv2
import numpy as np

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Frame, Masks

COARSE = 8  # pixels between the points where the displacement is computed


def source_pixels(camera: Pinhole, lens: np.ndarray, spin: np.ndarray) -> np.ndarray:
    """[H, W, 2] where each ideal pixel is in the real image. `spin` is in the camera's frame."""
    zoom, k1, centre_x, centre_y, readout_s = lens
    columns, rows = -(-camera.width // COARSE) + 2, -(-camera.height // COARSE) + 2
    x = (COARSE * (np.arange(columns) - 0.5) - 0.5 - camera.cx) / camera.fx
    y = (COARSE * (np.arange(rows)[:, None] - 0.5) - 0.5 - camera.cy) / camera.fy
    scale = 1 + zoom + k1 * (x * x + y * y) - centre_x * x - centre_y * y
    late_s, (pitch, yaw, roll) = readout_s * y * camera.fy / camera.height, spin
    nearing = pitch * y - yaw * x
    across = x * scale + late_s * (roll * y - yaw + x * nearing)
    down = y * scale + late_s * (pitch - roll * x + y * nearing)
    coarse = np.dstack([across * camera.fx + camera.cx, down * camera.fy + camera.cy])
    fine = cv2.resize(coarse.astype(np.float32), None, fx=COARSE, fy=COARSE)
    return fine[COARSE : COARSE + camera.height, COARSE : COARSE + camera.width]


def corrected(frame: Frame, lens: np.ndarray, spin: np.ndarray) -> Frame:
    """The frame as its calibrated pinhole would have seen it, all at one moment."""
    where = source_pixels(frame.camera, lens, spin)
    color = _remap(frame.color, where, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
    usable = np.ones(color.shape[:2], bool) if frame.ignore is None else ~frame.ignore
    ignore = _remap(usable.view(np.uint8), where) == 0
    return replace(frame, color=color, ignore=ignore)


def corrected_masks(masks: Masks, camera: Pinhole, lens: np.ndarray, spin: np.ndarray) -> Masks:
    where = source_pixels(camera.resized(*masks.numbers.shape[::-1]), lens, spin)
    return replace(masks, numbers=_remap(masks.numbers, where))


def _remap(
    image: np.ndarray,
    where: np.ndarray,
    interpolation: int = cv2.INTER_NEAREST,
    border: int = cv2.BORDER_CONSTANT,
) -> np.ndarray:
    return cv2.remap(image, where, None, interpolation, borderMode=border)  # type: ignore[call-overload]
