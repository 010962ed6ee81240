"""Rigid transforms as 4x4 float64 matrices, named `target_from_source`."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation


def from_parts(translation: ArrayLike, quaternion_xyzw: ArrayLike) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_quat(quaternion_xyzw).as_matrix()
    pose[:3, 3] = translation
    return pose


def quaternion_xyzw(pose: np.ndarray) -> np.ndarray:
    return Rotation.from_matrix(pose[:3, :3]).as_quat()


def invert(pose: np.ndarray) -> np.ndarray:
    inverse = np.eye(4)
    inverse[:3, :3] = pose[:3, :3].T
    inverse[:3, 3] = -pose[:3, :3].T @ pose[:3, 3]
    return inverse


def apply(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ pose[:3, :3].T + pose[:3, 3]


def separation(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Metres and radians between two poses."""
    cosine = (np.sum(first[:3, :3] * second[:3, :3]) - 1) / 2
    distance = np.linalg.norm(first[:3, 3] - second[:3, 3])
    return float(distance), float(np.arccos(np.clip(cosine, -1, 1)))


def interpolate(start: np.ndarray, end: np.ndarray, share: float) -> np.ndarray:
    """Linear in translation and spherical in rotation, as tf2 does it."""
    turn = Rotation.from_matrix(start[:3, :3].T @ end[:3, :3]).as_rotvec()
    pose = np.eye(4)
    pose[:3, :3] = start[:3, :3] @ Rotation.from_rotvec(turn * share).as_matrix()
    pose[:3, 3] = start[:3, 3] + share * (end[:3, 3] - start[:3, 3])
    return pose
