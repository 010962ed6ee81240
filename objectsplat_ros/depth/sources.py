"""Which keyframes to match a keyframe with."""

import numpy as np

from objectsplat_ros.core.camera import Pinhole

BEST_ANGLE_RAD = np.radians(9)
LEAST_ANGLE_RAD = np.radians(0.7)  # below this, pose noise outweighs the parallax


def choose_sources(
    camera: Pinhole, sources_from_reference: np.ndarray, typical_depth_m: float, count: int
) -> list[int]:
    """Indices of up to `count` of the poses [N, 4, 4] that together triangulate the whole view."""
    rays = camera.resized(8, 6).rays().reshape(-1, 3)
    points = np.vstack([rays * typical_depth_m * factor for factor in (0.7, 1.2, 2.2)])
    turns, shifts = sources_from_reference[:, :3, :3], sources_from_reference[:, None, :3, 3]
    in_source = points @ turns.transpose(0, 2, 1) + shifts
    seen = camera.project(in_source.reshape(-1, 3))[2].reshape(-1, len(points))
    centres = -(shifts @ turns)
    sight = points - centres
    cosine = (sight * points).sum(2) / np.linalg.norm(sight, axis=2)
    angle = np.arccos(np.clip(cosine / np.linalg.norm(points, axis=1), -1, 1))
    ratio = angle / BEST_ANGLE_RAD
    worth = seen * (angle > LEAST_ANGLE_RAD) * 2 * ratio / (1 + ratio**2) * np.exp(-angle)
    # A second view from the same spot repeats the first one's ambiguities.
    apart = np.linalg.norm(centres - centres[:, 0], axis=2) / typical_depth_m
    return greedy_cover(worth, count, np.exp(-((apart / 0.04) ** 2)))


def greedy_cover(worth: np.ndarray, count: int, likeness: np.ndarray | None = None) -> list[int]:
    """Up to `count` views, each the one that adds most. `worth` is [views, points], from 0 to 1."""
    chosen: list[int] = []
    need, novelty = np.ones(worth.shape[1]), np.ones(len(worth))
    while len(chosen) < min(count, len(worth)):
        gain = worth @ need * novelty
        best = int(gain.argmax())
        if gain[best] <= 1e-3:
            break
        chosen.append(best)
        need *= 1 - 0.6 * worth[best]
        if likeness is not None:
            novelty *= 1 - 0.6 * likeness[best]
        novelty[best] = 0
    return chosen
