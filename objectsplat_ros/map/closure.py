"""What a jump of map -> odom means for the keyframes that came before it."""

from collections.abc import Sequence

import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.poses import spread
from objectsplat_ros.map.keyframe_store import Entry, KeyframeStore

MAX_DRIFT = 0.25  # of the distance travelled; a larger jump is not odometry's slow error
CLEAR_WIN = 1.05


def explain_jump(
    store: KeyframeStore,
    moving: Sequence[Entry],
    drifting_from: int,
    current: Keyframe,
    before_jump: np.ndarray,
    travelled_m: float,
    voxel_m: float,
) -> np.ndarray:
    """New poses for `moving`, now that `current` is not at the pose `before_jump`.

    Odometry may have drifted round a loop, or since the keyframe `drifting_from`; the map frame
    may have shifted as a whole; or odometry slipped just now and the past is right. The first of
    these stands unless the depth images agree clearly better under a later one.
    """
    after_jump = current.world_from_camera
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
    probes = [store.load(entry) for entry in measured[-3:]]
    probes += [current] if current.depth_m is not None else []
    older = {entry.number: entry for entry in _some(measured[:-3], 12) + _some(met_again, 12)}
    targets = [store.load(entry) for entry in older.values()]
    best, best_score = candidates[0], -1.0
    for candidate in candidates:
        moved = {entry.number: pose for entry, pose in zip(moving, candidate, strict=False)}
        score = sum(_agreement(a, b, moved, voxel_m) for a in probes for b in targets)
        if score > CLEAR_WIN * best_score:
            best, best_score = candidate, score
    return best[:-1]


def _some(entries: Sequence[Entry], count: int) -> list[Entry]:
    return list(entries[:: max(1, -(-len(entries) // count))])


def _agreement(
    probe: Keyframe, target: Keyframe, moved: dict[int, np.ndarray], voxel_m: float
) -> int:
    """How many of a sample of the probe's points lie on the surface that the target measured."""
    assert probe.depth_m is not None and probe.sigma_m is not None and target.depth_m is not None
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
