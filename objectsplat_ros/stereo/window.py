"""Causal stereo: each keyframe is matched with recent ones and a few that follow it."""

from collections import deque
from dataclasses import astuple

import cv2
import numpy as np

from objectsplat_ros.atlas.keyframe import Keyframe
from objectsplat_ros.settings.reconstruction import StereoSettings
from objectsplat_ros.stereo.confirmation import Guess, doubled, expected_error_m
from objectsplat_ros.stereo.flattening import Flattener
from objectsplat_ros.stereo.matching import Match, grey_of, match
from objectsplat_ros.stereo.sources import choose_sources

HISTORY = 48  # a full turn on the spot, so that the views from before it are still there
WITNESSES = 8  # earlier depth images that may confirm a new one
FIRST_DEPTH_M = 1.5
NEAR_LIMITS_M = (0.05, 20.0)
MIN_DISTINCT = 0.005  # with a smaller share of the image matched, all depth would be invented


class Stereo:
    def __init__(self, settings: StereoSettings) -> None:
        self._settings = settings
        self.reset()

    def reset(self) -> None:
        self._recent: deque[tuple[Keyframe, np.ndarray]] = deque(maxlen=HISTORY)
        self._waiting: deque[tuple[Keyframe, np.ndarray]] = deque()
        self._guesses: deque[Guess] = deque(maxlen=WITNESSES)
        self._flattener = Flattener()
        self._typical_m, self._near_m = FIRST_DEPTH_M, FIRST_DEPTH_M / 4
        self.waiting_for_motion = True

    def add(self, keyframe: Keyframe) -> list[Keyframe]:
        """The keyframes that this one completes, now with depth."""
        done = []
        if self._recent and not _same_lens(keyframe, self._recent[-1][0]):
            done = self.flush()
            self._recent.clear()
        self._recent.append((keyframe, grey_of(keyframe)))
        self._waiting.append(self._recent[-1])
        if len(self._waiting) > self._settings.delay:
            done.append(self._measure(*self._waiting.popleft()))
        return done

    def flush(self) -> list[Keyframe]:
        return [self._measure(*self._waiting.popleft()) for _ in range(len(self._waiting))]

    def _measure(self, keyframe: Keyframe, grey: np.ndarray) -> Keyframe:
        found = self._match(keyframe, grey)
        self.waiting_for_motion = found is None
        if found is None:
            keyframe.depth_m, keyframe.sigma_m = np.zeros((2, *grey.shape), np.float32)
            return keyframe
        pose, up = keyframe.odom_from_camera, keyframe.world_from_camera[2, :3]
        inverse_depth, flat = self._flattener.flatten(found, pose, up)
        # A window that touches ignored pixels matches their outline, which moves with the camera.
        clear = cv2.erode(keyframe.usable.astype(np.uint8), np.ones((7, 7), np.uint8))[::2, ::2]
        guess = Guess(found.camera, pose, clear / inverse_depth)
        sigma_m = expected_error_m(guess, self._guesses, found.per_pixel, found.distinct | flat)
        self._guesses.append(guess)
        keyframe.depth_m, keyframe.sigma_m = doubled(guess.depth_m), doubled(sigma_m)
        return keyframe

    def _match(self, keyframe: Keyframe, grey: np.ndarray) -> Match | None:
        """None without parallax or texture. The depth range follows what the last match saw."""
        poses = np.stack([view.odom_from_camera for view, _ in self._recent])
        relative = np.linalg.inv(poses) @ keyframe.odom_from_camera
        camera, settings = keyframe.camera, self._settings
        chosen = choose_sources(camera, relative, self._typical_m, settings.views)
        if not chosen:
            return None
        sources = np.stack([self._recent[index][1] for index in chosen])
        found = match(
            camera, grey, sources, relative[chosen], self._near_m, self._typical_m, settings.planes
        )
        if found.distinct.mean() < MIN_DISTINCT:
            # Perhaps everything is nearer than the sweep reaches.
            self._near_m = max(0.7 * self._near_m, self._typical_m / 8, NEAR_LIMITS_M[0])
            return None
        nearest_m, typical_m = np.percentile(1 / found.inverse_depth[found.distinct], [5, 60])
        self._typical_m = float(np.sqrt(self._typical_m * typical_m))
        self._near_m = float(np.clip(max(0.7 * nearest_m, 0.22 * self._typical_m), *NEAR_LIMITS_M))
        return found


def _same_lens(first: Keyframe, second: Keyframe) -> bool:
    """Allows for drivers that report a slightly different calibration with every image."""
    return np.allclose(astuple(first.camera), astuple(second.camera), rtol=0.01)
