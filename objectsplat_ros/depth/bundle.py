"""The reprojection errors of corner tracks, as normal equations in the poses and the lens."""

from collections.abc import Sequence

import numpy as np
from numba import njit
from scipy.spatial.transform import Rotation

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.depth.tracks import Corners

ERROR_PX = 1.5  # more than a corner's real error, because errors along a track are alike
OUTLIER_PX = 1.5
GROSS = 5.0  # times that
MIN_VIEWS, MIN_TRACKS = 3, 30


class Bundle:
    """The unknowns are a turn and a shift of each view, in the poses' frame, and then the lens.

    A lens is the first few terms of `calibration.lens`, or all five. For the last, `sweeps` [N, 3]
    gives the camera's angular velocity, over the image's height at unit depth.
    """

    def __init__(
        self,
        camera: Pinhole,
        given: np.ndarray,
        corners: Sequence[Corners],
        lens: np.ndarray,
        sweeps: np.ndarray | None = None,
    ) -> None:
        self.poses, self.change = given.copy(), np.zeros(6 * len(given) + len(lens))
        self._focal_px, self._given, self._lens = camera.fx, given, lens
        self._sweeps = np.zeros((len(given), 3)) if sweeps is None else sweeps
        self._seen = starts, _, observed = _observations(camera, corners)
        tracks = len(starts) - 1
        self.is_solvable = tracks >= MIN_TRACKS
        # A point is (x, y, inverse depth) in the camera that saw it first, as that was given.
        self._points = np.column_stack([observed[starts[:-1]], np.full(tracks, 0.4)])
        self._coupling = np.zeros((tracks, 3, len(self.change) + 1))
        self._root = np.zeros((tracks, 3, 3))
        for outlier_px in (10 * OUTLIER_PX, 10 * OUTLIER_PX, OUTLIER_PX):
            self._system(outlier_px, joint=False)
            self._move_points(self._coupling[..., -1])

    def normal_equations(self, outlier_px: float = OUTLIER_PX) -> tuple[np.ndarray, np.ndarray]:
        """A and b of A x = b, whose solution is the best `change`."""
        system = self._system(outlier_px, joint=True)
        system += np.triu(system, 1).T
        return system[:-1, :-1], system[-1, :-1] + system[:-1, :-1] @ self.change

    def move_to(self, change: np.ndarray) -> None:
        """Once after each `normal_equations`. The points follow."""
        step = np.append(self.change - change, 1)
        self._move_points((self._coupling.reshape(-1, len(step)) @ step).reshape(-1, 3))
        self.change, of_views = change, change[: 6 * len(self.poses)].reshape(-1, 6)
        turns = Rotation.from_rotvec(of_views[:, :3]).as_matrix()
        self.poses[:, :3, :3] = turns @ self._given[:, :3, :3]
        self.poses[:, :3, 3] = self._given[:, :3, 3] + of_views[:, 3:]

    def _move_points(self, pull: np.ndarray) -> None:
        self._points += np.einsum("tij,ti->tj", self._root, pull)

    def _system(self, outlier_px: float, joint: bool) -> np.ndarray:
        system = np.zeros((len(self.change) + 1,) * 2)
        lens = self._lens + self.change[6 * len(self.poses) :]
        _linearise(
            *self._seen,
            *(self._points, self._given, self.poses, lens, self._sweeps),
            *(self._focal_px / ERROR_PX, self._focal_px / outlier_px, joint),
            *(system, self._coupling, self._root, np.empty((2, 15))),
        )
        return system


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
    lens: np.ndarray,
    sweeps: np.ndarray,
    per_error: float,
    per_outlier: float,
    joint: bool,
    system: np.ndarray,
    coupling: np.ndarray,
    root: np.ndarray,
    rows: np.ndarray,
) -> None:
    """The normal equations, with the points taken out by Schur's complement.

    Columns are each view's turn and shift, then the lens, then the error. `system` gets the upper
    triangle of J'J. For each point, `root` gets the inverse of the Cholesky factor of its own J'J,
    and `coupling` that times its J' times the other columns. Unless `joint`, the views are fixed.
    """
    first_lens, last, error = 6 * len(given), len(system) - 1, 6 + len(lens)
    a, b = rows[0], rows[1]  # by turn, shift and lens, the error, and last by the point
    for track in range(len(points)):
        home, own = given[views[starts[track]]], coupling[track]
        low, high = 6 * views[starts[track]], 6 * views[starts[track + 1] - 1] + 6
        u, v, nearness = points[track, 0], points[track, 1], points[track, 2]
        for column in range(first_lens, last + 1):
            own[0, column] = own[1, column] = own[2, column] = 0.0
        uu = vv = nn = 1.0
        uv = un = vn = 0.0
        for seen in range(starts[track], starts[track + 1]):
            pose, sweep, at = poses[views[seen]], sweeps[views[seen]], 6 * views[seen]
            bx, by, bz = home[0, 3] - pose[0, 3], home[1, 3] - pose[1, 3], home[2, 3] - pose[2, 3]
            sx = home[0, 0] * u + home[0, 1] * v + home[0, 2] + bx * nearness
            sy = home[1, 0] * u + home[1, 1] * v + home[1, 2] + by * nearness
            sz = home[2, 0] * u + home[2, 1] * v + home[2, 2] + bz * nearness
            z = max(pose[0, 2] * sx + pose[1, 2] * sy + pose[2, 2] * sz, 0.1)
            right = (pose[0, 0] * sx + pose[1, 0] * sy + pose[2, 0] * sz) / z
            down = (pose[0, 1] * sx + pose[1, 1] * sy + pose[2, 1] * sz) / z
            for axis in range(2):
                row, shown = rows[axis], down if axis else right
                x = (pose[0, axis] - shown * pose[0, 2]) / z
                y = (pose[1, axis] - shown * pose[1, 2]) / z
                w = (pose[2, axis] - shown * pose[2, 2]) / z
                row[0], row[1], row[2] = y * sz - w * sy, w * sx - x * sz, x * sy - y * sx
                row[3], row[4], row[5] = -x * nearness, -y * nearness, -w * nearness
                row[12] = x * home[0, 0] + y * home[1, 0] + w * home[2, 0]
                row[13] = x * home[0, 1] + y * home[1, 1] + w * home[2, 1]
                row[14] = x * bx + y * by + w * bz
                # At the predicted place: at the observed one, shrinking the image would pay.
                row[6], row[7] = shown, shown * (right * right + down * down)
                row[8], row[9] = -shown * right, -shown * down
                row[10] = down * (row[0] * sweep[0] + row[1] * sweep[1] + row[2] * sweep[2])
                for k in range(len(lens)):
                    shown += lens[k] * row[6 + k]
                row[error] = observed[seen, axis] - shown
            square = (a[error] * a[error] + b[error] * b[error]) * per_outlier * per_outlier
            weight = per_error * per_error / (1 + square)
            if joint and (square > GROSS**2 or z <= 0.1):
                weight = 0.0  # a false match, whose derivatives may be huge
            uu += weight * (a[12] * a[12] + b[12] * b[12])
            uv += weight * (a[12] * a[13] + b[12] * b[13])
            un += weight * (a[12] * a[14] + b[12] * b[14])
            vv += weight * (a[13] * a[13] + b[13] * b[13])
            vn += weight * (a[13] * a[14] + b[13] * b[14])
            nn += weight * (a[14] * a[14] + b[14] * b[14])
            for i in range(0 if joint else error, error + 1):
                first, second = weight * a[i], weight * b[i]
                column = at + i if i < 6 else first_lens - 6 + i
                for k in range(3):
                    product = first * a[12 + k] + second * b[12 + k]
                    own[k, column] = product if i < 6 else own[k, column] + product
                for j in range(i, error + 1):
                    other = at + j if j < 6 else first_lens - 6 + j
                    system[column, other] += first * a[j] + second * b[j]

        r0 = 1 / np.sqrt(uu)
        l10, l20 = uv * r0, un * r0
        r1 = 1 / np.sqrt(max(vv - l10 * l10, 1.0))
        l21 = (vn - l20 * l10) * r1
        r2 = 1 / np.sqrt(max(nn - l20 * l20 - l21 * l21, 1.0))
        r10, r20, r21 = -l10 * r0 * r1, (l21 * l10 * r1 - l20) * r0 * r2, -l21 * r1 * r2
        root[track, 0, 0], root[track, 1, 0], root[track, 1, 1] = r0, r10, r1
        root[track, 2, 0], root[track, 2, 1], root[track, 2, 2] = r20, r21, r2
        p, q, r = own[0], own[1], own[2]
        # Only the columns of this track's views, and those from the lens on, are not zero.
        end = high + len(lens)
        for i in range(low if joint else end, end + 1):
            c = i if i < high else first_lens + i - high
            x, y, w = p[c], q[c], r[c]
            p[c], q[c], r[c] = r0 * x, r10 * x + r1 * y, r20 * x + r21 * y + r2 * w
        for i in range(low, end if joint else low):
            c = i if i < high else first_lens + i - high
            line, x, y, w = system[c], p[c], q[c], r[c]
            for d in range(np.uintp(c), np.uintp(high)):  # unsigned, so that it is vectorised
                line[d] -= x * p[d] + y * q[d] + w * r[d]
            for e in range(max(c, first_lens), last + 1):
                line[e] -= x * p[e] + y * q[e] + w * r[e]
