"""Causal stereo: each keyframe is matched with recent ones and a few that follow it."""

from collections import deque
from collections.abc import Callable
from dataclasses import astuple, dataclass

import cv2
import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.depth.adjustment import PoseAdjuster
from objectsplat_ros.depth.consistency import Guess, doubled, testify
from objectsplat_ros.depth.cues import cues_of
from objectsplat_ros.depth.flattening import Flattener
from objectsplat_ros.depth.ground import GroundTracker
from objectsplat_ros.depth.level_sweep import Views
from objectsplat_ros.depth.matching import Match, Sources, grey_of, match
from objectsplat_ros.depth.refiner import Candidates, most_certain
from objectsplat_ros.depth.residual import CHECKED, unexplained
from objectsplat_ros.depth.sources import choose_sources
from objectsplat_ros.settings.reconstruction import StereoSettings

HISTORY = 48  # a full turn on the spot, so that the views from before it are still there
WITNESSES = 8  # earlier depth images that may confirm a new one
FIRST_DEPTH_M = 1.5
NEAR_LIMITS_M = (0.05, 20.0)
MIN_DISTINCT = 0.005  # with a smaller share of the image matched, all depth would be invented
_CPU = torch.device("cpu")


@dataclass
class _View:
    keyframe: Keyframe
    grey: np.ndarray
    color: np.ndarray  # [H/2, W/2, 3]
    pose: np.ndarray  # odom_from_camera as adjusted; the map keeps the given one
    surface: np.ndarray  # [H/2, W/2] inverse depth that nothing disputes; 0 = none


class Stereo:
    """Without `ground`, depth is the refiner's alone."""

    def __init__(
        self,
        settings: StereoSettings,
        doubt: Callable[[torch.Tensor], Candidates],
        device: torch.device = _CPU,
        ground: bool = True,
    ) -> None:
        self._settings, self._doubt, self._device = settings, doubt, device
        self._matches_ground = ground
        self.reset()

    def reset(self) -> None:
        self._waiting: deque[_View] = deque()
        self._recent: deque[_View] = deque(maxlen=HISTORY)
        self._guesses: deque[Guess] = deque(maxlen=WITNESSES)
        self._flattener, self._adjuster, self._ground = Flattener(), PoseAdjuster(), GroundTracker()
        self._typical_m, self._near_m = FIRST_DEPTH_M, FIRST_DEPTH_M / 4
        self.waiting_for_motion = True

    def add(self, keyframe: Keyframe) -> list[Keyframe]:
        """The keyframes that this one completes, now with depth."""
        done = []
        if self._recent and not _same_lens(keyframe, self._recent[-1].keyframe):
            done = self.flush()
            self.reset()
        grey, pose = grey_of(keyframe), keyframe.odom_from_camera
        color = cv2.resize(keyframe.color, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        surface = np.zeros_like(grey[::2, ::2])
        self._recent.append(_View(keyframe, grey, color, pose, surface))
        self._waiting.append(self._recent[-1])
        adjusted = self._adjuster.add(keyframe.camera, grey, keyframe.usable, pose)
        for view, pose in zip(reversed(self._recent), adjusted[::-1], strict=False):
            view.pose = pose
        if len(self._waiting) > self._settings.delay:
            done.append(self._measure(self._waiting.popleft()))
        return done

    def flush(self) -> list[Keyframe]:
        return [self._measure(self._waiting.popleft()) for _ in range(len(self._waiting))]

    def _lens(self, view: _View) -> Pinhole:
        return self._adjuster.lens(view.keyframe.camera)

    def _measure(self, view: _View) -> Keyframe:
        poses = np.stack([other.pose for other in self._recent])
        relative, near_m = np.linalg.inv(poses) @ view.pose, self._near_m
        chosen = choose_sources(self._lens(view), relative, self._typical_m, self._settings.views)
        others = [self._recent[index] for index in chosen]
        keyframe, found = view.keyframe, self._match(view, others, relative[chosen])
        self.waiting_for_motion = found is None
        if found is None:
            keyframe.depth_m, keyframe.sigma_m = np.zeros((2, *view.grey.shape), np.float32)
            return keyframe
        up = keyframe.world_from_camera[2, :3]
        flattened = self._flattener.flatten(found, view.pose, up)
        # A window that touches ignored pixels matches their outline, which moves with the camera.
        clear = cv2.erode(keyframe.usable.astype(np.uint8), np.ones((7, 7), np.uint8))[::2, ::2]
        guess = Guess(found.camera, view.pose, clear / flattened.inverse_depth)
        testimony = testify(guess, self._guesses)
        self._guesses.append(guess)
        view.surface = flattened.inverse_depth * clear * testimony.undisputed()
        with torch.no_grad():
            cues = torch.from_numpy(cues_of(found, flattened, testimony, up))
            factor, error = (x[0].exp().numpy() for x in most_certain(self._doubt(cues[None])))
        depth_m = guess.depth_m * factor
        if self._matches_ground:
            greys, rays = [other.grey for other in self._recent], found.camera.rays()
            views = Views(self._lens(view), view.grey, greys, relative, self._device)
            ground = self._ground.find(keyframe, views)
            first = rays, depth_m, error, near_m
            depth_m, error = ground.correct(*first)
            colors, poses = [other.color for other in others[:CHECKED]], relative[chosen[:CHECKED]]
            wrong = unexplained(found.camera, view.color, depth_m, colors, poses)
            keyframe.level, keyframe.unexplained = ground.marks(rays, depth_m, error, wrong)
            keyframe.opening, keyframe.ground = ground.opening(*first, wrong), ground.plane
        keyframe.depth_m, keyframe.sigma_m = doubled(depth_m), doubled(depth_m * error)
        return keyframe

    def _match(self, view: _View, others: list[_View], relative: np.ndarray) -> Match | None:
        """None without parallax or texture. The depth range follows what the last match saw."""
        if not others:
            return None
        greys, surfaces = np.stack([o.grey for o in others]), np.stack([o.surface for o in others])
        sources = Sources(greys, surfaces, relative)
        span = self._near_m, self._typical_m, self._settings.planes
        found = match(self._lens(view), view.grey, sources, *span, self._device)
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
