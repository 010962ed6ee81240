"""The way into the mapper for frames from outside: those that pass the checks, calibrated."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from objectsplat_ros.calibration.calibrator import Calibrator
from objectsplat_ros.calibration.check import KeyframeCheck
from objectsplat_ros.calibration.consistency import WINDOW
from objectsplat_ros.calibration.map_fit import MapFit
from objectsplat_ros.calibration.shot import Jump, Shot
from objectsplat_ros.calibration.summary import Summary
from objectsplat_ros.calibration.up import UpCheck
from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Frame, Masks, Route
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.sensors.messages import Unusable
from objectsplat_ros.sensors.poses import is_odometry

MAX_UNDONE = 48  # keyframes that are given up where a fault turns out to have spoilt them


class Intake:
    """`on_mapped` gets each frame once the mapper has, which may be a few frames late."""

    def __init__(
        self, mapper: Mapper, on_mapped: Callable[[Frame], None], warn: Callable[[str], object]
    ) -> None:
        self._check = KeyframeCheck(mapper.settings)
        self.health = self._check.health
        self._mapper, self._on_mapped, self._warn = mapper, on_mapped, warn
        self._settings = mapper.settings.input
        self._calibrator = Calibrator(self._settings)
        self._masks: dict[int, Masks] = {}  # by the stamp of a frame that waits
        self._up = UpCheck()
        self._fit: MapFit | None = None
        self._routes: list[Route] = []
        self._smooth_from_odom: np.ndarray | None = None  # where odometry has jumped
        self._effort = 1.0
        self.counts: Counter[str] = Counter()  # of mapped `keyframes`, and those `with_depth`
        self._is_new = self._only_zero_poses = not mapper.map.keyframes.entries
        self._out_of_reach = ""
        self.seconds = 0.0  # spent on comparing and calibrating keyframes
        self._verify_place("A map is resumed.", required=self._is_odometry())

    def add_frame(self, frame: Frame, effort: float = 1.0) -> None:
        self._mapper.map.placement.check_frame_name(frame)
        self._effort = effort
        self._take(lambda: self._check.add(frame))

    def add_masks(self, masks: Masks) -> None:
        """Masks of the camera's own image. They wait for it, to get the same correction."""
        self._masks[masks.stamp_ns] = masks
        self._pass_masks()

    def correct_route(self, route: Route) -> None:
        """A route waits for the frames that it covers. A newer one never delays the oldest."""
        self._routes[1:] = [route]
        self._follow_routes()

    def pause(self) -> None:
        """Map what waits only because later frames have not come."""
        self._take(self._check.pause, then=self._calibrator.flush)
        if self._fit:
            self._map(self._fit.flush(final=False))

    def end_run(self) -> None:
        """Decide on every frame that waits."""
        self._take(self._check.end_run, then=self._calibrator.end_run)
        self._recheck_earlier_frames(final=True)
        if self._fit:
            self._map(self._fit.flush(final=True))

    def interrupt(self) -> None:
        """The next frame's odometry and clock may have restarted."""
        self.end_run()
        self._mapper.interrupt()
        self._verify_place("Time has jumped back.", required=self._is_odometry())

    def problems(self) -> list[str]:
        """Why frames are being kept from the map just now."""
        fault = self._check.consistency.fault
        fit = self._fit.problem if self._fit else ""
        return [text for text in (fault and fault.text, fit, self._out_of_reach) if text]

    def warnings(self) -> list[str]:
        """Possible faults that mapping goes on in spite of."""
        return [each.text for each in self._check.consistency.warnings if self.counts]

    def calibration(self) -> Summary:
        """What has been estimated of the camera so far. For any thread."""
        return self._calibrator.summary

    @property
    def _uncalibrated(self) -> list[Shot]:
        return self._calibrator.held + self._check.held

    def _take(self, check: Callable[[], list[Shot]], then: Callable[[], list[Shot]] = list) -> None:
        started_s = time.perf_counter()
        shots = self._calibrator.add(check()) + then()
        if self._check.consistency.fault:  # so the next keyframe may be long in coming
            shots += self._calibrator.end_run()
        self.seconds += time.perf_counter() - started_s
        self._pass_masks()
        for shot in shots:
            self._undo_false_start(shot)
            if shot.jump:
                self._follow_jump(shot.jump)
            if self._within_reach(shot):
                self._map(self._fit.add(shot) if self._fit else [shot])
            # Odometry drifts, so a later misfit would say nothing of how this began.
            if (fit := self._fit) and (fit.fits or (fit.is_new_ground and self._is_odometry())):
                self._fit = None
        self._recheck_earlier_frames()
        self._follow_routes()

    def _pass_masks(self) -> None:
        waiting = {shot.frame.stamp_ns for shot in self._uncalibrated}
        for stamp_ns in sorted(self._masks.keys() - waiting):
            self._mapper.add_masks(self._calibrator.corrected_masks(self._masks.pop(stamp_ns)))

    def _map(self, shots: list[Shot]) -> None:
        for shot in shots:
            self._mapper.add_frame(self._smoothed(shot.frame), self._effort)
            self.counts.update(keyframes=1, with_depth=int(shot.frame.depth_m is not None))
            self._only_zero_poses &= np.allclose(shot.odom_from_base, np.eye(4), atol=1e-6)
            if self._settings.check_up:
                self._up.add(shot)
                # A result from an earlier run stands until this one has shown otherwise.
                if self._up.fault or self._up.grounds or self._is_new:
                    self._mapper.map.placement.faults["up"] = self._up.fault
            self._on_mapped(shot.frame)
        self._follow_routes()

    def _smoothed(self, frame: Frame) -> Frame:
        """The same pose, with its jumps in map -> odom, where they move the earlier keyframes."""
        if self._smooth_from_odom is None:
            return frame
        return replace(
            frame,
            odom_from_camera=self._smooth_from_odom @ frame.odom_from_camera,
            map_from_odom=frame.map_from_odom @ rigid.invert(self._smooth_from_odom),
        )

    def _follow_routes(self) -> None:
        held = (self._fit.held if self._fit else []) + self._uncalibrated
        while self._routes and not (
            held and any(self._routes[0].stamps_ns >= held[0].frame.stamp_ns)
        ):
            self._mapper.correct_route(self._calibrator.corrected_route(self._routes.pop(0)))

    def _follow_jump(self, jump: Jump) -> None:
        may_be_lost, link = jump.to_origin or self._is_odometry(), jump.earlier_from_later
        # Keyframes of an earlier run would not move along.
        if link is not None and not self._fit and (self._is_new or not may_be_lost):
            earlier = np.eye(4) if self._smooth_from_odom is None else self._smooth_from_odom
            self._smooth_from_odom, may_be_lost = earlier @ link, False
        if jump.text:
            self._warn(jump.text + " It lasts, so it is followed." * (not may_be_lost))
        if may_be_lost:
            if self._fit:
                self._map(self._fit.flush(final=True))
            if jump.text:
                self._mapper.interrupt()
            self._verify_place(jump.text or "Poses have had a gap.", required=jump.to_origin)

    def _undo_false_start(self, shot: Shot) -> None:
        """A lone first pose, or zeros until a fix, must not decide where the map is."""
        mapped = self.counts["keyframes"]
        if self._is_new and (mapped == 1 or (mapped and self._only_zero_poses)):
            reach = self._mapper.map.placement.beyond_reach(shot.frame.map_from_camera)
            if reach or (shot.jump and shot.jump.text):
                self._undo(Unusable("wild_pose", "The first pose was far from all later ones."))
                shot.jump = None

    def _undo(self, why: Unusable) -> None:
        for _ in range(self.counts["keyframes"] + len(self._fit.held if self._fit else ())):
            self._check.drop(why)
        self._mapper.reset()
        self._up, self._fit, self._only_zero_poses = UpCheck(), None, True
        self.counts.clear()

    def _is_odometry(self) -> bool:
        return is_odometry(self._mapper.map.map_frame, self._settings.odom_frame)

    def _verify_place(self, occasion: str, required: bool) -> None:
        """A fit is `required` where odometry has, or may have, started again."""
        measured = any(entry.measured for entry in self._mapper.map.keyframes.entries.values())
        if measured and self._settings.check_poses:
            required |= bool(self._fit and self._fit.problem)
            self._fit = MapFit(self._mapper.map, required, occasion, self._check.drop)

    def _within_reach(self, shot: Shot) -> bool:
        self._out_of_reach = self._mapper.map.placement.beyond_reach(shot.frame.map_from_camera)
        if self._out_of_reach:
            self._check.drop(Unusable("out_of_reach", self._out_of_reach))
        return not self._out_of_reach

    def _recheck_earlier_frames(self, final: bool = False) -> None:
        """A lens or mount was as wrong before the motion showed it."""
        if not (self._is_new and self.counts):
            return
        consistency, fault = self._check.consistency, ""
        if consistency.fault and consistency.was_always_so():
            certain = final or self.health.drops["inconsistent"] >= WINDOW
            if certain and self.counts["keyframes"] <= MAX_UNDONE:
                self._calibrator = Calibrator(self._settings)
                return self._undo(Unusable("inconsistent", consistency.fault.text))
            fault = (
                "There is no occupancy grid, as keyframes were mapped before this fault showed: "
                + consistency.fault.text
            )
        self._mapper.map.placement.faults["poses"] = fault
