"""Estimates what is constant about a camera: its clock, its mount, its lens and its shutter.

Each stretch of keyframes is bundle-adjusted. With its points and the noise of its poses taken out,
it leaves a quadratic cost in the constants, and these add up over the run.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import stdtrit

from objectsplat_ros.calibration.trajectory import Trajectory
from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.depth.adjustment import GOOD_NOISE
from objectsplat_ros.depth.bundle import OUTLIER_PX, Bundle
from objectsplat_ros.depth.tracks import Corners
from objectsplat_ros.sensors.messages import SECOND_NS

# The constants: seconds, a rotation vector in the camera's frame, and the terms of `lens`.
OFFSET, MOUNT, LENS, READOUT, COUNT = 0, slice(1, 4), slice(4, 9), 8, 9
PRIOR = np.array([0.05, 0.03, 0.03, 0.03, 0.02, 0.05, 0.02, 0.02, 0.03])  # standard deviations
CONFIDENCE = 0.99865  # three standard deviations, once the noise is well known
# Poses jitter in turn and shift, and drift in both from keyframe to keyframe.
FIRST_NOISE = np.append(GOOD_NOISE, GOOD_NOISE / 10)
TOLERANCES = (4, 2, 1, 1, 1)  # of each step, in OUTLIER_PX


@dataclass(frozen=True)
class Fit:
    """Sums over stretches, which start at the prior."""

    information: np.ndarray = field(default_factory=lambda: np.diag(PRIOR**-2))
    pull: np.ndarray = field(default_factory=lambda: np.zeros(COUNT))  # that times the best values
    squares: np.ndarray = field(default_factory=lambda: FIRST_NOISE**2)  # of each kind of noise
    freedom: np.ndarray = field(default_factory=lambda: np.ones(4))  # values that images determine

    @property
    def noise(self) -> np.ndarray:
        """The standard deviation of each kind, by MacKay's rule."""
        return np.sqrt(self.squares / self.freedom)

    def constants(self) -> np.ndarray:
        """Those that may as well be zero are, so that a right calibration is left exactly alone."""
        values, kept = np.zeros(COUNT), np.arange(COUNT)
        while len(kept):
            best, scores = self._solve(kept)
            if scores.min() >= 1:
                values[kept] = best
                break
            kept = np.delete(kept, scores.argmin())
        return values

    def certain(self) -> np.ndarray:
        """Those that no error in the others could account for."""
        best, scores = self._solve(np.arange(COUNT))
        return best * (scores >= 1)

    def _solve(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best values of some constants, and their sizes over what chance could give."""
        covariance = np.linalg.inv(self.information[np.ix_(free, free)])
        best, students_t = covariance @ self.pull[free], stdtrit(self.freedom.sum(), CONFIDENCE)
        return best, np.abs(best) / (students_t * np.sqrt(np.diag(covariance)))


def mount_error(constants: np.ndarray) -> np.ndarray:
    """The real camera's pose in the given one's frame."""
    return rigid.from_parts(np.zeros(3), Rotation.from_rotvec(constants[MOUNT]).as_quat())


def locate(
    trajectory: Trajectory, stamp_ns: int, constants: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The real camera's pose and velocity when it took the image with this stamp."""
    pose, velocity = trajectory.at(stamp_ns + round(constants[OFFSET] * SECOND_NS))
    return pose @ mount_error(constants), velocity


def with_stretch(
    past: Fit,
    camera: Pinhole,
    trajectory: Trajectory,
    corners: dict[int, Corners],
    guess: np.ndarray,
) -> Fit:
    """The sums with one more stretch, whose corners are given by stamp."""
    places = [locate(trajectory, stamp_ns, guess) for stamp_ns in corners]
    given, velocities = map(np.array, zip(*places, strict=True))
    sweeps = velocities[:, :3] * camera.fy / camera.height
    bundle = Bundle(camera, given, list(corners.values()), guess[LENS], sweeps)
    if not bundle.is_solvable:
        return past
    # How the bundle's unknowns follow from the constants.
    effect = np.vstack([_effect_on_poses(given, velocities), np.eye(COUNT)[LENS]])
    size, shapes, fit = 6 * len(given), _noise_shapes(len(given)), past
    for tolerance in TOLERANCES:
        normal, force = bundle.normal_equations(tolerance * OUTLIER_PX)
        variances, coupling = fit.noise**2, normal[:size] @ effect
        precision = np.linalg.inv(np.tensordot(variances, shapes, 1))
        covariance = np.linalg.inv(normal[:size, :size] + precision)
        own = effect.T @ normal @ effect - coupling.T @ covariance @ coupling
        pull = past.pull + own @ guess + force @ effect - force[:size] @ covariance @ coupling
        change = np.linalg.solve(past.information + own, pull) - guess
        noise = covariance @ (force[:size] - coupling @ change)
        bundle.move_to(effect @ change + np.pad(noise, (0, len(effect) - size)))

        # What the constants may have taken up of the noise is not determined either.
        shared = covariance @ coupling
        covariance += shared @ np.linalg.solve(past.information + own, shared.T)
        weighted, determined = precision @ noise, precision - precision @ covariance @ precision
        squares = past.squares + variances**2 * (shapes @ weighted @ weighted)
        freedom = past.freedom + variances * np.tensordot(shapes, determined)
        fit = Fit(past.information + own, pull, squares, freedom)
    return fit


def _effect_on_poses(poses: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    """[6 N, COUNT], less what moves all poses as one body, which images cannot tell."""
    effect = np.zeros((len(poses), 6, COUNT))
    effect[..., OFFSET], effect[:, :3, MOUNT] = velocities, poses[:, :3, :3]
    as_one = np.tile(np.eye(6), (len(poses), 1, 1))
    as_one[:, 3:, :3] = np.cross((poses[:, :3, 3] - poses[0, :3, 3])[:, None], np.eye(3))
    stacked, basis = effect.reshape(-1, COUNT), np.linalg.qr(as_one.reshape(-1, 6))[0]
    return stacked - basis @ (basis.T @ stacked)


def _noise_shapes(poses: int) -> np.ndarray:
    """[4, 6 N, 6 N] the covariance of the poses under each kind of noise, at unit variance."""
    jitter, drift = np.eye(poses), np.minimum.outer(np.arange(poses), np.arange(poses))
    turn, shift = (np.diag(np.repeat(each, 3)) for each in np.eye(2))
    return np.array([np.kron(time, axes) for time in (jitter, drift) for axes in (turn, shift)])
