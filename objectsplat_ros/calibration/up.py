"""Whether the map frame's +Z is up, which the occupancy grid rests on.

No one sign proves it. A robot stands upright and turns about the vertical, floors are level and
walls are plumb, and a camera sees more floor than ceiling.
"""

import re
from collections import deque

import numpy as np

from objectsplat_ros.calibration.pair import Agreement
from objectsplat_ros.calibration.shot import Shot
from objectsplat_ros.calibration.view import View

HISTORY = 240  # keyframes; that z is up is final after so many
NORMALS = 60  # that are kept of a keyframe
PERIOD = 8
UPRIGHT = np.cos(np.radians(55))  # a hand-held camera looks down this far on average
MAX_TILT_DEG = 12.0  # steeper than the ramps that robots drive on
SQUARE = np.radians(7)  # a normal this close to an axis, or to its plane, is level or plumb
ARMS_LENGTH_M = 1.0

_Z_DOWN_NAME = re.compile(r"(?<![a-z])(ned|frd)(?![a-z])")


class UpCheck:
    def __init__(self) -> None:
        self.fault = ""  # what is wrong, if +Z cannot be trusted
        self.grounds = ""  # what shows that it can, if anything does
        self._seen = 0
        self._cameras: deque[np.ndarray] = deque(maxlen=HISTORY)  # map_from_camera
        self._body_ups: deque[np.ndarray] = deque(maxlen=HISTORY)
        self._normals: deque[np.ndarray] = deque(maxlen=HISTORY)
        self._ranges_m: deque[float] = deque(maxlen=HISTORY)

    def add(self, shot: Shot) -> None:
        if self._seen >= HISTORY and not self.fault:
            return
        pose, mount = shot.frame.map_from_camera, shot.frame.base_from_camera
        self._name, self._mount = shot.frame.map_frame, mount
        self._cameras.append(pose)
        self._body_ups.append(-pose[:3, 1] if mount is None else pose[:3, :3] @ mount[2, :3])
        if (depth_m := shot.view.depth_m) is not None and depth_m.any():
            self._normals.append(flat_normals(shot.view, NORMALS) @ pose[:3, :3].T)
            self._ranges_m.append(float(np.median(depth_m[depth_m > 0])))
        elif shot.step and shot.step.agreement is Agreement.AGREES:
            self._ranges_m.append(1 / max(shot.step.nearness, 1e-3))
        self._seen += 1
        if self._seen <= PERIOD or self._seen % PERIOD == 0:
            self._diagnose()

    def _diagnose(self) -> None:
        self.grounds = ""
        problem = self._problem()
        self.fault = problem and (
            f"{problem} There is no occupancy grid without a trustworthy up. Give poses in a frame "
            "whose z points up, or set input.check_up to false if this one's does."
        )

    def _problem(self) -> str:
        name, cameras = f"'{self._name}'", np.array(self._cameras)
        normals = np.concatenate([np.zeros((0, 3)), *self._normals])
        body_up = _unit(np.mean(self._body_ups, axis=0))
        image_down = cameras[:, :3, 1].mean(axis=0)
        axes, steadiness, _ = np.linalg.svd(cameras[:, :3, :3].mean(axis=0))
        axis = axes[:, 0]  # the direction that turning leaves alone
        floor, ceiling = (np.sum(sign * normals[:, 2] > np.cos(SQUARE)) for sign in (1, -1))

        if _Z_DOWN_NAME.search(self._name.lower()) or body_up[2] < -UPRIGHT:
            return f"In {name}, z points down, as in NED."
        if body_up[2] < UPRIGHT:
            pans_about_z = steadiness[0] > 0.9 > steadiness[1] and abs(axis[2]) > 0.95
            on_its_side = self._mount is None and pans_about_z
            if not on_its_side and not self._looks_at_a_table(cameras):
                return f"In {name}, up is along {_named(body_up)} and not +z."
        elif image_down[2] > UPRIGHT:
            # Either the camera hangs upside down, or base and world both have z down.
            height_m = 0 if self._mount is None else self._mount[2, 3]
            upright = height_m > 0.1 or (floor > 2 * ceiling and height_m > -0.3)
            if ceiling > 2 * floor or not upright:
                return (
                    f"In {name}, the camera is upside down: z points down, as in NED, or the "
                    "camera's mount is wrong."
                )
        tilt_deg = _tilt_of_surfaces_deg(normals)
        on_wheels = steadiness[0] > 0.999 and steadiness[1] < 0.97 and abs(axis @ body_up) > 0.99
        # A hand that pans a camera does so about the camera's axis, whichever way that leans.
        on_wheels &= self._mount is not None or np.ptp(cameras[:, :3, 3], axis=0).max() > 1
        if on_wheels and not floor:
            tilt_deg = np.degrees(np.arccos(min(abs(axis[2]), 1)))
        if tilt_deg > MAX_TILT_DEG:
            return (
                f"In {name}, the floor is tilted by {tilt_deg:.0f} degrees: the frame is not "
                "level, or the camera's mount is wrong."
            )
        if floor > max(len(normals) / 20, ceiling):
            self.grounds = "level surfaces face +z"
        elif on_wheels:
            self.grounds = "the robot stands upright and turns about z"
        return ""

    def _looks_at_a_table(self, cameras: np.ndarray) -> bool:
        """A level camera that faces -z in a world with y up looks the same.

        But that one sees further, and its rows do not stay square to z as it turns.
        """
        near = not self._ranges_m or np.median(self._ranges_m) < ARMS_LENGTH_M
        rows = cameras[:, :3, 0]
        circles = rows[:, :2].std(axis=0).max() > 2 * max(np.abs(rows[:, 2]).mean(), SQUARE / 2)
        return bool((near or circles) and np.mean(cameras[:, 2, 2] < -UPRIGHT) > 0.5)


def flat_normals(view: View, most: int) -> np.ndarray:
    """Up to `most` unit normals [N, 3] of flat patches, in the camera's frame and facing it."""
    points = view.points()[::3, ::3]
    across, down = np.diff(points, axis=1), np.diff(points, axis=0)
    # A patch is flat if its two triangles face the same way.
    upper = _unit(np.cross(down[:, :-1], across[:-1]))
    lower = _unit(np.cross(down[:, 1:], across[1:]))
    known = points[..., 2] > 0
    whole = known[:-1, :-1] & known[1:, 1:] & known[:-1, 1:] & known[1:, :-1]
    normals = _unit(upper + lower)[whole & ((upper * lower).sum(-1) > np.cos(SQUARE))]
    return normals[:: len(normals) // most + 1]


def _tilt_of_surfaces_deg(normals: np.ndarray) -> float:
    """The angle from +Z of the direction that floors and walls are square to, if that is clear."""
    normals = normals[:: len(normals) // 2000 + 1]
    candidates = normals[normals[:, 2] > np.sqrt(0.5)]
    if len(normals) < 4 * NORMALS or not len(candidates):
        return 0.0
    candidates = np.vstack([(0, 0, 1), candidates[:: len(candidates) // 48 + 1]])
    along = np.abs(candidates @ normals.T)
    level, plumb = (along > np.cos(SQUARE)).mean(axis=1), (along < np.sin(SQUARE)).mean(axis=1)
    best = np.argmax(level + plumb)
    # A slope alone may be a hill, or a lid: walls must lean with it, and little else be level.
    clear = min(level[best], plumb[best]) > 0.1 and level[best] > 4 * level[0]
    if clear and level[best] + plumb[best] > 0.5 and plumb[best] > plumb[0] + 0.05:
        return float(np.degrees(np.arccos(candidates[best, 2])))
    return 0.0


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


def _named(direction: np.ndarray) -> str:
    axis = int(np.abs(direction[:2]).argmax())
    return "-+"[int(direction[axis] > 0)] + "xy"[axis]
