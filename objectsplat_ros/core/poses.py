"""Arithmetic on stacks of camera poses [N, 4, 4], for placing keyframes and closing loops."""

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from objectsplat_ros.core.frames import Route

CLOSE_IN_TIME_S = 0.15  # a pose interpolated this near to samples is good to a centimetre or two


def gap_m(first: np.ndarray, second: np.ndarray, lever_m: float) -> np.ndarray:
    """How far a change of pose can move a surface that is `lever_m` from the camera."""
    difference = first - second
    turn = np.linalg.norm(difference[..., :3, :3], axis=(-2, -1)) / np.sqrt(2)
    return np.linalg.norm(difference[..., :3, 3], axis=-1) + lever_m * turn


def mean_pose(poses: np.ndarray) -> np.ndarray:
    """For poses that differ little in rotation."""
    mean = poses.mean(axis=0)
    left, _, right = np.linalg.svd(mean[:3, :3])
    mean[:3, :3] = left @ right
    return mean


def mean_correction(poses: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The one rigid motion that takes the poses to their targets on average."""
    correction = mean_pose(targets @ np.linalg.inv(poses))
    centre, target_centre = poses[:, :3, 3].mean(axis=0), targets[:, :3, 3].mean(axis=0)
    correction[:3, 3] = target_centre - correction[:3, :3] @ centre
    return correction


def spread(poses: np.ndarray, shares: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Bend a route so that its last pose becomes `end`, undoing an error that grew by `shares`.

    Each step turns with its share of the heading error, as it did while the odometry drifted.
    """
    turn = Rotation.from_matrix(end[:3, :3] @ poses[-1, :3, :3].T).as_rotvec()
    turns = Rotation.from_rotvec(shares[:, None] * turn).as_matrix()
    steps = np.diff(poses[:, :3, 3], axis=0, prepend=poses[:1, :3, 3])
    positions = poses[0, :3, 3] + np.einsum("nij,nj->ni", turns, steps).cumsum(axis=0)
    bent = poses.copy()
    bent[:, :3, :3] = turns @ poses[:, :3, :3]
    bent[:, :3, 3] = positions + shares[:, None] * (end[:3, 3] - positions[-1])
    return bent


def along_route(stamps_ns: np.ndarray, poses: np.ndarray, route: Route) -> np.ndarray:
    """The poses as a corrected route has them; their stamps increase and lie within its span.

    The route may be sparser than the poses, so it is the correction that is interpolated: it
    varies slowly, where the motion does not.
    """
    ours, theirs = ((stamps - stamps_ns[0]) / 1e9 for stamps in (stamps_ns, route.stamps_ns))
    times = np.union1d(ours, theirs[(theirs >= ours[0]) & (theirs <= ours[-1])])
    uncertainty = _uncertainty(ours, times) + _uncertainty(theirs, times)
    at_samples = (uncertainty[np.isin(times, samples)] for samples in (ours, theirs))
    usual = min(np.median(values) for values in at_samples if len(values))
    times = times[uncertainty <= max(CLOSE_IN_TIME_S**2, 2 * usual)]
    before, after = _sample(ours, poses, times), _sample(theirs, route.map_from_camera, times)
    corrections = after @ np.linalg.inv(before)
    # Blending the two corrected poses does not depend on where the frame's origin is.
    lower = (np.searchsorted(times, ours, "right") - 1).clip(0)
    upper = (lower + 1).clip(max=len(times) - 1)
    share = ((ours - times[lower]) / np.maximum(times[upper] - times[lower], 1e-9)).clip(0, 1)
    share = share[:, None, None]
    blend = ((1 - share) * corrections[lower] + share * corrections[upper]) @ poses
    blend[:, :3, :3] = Rotation.from_matrix(blend[:, :3, :3]).as_matrix()
    blend[:, 3] = 0, 0, 0, 1
    return blend


def _uncertainty(samples: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The error of interpolating between samples, for each unit of acceleration."""
    after = np.searchsorted(samples, times).clip(max=len(samples) - 1)
    return (samples[after] - times) * (times - samples[(after - 1).clip(0)])


def _sample(samples: np.ndarray, poses: np.ndarray, times: np.ndarray) -> np.ndarray:
    result = np.repeat(poses[:1], len(times), axis=0)
    if len(samples) > 1:
        result[:, :3, :3] = Slerp(samples, Rotation.from_matrix(poses[:, :3, :3]))(
            times
        ).as_matrix()
        for axis in range(3):
            result[:, axis, 3] = np.interp(times, samples, poses[:, axis, 3])
    return result
