"""The doctor's lines on what the running check makes of a recording's keyframes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from objectsplat_ros.calibration.check import KeyframeCheck
from objectsplat_ros.calibration.pair import Agreement
from objectsplat_ros.calibration.shot import Jump, Shot
from objectsplat_ros.calibration.steps import CLEAR_DEG, Spans, Step, Steps, clearly_worse
from objectsplat_ros.calibration.up import UpCheck
from objectsplat_ros.checks.finding import Finding
from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Frame
from objectsplat_ros.settings.tree import Settings

MIN_PARALLAX_DEG = 0.3
# A part is ok only if the images would have shown a fault of this size, either way.
PROBE_ZOOM, PROBE_TRAVEL, PROBE_TURN_DEG, PROBE_OFFSET_S = 1.3, 1.5, 30.0, 0.3


class Motion:
    def __init__(self, settings: Settings) -> None:
        self.last: Frame | None = None
        self.keyframes = 0
        self._settings = settings
        self._check, self._up, self._spans = KeyframeCheck(settings), UpCheck(), Spans()
        self._with_depth = 0
        self._steps: list[Step] = []
        self._jumps: list[Jump] = []
        self._agreements: Counter[Agreement] = Counter()
        self._strides_m: list[float] = []
        self._errors_deg: list[float] = []
        self._parallaxes_deg: list[float] = []
        self._latest: Shot | None = None

    def add(self, frame: Frame) -> None:
        if self.last is not None:
            distance_m, _ = rigid.separation(self.last.odom_from_camera, frame.odom_from_camera)
            self._strides_m.append(distance_m)
        self.last = frame
        self.keyframes += 1
        self._with_depth += frame.depth_m is not None
        self._note(self._check.add(frame))

    def end_run(self) -> None:
        self._note(self._check.end_run())

    def _note(self, shots: list[Shot]) -> None:
        for shot in shots:
            self._latest = shot
            self._jumps += [shot.jump] if shot.jump and shot.jump.text else []
            if not any(jump.to_origin for jump in self._jumps):
                self._up.add(shot)
            self._steps += filter(None, [self._spans.step_to(shot)])
            if pair := shot.step:
                self._agreements[pair.agreement] += 1
                if pair.agreement is Agreement.AGREES:
                    # Without depth, whose noise is not the poses' fault.
                    matches = replace(pair.matches, depth_m=np.zeros(len(pair.matches)))
                    motion = pair.second_from_first
                    self._errors_deg.append(np.median(matches.errors_deg(motion)))
                    turn = motion * [1, 1, 1, 0]
                    self._parallaxes_deg.append(np.median(matches.errors_deg(turn)))

    def findings(self) -> Iterator[Finding]:
        faults = list(self._faults())
        named = {fault.subject for fault in faults}
        yield from faults
        yield from (each for each in self._soundness() if each.subject not in named)
        yield self._up_line()
        yield self._parallax()

    def _faults(self) -> Iterator[Finding]:
        health, consistency = self._check.health, self._check.consistency
        if fault := consistency.fault:
            yield Finding("FAIL", fault.subject, fault.text)
        for reason, count in health.drops.most_common():
            if not (fault and reason == "inconsistent"):
                text = f"{count} of {self.keyframes} keyframes left out. {health.explain(reason)}"
                yield Finding("warn", "poses", text)
        for jump in self._jumps[:3]:
            outcome = " Nothing after it is fused until it fits the map." * jump.to_origin
            yield Finding("warn", "poses", jump.text + outcome)
        yield from (Finding("warn", each.subject, each.text) for each in consistency.warnings)

    def _soundness(self) -> Iterator[Finding]:
        subjects = "poses", "calibration", "scale", "mount", "timing"
        if self._check.consistency.fault or not self._settings.input.check_poses:
            why = "a fault hides it" if self._settings.input.check_poses else "switched off"
            yield from (Finding("skip", each, f"Not checked: {why}.") for each in subjects)
            return
        yield self._poses()
        if not self._steps or self._latest is None:
            text = "Not checked against the images: too few features could be matched."
            yield from (Finding("skip", each, text) for each in subjects[1:])
            return
        steps = Steps(self._steps, self._latest.view.camera)

        def line(subject: str, probes: list[np.ndarray], shown: str, needs: str) -> Finding:
            if all(clearly_worse(errors, steps.as_given).sum() >= 2 for errors in probes):
                return Finding("ok", subject, f"The images bear out {shown}")
            return Finding("skip", subject, f"Not checked against the images: that needs {needs}.")

        zooms = [steps.if_focal_times(PROBE_ZOOM**way) for way in (1, -1)]
        yield line("calibration", zooms, "the focal length", "some turning")
        travels = [steps.if_travel_times(PROBE_TRAVEL**way) for way in (1, -1)]
        yield line("scale", travels, "the scale of depth and poses", "depth and some travel")
        turns = np.radians(PROBE_TURN_DEG) * np.vstack([np.eye(3), -np.eye(3)])
        mounts = [steps.if_camera_turned(turn) for turn in turns]
        yield line("mount", mounts, "the camera's axes", "both travel and turning")
        offsets = [steps.if_stamps_plus(PROBE_OFFSET_S * way) for way in (1, -1)]
        yield line("timing", offsets, "the stamps", "changes of speed")

    def _poses(self) -> Finding:
        by_features, by_depth = (
            self._agreements[v] for v in (Agreement.AGREES, Agreement.PLAUSIBLE)
        )
        text = f"Of {self._agreements.total()} steps, {by_features} agree by features"
        if self._errors_deg:
            text += f" (to {np.median(self._errors_deg):.2f} degrees)"
        if by_depth:
            text += f" and {by_depth} more by depth"
        if self._errors_deg and np.median(self._errors_deg) > CLEAR_DEG:
            advice = "That is rough: check the camera's mount and input.time_offset_s."
            return Finding("warn", "poses", f"{text}. {advice}")
        if 2 * (by_features + by_depth) > self._agreements.total():
            return Finding("ok", "poses", text)
        return Finding("skip", "poses", f"{text}. The rest could not be checked.")

    def _up_line(self) -> Finding:
        if not self._settings.input.check_up:
            return Finding("skip", "up", "Not checked: switched off.")
        if self._up.fault:
            return Finding("warn", "up", self._up.fault)
        if self._up.grounds:
            return Finding("ok", "up", f"+z is up: {self._up.grounds}")
        return Finding(
            "skip", "up", "Not confirmed: that needs depth of the floor, or level turns."
        )

    def _parallax(self) -> Finding:
        moves = np.sum(np.array(self._strides_m) > self._settings.map.keyframe_distance_m / 2)
        text = (
            f"{self.keyframes} keyframes over {sum(self._strides_m):.3g} m, {self._with_depth} "
            "with depth"
        )
        # Turns between stretches of motion do no harm, so the better steps decide.
        parallax_deg = np.quantile(self._parallaxes_deg or [0], 0.8)
        if self._parallaxes_deg:
            text += f"; features move {parallax_deg:.1f} degrees in the larger steps"
        tracked = 2 * len(self._parallaxes_deg) > self._agreements.total()
        if tracked and moves >= 2 and parallax_deg >= MIN_PARALLAX_DEG:
            return Finding("ok", "parallax", text)
        if self._with_depth:
            return Finding("skip", "parallax", f"{text}. With depth, none is needed.")
        if moves < 2:
            advice = "Without depth, the camera has to move and not only turn."
            return Finding("FAIL", "parallax", f"{text}. {advice}")
        if not self._agreements:
            return Finding("skip", "parallax", f"{text}. Not checked: no step was.")
        advice = "That is little: move closer, or raise map.keyframe_distance_m."
        if not tracked:
            advice = "Few features could be matched: check light, focus and texture."
        return Finding("warn", "parallax", f"{text}. {advice}")
