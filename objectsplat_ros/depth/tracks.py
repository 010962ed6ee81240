"""Corners followed from keyframe to keyframe."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from objectsplat_ros.core.camera import Pinhole

CORNERS = 250
SPACING = 0.03  # of the image's width
ROUND_TRIP_PX = 0.4
_FLOW: dict[str, Any] = {"winSize": (13, 13), "maxLevel": 4}


@dataclass(frozen=True)
class Corners:
    ids: np.ndarray  # [N] the same in every keyframe that shows the corner
    pixels: np.ndarray  # [N, 2] float32


class CornerTracker:
    def __init__(self) -> None:
        self._corners = Corners(np.empty(0, int), np.empty((0, 2), np.float32))
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._issued = 0

    def track(
        self, camera: Pinhole, grey: np.ndarray, usable: np.ndarray, odom_from_camera: np.ndarray
    ) -> Corners:
        # Without its brightness and shading, so that a change of exposure moves nothing.
        detail = grey - cv2.blur(grey, (21, 21))
        detail *= 40 / (cv2.blur(np.abs(detail), (21, 21)) + 3)
        image = np.clip(detail + 128, 0, 255).astype(np.uint8)
        ids, pixels = self._corners.ids, self._corners.pixels
        if self._last is not None and len(ids):
            before, turn = self._last
            # The turn is known, so the flow has only the parallax to find.
            warp = camera.matrix @ odom_from_camera[:3, :3].T @ turn @ np.linalg.inv(camera.matrix)
            before = cv2.warpPerspective(before, warp, image.shape[::-1], borderValue=(128,))
            start = cv2.perspectiveTransform(pixels[None], warp)[0]
            pixels, kept = _flow(before, image, start)
            for where in (start, pixels):
                kept &= ((where > 6) & (where < (camera.width - 7, camera.height - 7))).all(1)
            ids, start, pixels = ids[kept], start[kept], pixels[kept]
            if len(ids):
                back, kept = _flow(image, before, pixels)
                kept &= np.hypot(*(back - start).T) < ROUND_TRIP_PX
                ids, pixels = ids[kept], pixels[kept]

        spacing = round(SPACING * camera.width)
        free = cv2.erode(usable.astype(np.uint8), np.ones((13, 13), np.uint8))
        for column, row in pixels.astype(int).tolist():
            cv2.circle(free, (column, row), spacing, (0,), -1)
        new = cv2.goodFeaturesToTrack(grey, max(CORNERS - len(ids), 1), 0.002, spacing, mask=free)
        if new is not None:
            ids = np.concatenate([ids, self._issued + np.arange(len(new))])
            pixels = np.vstack([pixels, new[:, 0]])
            self._issued += len(new)
        self._last, self._corners = (image, odom_from_camera[:3, :3]), Corners(ids, pixels)
        return self._corners


def _flow(first: np.ndarray, second: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where pixels [N, 2] of one image are in another, and which were found."""
    pixels, found, _ = cv2.calcOpticalFlowPyrLK(first, second, at, at.copy(), **_FLOW)
    return pixels, found[:, 0] > 0
