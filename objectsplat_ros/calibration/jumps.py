"""Tells a wild pose, which costs its own frame, from a jump that lasts."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from objectsplat_ros.calibration.odometry import likely_motion
from objectsplat_ros.calibration.pair import Agreement, Pair
from objectsplat_ros.calibration.shot import Jump, Shot
from objectsplat_ros.core import rigid
from objectsplat_ros.sensors.messages import SECOND_NS, Unusable
from objectsplat_ros.sensors.poses import is_odometry
from objectsplat_ros.settings.tree import Settings

LEAP_KEYFRAMES = 4  # a leap is this many keyframe spacings long, at the least
LEAP_STRIDES = 1.5  # and this many of the recent steps
LASTING = 3  # keyframes that go on from a leap before it is believed
MAX_HELD = 12  # between slow poses, many images are interpolated with one wild pose
WALK_M_S, MAX_SPEED_M_S = 1.0, 10.0
STILL_DEG, SWERVE_DEG, SPIN_DEG = 0.3, 5.0, 30.0
FLICK_DEG_S = 90.0  # no robot turns away and straight back this fast
RECEDES = 3  # the scene is not this many times as far away one keyframe later
MAX_LINK_M = 1e7  # a longer jump cannot be undone to the millimetre
OUTAGE_S = 3.0  # time enough for odometry to have restarted unseen

Drop = Callable[[Unusable], None]


class JumpFilter:
    """A keyframe that follows on from the last passes at once. Any other waits for the next few."""

    def __init__(self, settings: Settings, drop: Drop) -> None:
        self.held: list[Shot] = []
        self._drop = drop
        self._spacing_m = settings.map.keyframe_distance_m
        self._least_leap_m = LEAP_KEYFRAMES * self._spacing_m
        self._odom_frame = settings.input.odom_frame
        self._last: Shot | None = None
        self._paces: deque[np.ndarray] = deque(maxlen=8)

    def release(self, final: bool = False) -> list[Shot]:
        """Those that are decided, each with its step. With `final`, no more will come."""
        passed = []
        while self.held:
            waits = not (final or self._has_settled() or len(self.held) >= MAX_HELD)
            if self._follows_on():
                passed.append(self._pass())
            elif count := self._wild_count(waits):
                for shot in self.held[:count]:
                    self._drop(_wild(shot, self._last or self.held[count]))
                del self.held[:count]
            elif waits:
                break
            else:
                self.held[0].jump = self._jump()
                passed.append(self._pass())
        return passed

    def release_lone_first(self) -> list[Shot]:
        """A camera that stands still is mapped, though nothing has confirmed its pose."""
        return [self._pass()] if self._last is None and len(self.held) == 1 else []

    def _pass(self) -> Shot:
        shot = self.held.pop(0)
        if self._last:
            shot.step = shot.after(self._last)
            self._paces.append(_pace(self._last, shot))
        self._last = shot
        return shot

    def _usual_pace(self) -> np.ndarray:
        """Metres and m/s that two recent steps have reached, as one alone may be a jump."""
        past = np.sort([np.zeros(2), np.zeros(2), *self._paces], axis=0)[-2]
        newest = [_pace(*step) for step in pairwise(self.held[-LASTING:])]
        if len(newest) < 2:
            return past
        coming = np.min(newest, axis=0)
        # Images between slow poses share a wild one, and then leap evenly too.
        starts_fast = len(self._paces) < 2 and all(
            later.after(earlier).explains_flow for earlier, later in pairwise(self.held[-LASTING:])
        )
        return np.maximum(past, coming) if starts_fast or coming[1] <= MAX_SPEED_M_S else past

    def _leap_m(self) -> float:
        return max(self._least_leap_m, LEAP_STRIDES * float(self._usual_pace()[0]))

    def _leaps(self, earlier: Shot, later: Shot) -> np.ndarray:
        """[2] in the odom frame and in the map frame."""
        return _apart_m(earlier, later) > self._leap_m()

    def _follows_on(self) -> bool:
        if self._last is None:
            return len(self.held) > 1 and self._is_smooth(*self.held[:2])
        return self._is_smooth(self._last, self.held[0])

    def _is_smooth(self, earlier: Shot, later: Shot) -> bool:
        agreement = later.after(earlier).agreement
        spun = agreement is not Agreement.AGREES and _turn_deg(earlier, later) > SPIN_DEG
        suspect = spun or agreement is Agreement.DISAGREES
        return not suspect and not self._leaps(earlier, later).any()

    def _has_settled(self) -> bool:
        newest = self.held[-LASTING:]
        return len(newest) == LASTING and not any(self._leaps(*s).any() for s in pairwise(newest))

    def _wild_count(self, waits: bool) -> int:
        """How many of the waiting keyframes, from the first on, have wild poses."""
        (first, *others), last = self.held, self._last
        if last is None:
            if waits or not others or not all(self._is_smooth(*s) for s in pairwise(others[:2])):
                return 0
            far = _apart_m(first, others[0]).max() > self._least_leap_m
            beside = others[1].after(others[0]) if others[1:] else None
            return int(far and self._is_false(first, others[0], beside))
        for count, back in enumerate(others, 1):
            if self._is_detour(last, self.held[:count], back):
                return count
        if self._has_settled() and self._is_smooth(*others[:2]):
            return int(self._is_midway(last, first, others[0]))
        if waits or others:
            return 0
        # Nothing will confirm the last pose of a recording.
        return int(self._leaps(last, first)[0] and self._is_false(last, first))

    def _is_midway(self, start: Shot, shot: Shot, end: Shot) -> bool:
        """An image that is taken during a jump gets a pose from part of the way."""
        hops = (start, shot), (shot, end)
        if any(self._is_smooth(a, b) or b.after(a).is_measured for a, b in hops):
            return False
        large = self._leaps(start, end).any() or _turn_deg(start, end) > SPIN_DEG
        return bool(large and self._is_false(start, end) and self._is_false(start, shot))

    def _is_detour(self, start: Shot, away: Sequence[Shot], back: Shot) -> bool:
        leap_m = self._leap_m()
        if _apart_m(start, back).max() > (len(away) + 1) * max(leap_m, 2 * self._least_leap_m):
            return False
        sides = away[0].after(start), back.after(away[-1])
        agreeing = [side for side in sides if side.agreement is Agreement.AGREES]
        suspect = any(side.agreement is Agreement.DISAGREES for side in sides)
        off_odom_m, off_map_m = np.min([_off_course_m(start, shot, back) for shot in away], axis=0)
        off_deg = min(_off_course_deg(start, shot, back) for shot in away)
        # Someone who steps in front of the camera makes images disagree too, with a steady pose.
        strays = off_odom_m > self._spacing_m or off_deg > SWERVE_DEG
        if suspect and strays and not agreeing and back.after(start).agreement is Agreement.AGREES:
            return True
        flicks = off_deg > max(SPIN_DEG, FLICK_DEG_S * _seconds(start, back) / 2)
        if len(away) == 1 and not agreeing and flicks:
            return True
        limit_m = max(self._least_leap_m, 0.8 * leap_m, 0.6 * _apart_m(start, back)[0])
        if off_map_m > off_odom_m + limit_m:
            return True  # of the localiser
        if any(side.is_measured for side in sides):
            return False
        if len(away) > 1 and not self._is_false(start, away[0]):
            return False
        return bool(off_odom_m > limit_m * (2 if len(agreeing) == 2 else 1))

    def _is_false(self, earlier: Shot, later: Shot, beside: Pair | None = None) -> bool:
        """Whether a leap is more than a gap between keyframes. `beside` is a step next to it."""
        step, beside = later.after(earlier), beside or (None if earlier.jump else earlier.step)
        in_odom_m, in_map_m = _apart_m(earlier, later)
        if step.agreement is Agreement.DISAGREES or in_map_m > in_odom_m + self._least_leap_m:
            return True
        if step.is_measured:
            return False
        seconds, speed_m_s = _seconds(earlier, later), self._usual_pace()[1]
        if step.agreement is Agreement.AGREES:
            if np.median(step.matches.flow_deg()) < STILL_DEG:
                return True
            # Without depth any length of step agrees, but a false one puts the scene far away.
            if beside and self._measures_range(beside):
                hurries = in_odom_m > 2 * speed_m_s * seconds
                return bool(hurries and RECEDES * step.nearness < beside.nearness)
        return bool(in_odom_m > self._least_leap_m + max(WALK_M_S, 2 * speed_m_s) * seconds)

    def _measures_range(self, step: Pair) -> bool:
        """Whether a step triangulates the scene, and much the same one as its neighbours."""
        baseline_m, turn = rigid.separation(step.second_from_first, np.eye(4))
        return (
            step.explains_flow
            and baseline_m > self._spacing_m / 2
            and np.degrees(turn) < SPIN_DEG / 2
        )

    def _jump(self) -> Jump | None:
        """None where the localiser jumps or makes up for it, and for a short gap in keyframes."""
        last, shot = self._last, self.held[0]
        if last is None or (step := shot.after(last)).is_measured:
            return None
        distance_m = _apart_m(last, shot)[1]
        turn_deg = _turn_deg(last, shot)
        breaks = step.agreement is Agreement.DISAGREES and all(
            later.after(shot).agreement is Agreement.AGREES for later in self.held[1:2]
        )
        home_m, home_rad = rigid.separation(shot.odom_from_base, np.eye(4))
        unturned = np.degrees(home_rad) < SPIN_DEG or shot.frame.base_from_camera is None
        at_home = home_m < self._leap_m() and unturned
        strays = distance_m > self._least_leap_m / 2 or turn_deg > SPIN_DEG / 2
        spun = breaks and (turn_deg > SPIN_DEG or (at_home and strays))
        if not (spun or self._leaps(last, shot).all()):
            return None
        in_odometry = is_odometry(shot.frame.map_frame, self._odom_frame)
        is_false = self._is_false(last, shot)
        link = self._link(last, shot) if is_false else None
        if not (spun or in_odometry) and distance_m < 3 * self._least_leap_m:
            return Jump(earlier_from_later=link)  # as SLAM closes a loop
        text = (
            f"The pose in '{shot.frame.map_frame}' jumps {distance_m:.3g} m and {turn_deg:.0f} "
            f"degrees at {_time(shot)}"
        )
        if at_home and (is_false or not step.explains_flow):
            return Jump(f"{text}, to the origin: odometry has been reset.", to_origin=True)
        if is_false:
            return Jump(f"{text}, more than the camera has moved.", earlier_from_later=link)
        return Jump() if _seconds(last, shot) > OUTAGE_S else None

    def _link(self, last: Shot, shot: Shot) -> np.ndarray | None:
        seconds = _seconds(last, shot)
        if not last.step or seconds > OUTAGE_S or _apart_m(last, shot).max() > MAX_LINK_M:
            return None
        heading = last.step.second_from_first[:3, 3]
        shift = heading / (last.step.baseline_m + 1e-9) * self._usual_pace()[1] * seconds
        motion = likely_motion(shot.after(last).matches, shot.view.camera.fx, shift)
        if motion is None:
            return None
        return last.frame.odom_from_camera @ rigid.invert(shot.frame.odom_from_camera @ motion)


def _wild(shot: Shot, neighbour: Shot) -> Unusable:
    return Unusable(
        "wild_pose",
        f"The pose at {_time(shot)} is {_apart_m(neighbour, shot).max():.3g} m and "
        f"{_turn_deg(neighbour, shot):.0f} degrees from those around it, so its image is left "
        "out. Check the source of the poses.",
    )


def _apart_m(first: Shot, second: Shot) -> np.ndarray:
    return np.linalg.norm(first.positions - second.positions, axis=1)


def _turn_deg(first: Shot, second: Shot) -> float:
    _, angle = rigid.separation(first.frame.map_from_camera, second.frame.map_from_camera)
    return float(np.degrees(angle))


def _pace(earlier: Shot, later: Shot) -> np.ndarray:
    """A step's metres, and metres a second."""
    return _apart_m(earlier, later)[0] / np.array([1, _seconds(earlier, later)])


def _off_course_m(start: Shot, shot: Shot, end: Shot) -> np.ndarray:
    """[2] distances from the straight way between two others."""
    way, offset = end.positions - start.positions, shot.positions - start.positions
    share = ((offset * way).sum(1) / ((way**2).sum(1) + 1e-12)).clip(0, 1)
    return np.linalg.norm(offset - share[:, None] * way, axis=1)


def _off_course_deg(start: Shot, shot: Shot, end: Shot) -> float:
    """How far it is turned out of the shortest turn between two others, at the least."""
    return (_turn_deg(start, shot) + _turn_deg(shot, end) - _turn_deg(start, end)) / 2


def _seconds(earlier: Shot, later: Shot) -> float:
    return max(later.frame.stamp_ns - earlier.frame.stamp_ns, 1) / SECOND_NS


def _time(shot: Shot) -> str:
    return f"stamp {shot.frame.stamp_ns / SECOND_NS:.2f}"
