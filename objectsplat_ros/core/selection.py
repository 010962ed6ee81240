"""Which frames become keyframes."""

import math

import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.settings.mapping import MapSettings


class KeyframeSelector:
    def __init__(self, settings: MapSettings) -> None:
        self._settings = settings
        self._last: tuple[int, np.ndarray] | None = None

    def accept(self, stamp_ns: int, odom_from_camera: np.ndarray, has_depth: bool) -> bool:
        """Depth needs no parallax, so with it a still camera keeps up with a changing scene."""
        if self._last is not None:
            last_ns, last_pose = self._last
            distance_m, angle = rigid.separation(last_pose, odom_from_camera)
            due = has_depth and abs(stamp_ns - last_ns) >= self._settings.keyframe_interval_s * 1e9
            moved = distance_m >= self._settings.keyframe_distance_m
            turned = math.degrees(angle) >= self._settings.keyframe_angle_deg
            if not (due or moved or turned):
                return False
        self._last = stamp_ns, odom_from_camera
        return True

    def reset(self) -> None:
        self._last = None
