"""Bundle adjustment of a few keyframes, with the given poses and focal length as a prior.

A tenth of a degree between two poses, or 1% in the focal length, moves depth by centimetres.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numba import njit
from scipy.spatial.transform import Rotation

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.depth.tracks import Corners, CornerTracker

TURN_RAD, SHIFT_M, ZOOM = np.radians(0.1), 0.002, 0.002  # the prior's standard deviations
ERROR_PX = 1.5  # more than a corner's real error, because errors along a track are alike
OUTLIER_PX = 1.5
MIN_VIEWS, MIN_TRACKS = 3, 30
POINT_STEPS, JOINT_STEPS = 3, 3
ADJUSTED = 14  # newest keyframes, whose poses are fitted to their corners
ZOOM_LIMITS = (0.97, 1.03)


class PoseAdjuster:
    """Works on the host, on the keyframes of one run and one lens."""

    def __init__(self) -> None:
        self._tracker, self._zoom = CornerTracker(), 1.0
        self._given: deque[np.ndarray] = deque(maxlen=ADJUSTED)
        self._corners: deque[Corners] = deque(maxlen=ADJUSTED)

    def add(
        self, camera: Pinhole, grey: np.ndarray, usable: np.ndarray, odom_from_camera: np.ndarray
    ) -> np.ndarray:
        """The adjusted poses [N, 4, 4] of the newest keyframes, this one last."""
        self._corners.append(self._tracker.track(camera, grey, usable, odom_from_camera))
        self._given.append(odom_from_camera)
        poses, self._zoom = adjust(camera, np.stack(self._given), self._corners)
        return poses

    def lens(self, camera: Pinhole) -> Pinhole:
        return replace(camera, fx=camera.fx * self._zoom, fy=camera.fy * self._zoom)


def adjust(
    camera: Pinhole, given: np.ndarray, corners: Sequence[Corners]
) -> tuple[np.ndarray, float]:
    """Poses [N, 4, 4] and a factor for the focal length that fit the corners better."""
    starts, views, observed = _observations(camera, corners)
    tracks, size = len(starts) - 1, 6 * len(given) + 1
    if tracks < MIN_TRACKS:
        return given, 1.0
    # A point is (x, y, inverse depth) in the camera that saw it first, as that was given.
    points = np.column_stack([observed[starts[:-1]], np.full(tracks, 0.4)])
    prior = np.append(np.tile(np.repeat([TURN_RAD, SHIFT_M], 3), len(given)), ZOOM) ** -2
    change, poses = np.zeros(size), given.copy()
    coupling, root = np.zeros((tracks, 3, size + 1)), np.zeros((tracks, 3, 3))

    for step in range(POINT_STEPS + JOINT_STEPS):
        joint, outlier_px = step >= POINT_STEPS, OUTLIER_PX * (1 if step > 1 else 10)
        system = np.zeros((size + 1, size + 1))
        _linearise(
            *(starts, views, observed, points, given, poses, 1 + change[-1]),
            *(camera.fx / ERROR_PX, camera.fx / outlier_px, joint),
            *(system, coupling, root, np.empty((2, 11))),
        )
        pull = coupling[..., -1]
        if joint:
            system += np.triu(system, 1).T
            normal, force = system[:-1, :-1] + np.diag(prior), system[-1, :-1] - prior * change
            update = np.linalg.solve(normal, force)
            pull = (coupling.reshape(-1, size + 1) @ np.append(-update, 1)).reshape(-1, 3)
            change += update
            turns, shifts = np.hsplit(change[:-1].reshape(-1, 6), 2)
            poses[:, :3, :3] = Rotation.from_rotvec(turns).as_matrix() @ given[:, :3, :3]
            poses[:, :3, 3] = given[:, :3, 3] + shifts
        points += np.einsum("tij,ti->tj", root, pull)
    return poses, float(1 + change[-1])


def _observations(
    camera: Pinhole, corners: Sequence[Corners]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each long enough track starts [T + 1] among views [N] and rays at unit depth [N, 2]."""
    ids = np.concatenate([each.ids for each in corners])
    views = np.repeat(np.arange(len(corners)), [len(each.ids) for each in corners])
    order = np.argsort(ids, kind="stable")
    lengths = np.diff(np.flatnonzero(np.diff(ids[order], prepend=-1, append=-1)))
    order = order[np.repeat(lengths >= MIN_VIEWS, lengths)]
    pixels = np.concatenate([each.pixels for each in corners])[order]
    starts = np.append(0, np.cumsum(lengths[lengths >= MIN_VIEWS]))
    return starts, views[order], (pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _linearise(
    starts: np.ndarray,
    views: np.ndarray,
    observed: np.ndarray,
    points: np.ndarray,
    given: np.ndarray,
    poses: np.ndarray,
    zoom: float,
    per_error: float,
    per_outlier: float,
    joint: bool,
    system: np.ndarray,
    coupling: np.ndarray,
    root: np.ndarray,
    rows: np.ndarray,
) -> None:
    """The normal equations, with the points taken out by Schur's complement.

    Columns are each view's turn and shift, then the zoom, then the error. `system` gets the upper
    triangle of J'J. For each point, `root` gets the inverse of the Cholesky factor of its own J'J,
    and `coupling` that times its J' times the other columns. Unless `joint`, the views are fixed.
    """
    last = len(system) - 1
    for track in range(len(points)):
        home, own = given[views[starts[track]]], coupling[track]
        low, high = 6 * views[starts[track]], 6 * views[starts[track + 1] - 1] + 6
        u, v, nearness = points[track, 0], points[track, 1], points[track, 2]
        for k in range(3):
            own[k, last - 1] = own[k, last] = 0.0
        uu = vv = nn = 1.0
        uv = un = vn = 0.0
        for seen in range(starts[track], starts[track + 1]):
            pose, at = poses[views[seen]], 6 * views[seen]
            bx, by, bz = home[0, 3] - pose[0, 3], home[1, 3] - pose[1, 3], home[2, 3] - pose[2, 3]
            sx = home[0, 0] * u + home[0, 1] * v + home[0, 2] + bx * nearness
            sy = home[1, 0] * u + home[1, 1] * v + home[1, 2] + by * nearness
            sz = home[2, 0] * u + home[2, 1] * v + home[2, 2] + bz * nearness
            z = max(pose[0, 2] * sx + pose[1, 2] * sy + pose[2, 2] * sz, 0.1)
            for axis in range(2):
                row = rows[axis]
                shown = (pose[0, axis] * sx + pose[1, axis] * sy + pose[2, axis] * sz) / z
                x = (pose[0, axis] - shown * pose[0, 2]) / z
                y = (pose[1, axis] - shown * pose[1, 2]) / z
                w = (pose[2, axis] - shown * pose[2, 2]) / z
                row[0], row[1], row[2] = y * sz - w * sy, w * sx - x * sz, x * sy - y * sx
                row[3], row[4], row[5] = -x * nearness, -y * nearness, -w * nearness
                row[6], row[7] = observed[seen, axis], observed[seen, axis] / zoom - shown
                row[8] = x * home[0, 0] + y * home[1, 0] + w * home[2, 0]
                row[9] = x * home[0, 1] + y * home[1, 1] + w * home[2, 1]
                row[10] = x * bx + y * by + w * bz
            a, b = rows[0], rows[1]
            square = (a[7] * a[7] + b[7] * b[7]) * per_outlier * per_outlier
            weight = per_error * per_error / (1 + square)
            uu += weight * (a[8] * a[8] + b[8] * b[8])
            uv += weight * (a[8] * a[9] + b[8] * b[9])
            un += weight * (a[8] * a[10] + b[8] * b[10])
            vv += weight * (a[9] * a[9] + b[9] * b[9])
            vn += weight * (a[9] * a[10] + b[9] * b[10])
            nn += weight * (a[10] * a[10] + b[10] * b[10])
            for i in range(0 if joint else 7, 8):
                first, second = weight * a[i], weight * b[i]
                column = at + i if i < 6 else last - 7 + i
                for k in range(3):
                    product = first * a[8 + k] + second * b[8 + k]
                    own[k, column] = product if i < 6 else own[k, column] + product
                for j in range(i, 8):
                    system[column, at + j if j < 6 else last - 7 + j] += (
                        first * a[j] + second * b[j]
                    )

        r0 = 1 / np.sqrt(uu)
        l10, l20 = uv * r0, un * r0
        r1 = 1 / np.sqrt(max(vv - l10 * l10, 1.0))
        l21 = (vn - l20 * l10) * r1
        r2 = 1 / np.sqrt(max(nn - l20 * l20 - l21 * l21, 1.0))
        r10, r20, r21 = -l10 * r0 * r1, (l21 * l10 * r1 - l20) * r0 * r2, -l21 * r1 * r2
        root[track, 0, 0], root[track, 1, 0], root[track, 1, 1] = r0, r10, r1
        root[track, 2, 0], root[track, 2, 1], root[track, 2, 2] = r20, r21, r2
        p, q, r = own[0], own[1], own[2]
        # Only the columns of this track's views, and the last two, are not zero.
        for i in range(high + 1 if not joint else low, high + 2):
            c = i if i < high else last - 1 + i - high
            p[c], q[c], r[c] = (
                r0 * p[c],
                r10 * p[c] + r1 * q[c],
                r20 * p[c] + r21 * q[c] + r2 * r[c],
            )
        for i in range(low, high + 1 if joint else low):
            c = i if i < high else last - 1
            line, x, y, w = system[c], p[c], q[c], r[c]
            for d in range(np.uintp(c), np.uintp(high)):  # unsigned, so that it is vectorised
                line[d] -= x * p[d] + y * q[d] + w * r[d]
            for d2 in range(last - 1, last + 1):
                line[d2] -= x * p[d2] + y * q[d2] + w * r[d2]
