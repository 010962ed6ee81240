"""What a jump of map -> odom means for the keyframes that came before it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.poses import spread
from objectsplat_ros.core.transfer import download
from objectsplat_ros.map.keyframe_store import Entry, KeyframeStore

MAX_DRIFT = 0.25  # of the distance travelled; a larger jump is not odometry's slow error
CLEAR_WIN = 1.05


class _Depth(NamedTuple):
    """A keyframe's, on the host."""

    number: int
    camera: Pinhole
    world_from_camera: np.ndarray
    depth_m: np.ndarray
    sigma_m: np.ndarray

    @staticmethod
    def of(keyframe: Keyframe) -> "_Depth":
        images = download(keyframe.depth_m), download(keyframe.sigma_m)
        return _Depth(keyframe.number, keyframe.camera, keyframe.world_from_camera, *images)


def explain_jump(
    store: KeyframeStore,
    moving: Sequence[Entry],
    drifting_from: int,
    after_jump: np.ndarray,
    current: Keyframe | None,
    before_jump: np.ndarray,
    travelled_m: float,
    voxel_m: float,
) -> np.ndarray:
    """New poses for `moving`, now that the camera is at `after_jump` and not `before_jump`.

    Odometry may have drifted round a loop, or since the keyframe `drifting_from`; the map frame
    may have shifted as a whole; or odometry slipped just now and the past is right. The first of
    these stands unless the depth images agree clearly better under a later one. `current` is the
    newest of those, if a depth camera gave one.
    """
    poses = np.stack([*(entry.world_from_camera for entry in moving), before_jump])
    route_m = np.array([*(entry.travelled_m for entry in moving), travelled_m])
    met_again = store.near(after_jump)
    drifting = [entry for entry in moving if entry.number >= drifting_from]
    starts = [entry for entry in met_again if entry.number >= drifting_from][:1] + drifting[:1]

    candidates = []
    for start in starts:
        length_m = travelled_m - start.travelled_m
        if rigid.separation(before_jump, after_jump)[0] < MAX_DRIFT * length_m:
            shares = ((route_m - start.travelled_m) / length_m).clip(0, 1)
            candidates.append(spread(poses, shares, after_jump))
    candidates += [after_jump @ rigid.invert(before_jump) @ poses, poses]

    measured = [entry for entry in store.entries.values() if entry.measured]
    probes = [_Depth.of(store.load(entry)) for entry in measured[-3:]]
    probes += [_Depth.of(current)] if current else []
    older = {entry.number: entry for entry in _some(measured[:-3], 12) + _some(met_again, 12)}
    targets = [_Depth.of(store.load(entry)) for entry in older.values()]
    best, best_score = candidates[0], -1.0
    for candidate in candidates:
        moved = {entry.number: pose for entry, pose in zip(moving, candidate, strict=False)}
        score = sum(_agreement(a, b, moved, voxel_m) for a in probes for b in targets)
        if score > CLEAR_WIN * best_score:
            best, best_score = candidate, score
    return best[:-1]


def _some(entries: Sequence[Entry], count: int) -> list[Entry]:
    return list(entries[:: max(1, -(-len(entries) // count))])


def _agreement(probe: _Depth, target: _Depth, moved: dict[int, np.ndarray], voxel_m: float) -> int:
    """How many of a sample of the probe's points lie on the surface that the target measured."""
    if probe.number - target.number < 4:
        return 0
    step = max(1, probe.camera.width // 32)
    depth_m, sigma_m = probe.depth_m[::step, ::step], probe.sigma_m[::step, ::step]
    rows, columns = np.nonzero((depth_m > 0) & (sigma_m < 2 * voxel_m))
    pixels = np.column_stack([columns * step, rows * step, np.ones(len(rows))])
    points = pixels @ np.linalg.inv(probe.camera.matrix).T * depth_m[rows, columns, None]
    source, sink = (moved.get(k.number, k.world_from_camera) for k in (probe, target))
    points = rigid.apply(rigid.invert(sink) @ source, points)
    row, column, seen = target.camera.project(points)
    return int((seen & (np.abs(target.depth_m[row, column] - points[:, 2]) < voxel_m)).sum())
