"""After a resume or a jump: whether what the camera sees fits the map, before it may change it."""

from functools import lru_cache

import numpy as np

from objectsplat_ros.calibration.jumps import Drop
from objectsplat_ros.calibration.odometry import offset_m
from objectsplat_ros.calibration.pair import MIN_OVERLAP, Agreement, Matches, on_and_before
from objectsplat_ros.calibration.shot import Shot
from objectsplat_ros.calibration.view import View
from objectsplat_ros.core import rigid
from objectsplat_ros.core.poses import gap_m
from objectsplat_ros.core.transfer import download
from objectsplat_ros.map.keyframe_store import Entry
from objectsplat_ros.map.placement import LEVER_VOXELS
from objectsplat_ros.scene_map import SceneMap
from objectsplat_ros.sensors.messages import Unusable

NEAREST, FURTHER = 3, 3  # old keyframes that each new one is compared with
SAME_VIEW, SHARED_VIEW = 0.4, 1.2  # between two poses, in radians plus shares of the range
SAME_PICTURE = 60  # matches that show one place, and not two that are alike
SURE_DEPTH = 0.1  # stereo's expected error, as a share of the depth
PATIENCE = 8  # keyframes that wait for a fit even where none is required
MAX_HELD = 24


class MapFit:
    """Lives until the first fit. Where none is required, new ground is mapped without one."""

    def __init__(self, scene: SceneMap, required: bool, occasion: str, drop: Drop) -> None:
        self.held: list[Shot] = []
        self.fits = False
        self._scene, self._occasion, self._drop = scene, occasion, drop
        self._always_required = required
        self._slack_m = 2 * scene.settings.map.jump_m
        self._old = [entry for entry in scene.keyframes.entries.values() if entry.measured]
        self._poses = np.array([entry.world_from_camera for entry in self._old])
        self._view_of = lru_cache(maxsize=32)(self._load_view)
        self._seen = self._unfamiliar = 0
        self._contradicted = False

    @property
    def _required(self) -> bool:
        return self._always_required or self._contradicted or 2 * self._unfamiliar > self._seen

    @property
    def is_new_ground(self) -> bool:
        return self._seen >= PATIENCE and not self._required

    @property
    def problem(self) -> str:
        """Empty unless keyframes are being kept back."""
        if not self._required or self.fits:
            return ""
        frame = f"'{self._scene.map_frame}'"
        finding = "does not fit the map" if self._contradicted else "is not yet found in the map"
        return (
            f"{self._occasion} What the camera sees {finding}, so none of it is fused. Odometry "
            f"may have restarted, or the robot is not localised in {frame}. Localise it and look "
            "at a mapped place, or start a new map."
        )

    def add(self, shot: Shot) -> list[Shot]:
        """The keyframes that may now be mapped."""
        self._seen += 1
        agreement = self._compare(shot)
        # Those from before the localiser found its place were somewhere else.
        while self.held and self._required and not self._placed_alike(self.held[0], shot):
            self._refuse(1)
        self.held.append(shot)
        self.fits = agreement is Agreement.AGREES
        if agreement is Agreement.DISAGREES:
            self._contradicted = True
            self._refuse(len(self.held))
        if self.fits or self.is_new_ground:
            return self._release()
        self._refuse(len(self.held) - MAX_HELD)
        return []

    def flush(self, final: bool) -> list[Shot]:
        if not self._required:
            return self._release()
        self._refuse(len(self.held) * final)
        return []

    def _release(self) -> list[Shot]:
        passed, self.held = self.held, []
        return passed

    def _refuse(self, count: int) -> None:
        for _ in range(count):
            del self.held[0]
            self._drop(Unusable("misfit", self.problem))

    def _placed_alike(self, earlier: Shot, shot: Shot) -> bool:
        as_then = earlier.frame.map_from_odom @ shot.frame.odom_from_camera
        return bool(gap_m(as_then, shot.frame.map_from_camera, 2 * self._slack_m) < self._slack_m)

    def _compare(self, shot: Shot) -> Agreement:
        # Corners look alike only at one scale, and the map may hold smaller images.
        frame, stored = shot.frame, self._old[-1].camera
        area = stored.width * stored.height
        view = View.of(frame.camera, frame.color, frame.depth_m, frame.ignore, area)
        settings, depth_m = self._scene.settings.map, view.depth_m
        pose = self._scene.placement.to_world(shot.frame.map_from_camera)
        range_m = lever_m = LEVER_VOXELS * settings.voxel_m
        if depth_m is not None and depth_m.any():
            range_m = float(np.median(depth_m[depth_m > 0]))
        gaps = gap_m(self._poses, pose, range_m) / range_m
        against = unfamiliar = False
        for index in self._candidates(gaps, pose):
            entry = self._old[index]
            if entry.number not in self._scene.keyframes.entries:  # retired since
                continue
            matches = Matches.between(self._view_of(entry), view)
            motion = rigid.invert(pose) @ entry.world_from_camera
            off_m = offset_m(matches, motion, view.camera.fx, lever_m)
            if off_m is None:
                unfamiliar |= gaps[index] < SAME_VIEW
            elif off_m < self._slack_m:
                return Agreement.AGREES
            else:
                against |= gaps[index] < SHARED_VIEW or len(matches) >= SAME_PICTURE
        if against:
            return Agreement.DISAGREES
        # Depth alone proves no fit, as one stretch of a corridor has the shape of the next.
        on, seen_through = self._by_depth(view, frame.map_from_camera)
        self._unfamiliar += unfamiliar and on < 2 / 3
        return Agreement.DISAGREES if seen_through > 1 / 3 else Agreement.UNKNOWN

    def _by_depth(self, view: View, map_from_camera: np.ndarray) -> tuple[float, float]:
        """The shares of the map's surface in view that depth finds, and that it sees through."""
        if view.depth_m is None:
            return 0.0, 0.0
        _, mapped_m, _ = self._scene.render(view.depth_camera, map_from_camera)
        both = (mapped_m > 0) & (view.depth_m > 0)
        if both.mean() < MIN_OVERLAP:
            return 0.0, 0.0
        return on_and_before(mapped_m[both], view.depth_m, both.nonzero(), self._slack_m)

    def _candidates(self, gaps: np.ndarray, pose: np.ndarray) -> list[int]:
        """The nearest, and in turn the others that face the same way within range."""
        distances_m = np.linalg.norm(self._poses[:, :3, 3] - pose[:3, 3], axis=1)
        alike = self._poses[:, :3, 2] @ pose[:3, 2] > 0.5
        alike &= distances_m < self._scene.settings.map.max_range_m
        ranked = np.flatnonzero(alike)[np.argsort(gaps[alike])].tolist()
        stride = len(ranked) // FURTHER + 1
        return [*ranked[:NEAREST], *ranked[NEAREST + self._seen % stride :: stride]]

    def _load_view(self, entry: Entry) -> View:
        keyframe = self._scene.keyframes.load(entry)
        sure_m = download(keyframe.depth_m * (keyframe.sigma_m < SURE_DEPTH * keyframe.depth_m))
        color = download(keyframe.color.permute(1, 2, 0).contiguous())
        return View.of(keyframe.camera, color, sure_m, download(~keyframe.usable))
