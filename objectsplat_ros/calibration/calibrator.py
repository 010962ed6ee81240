"""Calibrates the camera on the keyframes that have passed the checks, and corrects them."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from objectsplat_ros.calibration import lens
from objectsplat_ros.calibration.estimator import (
    COUNT,
    LENS,
    MOUNT,
    OFFSET,
    READOUT,
    Fit,
    locate,
    mount_error,
    with_stretch,
)
from objectsplat_ros.calibration.jumps import MAX_SPEED_M_S
from objectsplat_ros.calibration.linking import Linker
from objectsplat_ros.calibration.pair import Agreement, depth_errors
from objectsplat_ros.calibration.shot import Shot
from objectsplat_ros.calibration.summary import Summary, summarise
from objectsplat_ros.calibration.trajectory import Trajectory
from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Masks, Route
from objectsplat_ros.depth.adjustment import GOOD_NOISE
from objectsplat_ros.depth.tracks import Corners
from objectsplat_ros.sensors.messages import SECOND_NS
from objectsplat_ros.settings.input import InputSettings

STRETCH = 24  # keyframes that are adjusted together
PERIOD = 4  # keyframes between two estimates, for the first two stretches
MIN_MOUNT_RAD = np.radians(1.5)  # odometry that drifts sideways looks like a turn of this much
DEPTH_SIGMAS = 1  # by which depth must gain; only one, as it mostly shares the faults of colour
MAX_WARPS = 1024  # keyframes whose masks may still come


class Calibrator:
    """Keyframes come out in order. Those of a camera that is right do not wait, nor change."""

    def __init__(self, settings: InputSettings) -> None:
        self.held: list[Shot] = []
        self.summary: Summary = {}  # replaced whole, so any thread may read it
        self._settings = settings
        self._warps: dict[int, tuple[Pinhole, np.ndarray, np.ndarray]] = {}  # by stamp
        self._forget_camera()
        self._forget_run()

    def add(self, shots: list[Shot]) -> list[Shot]:
        # Unchecked poses may be wild.
        if not (self._settings.calibrate and self._settings.check_poses):
            return shots
        ready = []
        for shot in shots:
            is_same = self._newest and shot.frame.camera.is_like(self._newest.frame.camera)
            if not (is_same and self._follows_on(shot)):
                ready += self.end_run()
            if not is_same:
                self._forget_camera()
            self._take(shot)
        if self._seen < 2 * STRETCH and self._unfitted >= PERIOD:
            self._estimate()
        return ready + self._release(len(self.held) - self._waiting())

    def flush(self) -> list[Shot]:
        return self._release(len(self.held))

    def end_run(self) -> list[Shot]:
        """The next pose does not follow on from the last. The camera stays the same."""
        self._close_stretch()
        ready = self.flush()
        self._forget_run()
        return ready

    def corrected_masks(self, masks: Masks) -> Masks:
        """Masks of an image as it came, moved as that image was."""
        warp = self._warps.get(masks.stamp_ns)
        return masks if warp is None else lens.corrected_masks(masks, *warp)

    def corrected_route(self, route: Route) -> Route:
        """A route has the clock and the mount of the poses that it corrects."""
        if not self._applied[: MOUNT.stop].any() or len(route.stamps_ns) < 2:
            return route
        from scipy.interpolate import PchipInterpolator  # slow to import, and seldom needed

        times_s = (route.stamps_ns - route.stamps_ns[0]) / SECOND_NS
        # No further beyond each end than one step.
        wanted_s = (times_s + self._applied[OFFSET]).clip(
            -times_s[1], 2 * times_s[-1] - times_s[-2]
        )
        poses = PchipInterpolator(times_s, route.map_from_camera)(wanted_s)
        poses[:, :3, :3] = Rotation.from_matrix(poses[:, :3, :3]).as_matrix()
        return Route(route.stamps_ns, poses @ mount_error(self._applied))

    def _forget_camera(self) -> None:
        self._newest: Shot | None = None
        self._past = self._fit = Fit()
        self._constants = self._applied = np.zeros(COUNT)
        self._seen = self._unfitted = 0
        self._turns_mount = False
        # How much better each two depth images agree once corrected: the sum, and that of squares.
        self._depth_gains = np.zeros(2)
        self.summary = {}

    def _forget_run(self) -> None:
        self._trajectory, self._linker = Trajectory(), Linker()
        self._stretch: dict[int, Corners] = {}
        self._released: Shot | None = None

    def _follows_on(self, shot: Shot) -> bool:
        assert self._newest is not None
        if shot.jump or shot.step is None or shot.step.agreement is Agreement.DISAGREES:
            return False
        seconds = (shot.frame.stamp_ns - self._newest.frame.stamp_ns) / SECOND_NS
        return bool(shot.after(self._newest).baseline_m < MAX_SPEED_M_S * seconds)

    def _waiting(self) -> int:
        """How many of the newest keyframes are to wait."""
        needs_stereo = any(shot.frame.depth_m is None for shot in self.held)
        if needs_stereo and self._seen < STRETCH and self._fit.noise[0] > GOOD_NOISE[0]:
            return len(self.held)  # rough poses make the first estimates rough
        return int(self._constants[[OFFSET, READOUT]].any())  # for the next, which gives its speed

    def _take(self, shot: Shot) -> None:
        self._newest = shot
        self.held.append(shot)
        self._trajectory.add(shot.frame)
        self._stretch[shot.frame.stamp_ns] = self._linker.add(shot)
        self._seen += 1
        self._unfitted += 1
        if len(self._stretch) == STRETCH:
            self._close_stretch()

    def _close_stretch(self) -> None:
        self._estimate()
        self._past, self._stretch = self._fit, {}

    def _estimate(self) -> None:
        if not (self._newest and self._unfitted):
            return
        stretch = self._newest.view.camera, self._trajectory, self._stretch
        self._fit, self._unfitted = with_stretch(self._past, *stretch, self._constants), 0
        self._constants = self._fit.constants()
        self._turns_mount |= bool((np.abs(self._fit.certain()[MOUNT]) > MIN_MOUNT_RAD).any())
        self.summary = summarise(self._fit, self._newest.frame.camera, self._settings)

    def _release(self, count: int) -> list[Shot]:
        shots, self.held = self.held[:count], self.held[count:]
        constants = self._constants.copy()
        constants[MOUNT] *= self._turns_mount
        for shot in shots:
            if self._released and (constants[OFFSET] or constants[MOUNT].any()):
                self._compare_depth(self._released, shot, constants)
            self._released = shot
        return [self._corrected(shot, constants) for shot in shots]

    def _compare_depth(self, first: Shot, second: Shot, constants: np.ndarray) -> None:
        """Corners tell of the colour camera, and depth may have a clock and a mount of its own."""
        if first.view.depth_m is None or second.view.depth_m is None:
            return
        before, after = (
            locate(self._trajectory, shot.frame.stamp_ns, constants)[0] for shot in (first, second)
        )
        motions = second.after(first).second_from_first, rigid.invert(after) @ before
        as_given, corrected = (depth_errors(first.view, second.view, each) for each in motions)
        gain = float(np.nansum(as_given - corrected))
        self._depth_gains += gain, gain**2

    def _corrected(self, shot: Shot, constants: np.ndarray) -> Shot:
        frame, has_depth = shot.frame, shot.frame.depth_m is not None
        self._warps.pop(frame.stamp_ns, None)  # stamps repeat when time has jumped back
        helps_depth = self._depth_gains[0] > DEPTH_SIGMAS * np.sqrt(self._depth_gains[1])
        self._applied = constants * (helps_depth or not has_depth)
        if not self._applied.any():
            return shot
        pose, velocity = locate(self._trajectory, frame.stamp_ns, constants)
        frame = replace(frame, odom_from_camera=pose)
        if frame.base_from_camera is not None:
            frame = replace(frame, base_from_camera=frame.base_from_camera @ mount_error(constants))
        if constants[LENS].any() and not has_depth:
            spin = velocity[:3] @ pose[:3, :3]
            frame = lens.corrected(frame, constants[LENS], spin)
            self._warps[frame.stamp_ns] = frame.camera, constants[LENS], spin
            if len(self._warps) > MAX_WARPS:
                del self._warps[next(iter(self._warps))]
        new = replace(shot, frame=frame)
        new.view = shot.view
        return new
