"""Keeps back keyframes for as long as a lasting fault makes images and poses disagree."""

from collections import deque

from objectsplat_ros.calibration.causes import (
    UNEXPLAINED,
    WITNESSES,
    Cause,
    diagnose,
    other_resolution,
)
from objectsplat_ros.calibration.jumps import Drop
from objectsplat_ros.calibration.pair import Verdict
from objectsplat_ros.calibration.shot import Jump, Shot
from objectsplat_ros.calibration.steps import Spans, Step, Steps, clearly_worse
from objectsplat_ros.sensors.messages import Unusable
from objectsplat_ros.settings.input import InputSettings

WINDOW = 24  # steps that a fault is fitted to
OPENING = 5  # keyframes that wait for the first diagnosis
PERIOD = 6  # keyframes between two diagnoses
RECENT = 6  # verdicts, of which two thirds must disagree where no cause is found


class Consistency:
    def __init__(self, settings: InputSettings, drop: Drop) -> None:
        self.held: list[Shot] = []
        self.fault: Cause | None = None
        self.suspicion: Cause | None = None  # which the images have neither shown nor ruled out
        self._settings, self._drop = settings, drop
        self._last: Shot | None = None
        self._jump: Jump | None = None  # of a keyframe that was dropped
        self._steps: deque[Step] = deque(maxlen=WINDOW)
        self._spans = Spans()
        self._verdicts: deque[Verdict] = deque(maxlen=RECENT)
        self._seen = self._undiagnosed = 0

    def add(self, shot: Shot) -> list[Shot]:
        """The keyframes that may now be mapped."""
        if self._last is None or self._last.frame.camera != shot.frame.camera:
            self._recalibrate(shot)
        if step := self._spans.step_to(shot):
            self._steps.append(step)
        if shot.step and shot.step.verdict is not Verdict.UNKNOWN:
            self._verdicts.append(shot.step.verdict)
        self._last = shot
        self.held.append(shot)
        self._seen += 1
        self._undiagnosed += 1
        if self._seen < OPENING:
            return []
        doubted = shot.step is not None and shot.step.verdict is Verdict.DISAGREES
        if self._seen == OPENING or self._undiagnosed >= PERIOD or (doubted and not self.fault):
            self._judge()
        if self.fault and self._is_over(self.fault):
            self.fault = None
            self._forget()
        if self.fault:
            # The newest few may turn out to be the first after the fault's end.
            self._refuse(len(self.held) - (0 if doubted else WITNESSES))
        return [] if self.fault or (doubted and len(self.held) < RECENT) else self._release()

    def flush(self) -> list[Shot]:
        """Decide with what there is."""
        if self._undiagnosed:
            self._judge()
        if self.fault:
            self._refuse(len(self.held))
        return self._release()

    def start_over(self) -> None:
        """Stamps may repeat from here on. A fault stands until images show otherwise."""
        self._steps.clear()

    def _recalibrate(self, shot: Shot) -> None:
        if self.fault:
            self._refuse(len(self.held))
        self.fault, self.suspicion = None, other_resolution(shot.frame.camera)
        self._forget()

    def _forget(self) -> None:
        self._spans = Spans()
        self._steps.clear()
        self._verdicts.clear()

    def _stacked(self, newest: int = WINDOW) -> Steps:
        assert self._last is not None
        return Steps(list(self._steps)[-newest:], self._last.view.camera)

    def _judge(self) -> None:
        self._undiagnosed = 0
        if self._steps:
            self.fault = diagnose(self._stacked(), self._settings) or self.fault
        against = self._verdicts.count(Verdict.DISAGREES)
        if against >= max(WITNESSES, 2 / 3 * len(self._verdicts)):
            self.fault = self.fault or UNEXPLAINED
        if self.suspicion and (self.fault or self._is_over(self.suspicion)):
            self.suspicion = None

    def _is_over(self, cause: Cause) -> bool:
        """A step that would look the same either way, such as a straight one, proves nothing."""
        if Verdict.DISAGREES in self._verdicts and cause.errors_deg is None:
            return False
        if cause.errors_deg is None or not self._steps:
            return cause.errors_deg is None
        steps = self._stacked(PERIOD)
        corrected = cause.errors_deg(steps)
        refuted = clearly_worse(corrected, steps.as_given)
        recent = list(self._verdicts)[-WITNESSES:]
        upheld = clearly_worse(steps.as_given, corrected)[-WITNESSES:].any()
        return refuted.sum() >= WITNESSES and not upheld and Verdict.DISAGREES not in recent

    def _refuse(self, count: int) -> None:
        assert self.fault is not None
        for _ in range(count):
            self._jump = self.held.pop(0).jump or self._jump
            self._drop(Unusable("inconsistent", self.fault.text))

    def _release(self) -> list[Shot]:
        passed, self.held = self.held, []
        if passed:
            passed[0].jump, self._jump = passed[0].jump or self._jump, None
        return passed
