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

GOOD_NOISE = np.array([np.radians(0.1), 0.002])  # radians and metres; no pose is trusted further
ZOOM_SIGMA = 0.005  # for one window; what holds over the run is corrected before it gets here
STEPS = 3
ADJUSTED = 14  # newest keyframes, whose poses are fitted to their corners


class PoseAdjuster:
    """Works on the host, on the keyframes of one run and one lens."""

    def __init__(self) -> None:
        self._tracker, self._zoom = CornerTracker(), 1.0
        self._given: deque[np.ndarray] = deque(maxlen=ADJUSTED)
        self._corners: deque[Corners] = deque(maxlen=ADJUSTED)
        self._noise_sums: deque[np.ndarray] = deque(maxlen=ADJUSTED)

    @property
    def noise(self) -> np.ndarray:
        """The given poses' standard deviation about and along each axis, by MacKay's rule."""
        squares, freedom = np.sum([(GOOD_NOISE**2, np.ones(2)), *self._noise_sums], axis=0)
        return np.maximum(np.sqrt(squares / freedom), GOOD_NOISE)

    def add(
        self, camera: Pinhole, grey: np.ndarray, usable: np.ndarray, odom_from_camera: np.ndarray
    ) -> np.ndarray:
        """The adjusted poses [N, 4, 4] of the newest keyframes, this one last."""
        self._corners.append(self._tracker.track(camera, grey, usable, odom_from_camera))
        self._given.append(odom_from_camera)
        poses, self._zoom, sums = adjust(camera, np.stack(self._given), self._corners, self.noise)
        self._noise_sums.append(sums)
        return poses

    def lens(self, camera: Pinhole) -> Pinhole:
        return replace(camera, fx=camera.fx * self._zoom, fy=camera.fy * self._zoom)


def adjust(
    camera: Pinhole, given: np.ndarray, corners: Sequence[Corners], noise: np.ndarray = GOOD_NOISE
) -> tuple[np.ndarray, float, np.ndarray]:
    """Poses [N, 4, 4] and a factor for the focal length that fit the corners better.

    Last come the squares of the turns and shifts, over how many the corners determine, as [2, 2].
    """
    bundle = Bundle(camera, given, corners, lens=np.zeros(1))
    if not bundle.is_solvable:
        return given, 1.0, np.zeros((2, 2))
    kind = np.arange(6 * len(given)) // 3 % 2
    prior = np.append(noise[kind], ZOOM_SIGMA) ** -2
    for _ in range(STEPS):
        normal, force = bundle.normal_equations()
        normal += np.diag(prior)
        bundle.move_to(np.linalg.solve(normal, force))
    determined = 1 - prior * np.diag(np.linalg.inv(normal))
    sums = np.array([np.bincount(kind, each[:-1]) for each in (bundle.change**2, determined)])
    return bundle.poses, float(1 + bundle.change[-1]), sums
