"""Causal stereo: each keyframe is matched with recent ones and a few that follow it."""

from collections import deque
from dataclasses import astuple

import numpy as np
import torch

from objectsplat_ros.atlas.keyframe import Keyframe
from objectsplat_ros.settings.reconstruction import StereoSettings
from objectsplat_ros.stereo.estimator import Encoded, Estimator
from objectsplat_ros.stereo.sources import choose_sources

HISTORY = 48  # a full turn on the spot, so that the views from before it are still there
FIRST_DEPTH_M = 1.5
NEAR_SHARE = 0.6  # of the nearest surface's depth; the network is trained on 0.35 to 1
NEAR_LIMITS_M = (0.05, 20.0)
TRUSTED_ERROR = 0.1  # relative to depth


class Stereo:
    def __init__(self, settings: StereoSettings, device: torch.device) -> None:
        self._settings = settings
        self._estimator = Estimator(settings, device)
        self.reset()

    def reset(self) -> None:
        self._recent: deque[Encoded] = deque(maxlen=HISTORY)
        self._waiting: deque[Encoded] = deque()
        self._typical_m = FIRST_DEPTH_M
        self._near_m = FIRST_DEPTH_M / 3
        self.waiting_for_motion = True

    def add(self, keyframe: Keyframe) -> list[Keyframe]:
        """The keyframes that this one completes, now with depth."""
        done = []
        if self._recent and not same_lens(keyframe, self._recent[-1].keyframe):
            done = self.flush()
            self._recent.clear()
        view = self._estimator.encode(keyframe)
        self._recent.append(view)
        self._waiting.append(view)
        if len(self._waiting) > self._settings.delay:
            done.append(self._measure(self._waiting.popleft()))
        return done

    def flush(self) -> list[Keyframe]:
        return [self._measure(self._waiting.popleft()) for _ in range(len(self._waiting))]

    def _measure(self, reference: Encoded) -> Keyframe:
        keyframe = reference.keyframe
        poses = np.stack([view.keyframe.odom_from_camera for view in self._recent])
        relative = np.linalg.inv(poses) @ keyframe.odom_from_camera
        chosen = choose_sources(keyframe.camera, relative, self._typical_m, self._settings.views)
        self.waiting_for_motion = not chosen
        depth, sigma = np.zeros((2, *keyframe.usable.shape), np.float32)
        if chosen:
            sources = [self._recent[index] for index in chosen]
            for _ in range(3):
                depth, sigma = self._estimator.depth(
                    reference, sources, relative[chosen], self._near_m
                )
                if self._follow_range(depth[keyframe.usable & (sigma < TRUSTED_ERROR * depth)]):
                    break
        keyframe.depth_m, keyframe.sigma_m = depth * keyframe.usable, sigma
        return keyframe

    def _follow_range(self, depths: np.ndarray) -> bool:
        """Aim the next sweep at these depths. False if the sweep that gave them was far off."""
        if len(depths) < 1000:
            return True
        nearest, self._typical_m = np.percentile(depths[::7], [2, 50])
        used = self._near_m
        self._near_m = float(np.clip(NEAR_SHARE * nearest, *NEAR_LIMITS_M))
        return bool(0.25 < used / nearest < 0.95) or used == self._near_m


def same_lens(first: Keyframe, second: Keyframe) -> bool:
    """Allows for drivers that report a slightly different calibration with every image."""
    return np.allclose(astuple(first.camera), astuple(second.camera), rtol=0.01)
