"""The ground that a wheeled base has driven over."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from objectsplat_ros.core import rigid
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import FINEST_M, TILE
from objectsplat_ros.core.transfer import download
from objectsplat_ros.map.keyframe_store import STRETCH, Entry
from objectsplat_ros.settings.planning import PlanningSettings

MAX_STRETCH_M, MAX_STRETCH_S = 1.0, 3.0  # further apart, the way between two poses is not known
MIN_STRETCH_M = 0.01  # a base that stands still may be an arm's
AXLE_M = (-0.05, 0.15)  # base_link is on the ground or between the wheels
MIN_MAST_M = 0.05  # a base that is not under its camera is just another name for it
LAYER_M = 0.03
LEVEL = np.cos(np.radians(25))  # a normal of noisy ground is within this of the vertical
MIN_SHARE = 0.02  # of the image, for a level to count
MIN_KEYFRAMES = 3
STOREY_M = 0.8  # what is further apart in height is on another storey
REACH = 2.0  # radii to each side, up to which a cell knows its distance from the track

# A stretch on the ground, in the world frame.
SEGMENT = np.dtype(
    [("ends", "<f8", (2, 3)), ("radius_m", "<f8"), ("mast_m", "<f8"), ("number", "<i8")]
)


class Odometer:
    """Gives each measured keyframe of a run the stretch that led to it."""

    def __init__(self) -> None:
        self._last: tuple[int, np.ndarray] | None = None  # stamp, and odom_from_base
        self._run: int | None = None

    def stretch(self, keyframe: Keyframe, radius_m: float) -> np.ndarray:
        """One STRETCH, whose radius is 0 if the base is not known to have come straight there."""
        stretch = np.zeros((), STRETCH)
        self._run = keyframe.number if self._run is None else self._run
        stretch["run"], stretch["axle_m"] = self._run, np.nan
        if keyframe.base_from_camera is None or keyframe.base_from_camera[2, 3] < MIN_MAST_M:
            self._last = None
            return stretch
        camera_from_base = rigid.invert(keyframe.base_from_camera)
        odom_from_base = keyframe.odom_from_camera @ camera_from_base
        stretch["axle_m"], stretch["ends"] = _axle_m(keyframe), camera_from_base[:3, 3]
        if self._last is not None:
            stamp_ns, before = self._last
            length_m, turn = rigid.separation(before, odom_from_base)
            soon = 0 < keyframe.stamp_ns - stamp_ns < MAX_STRETCH_S * 1e9
            if MIN_STRETCH_M < length_m < (MAX_STRETCH_M if soon else radius_m):
                stretch["ends"][0] = (rigid.invert(keyframe.odom_from_camera) @ before)[:3, 3]
                # The base drove an arc, which bulges by this much from the straight line.
                stretch["radius_m"] = max(radius_m - length_m * turn / 8, 0)
        self._last = keyframe.stamp_ns, odom_from_base
        return stretch


def driven(entries: Sequence[Entry], settings: PlanningSettings) -> np.ndarray:
    """The SEGMENTs of the runs in which the base rolled on the ground, oldest first."""
    segments = np.zeros(len(entries), SEGMENT)
    if settings.base == "carried" or not entries:
        return segments[:0]
    stretches = np.frombuffer(b"".join(entry.stretch.tobytes() for entry in entries), STRETCH)
    poses = np.array([entry.world_from_camera for entry in entries])
    segments["ends"] = (
        stretches["ends"] @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3]
    )
    segments["number"] = [entry.number for entry in entries]
    for run in np.unique(stretches["run"]):
        rows = stretches["run"] == run
        axle_m = _steady(stretches["axle_m"][rows])
        if axle_m is not None or settings.base == "wheeled":
            segments["ends"][rows, :, 2] -= axle_m or 0.0
            segments["radius_m"][rows] = np.minimum(stretches["radius_m"][rows], settings.radius_m)
    segments["mast_m"] = poses[:, 2, 3] - segments["ends"][:, 1, 2]
    return segments[segments["radius_m"] > 0]


def segments_by_column(segments: np.ndarray, voxel_m: float) -> dict[tuple[int, int], list[int]]:
    margin_m = REACH * (segments["radius_m"][:, None] + voxel_m)
    ends = segments["ends"][..., :2]
    boxes = np.hstack([ends.min(axis=1) - margin_m, ends.max(axis=1) + margin_m])
    found: dict[tuple[int, int], list[int]] = {}
    for row, (i0, j0, i1, j1) in enumerate((boxes // (TILE * voxel_m)).astype(int).tolist()):
        for i in range(i0, i1 + 1):
            for j in range(j0, j1 + 1):
                found.setdefault((i, j), []).append(row)
    return found


@njit(cache=True, nogil=True, error_model="numpy")
def paint(
    segments: np.ndarray, corner: np.ndarray, voxel_m: float, storey_m: float, feet: np.ndarray
) -> None:
    """Put the track into a column's FOOT records. Of two storeys, that nearer `storey_m` wins."""
    for segment in segments:
        (x0, y0, z0), (x1, y1, z1) = segment["ends"][0], segment["ends"][1]
        x0, y0, dx, dy = x0 - corner[0], y0 - corner[1], x1 - x0, y1 - y0
        # A small cell that the rim crosses is driven over, and a large one is not.
        radius_m = max(segment["radius_m"] + min(voxel_m / 2, FINEST_M - voxel_m / 2), 1e-6)
        for i, j in np.ndindex(TILE, TILE):
            x, y = (i + 0.5) * voxel_m - x0, (j + 0.5) * voxel_m - y0
            along = min(max((x * dx + y * dy) / (dx * dx + dy * dy + 1e-12), 0.0), 1.0)
            radii = np.sqrt((x - along * dx) ** 2 + (y - along * dy) ** 2) / radius_m
            if radii > REACH:
                continue
            z, foot = z0 + along * (z1 - z0), feet[i, j]
            if abs(z - foot["height_m"]) > STOREY_M:
                if abs(z - storey_m) > abs(foot["height_m"] - storey_m):
                    continue
                foot["aside"], foot["passed"] = np.inf, -1
            if radii < foot["aside"]:
                foot["aside"], foot["height_m"] = radii, z
            if radii <= 1:
                foot["passed"] = segment["number"]


def _axle_m(keyframe: Keyframe) -> float:
    """How high the base is over a surface that is parallel to it. NaN without one.

    One that it could roll on comes before a broader one, such as the foot of the stairs ahead.
    """
    assert keyframe.base_from_camera is not None
    base_from_camera, some = keyframe.base_from_camera, (slice(None, None, 6),) * 2
    depth_m = download(
        keyframe.depth_m[some] * (keyframe.ground.level[some] if keyframe.ground else 1)
    )
    points = (keyframe.camera.rays(step=6) * depth_m[..., None]) @ base_from_camera[:3, :3].T
    normals = np.cross(np.diff(points, axis=0)[:, 1:], np.diff(points, axis=1)[1:])
    level = np.abs(normals[..., 2]) > LEVEL * np.linalg.norm(normals, axis=2)
    under_camera_m = -points[1:, 1:, 2][level]
    heights_m = np.sort(under_camera_m[under_camera_m > MIN_MAST_M]) - base_from_camera[2, 3]
    counts = np.searchsorted(heights_m, heights_m + LAYER_M) - np.arange(len(heights_m))
    counts *= counts >= MIN_SHARE * depth_m.size
    if not counts.any():
        return np.nan
    rolling = counts * _may_roll(heights_m)
    best = (rolling if rolling.any() else counts).argmax()
    return float(heights_m[best + counts[best] // 2])


def _steady(axles_m: np.ndarray) -> float | None:
    """The base's height, if the ground keeps being seen just under it, as no carried one has it."""
    low_m = axles_m[_may_roll(axles_m)]
    if len(low_m) < MIN_KEYFRAMES:
        return None
    usual_m = float(np.median(low_m))
    enough = max(MIN_KEYFRAMES, np.isfinite(axles_m).sum() / 3, len(axles_m) / 8)
    return usual_m if np.sum(np.abs(low_m - usual_m) < LAYER_M) >= enough else None


def _may_roll(axles_m: np.ndarray) -> np.ndarray:
    return (axles_m > AXLE_M[0]) & (axles_m < AXLE_M[1])
