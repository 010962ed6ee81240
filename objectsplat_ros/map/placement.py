"""Where keyframes lie in the world frame, as the localiser jitters, drifts and closes loops.

Keyframes follow odometry under one held map -> odom. When they have to move, the tiles that
they touch become stale, and the mapper rebuilds those.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Frame, Route
from objectsplat_ros.core.keyframe import PosedImage, from_sensor
from objectsplat_ros.core.poses import along_route, gap_m, mean_correction, mean_pose
from objectsplat_ros.core.resample import working_image
from objectsplat_ros.core.tiles import MAX_CELL, Tile
from objectsplat_ros.core.transfer import CPU
from objectsplat_ros.errors import UserError
from objectsplat_ros.map.closure import explain_jump
from objectsplat_ros.map.keyframe_store import Entry, KeyframeStore
from objectsplat_ros.settings.mapping import MapSettings

RECENT = 48  # keyframes over which the localiser is averaged
OPENING = (16, 32, 64)  # while a run is this short, it is cheap to move it to the average
LEVER_VOXELS = 50  # a typical distance to the surface, which turns an angle into a length
TURN_M = 0.5  # the travel that one radian counts as, since turning makes odometry drift too


class Placement:
    def __init__(self, store: KeyframeStore, settings: MapSettings) -> None:
        self.map_frame = ""  # set by the first frame
        self.origin = np.zeros(3)  # of the world frame, in the map frame
        self.faults = {"up": "", "poses": ""}  # why there is no grid
        self.stale: set[Tile] = set()
        self.closures = 0
        self._store, self._settings = store, settings
        self._lever_m = LEVER_VOXELS * settings.voxel_m
        self.interrupt()

    def interrupt(self) -> None:
        """The next frame starts a run whose odometry and clock have nothing to do with the last."""
        self._run_from = self._store.next_number
        self._loose_from = self._run_from  # earlier keyframes are not the localiser's to move
        self._drifting_from = self._run_from
        self._world_from_odom = np.eye(4)
        self._claims: deque[np.ndarray] = deque(maxlen=RECENT)
        self._last: Entry | None = None
        self._store.forget_stamps()

    def restarts(self, frame: Frame) -> bool:
        """Whether the clock went back, or odometry leapt while the robot stayed where it was."""
        if self._last is None:
            return False
        in_odom_m = gap_m(self._last.odom_from_camera, frame.odom_from_camera, TURN_M)
        in_map_m = gap_m(self._last.claimed, self.to_world(frame.map_from_camera), TURN_M)
        leapt = in_odom_m > 4 * in_map_m + 2 * self._settings.jump_m
        return bool(leapt) or frame.stamp_ns <= self._last.stamp_ns

    def to_world(self, map_from_camera: np.ndarray) -> np.ndarray:
        pose = np.array(map_from_camera, np.float64)
        pose[..., :3, 3] -= self.origin
        return pose

    def admit(self, frame: Frame) -> PosedImage:
        """Place a frame and register it as a keyframe. One that is refused changes nothing."""
        self._check(frame)
        claim, odom = self.to_world(frame.map_from_odom), frame.odom_from_camera
        keyframe = working_image(frame, self._store.next_number, claim @ odom, self._settings)
        travelled_m = 0.0
        if self._last is None:
            self._world_from_odom = claim
        else:
            step_m = float(gap_m(self._last.odom_from_camera, odom, TURN_M))
            travelled_m = self._last.travelled_m + step_m
            self._follow(claim, keyframe, travelled_m)
        self._claims.append(claim)
        self._last = Entry(
            *(keyframe.number, keyframe.stamp_ns, keyframe.camera, odom),
            *(self._world_from_odom @ odom, claim @ odom, travelled_m, frame.depth_m is not None),
        )
        self._store.register(self._last)
        if keyframe.number - self._run_from in OPENING:
            self.recentre()
        return replace(keyframe, world_from_camera=self._last.world_from_camera)

    def recentre(self) -> None:
        """Move the run, as one body, to where the localiser has put it on average."""
        if loose := self._since(self._loose_from):
            poses = np.stack([entry.world_from_camera for entry in loose])
            correction = mean_correction(poses, np.stack([entry.claimed for entry in loose]))
            if gap_m(correction @ poses, poses, self._lever_m).max() > self._settings.voxel_m / 4:
                self._move(loose, correction @ poses, 0.0)
                self._world_from_odom = correction @ self._world_from_odom

    def correct(self, route: Route) -> None:
        """Put this run's keyframes where a corrected route has them. No later jump moves them."""
        if not len(route.stamps_ns):
            return
        first_ns, last_ns = route.stamps_ns[0], route.stamps_ns[-1]
        covered = [e for e in self._since(self._run_from) if first_ns <= e.stamp_ns <= last_ns]
        if covered:
            stamps_ns = np.array([entry.stamp_ns for entry in covered])
            poses = np.stack([entry.world_from_camera for entry in covered])
            in_world = self.to_world(route.map_from_camera)
            self._check_reach(route.map_from_camera)
            corrected = along_route(stamps_ns, poses, Route(route.stamps_ns, in_world))
            self._move(covered, corrected, self._settings.voxel_m / 4)
            self._loose_from = max(self._loose_from, covered[-1].number + 1)

    def _follow(self, claim: np.ndarray, keyframe: PosedImage, travelled_m: float) -> None:
        """Ignore jitter, keep up with slow corrections, and close the loop on a jump."""
        odom, lever_m, voxel_m = keyframe.odom_from_camera, self._lever_m, self._settings.voxel_m
        claimed = np.stack(self._claims) @ odom
        usual, held = mean_pose(claimed), self._world_from_odom @ odom
        jitter_m = np.sqrt(np.mean(gap_m(claimed, usual, lever_m) ** 2))
        if gap_m(claim @ odom, usual, lever_m) > max(self._settings.jump_m, 3 * jitter_m):
            if loose := self._since(self._loose_from):
                start = max(self._drifting_from, self._loose_from)
                current = None
                if keyframe.depth_m is not None:
                    current = from_sensor(keyframe, self._settings.depth_noise_m, CPU)
                jump = keyframe.world_from_camera, current, held
                poses = explain_jump(self._store, loose, start, *jump, travelled_m, voxel_m)
                for entry, pose in zip(loose, poses, strict=True):
                    entry.claimed = pose @ rigid.invert(entry.world_from_camera) @ entry.claimed
                self._move(loose, poses, voxel_m / 4)
            self._world_from_odom, self._drifting_from = claim, keyframe.number
            self._claims.clear()
            self.closures += 1
        elif len(claimed) == RECENT and gap_m(usual, held, lever_m) > max(voxel_m / 2, jitter_m):
            self._world_from_odom = usual @ rigid.invert(odom)

    def _move(self, entries: Sequence[Entry], poses: np.ndarray, tolerance_m: float) -> None:
        old = np.stack([entry.world_from_camera for entry in entries])
        for index in np.flatnonzero(gap_m(old, poses, self._lever_m) > tolerance_m).tolist():
            entry, before = entries[index], self._store.tiles(entries[index])
            self._store.move(entry, poses[index])
            if entry.measured:
                self.stale.update(before, self._store.tiles(entry))

    def _since(self, number: int) -> list[Entry]:
        return [entry for entry in self._store.entries.values() if entry.number >= number]

    def _check(self, frame: Frame) -> None:
        if not np.isfinite(frame.map_from_camera).all():
            raise UserError("A camera pose is not finite. Check the source of the poses.")
        if not self.map_frame:
            self.map_frame, self.origin = frame.map_frame, frame.map_from_camera[:3, 3]
        self.check_frame_name(frame)
        self._check_reach(frame.map_from_camera)

    def check_frame_name(self, frame: Frame) -> None:
        if self.map_frame and frame.map_frame != self.map_frame:
            raise UserError(
                f"The map is in the frame '{self.map_frame}' but poses are in "
                f"'{frame.map_frame}'. Give poses in '{self.map_frame}', or start a new map."
            )

    def _check_reach(self, map_from_camera: np.ndarray) -> None:
        if problem := self.beyond_reach(map_from_camera):
            raise UserError(problem)

    def beyond_reach(self, map_from_camera: np.ndarray) -> str:
        """Why the map cannot hold a pose, or one of several. Empty if it can."""
        # Half of the cells' range leaves room for what the camera sees and for loop closures.
        limit_m = MAX_CELL / 2 * self._settings.voxel_m
        distance_m = np.abs(self.to_world(map_from_camera)[..., :3, 3]).max()
        if distance_m <= limit_m or not self.map_frame:
            return ""
        return (
            f"A pose is {distance_m:.0f} m from the first one, and the map reaches "
            f"{limit_m:.0f} m. Check the poses, raise map.voxel_m, or start a new map."
        )
