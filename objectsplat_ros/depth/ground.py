"""Follows the ground from keyframe to keyframe, and corrects stereo's depth by it."""

from dataclasses import dataclass

import numpy as np
import torch

from objectsplat_ros.core.images import along, dilate, doubled, erode
from objectsplat_ros.core.keyframe import Keyframe, PosedImage
from objectsplat_ros.depth.level_sweep import Level, Views, match_level, search

FIRST_HEIGHT_M = 0.6
MAX_AXLE_M = 0.2  # a base that is higher over the ground does not roll on it
UPRIGHT = np.cos(np.radians(25))
SAME_HEIGHT, SAME_TILT = 0.1, np.cos(np.radians(1.5))  # planes that one sweep covers
FADING = 0.97  # of a level's support, with each keyframe
SETTLED = 0.2  # of the image: a match as broad as this moves a known level halfway
ERROR = 0.015  # of the depth, for a pixel that matches
UNDER = 0.1  # of the camera's height: deeper than this, a point is under the ground
DEEP_M = 0.15  # and deeper than this, it is no ramp that begins
THROUGH = 0.1  # of the depth: the error up to which a ray is believed to pass through the ground
GRAZING = 0.1  # the slope of a ray under which the ground seldom matches
SUNKEN = 0.03  # of the camera's height: a match this far under its level is in a hole
NEAR_LEVEL = 0.06  # of the camera's height
BROAD = 0.03  # of the image
STEEP = 0.4  # from this slope of a ray on, the first sweep can match the ground too
SURE = 0.04  # of the depth: the error up to which it is believed there


@dataclass(frozen=True)
class Ground:
    """In one keyframe. Images are at half its resolution."""

    plane: np.ndarray | None  # [3] seen now or remembered
    down: np.ndarray
    levels: list[Level]  # what matched: the ground, and on wheels perhaps where a ramp leads

    def correct(
        self, rays: torch.Tensor, depth_m: torch.Tensor, error: torch.Tensor, near_m: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Depth, and its error as a share of it.

        The first sweep began at `near_m`, so it cannot have found ground that is nearer.
        """
        usable = depth_m > 0
        if (on_plane := self._lowest(rays)) is not None:
            under = depth_m * on_plane > 1 + UNDER
            sure = under & (on_plane * near_m < 1) & (error < ERROR)
            # With much of it sure, this is a table, or the top of the stairs.
            depth_m = depth_m * ~(under & (sure.float().mean() < BROAD))
        for found in sorted(self.levels, key=lambda found: found.share):
            differs = (depth_m * found.inverse_depth - 1).abs() > 3 * ERROR
            on_level = along(rays, found.plane.tolist())
            deep = on_level > found.inverse_depth * (1 + DEEP_M / _height_m(found.plane))
            # Chance matches scatter over the sweep, so only those near the level overrule a depth.
            near = (found.inverse_depth - on_level).abs() < NEAR_LEVEL * on_level
            better = found.matched & usable & (near | (depth_m == 0) & ~deep)
            better &= differs | (error > ERROR)
            depth_m = torch.where(better, 1 / found.inverse_depth.clamp(min=1e-3), depth_m)
            error = error.masked_fill(better, ERROR)
        return depth_m, error

    def opening(
        self,
        rays: torch.Tensor,
        depth_m: torch.Tensor,
        error: torch.Tensor,
        near_m: float,
        unexplained: torch.Tensor,
    ) -> torch.Tensor:
        """At full resolution: where the first sweep reached the ground's plane and no ground is.

        It went through. Or it smoothed over a patch that other views contradict, in ground that
        mostly matches.
        """
        if self.plane is None or (on_plane := self._lowest(rays)) is None:
            return doubled(torch.zeros_like(unexplained))
        nearness = 1 / _height_m(self.plane)
        found = (depth_m * on_plane > 1 + max(2 * UNDER, DEEP_M * nearness)) & (error < THROUGH)
        if own := [level for level in self.levels if _alike(level.plane, self.plane)]:
            in_view = (on_plane > GRAZING * nearness).float().mean()
            patch = unexplained & ((depth_m * on_plane - 1).abs() < UNDER / 2)
            found |= dilate(erode(patch, 1), 1) & (in_view < 2 * sum(each.share for each in own))
        for level in own:
            found &= ~self._trimmed(rays, level.matched)
        return doubled(found & (on_plane * near_m < 1))

    def _trimmed(self, rays: torch.Tensor, level: torch.Tensor) -> torch.Tensor:
        """A window that matches reaches past the ground's edge, and far past it on a flat ray."""
        return torch.where(
            along(rays, self.down.tolist()) > STEEP, erode(level, 1), erode(level, 2)
        )

    def _lowest(self, rays: torch.Tensor) -> torch.Tensor | None:
        """The inverse depth of the plane, or of level ground, as a ramp may end at any moment."""
        if self.plane is None:
            return None
        level = self.down / _height_m(self.plane)
        return along(rays, self.plane.tolist()).minimum(along(rays, level.tolist()))

    def marks(
        self,
        rays: torch.Tensor,
        depth_m: torch.Tensor,
        error: torch.Tensor,
        unexplained: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """At full resolution: the pixels that saw a level, and those that may show a miss."""
        level, low = unexplained.new_zeros(2, *depth_m.shape)
        for found in self.levels:
            on_level = along(rays, found.plane.tolist()).clamp_(min=1e-3)
            sunken = found.matched & (found.inverse_depth < (1 - SUNKEN) * on_level)
            sunken &= along(rays, self.down.tolist()) < STEEP  # a steep ray sees a hole plainly
            agrees = (depth_m * found.inverse_depth - 1).abs() <= 3 * ERROR
            level |= found.matched & agrees & ~sunken
            low |= sunken
        unexplained = dilate(unexplained & ~level, 2)
        low &= ~level
        if self.plane is not None:  # a blank floor matches nowhere, and contradicts nothing
            on_plane = along(rays, self.plane.tolist())
            steep = on_plane > STEEP / _height_m(self.plane)
            flat = (depth_m * on_plane - 1).abs() < UNDER / 2
            level |= steep & flat & (error < SURE) & ~unexplained & ~low
        return doubled(self._trimmed(rays, level)), doubled(unexplained)


class GroundTracker:
    """The ground is looked for under the robot's base, where it last was, and at every height."""

    def __init__(self) -> None:
        self._support: dict[float, float] = {}  # of each level, by its height
        self._camera_m = 0.0  # the camera's height
        self._last: np.ndarray | None = None  # its position in odom
        self._axle_m = 0.0  # of the base over the ground

    def find(self, keyframe: PosedImage | Keyframe, views: Views, anywhere: bool = True) -> Ground:
        down = -keyframe.world_from_camera[2, :3]
        turn, position = keyframe.odom_from_camera[:3, :3], keyframe.odom_from_camera[:3, 3]
        # Summed step by step, so that a tilt of the odom frame does not grow with the distance.
        self._camera_m -= float(
            turn @ down @ (position - (position if self._last is None else self._last))
        )
        self._last, camera_m = position, self._camera_m
        known_m = self._height_over_ground(camera_m)
        under_base = self._under_base(keyframe, known_m)
        known = None if known_m is None else down / known_m
        planes: list[np.ndarray] = []
        found: list[Level | None] = []

        def attempt(plane: np.ndarray | None) -> None:
            if plane is not None and not any(_alike(plane, other) for other in planes):
                planes.append(plane)
                found.append(match_level(views, plane))

        attempt(under_base)
        attempt(known)
        if anywhere or not any(found):
            attempt(search(views, down, known_m or FIRST_HEIGHT_M))
        levels = [level for level in found if level is not None]
        self._remember(levels, camera_m)
        if under_base is not None and (rolled := found[0]) is not None:
            assert keyframe.base_from_camera is not None
            axle_m = _height_m(rolled.plane) - keyframe.base_from_camera[2, 3]
            self._axle_m += 0.2 * (float(np.clip(axle_m, -0.05, MAX_AXLE_M)) - self._axle_m)
            if rolled.share > max(level.share for level in levels) / 3:
                return Ground(rolled.plane, down, levels)
        height_m = self._height_over_ground(camera_m)
        if height_m is None:
            return Ground(None, down, [])
        plane = down / height_m  # other levels are too often chance, in clutter
        return Ground(plane, down, [level for level in levels if _alike(level.plane, plane)])

    def _remember(self, levels: list[Level], camera_m: float) -> None:
        support = {at: FADING * share for at, share in self._support.items() if share > 1e-3}
        for level in levels:
            height_m = _height_m(level.plane)
            same = [at for at in support if abs((camera_m - at) / height_m - 1) < SAME_HEIGHT]
            # A few chance matches must not drag the floor, bit by bit, up to a table.
            weights = [level.share, *(min(support[at], SETTLED) for at in same)]
            mean_m = float(np.average([camera_m - height_m, *same], weights=weights))
            support[mean_m] = level.share + sum(map(support.pop, same))
        self._support = support

    def _height_over_ground(self, camera_m: float) -> float | None:
        """Of the levels under the camera that have been seen much, the lowest is the ground."""
        under = {
            camera_m - at: share for at, share in self._support.items() if at < camera_m - 0.05
        }
        least = max(under.values(), default=0) / 3
        return max((height_m for height_m, share in under.items() if share > least), default=None)

    def _under_base(
        self, keyframe: PosedImage | Keyframe, known_m: float | None
    ) -> np.ndarray | None:
        """The plane that the wheels would be on, unless the base is plainly carried."""
        if keyframe.base_from_camera is None:
            return None
        up, over_base_m = keyframe.base_from_camera[2, :3], keyframe.base_from_camera[2, 3]
        height_m = over_base_m + self._axle_m
        if height_m < 0.05 or up @ keyframe.world_from_camera[2, :3] < UPRIGHT:
            return None
        return None if (known_m or 0) > over_base_m + 3 * MAX_AXLE_M else -up / height_m


def _height_m(plane: np.ndarray) -> float:
    return 1 / float(np.linalg.norm(plane))


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    a, b = _height_m(first), _height_m(second)
    return bool(abs(np.log(a / b)) < SAME_HEIGHT and first @ second * a * b > SAME_TILT)
