"""The running check of keyframes that `doctor`, `map` and the live node share.

keyframes -> wild poses and jumps -> lasting disagreement -> keyframes that may be mapped
"""

import time

from objectsplat_ros.calibration.consistency import Consistency
from objectsplat_ros.calibration.jumps import JumpFilter
from objectsplat_ros.calibration.shot import Shot
from objectsplat_ros.core.frames import Frame
from objectsplat_ros.sensors.health import Health
from objectsplat_ros.sensors.messages import Unusable
from objectsplat_ros.settings.tree import Settings


class KeyframeCheck:
    """Keyframes come out in order, most at once and a suspect one after the next few."""

    def __init__(self, settings: Settings) -> None:
        self.health = Health(time.monotonic)  # of what it drops
        self._settings = settings
        self._jumps = JumpFilter(settings, self.drop)
        self.consistency = Consistency(settings, self.drop)

    @property
    def held(self) -> list[Shot]:
        return self.consistency.held + self._jumps.held

    def add(self, frame: Frame) -> list[Shot]:
        if not self._settings.input.check_poses:
            return [Shot(frame)]
        self._jumps.held.append(Shot(frame))
        return self._check_consistency(self._jumps.release())

    def pause(self) -> list[Shot]:
        """No keyframe has come for a while. One whose pose leaps goes on waiting."""
        return self._check_consistency(self._jumps.release_lone_first()) + self.consistency.flush()

    def end_run(self) -> list[Shot]:
        """Decide on all. The next keyframe has nothing to do with the last."""
        passed = self._check_consistency(self._jumps.release(final=True)) + self.consistency.flush()
        self._jumps = JumpFilter(self._settings, self.drop)
        self.consistency.start_over()
        return passed

    def drop(self, why: Unusable) -> None:
        self.health.failed("check", why)

    def _check_consistency(self, shots: list[Shot]) -> list[Shot]:
        return [passed for shot in shots for passed in self.consistency.add(shot)]
