"""Bundle adjustment of a few keyframes, with the given poses and focal length as a prior.

A tenth of a degree between two poses, or 1% in the focal length, moves depth by centimetres.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.depth.bundle import Bundle
from objectsplat_ros.depth.tracks import Corners, CornerTracker

# Radians and metres. Rough poses get no more slack, as depth is fused at the given ones.
GOOD_NOISE = np.array([np.radians(0.1), 0.002])
ZOOM_SIGMA = 0.005  # for one window; what holds over the run is corrected before it gets here
STEPS = 3
ADJUSTED = 14  # newest keyframes, whose poses are fitted to their corners


class PoseAdjuster:
    """Works on the host, on the keyframes of one run and one lens."""

    def __init__(self) -> None:
        self._tracker, self._zoom = CornerTracker(), 1.0
        self.shake = 0.5  # how far the corners last moved the poses, over GOOD_NOISE
        self._given: deque[np.ndarray] = deque(maxlen=ADJUSTED)
        self._corners: deque[Corners] = deque(maxlen=ADJUSTED)

    def add(
        self, camera: Pinhole, grey: np.ndarray, usable: np.ndarray, odom_from_camera: np.ndarray
    ) -> np.ndarray:
        """The adjusted poses [N, 4, 4] of the newest keyframes, this one last."""
        self._corners.append(self._tracker.track(camera, grey, usable, odom_from_camera))
        self._given.append(odom_from_camera)
        given = np.stack(self._given)
        poses, self._zoom = adjust(camera, given, self._corners)
        if poses is not given:
            moves = poses - given
            turns_rad = np.linalg.norm(moves[:, :3, :3], axis=(1, 2)) / np.sqrt(2)
            shifts_m = np.linalg.norm(moves[:, :3, 3], axis=1)
            self.shake = float((np.column_stack([turns_rad, shifts_m]) / GOOD_NOISE).mean())
        return poses

    def lens(self, camera: Pinhole) -> Pinhole:
        return replace(camera, fx=camera.fx * self._zoom, fy=camera.fy * self._zoom)


def adjust(
    camera: Pinhole, given: np.ndarray, corners: Sequence[Corners]
) -> tuple[np.ndarray, float]:
    """Poses [N, 4, 4] and a factor for the focal length that fit the corners better."""
    bundle = Bundle(camera, given, corners, lens=np.zeros(1))
    if not bundle.is_solvable:
        return given, 1.0
    prior = np.diag(np.append(np.tile(np.repeat(GOOD_NOISE, 3), len(given)), ZOOM_SIGMA) ** -2)
    for _ in range(STEPS):
        normal, force = bundle.normal_equations()
        bundle.move_to(np.linalg.solve(normal + prior, force))
    return bundle.poses, float(1 + bundle.change[-1])
