"""Two views, and whether they show the motion that their poses claim."""

from dataclasses import dataclass
from enum import Enum

import cv2
import numpy as np

from objectsplat_ros.calibration.view import View, match
from objectsplat_ros.core import rigid

MIN_MATCHES = 12
MIN_COHERENT = 20  # matches that fit one motion, before they may speak against a pose
MAX_ERROR_DEG = 30.0
NEAREST_M = 0.05
MIN_OVERLAP = 0.15  # of a depth image
# Measured on hand-held cameras with blur, a rolling shutter and rough poses: nine steps in ten
# are within 1.5 degrees, and the rest are the fast ones.
TOLERANCE_DEG, MOTION_SHARE = 1.5, 0.15
DEPTH_SHARE = 0.08
STILL = 0.01  # in metres and radians


class Agreement(Enum):
    AGREES = "agrees"
    PLAUSIBLE = "plausible"  # by depth alone, which a slide along a wall would pass too
    UNKNOWN = "unknown"
    DISAGREES = "disagrees"


@dataclass(frozen=True)
class Matches:
    """Corners seen twice. Any leading axes are pairs of views."""

    before: np.ndarray  # [..., N, 3] rays with z = 1
    after: np.ndarray  # [..., N, 3]
    depth_m: np.ndarray  # [..., N] in the first view; 0 = unknown

    @classmethod
    def between(cls, first: View, second: View) -> "Matches":
        return cls.of(first, second, *match(first, second))

    @classmethod
    def of(cls, first: View, second: View, ours: np.ndarray, theirs: np.ndarray) -> "Matches":
        # Depth makes a match a much sharper test, so those without are kept only in need.
        if (measured := first.corner_depth_m[ours] > 0).sum() >= MIN_COHERENT:
            ours, theirs = ours[measured], theirs[measured]
        return cls(first.rays[ours], second.rays[theirs], first.corner_depth_m[ours])

    def __len__(self) -> int:
        return len(self.depth_m)

    @property
    def have_depth(self) -> bool:
        return len(self) > 0 and bool(np.mean(self.depth_m > 0) > 0.5)

    def triangulate(self, second_from_first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Inverse depth, measured or else the best, and each one's error in the image plane."""
        turned = self.before @ np.swapaxes(second_from_first[..., :3, :3], -1, -2)
        shift, seen = second_from_first[..., None, :3, 3], self.after[..., :2]
        at_infinity, by_nearness = (v[..., :2] - seen * v[..., 2:] for v in (turned, shift))
        best = -(at_infinity * by_nearness).sum(-1) / ((by_nearness**2).sum(-1) + 1e-18)
        measured = 1 / self.depth_m.clip(1e-6)
        nearness = np.where(self.depth_m > 0, measured, best.clip(0, 1 / NEAREST_M))
        ahead = (turned[..., 2] + nearness * shift[..., 2]).clip(1e-6)
        return nearness, np.linalg.norm(
            at_infinity + nearness[..., None] * by_nearness, axis=-1
        ) / ahead

    def errors_deg(self, second_from_first: np.ndarray) -> np.ndarray:
        """How far each corner is from where the motion puts it."""
        return self.as_degrees(self.triangulate(second_from_first)[1])

    def as_degrees(self, in_plane: np.ndarray) -> np.ndarray:
        return np.minimum(np.degrees(in_plane / np.linalg.norm(self.after, axis=-1)), MAX_ERROR_DEG)

    def flow_deg(self) -> np.ndarray:
        return np.degrees(np.linalg.norm(self.after - self.before, axis=-1))

    def coherent(self, focal_px: float) -> bool:
        """Whether most fit some one motion, as false matches do not."""
        if len(self) < MIN_COHERENT:
            return False
        before, after = self.before[:, :2] * focal_px, self.after[:, :2] * focal_px
        _, fitting = cv2.findFundamentalMat(before, after, cv2.FM_RANSAC, 1.5, 0.99, 200)
        return fitting is not None and fitting.sum() >= max(MIN_COHERENT, 0.6 * len(self))


@dataclass(frozen=True)
class Pair:
    second_from_first: np.ndarray
    matches: Matches
    agreement: Agreement
    corners: tuple[np.ndarray, np.ndarray]  # indices of all that match, in each view

    @property
    def is_measured(self) -> bool:
        """Whether the step's length is confirmed as well as its direction."""
        return self.matches.have_depth and self.explains_flow

    @property
    def baseline_m(self) -> float:
        return float(np.linalg.norm(self.second_from_first[:3, 3]))

    @property
    def nearness(self) -> float:
        """The corners' typical inverse depth."""
        return float(np.median(self.matches.triangulate(self.second_from_first)[0]))

    @property
    def explains_flow(self) -> bool:
        """A small flow is within the tolerance of any motion, so this asks for more."""
        if self.agreement is not Agreement.AGREES:
            return False
        errors_deg = self.matches.errors_deg(self.second_from_first)
        return bool(2 * np.median(errors_deg) < np.median(self.matches.flow_deg()))


def compare(first: View, second: View, second_from_first: np.ndarray) -> Pair:
    corners = match(first, second)
    matches = Matches.of(first, second, *corners)
    agreement = _by_corners(matches, second_from_first, first.camera.fx)
    if agreement is Agreement.UNKNOWN:
        agreement = _by_depth(first, second, second_from_first)
        # Before a camera that stands still, depth changes as people come and go.
        if agreement is Agreement.DISAGREES and np.abs(second_from_first - np.eye(4)).max() < STILL:
            agreement = Agreement.UNKNOWN
    return Pair(second_from_first, matches, agreement, corners)


def _by_corners(matches: Matches, motion: np.ndarray, focal_px: float) -> Agreement:
    """Something that moves, or a repeating carpet, may hold most matches: a third is enough."""
    if len(matches) < MIN_MATCHES:
        return Agreement.UNKNOWN
    tolerance_deg = TOLERANCE_DEG + MOTION_SHARE * np.median(matches.flow_deg())
    fitting = int((matches.errors_deg(motion) < tolerance_deg).sum())
    if fitting >= max(MIN_MATCHES, len(matches) / 3):
        return Agreement.AGREES
    if fitting < len(matches) / 6 and matches.coherent(focal_px):
        return Agreement.DISAGREES
    return Agreement.UNKNOWN


def _by_depth(first: View, second: View, second_from_first: np.ndarray) -> Agreement:
    """Surface may be hidden from the other view, but must not be where that saw empty space."""
    if first.depth_m is None or second.depth_m is None:
        return Agreement.UNKNOWN
    on, through = _lands(first, second, second_from_first)
    _, through_back = _lands(second, first, rigid.invert(second_from_first))
    if max(through, through_back) > 1 / 3:
        return Agreement.DISAGREES
    return Agreement.PLAUSIBLE if on > 2 / 3 else Agreement.UNKNOWN


def _lands(source: View, target: View, target_from_source: np.ndarray) -> tuple[float, float]:
    """The shares of the points in view that are on the target's surface, and in front of it."""
    assert target.depth_m is not None
    if np.abs(target_from_source).max() > 1e6:
        return 0.0, 0.0
    points = source.points()
    points = rigid.apply(target_from_source, points[points[..., 2] > 0])
    row, column, seen = target.depth_camera.project(points.clip(-1e3, 1e3))
    seen &= target.depth_m[row, column] > 0
    if seen.sum() < MIN_OVERLAP * target.depth_m.size:
        return 0.0, 0.0
    return on_and_before(points[seen, 2], target.depth_m, (row[seen], column[seen]))


def depth_errors(first: View, second: View, second_from_first: np.ndarray) -> np.ndarray:
    """[h, w] how far the first's points are off the second's surface, as a share. NaN if unseen."""
    assert first.depth_m is not None and second.depth_m is not None
    points = rigid.apply(second_from_first, first.points()) @ second.depth_camera.matrix.T
    depth_m = np.where((first.depth_m > 0) & (points[..., 2] > NEAREST_M), points[..., 2], np.nan)
    column, row = (np.nan_to_num(points[..., k] / depth_m).astype(np.float32) for k in (0, 1))
    # Inverse depth is linear across a plane.
    nearness = 1 / np.where(second.depth_m > 0, second.depth_m, np.float32(np.nan))
    there = cv2.remap(nearness, column, row, cv2.INTER_LINEAR, borderValue=(np.nan,))
    return np.minimum(np.abs(there * depth_m - 1), DEPTH_SHARE)


def on_and_before(
    depth_m: np.ndarray, image_m: np.ndarray, at: tuple[np.ndarray, ...], slack_m: float = 0
) -> tuple[float, float]:
    """The shares of depths that are on an image's surface at their pixels, and in front of it."""
    # A pixel either way, as depth changes fast at edges and on a floor seen at a grazing angle.
    around = np.ones((3, 3), np.uint8)
    margin_m = DEPTH_SHARE * depth_m + slack_m
    before = depth_m + margin_m < cv2.erode(np.where(image_m > 0, image_m, np.inf), around)[at]
    hidden = depth_m - margin_m > cv2.dilate(image_m, around)[at]
    return float(np.mean(~before & ~hidden)), float(before.mean())
