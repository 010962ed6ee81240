"""Causal stereo: each keyframe is matched with recent ones and a few that follow it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import doubled, erode, halved, resized
from objectsplat_ros.core.keyframe import (
    GroundMarks,
    Keyframe,
    PosedImage,
    upload_color,
    with_depth,
    with_guidance,
)
from objectsplat_ros.core.onednn import with_packed_convolutions
from objectsplat_ros.core.planes import room_planes
from objectsplat_ros.core.transfer import CPU, download, upload
from objectsplat_ros.depth.adjustment import PoseAdjuster
from objectsplat_ros.depth.consistency import RawDepth, compare
from objectsplat_ros.depth.cues import cues_of
from objectsplat_ros.depth.flattening import Flattener
from objectsplat_ros.depth.ground import GroundTracker
from objectsplat_ros.depth.guidance import Guidance, Matched, load_networks
from objectsplat_ros.depth.level_sweep import Views
from objectsplat_ros.depth.matching import Match, Sources, grey_of, match
from objectsplat_ros.depth.refiner import Candidates, DepthRefiner, most_certain
from objectsplat_ros.depth.residual import CHECKED, unexplained
from objectsplat_ros.depth.sources import choose_sources
from objectsplat_ros.settings.reconstruction import StereoSettings
from objectsplat_ros.weights import load_weights

HISTORY = 48  # a full turn on the spot, so that the views from before it are still there
COMPARED = 8  # earlier depth images that may confirm a new one
FIRST_DEPTH_M = 1.5
NEAR_LIMITS_M = (0.05, 20.0)
AGAIN_AFTER = 8  # matched keyframes, after which those that had no parallax are tried again
QUICK_VIEWS, QUICK_PLANES = 4, 64  # for a keyframe that only frees space
MIN_DISTINCT = 0.005  # with a smaller share of the image matched, all depth would be invented

Refiner = Callable[[torch.Tensor], Candidates]


@dataclass
class _View:
    image: PosedImage
    color: torch.Tensor
    usable: torch.Tensor
    grey: torch.Tensor
    half_color: torch.Tensor
    pose: np.ndarray  # odom_from_camera as adjusted; the map keeps the given one
    surface: torch.Tensor  # [H/2, W/2] inverse depth that nothing disputes; 0 = none


class Stereo:
    """For one run. Without `ground` and `guidance`, depth is the refiner's alone.

    A keyframe with no parallax is given out empty, and again later if it then has depth.
    """

    def __init__(
        self,
        settings: StereoSettings,
        refiner: Refiner,
        device: torch.device = CPU,
        ground: bool = True,
        guidance: Guidance | None = None,
    ) -> None:
        self._settings, self._refiner, self._device = settings, refiner, device
        self._matches_ground, self._guidance = ground, guidance
        self.reset()

    def reset(self) -> None:
        self._waiting: deque[_View] = deque()
        self._recent: deque[_View] = deque(maxlen=HISTORY)
        self._earlier: deque[RawDepth] = deque(maxlen=COMPARED)
        self._flattener, self._adjuster, self._ground = Flattener(), PoseAdjuster(), GroundTracker()
        self._typical_m, self._near_m = FIRST_DEPTH_M, FIRST_DEPTH_M / 4
        self._unmatched: list[_View] = []
        self._matched_since = 0  # the oldest of those
        self._last_guided: PosedImage | None = None
        self.waiting_for_motion = True
        if self._guidance:
            self._guidance.reset()

    def add(self, image: PosedImage) -> list[Keyframe]:
        """The keyframes that this image completes."""
        done = []
        if self._guidance:
            self._guidance.networks()  # a model that is missing shows now, and not far into the run
        if self._recent and not image.camera.is_like(self._recent[-1].image.camera):
            done = self.flush()
            self.reset()
        color, usable = upload_color(image.color, self._device), upload(image.usable, self._device)
        grey, half_color = grey_of(color.float(), usable), halved(color)
        pose, surface = image.odom_from_camera, torch.zeros_like(half_color[0])
        self._recent.append(_View(image, color, usable, grey, half_color, pose, surface))
        self._waiting.append(self._recent[-1])

        on_host = grey_of(image.color.transpose(2, 0, 1).astype(np.float32, "C"), image.usable)
        adjusted = self._adjuster.add(image.camera, on_host, image.usable, pose)
        for view, pose in zip(reversed(self._recent), adjusted[::-1], strict=False):
            view.pose = pose
        if len(self._waiting) > self._settings.delay:
            done.append(self._measure_next())
        if self._matched_since >= AGAIN_AFTER or len(self._unmatched) > HISTORY:
            done += self._measure_again()
            del self._unmatched[:-HISTORY]
        return done

    def flush(self) -> list[Keyframe]:
        return [self._measure_next() for _ in range(len(self._waiting))] + self._measure_again()

    def _measure_next(self) -> Keyframe:
        view = self._waiting.popleft()
        # Those that follow unmatched keyframes show the floor and ceiling that will scale them.
        due = bool(self._unmatched) or self._is_due(view.image)
        keyframe, found, has_parallax = self._measure(view, thorough=due)
        self.waiting_for_motion = found is None
        self._matched_since += bool(found and self._unmatched)
        if has_parallax:
            keyframe = self._guided(view, keyframe, found, due or not found)
            self._last_guided = view.image if keyframe.unguided else self._last_guided
            return keyframe
        self._unmatched.append(view)
        return keyframe

    def _measure_again(self) -> list[Keyframe]:
        """The camera may since have moved, or have seen what gives these a scale."""
        done, views, self._unmatched, self._matched_since = [], self._unmatched, [], 0
        for view in reversed(views):
            keyframe = self._guided(view, *self._measure(view, thorough=True)[:2], wanted=True)
            if keyframe.far_m > 0:
                done.append(keyframe)
            elif self.waiting_for_motion:
                self._unmatched.insert(0, view)
        return done

    @torch.no_grad()
    def _guided(
        self, view: _View, keyframe: Keyframe, found: Matched | None, wanted: bool
    ) -> Keyframe:
        if not (guidance := self._guidance):
            return keyframe
        guided = guidance.depth(view.image, view.color, found) if wanted else None
        if found:
            guidance.remember(view.image, found)
        return with_guidance(keyframe, guided) if guided else replace(keyframe, shapes=wanted)

    def _is_due(self, image: PosedImage) -> bool:
        """In its turn, or if skipping it may leave surface out: before a pause, or in a swerve."""
        pauses = self._settings.delay and not self._waiting
        if (last := self._last_guided) is None or pauses:  # with no prior, none is ever guided
            return True
        facing = last.odom_from_camera[:3, 2] @ image.odom_from_camera[:3, 2]
        half_view_rad = np.arctan2(image.camera.width / 2, image.camera.fx)
        in_turn = image.number - last.number >= self._settings.prior_every
        return in_turn or bool(facing < np.cos(half_view_rad))

    @torch.no_grad()
    def _measure(self, view: _View, thorough: bool) -> tuple[Keyframe, Matched | None, bool]:
        """By stereo alone. The last says whether any other keyframe gave it parallax.

        Unless `thorough`, it tries less, and looks no further if the ground is where expected.
        """
        image, near_m = view.image, self._near_m
        camera, up = self._adjuster.lens(image.camera), image.world_from_camera[2, :3]
        relative = np.linalg.inv(np.stack([other.pose for other in self._recent])) @ view.pose
        views = self._settings.views if thorough else min(self._settings.views, QUICK_VIEWS)
        chosen = choose_sources(camera, relative, self._typical_m, views)
        others = [self._recent[index] for index in chosen]
        matched = self._match(camera, view, others, relative[chosen], thorough)
        if matched is None:
            nothing = torch.zeros_like(view.grey)
            return with_depth(image, view.color, view.usable, nothing, nothing), None, bool(others)
        found, planes = matched
        depth_m, error = first_m, _ = self._refine(view, found, planes, up)

        marks = None
        if self._matches_ground:
            greys = [other.grey for other in self._recent]
            ground = self._ground.find(image, Views(camera, view.grey, greys, relative), thorough)
            first = found.rays, depth_m, error, near_m
            depth_m, error = ground.correct(*first)
            colors = [other.half_color for other in others[:CHECKED]]
            poses = relative[chosen[:CHECKED]]
            wrong = unexplained(found.camera, view.half_color, depth_m, colors, poses)
            level, suspect = ground.marks(found.rays, depth_m, error, wrong)
            marks = GroundMarks(level, suspect, ground.opening(*first, wrong), ground.plane)
        # With the ground's matches: a range that followed its own alone would run off the floor.
        matched_m = torch.where(
            found.distinct, 1 / found.inverse_depth, depth_m * (depth_m != first_m)
        )
        self._follow(download(matched_m))
        full = _upsampled(depth_m), _upsampled(depth_m * error)
        keyframe = with_depth(image, view.color, view.usable, *full, marks)
        return keyframe, Matched(found, first_m, depth_m, error, self._adjuster.shake), True

    def _follow(self, matched_m: np.ndarray) -> None:
        """The range of the next sweep, from depths that were matched; 0 = none."""
        nearest_m, typical_m = np.percentile(matched_m[matched_m > 0], [5, 60])
        self._typical_m = float(np.sqrt(self._typical_m * typical_m))
        self._near_m = float(np.clip(max(0.7 * nearest_m, 0.22 * self._typical_m), *NEAR_LIMITS_M))

    def _match(
        self,
        camera: Pinhole,
        view: _View,
        others: list[_View],
        relative: np.ndarray,
        thorough: bool,
    ) -> tuple[Match, np.ndarray] | None:
        """With the planes that it suggests; None without parallax or texture.

        The depth range follows what the last match saw.
        """
        if not others:
            return None
        greys = torch.stack([other.grey for other in others])
        sources = Sources(greys, torch.stack([other.surface for other in others]), relative)
        count = self._settings.planes if thorough else min(self._settings.planes, QUICK_PLANES)
        found = match(camera, view.grey, sources, self._near_m, self._typical_m, count, thorough)
        rays, inverse, slack = found.distinct_points()
        if len(rays) < MIN_DISTINCT * found.distinct.numel():
            # Perhaps everything is nearer than the sweep reaches.
            self._near_m = max(0.7 * self._near_m, self._typical_m / 8, NEAR_LIMITS_M[0])
            return None
        pose = view.image.world_from_camera
        axes = self._guidance.axes.directions(pose) if self._guidance else np.empty((0, 3))
        return found, room_planes(rays, inverse, slack, pose[2, :3], axes)

    def _refine(
        self, view: _View, found: Match, planes: np.ndarray, up: np.ndarray
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Depth, and its error as a share of it."""
        flattened = self._flattener.flatten(found, planes, view.pose)
        # A window that touches ignored pixels matches their outline, which moves with the camera.
        clear = erode(view.usable, 3)[::2, ::2]
        raw = RawDepth(found.camera, view.pose, clear / flattened.inverse_depth)
        consistency = compare(raw, found.rays, self._earlier)
        self._earlier.append(raw)
        view.surface = flattened.inverse_depth * (clear & consistency.undisputed)
        cues = cues_of(found, flattened, consistency, up)
        log_ratio, log_error = most_certain(self._refiner(cues[None]))
        return raw.depth_m * log_ratio[0].exp(), log_error[0].exp()


def load_doubt(weights: str, device: torch.device) -> DepthRefiner:
    return with_packed_convolutions(load_weights(DepthRefiner(), "doubt", weights), device)


def load_stereo(settings: StereoSettings, weights: str, device: torch.device) -> Stereo:
    """With the trained networks. The prior's are read with the first image that needs stereo."""
    networks = partial(load_networks, settings.prior_model, weights, device)
    guidance = Guidance(networks) if settings.prior_every else None
    return Stereo(settings, load_doubt(weights, device), device, guidance=guidance)


def _upsampled(image: torch.Tensor) -> torch.Tensor:
    """Twice the size: smooth within a surface, and never a blend across an edge."""
    sharp = doubled(image)
    smooth = resized(image, *sharp.shape)
    return torch.where((smooth - sharp).abs() < 0.015 * sharp, smooth, sharp)
