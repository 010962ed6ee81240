"""A keyframe on its way through the checks."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from objectsplat_ros.calibration.pair import Pair, compare
from objectsplat_ros.calibration.view import View
from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Frame


@dataclass(frozen=True)
class Jump:
    """A lasting change of pose that the images do not confirm."""

    text: str = ""  # empty for one that is nothing unusual
    to_origin: bool = False  # the pose's source has started again
    earlier_from_later: np.ndarray | None = None  # the odom frames, if the images link them


@dataclass(eq=False)
class Shot:
    frame: Frame
    step: Pair | None = None  # from the last keyframe that was not wild
    jump: Jump | None = None  # since the last keyframe that passed
    _pairs: dict[int, Pair] = field(default_factory=dict)  # by the earlier one's stamp

    @cached_property
    def view(self) -> View:
        return View.of(self.frame.camera, self.frame.color, self.frame.depth_m, self.frame.ignore)

    @cached_property
    def positions(self) -> np.ndarray:
        """[2, 3] in the odom frame and in the map frame."""
        poses = self.frame.odom_from_camera, self.frame.map_from_camera
        return np.array([pose[:3, 3] for pose in poses]).clip(-1e100, 1e100)

    @property
    def odom_from_base(self) -> np.ndarray:
        """The camera's own pose where there is no base."""
        mount = self.frame.base_from_camera
        return self.frame.odom_from_camera @ (np.eye(4) if mount is None else rigid.invert(mount))

    def after(self, earlier: "Shot") -> Pair:
        if earlier.frame.stamp_ns not in self._pairs:
            motion = rigid.invert(self.frame.odom_from_camera) @ earlier.frame.odom_from_camera
            motion = np.nan_to_num(motion).clip(-1e9, 1e9)
            self._pairs[earlier.frame.stamp_ns] = compare(earlier.view, self.view, motion)
        return self._pairs[earlier.frame.stamp_ns]
