"""Keyframes that wait for the segmenter, and masks that wait for their keyframe's surface."""

import cv2
import numpy as np

from objectsplat_ros.core.frames import Frame, Masks

CAPACITY = 64  # of each; more than the keyframes that stereo and one region can hold back
MAX_PIXELS = 640 * 480


class MaskQueue:
    def __init__(self) -> None:
        self._fresh: dict[int, np.ndarray] = {}  # images by stamp, until they have a surface
        self._ready: list[tuple[int, np.ndarray]] = []
        self._early: dict[int, Masks] = {}

    def offer(self, frame: Frame) -> None:
        color = frame.color
        if (scale := (MAX_PIXELS / (frame.camera.width * frame.camera.height)) ** 0.5) < 1:
            color = cv2.resize(color, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        self._fresh[frame.stamp_ns] = color
        if len(self._fresh) > CAPACITY:
            del self._fresh[next(iter(self._fresh))]

    def hold(self, masks: Masks) -> None:
        """Masks of frames that never become keyframes are the first to give way."""
        self._early[masks.stamp_ns] = masks
        if len(self._early) > CAPACITY:
            del self._early[min(self._early, key=lambda stamp_ns: stamp_ns in self._fresh)]

    def release(self, stamp_ns: int) -> Masks | None:
        """This keyframe now has a surface. Returns its masks, if they came early."""
        color, masks = self._fresh.pop(stamp_ns, None), self._early.pop(stamp_ns, None)
        if color is not None and masks is None:
            self._ready.append((stamp_ns, color))
            if len(self._ready) > CAPACITY:  # thin the backlog evenly, so it still covers the route
                del self._ready[::2]
        return masks

    def take(self) -> tuple[int, np.ndarray] | None:
        """The newest keyframe first: a slow segmenter should label what the robot sees now."""
        return self._ready.pop() if self._ready else None
