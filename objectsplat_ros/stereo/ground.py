"""Follows the ground from keyframe to keyframe, and corrects stereo's depth by it."""

from dataclasses import dataclass

import numpy as np

from objectsplat_ros.atlas.keyframe import Keyframe
from objectsplat_ros.stereo.level_sweep import SEARCHED_M, Level, Views, match_level, search

FIRST_HEIGHT_M = 0.6
MAX_AXLE_M = 0.2  # a base that is higher over the ground does not roll on it
UPRIGHT = np.cos(np.radians(25))
SAME_HEIGHT, SAME_TILT = 0.1, np.cos(np.radians(1.5))  # planes that one sweep covers
ERROR = 0.015  # of the depth, for a pixel that matches
UNDER = 0.1  # of the camera's height: deeper than this, a point is under the ground
SURE = 0.015  # of the depth: the expected error at which such a point is believed
BROAD = 0.03  # of the image


@dataclass(frozen=True)
class Ground:
    """In one keyframe."""

    plane: np.ndarray | None  # [3] seen now or remembered
    levels: list[Level]  # what matched: the ground, and perhaps a table or a landing

    def correct(
        self, rays: np.ndarray, depth_m: np.ndarray, error: np.ndarray, near_m: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Depth, its error as a share, and the pixels that matched on a level surface.

        The first sweep began at `near_m`, so it cannot have found ground that is nearer.
        """
        usable, matched = depth_m > 0, np.zeros(depth_m.shape, bool)
        if self.plane is not None:
            on_plane = rays @ self.plane.astype(np.float32)
            under, reached = depth_m * on_plane > 1 + UNDER, on_plane * near_m < 1
            sure = under & reached & (error < SURE)
            if sure.mean() < BROAD:  # or else this is a table, or the top of the stairs
                depth_m = depth_m * (~under | sure)
        for level in sorted(self.levels, key=lambda level: level.share):
            own = level.matched & usable
            better = own & ((error > ERROR) | (np.abs(depth_m * level.inverse_depth - 1) > 3 * ERROR))
            depth_m = np.where(better, 1 / np.maximum(level.inverse_depth, 1e-3), depth_m)
            error, matched = np.where(better, np.float32(ERROR), error), matched | own
        return depth_m, error, matched


class GroundTracker:
    """The ground is looked for under the robot's base, where it last was, and at every height."""

    def __init__(self) -> None:
        self._known: np.ndarray | None = None  # n . x + d = 0 in the odom frame
        self._axle_m = 0.0  # of the base over the ground

    def find(self, keyframe: Keyframe, views: Views) -> Ground:
        odom_from_camera = keyframe.odom_from_camera
        known = None if self._known is None else _in_front(self._known @ odom_from_camera)
        down = -keyframe.world_from_camera[2, :3]
        guess_m = FIRST_HEIGHT_M if known is None else 1 / np.linalg.norm(known)
        under_base = self._under_base(keyframe, known)
        if known is not None:
            known = down / guess_m  # a slope ends where the base leaves it
        planes: list[np.ndarray] = []
        for plane in (under_base, known, search(views, down, float(guess_m))):
            if plane is not None and not any(_alike(plane, other) for other in planes):
                planes.append(plane)
        found = [match_level(views, plane) for plane in planes]
        levels = [level for level in found if level is not None]
        if not levels:
            return Ground(known, [])

        broadest = max(level.share for level in levels)
        broad = [level for level in levels if level.share > broadest / 3]
        plane = min((level.plane for level in broad), key=lambda p: float(np.linalg.norm(p)))
        if under_base is not None and broad[0] is found[0]:
            assert keyframe.base_from_camera is not None
            plane = broad[0].plane
            axle_m = 1 / np.linalg.norm(plane) - keyframe.base_from_camera[2, 3]
            self._axle_m += 0.2 * (float(np.clip(axle_m, -0.05, MAX_AXLE_M)) - self._axle_m)
        elif known is not None and guess_m < SEARCHED_M[-1] and np.linalg.norm(plane) > 1.2 / guess_m:
            return Ground(known, levels)  # only a table is in view
        self._known = np.append(plane, -1) @ np.linalg.inv(odom_from_camera)
        return Ground(plane, levels)

    def _under_base(self, keyframe: Keyframe, known: np.ndarray | None) -> np.ndarray | None:
        """The plane that the wheels would be on, unless the base is plainly carried."""
        if keyframe.base_from_camera is None:
            return None
        up, over_base_m = keyframe.base_from_camera[2, :3], keyframe.base_from_camera[2, 3]
        height_m = over_base_m + self._axle_m
        if height_m < 0.05 or up @ keyframe.world_from_camera[2, :3] < UPRIGHT:
            return None
        if known is not None and 1 / np.linalg.norm(known) > over_base_m + 2 * MAX_AXLE_M:
            return None
        return -up / height_m


def _in_front(plane: np.ndarray) -> np.ndarray | None:
    """From n . x + d = 0 to p . x = 1, if the camera is still on the side that it was seen from."""
    return plane[:3] / -plane[3] if plane[3] < -1e-3 else None


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    a, b = np.linalg.norm(first), np.linalg.norm(second)
    return bool(abs(np.log(a / b)) < SAME_HEIGHT and first @ second > SAME_TILT * a * b)
