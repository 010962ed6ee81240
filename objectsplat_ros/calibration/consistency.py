"""Keeps back keyframes for as long as a lasting fault makes images and poses disagree."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from objectsplat_ros.calibration.causes import (
    FROZEN,
    MIN_SUPPORT,
    UNEXPLAINED,
    Cause,
    diagnose,
    other_resolution,
    out_of_range,
)
from objectsplat_ros.calibration.jumps import Drop
from objectsplat_ros.calibration.pair import Agreement
from objectsplat_ros.calibration.shot import Jump, Shot
from objectsplat_ros.calibration.steps import CLEAR_DEG, SPAN, Spans, Step, Steps, clearly_worse
from objectsplat_ros.sensors.messages import Unusable
from objectsplat_ros.settings.tree import Settings

WINDOW = 24  # steps that a fault is fitted to
OPENING = 5  # keyframes that wait for the first diagnosis
PERIOD = 6  # keyframes between two diagnoses, at first and while there is a fault
RECENT = 6  # compared steps, of which two thirds must disagree where no cause is found
SURGE = 4  # a step with this many times the usual error may be the start of a fault


class Consistency:
    def __init__(self, settings: Settings, drop: Drop) -> None:
        self.held: list[Shot] = []
        self.fault: Cause | None = None
        self._suspicion: Cause | None = None  # which the images have neither shown nor ruled out
        self._far_off: Cause | None = None  # no reason to keep a keyframe back
        self._settings, self._drop = settings, drop
        self._last: Shot | None = None
        self._jump: Jump | None = None  # of a keyframe that was dropped
        self._steps: deque[Step] = deque(maxlen=WINDOW)
        self._past: list[Step] = []  # of keyframes that have passed, thinned as they add up
        self._spans = Spans()
        self._agreements: deque[Agreement] = deque(maxlen=RECENT)
        self._seen = self._undiagnosed = self._surging = 0

    def add(self, shot: Shot) -> list[Shot]:
        """The keyframes that may now be mapped."""
        if self._last is None or self._last.frame.camera != shot.frame.camera:
            self._recalibrate(shot)
        if step := self._spans.step_to(shot):
            self._surging = self._surging + 1 if self._surges(step) else 0
            self._steps.append(step)
        if shot.step and shot.step.agreement is not Agreement.UNKNOWN:
            self._agreements.append(shot.step.agreement)
        self._last = shot
        self.held.append(shot)
        self._seen += 1
        self._undiagnosed += 1
        if self._seen < OPENING:
            return []
        suspect = shot.step is not None and shot.step.agreement is Agreement.DISAGREES
        urgent = not self.fault and (suspect or SPAN < self._surging <= RECENT)
        period = PERIOD if self.fault or self._suspicion or self._seen < WINDOW else WINDOW
        if self._seen == OPENING or self._undiagnosed >= period or urgent:
            self._diagnose()
        if self.fault and self._is_over(self.fault):
            self.fault = None
            self._forget()
        if self.fault:
            # The newest few may turn out to be the first after the fault's end.
            self._refuse(len(self.held) - (0 if suspect else MIN_SUPPORT))
        waits = (suspect or 0 < self._surging < RECENT) and len(self.held) < RECENT
        return [] if self.fault or waits else self._release()

    @property
    def warnings(self) -> list[Cause]:
        return [] if self.fault else [each for each in (self._suspicion, self._far_off) if each]

    def was_always_so(self) -> bool:
        """Whether the keyframes that passed had the fault too, for all that their motion shows."""
        if not (self.fault and self.fault.errors_deg):
            return False
        if not self._past:
            return True
        steps = self._stacked(self._past)
        return clearly_worse(self.fault.errors_deg(steps), steps.as_given).sum() < MIN_SUPPORT

    def flush(self) -> list[Shot]:
        """Decide with what there is."""
        if self._undiagnosed:
            self._diagnose()
        if self.fault:
            self._refuse(len(self.held))
        return self._release()

    def start_over(self) -> None:
        """Stamps may repeat from here on. A fault stands until images show otherwise."""
        self._steps.clear()
        self._surging = 0

    def _recalibrate(self, shot: Shot) -> None:
        if self.fault:
            self._refuse(len(self.held))
        self.fault, self._suspicion = None, other_resolution(shot.frame.camera)
        self._forget()

    def _forget(self) -> None:
        self._spans = Spans()
        self._steps.clear()
        self._agreements.clear()
        self._surging = 0

    def _stacked(self, steps: Sequence[Step]) -> Steps:
        assert self._last is not None
        return Steps(steps, self._last.view.camera)

    def _surges(self, step: Step) -> bool:
        before = list(self._steps)[: len(self._steps) - self._surging]
        if len(before) < MIN_SUPPORT:
            return False
        usual_deg = np.median([each.error_deg for each in before])
        return step.error_deg > max(SURGE * usual_deg, 2 * CLEAR_DEG)

    def _diagnose(self) -> None:
        self._undiagnosed = 0
        fault = None
        if self._steps:
            steps = self._stacked(self._steps)
            fault = diagnose(steps, self._settings.input)
            self._far_off = out_of_range(steps, self._settings.map.max_range_m)
        if not (fault or self.fault) and self._surging > SPAN:
            # The good steps before a fault would outvote it. One bad step spoils SPAN of them.
            newest = list(self._steps)[-self._surging :]
            if fault := diagnose(self._stacked(newest), self._settings.input):
                self._steps = deque(newest, maxlen=WINDOW)
        self.fault = fault or self.fault
        against = self._agreements.count(Agreement.DISAGREES)
        if against >= max(MIN_SUPPORT, 2 / 3 * len(self._agreements)):
            self.fault = self.fault or UNEXPLAINED
        if self.fault and self._is_frozen():
            self.fault = FROZEN
        if self._suspicion and (self.fault or self._is_over(self._suspicion)):
            self._suspicion = None

    def _is_frozen(self) -> bool:
        return bool(self._steps) and self._steps[-1].is_frozen

    def _is_over(self, cause: Cause) -> bool:
        """A step that would look the same either way, such as a straight one, proves nothing."""
        if cause.errors_deg is None:
            return Agreement.DISAGREES not in self._agreements and not self._is_frozen()
        if not self._steps:
            return False
        steps = self._stacked(list(self._steps)[-PERIOD:])
        corrected = cause.errors_deg(steps)
        refuted = clearly_worse(corrected, steps.as_given)
        recent = list(self._agreements)[-MIN_SUPPORT:]
        upheld = clearly_worse(steps.as_given, corrected)[-MIN_SUPPORT:].any()
        return refuted.sum() >= MIN_SUPPORT and not upheld and Agreement.DISAGREES not in recent

    def _refuse(self, count: int) -> None:
        assert self.fault is not None
        for _ in range(count):
            self._jump = self.held.pop(0).jump or self._jump
            self._drop(Unusable("inconsistent", self.fault.text))

    def _release(self) -> list[Shot]:
        passed, self.held = self.held, []
        if passed:
            since_ns = passed[0].frame.stamp_ns
            self._past += [step for step in self._steps if step.stamps_ns[1] >= since_ns]
            self._past = self._past[:: 1 + (len(self._past) > 2 * WINDOW)]
            passed[0].jump, self._jump = passed[0].jump or self._jump, None
        return passed
