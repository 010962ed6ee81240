"""Recent steps of the camera as arrays, so that a guess at a fault can be tried on all at once."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from objectsplat_ros.calibration.pair import MIN_MATCHES, Agreement, Matches
from objectsplat_ros.calibration.shot import Shot
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.sensors.messages import SECOND_NS

SPAN = 3  # keyframes
SAMPLE = 40  # matches that are kept of a step
NOISE_DEG = 0.15  # of a corner's position
CLEAR_DEG = 0.5  # an error that good poses and a good calibration stay under


@dataclass(frozen=True)
class Step:
    stamps_ns: tuple[int, int]
    odom_from_camera: np.ndarray  # [2, 4, 4] before and after
    base_from_camera: np.ndarray
    matches: Matches

    @classmethod
    def between(cls, earlier: Shot, later: Shot) -> "Step":
        found = later.after(earlier).matches
        sample = np.linspace(0, len(found) - 1, SAMPLE).astype(int)
        mount = later.frame.base_from_camera
        return cls(
            (earlier.frame.stamp_ns, later.frame.stamp_ns),
            np.stack([earlier.frame.odom_from_camera, later.frame.odom_from_camera]),
            np.eye(4) if mount is None else mount,
            Matches(found.before[sample], found.after[sample], found.depth_m[sample]),
        )

    @cached_property
    def error_deg(self) -> float:
        return float(np.median(self.matches.errors_deg(_motions(self.odom_from_camera[None])[0])))

    @property
    def is_frozen(self) -> bool:
        """Whether the images move and the pose is the very same."""
        return np.ptp(self.odom_from_camera, axis=0).max() < 1e-6 and self.error_deg > CLEAR_DEG


class Spans:
    """Steps over a few keyframes, as a fault's effect grows with motion and noise does not."""

    def __init__(self) -> None:
        self._earlier: deque[Shot] = deque(maxlen=SPAN)

    def step_to(self, shot: Shot) -> Step | None:
        """None where too few corners match."""
        earlier, step = self._earlier, None
        if shot.step and earlier:
            # One bad pose is not to spoil several steps.
            unbroken = shot.step.agreement is not Agreement.DISAGREES and not shot.jump
            if unbroken and len(shot.after(earlier[0]).matches) >= SAMPLE:
                step = Step.between(earlier[0], shot)
            elif len(shot.step.matches) >= MIN_MATCHES:
                step = Step.between(earlier[-1], shot)
            if not unbroken:
                earlier.clear()
        else:
            earlier.clear()
        earlier.append(shot)
        return step


class Steps:
    """Each `if_` method gives the errors [steps, SAMPLE] in degrees, were its guess right."""

    def __init__(self, steps: Sequence[Step], camera: Pinhole) -> None:
        self.camera = camera
        stamps_ns = np.array([step.stamps_ns for step in steps])
        self._times_s = (stamps_ns - stamps_ns.min()) / SECOND_NS
        self._poses = np.stack([step.odom_from_camera for step in steps])
        self._mounts = np.stack([step.base_from_camera for step in steps])[:, None]
        columns = zip(*(vars(step.matches).values() for step in steps), strict=True)
        self._matches = Matches(*map(np.stack, columns))
        self._motions = _motions(self._poses)
        self.as_given = self._matches.errors_deg(self._motions)

    def __len__(self) -> int:
        return len(self._poses)

    @property
    def have_depth(self) -> bool:
        return self._matches.have_depth

    def overlap(self, which: np.ndarray) -> bool:
        """Whether these steps share a moment, so that one bad pose could spoil them all."""
        return bool(self._times_s[which, 0].max() < self._times_s[which, 1].min())

    def distances_m(self) -> np.ndarray:
        """To the corners that show parallax, by the poses alone."""
        nearness, _ = self._matches.triangulate(self._motions)
        parallax_deg = self._matches.errors_deg(self._motions * [1, 1, 1, 0])
        shown = (parallax_deg > 2 * np.maximum(self.as_given, CLEAR_DEG)) & (nearness > 0)
        return 1 / nearness[shown]

    def if_travel_times(self, factor: float) -> np.ndarray:
        motions = self._motions.copy()
        motions[:, :3, 3] *= factor
        return self._matches.errors_deg(motions)

    def if_depth_is_wrong(self) -> np.ndarray:
        unmeasured = replace(self._matches, depth_m=np.zeros_like(self._matches.depth_m))
        return unmeasured.errors_deg(self._motions)

    def if_focal_times(self, factor: float) -> np.ndarray:
        return self._if_lens(factor, np.zeros(2))

    def if_matrix_times(self, factor: float) -> np.ndarray:
        """The principal point is scaled too, as when K was made for another resolution."""
        camera = self.camera
        centre = np.array([camera.cx / camera.fx, camera.cy / camera.fy])
        return self._if_lens(factor, centre * (factor - 1))

    def _if_lens(self, zoom: float, offset: np.ndarray) -> np.ndarray:
        before, after = (
            (rays - (*offset, 0)) / (zoom, zoom, 1)
            for rays in (self._matches.before, self._matches.after)
        )
        # In the given camera's degrees, or a longer lens would shrink every error.
        _, errors = replace(self._matches, before=before, after=after).triangulate(self._motions)
        return self._matches.as_degrees(zoom * errors)

    def if_camera_turned(self, turn: np.ndarray) -> np.ndarray:
        """`turn` is a rotation vector, from the camera as TF has it to the real one."""
        given_from_real = np.eye(4)
        given_from_real[:3, :3] = Rotation.from_rotvec(turn).as_matrix()
        return self._matches.errors_deg(given_from_real.T @ self._motions @ given_from_real)

    def if_inverted(self) -> np.ndarray:
        return self._matches.errors_deg(
            _motions(self._mounts @ _inverses(self._poses) @ self._mounts)
        )

    def if_stamps_plus(self, offset_s: float) -> np.ndarray:
        """Poses are interpolated between keyframes. Steps that fall outside them stay as given."""
        known_s, positions, turns = self._track
        times_s = self._times_s + offset_s
        inside = ((times_s >= 0) & (times_s <= known_s[-1])).all(axis=1)
        times_s = times_s.clip(0, known_s[-1]).ravel()
        poses = np.tile(np.eye(4), (len(times_s), 1, 1))
        poses[:, :3, :3] = turns(times_s).as_matrix()
        poses[:, :3, 3] = np.transpose([np.interp(times_s, known_s, axis) for axis in positions.T])
        errors = self._matches.errors_deg(_motions(poses.reshape(-1, 2, 4, 4)))
        return np.where(inside[:, None], errors, self.as_given)

    @cached_property
    def _track(self) -> tuple[np.ndarray, np.ndarray, Slerp]:
        times_s, first = np.unique(self._times_s, return_index=True)
        poses = self._poses.reshape(-1, 4, 4)[first]
        return times_s, poses[:, :3, 3], Slerp(times_s, Rotation.from_matrix(poses[:, :3, :3]))


def typical_deg(errors_deg: np.ndarray) -> float:
    """A geometric mean, which false matches hardly move."""
    return float(np.exp(np.log(errors_deg + NOISE_DEG).mean()))


def clearly_worse(errors_deg: np.ndarray, than_deg: np.ndarray) -> np.ndarray:
    """For each step, whether it tells two guesses apart, in favour of the second."""
    return np.median(errors_deg, axis=1) > np.maximum(2 * np.median(than_deg, axis=1), CLEAR_DEG)


def _inverses(poses: np.ndarray) -> np.ndarray:
    inverses = poses.copy()
    inverses[..., :3, :3] = np.swapaxes(poses[..., :3, :3], -1, -2)
    inverses[..., :3, 3:] = -inverses[..., :3, :3] @ poses[..., :3, 3:]
    return inverses


def _motions(poses: np.ndarray) -> np.ndarray:
    return (_inverses(poses[:, 1]) @ poses[:, 0]).clip(-1e9, 1e9)
