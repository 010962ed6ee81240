"""The motion that matched corners show, whatever the poses say."""

import cv2
import numpy as np

from objectsplat_ros.calibration.pair import MIN_MATCHES, Matches
from objectsplat_ros.core import rigid


def measured_motion(matches: Matches, focal_px: float) -> np.ndarray | None:
    """second_from_first, from the corners that have depth. None if too few fit one."""
    points = _points(matches)
    if len(points) < MIN_MATCHES:
        return None
    pixels, lens = matches.after[matches.depth_m > 0, :2] * focal_px, np.diag([focal_px] * 2 + [1])
    found, turn, shift, fitting = cv2.solvePnPRansac(
        points, pixels, lens, np.zeros(5), reprojectionError=3
    )
    if not found or len(fitting) < max(MIN_MATCHES, len(points) / 3):
        return None
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3:] = cv2.Rodrigues(turn)[0], shift
    return motion


def likely_motion(matches: Matches, focal_px: float, shift: np.ndarray) -> np.ndarray | None:
    """Without depth the images give only the turn, and `shift` is taken for the rest."""
    if (motion := measured_motion(matches, focal_px)) is not None or not matches.coherent(focal_px):
        return motion
    before, after = matches.before[:, :2], matches.after[:, :2]
    essential, _ = cv2.findEssentialMat(before, after, np.eye(3), cv2.RANSAC, 0.99, 1 / focal_px)
    if essential is None:
        return None
    motion = np.eye(4)
    motion[:3, :3] = max(cv2.decomposeEssentialMat(essential[:3])[:2], key=np.trace)
    motion[:3, 3] = shift
    return motion


def offset_m(matches: Matches, motion: np.ndarray, focal_px: float, lever_m: float) -> float | None:
    """How far a motion is from the measured one: at the corners, or at `lever_m` if more."""
    if (measured := measured_motion(matches, focal_px)) is None:
        return None
    offsets_m = np.linalg.norm(rigid.apply(motion - measured, _points(matches)), axis=1)
    return max(float(np.median(offsets_m)), rigid.separation(motion, measured)[1] * lever_m)


def _points(matches: Matches) -> np.ndarray:
    return (matches.before * matches.depth_m[:, None])[matches.depth_m > 0]
