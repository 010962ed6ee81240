"""Bundle adjustment of a few keyframes, with the given poses and focal length as a prior.

A tenth of a degree between two poses, or 1% in the focal length, moves depth by centimetres.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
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
        poses, zoom = adjust(self.lens(camera), np.stack(self._given), self._corners)
        self._zoom = float(np.clip(self._zoom * zoom, *ZOOM_LIMITS))
        return poses

    def lens(self, camera: Pinhole) -> Pinhole:
        return replace(camera, fx=camera.fx * self._zoom, fy=camera.fy * self._zoom)


def adjust(
    camera: Pinhole, given: np.ndarray, corners: Sequence[Corners]
) -> tuple[np.ndarray, float]:
    """Poses [N, 4, 4] and a factor for the focal length that fit the corners better."""
    seen, observed = _table(camera, corners)
    tracks, views = seen.shape
    if tracks < MIN_TRACKS:
        return given, 1.0
    # A point is (x, y, inverse depth) in the camera that saw it first, as that was given.
    first = seen.argmax(1)
    home = given[first, None, :3]
    points = np.column_stack([observed[np.arange(tracks), first], np.full(tracks, 0.4)])
    prior = np.append(np.tile(np.repeat([TURN_RAD, SHIFT_M], 3), views), ZOOM) ** -2
    change, poses = np.zeros(len(prior)), given.copy()

    for step in range(POINT_STEPS + JOINT_STEPS):
        basis = np.empty((tracks, views, 3, 3))
        basis[..., :2], basis[..., 2] = home[..., :2], home[..., 3] - poses[:, :3, 3]
        sight = (basis @ points[:, None, :, None])[..., 0] + home[..., 2]
        back = poses[:, :3, :3].transpose(0, 2, 1)
        local = (back @ sight[..., None])[..., 0]
        z = np.maximum(local[..., 2:], 0.1)
        shown = local[..., :2] / z
        error = observed / (1 + change[-1]) - shown
        outlier_px = OUTLIER_PX * (1 if step > 1 else 10)
        square = (error**2).sum(2, keepdims=True) * (camera.fx / outlier_px) ** 2
        weight = seen[..., None] * camera.fx / ERROR_PX / np.sqrt(1 + square)
        error *= weight
        by_sight = (back[:, :2] - shown[..., None] * back[:, 2:]) * (weight / z)[..., None]
        by_point = by_sight @ basis
        inverse = np.linalg.inv(np.einsum("tvij,tvik->tjk", by_point, by_point) + np.eye(3))
        pull = np.einsum("tvij,tvi->tj", by_point, error)
        if step >= POINT_STEPS:
            by_shift = -by_sight * points[:, 2, None, None, None]
            by_turn, by_zoom = np.cross(by_sight, sight[:, :, None]), (observed * weight)[..., None]
            by_view = np.concatenate([by_turn, by_shift, by_zoom], 3)
            normal, force, coupling = _normal_equations(by_view, by_point, error)
            reduced = coupling @ inverse  # Schur's complement takes the points out
            normal += np.diag(prior) - np.tensordot(reduced, coupling, ([0, 2], [0, 2]))
            force -= np.einsum("tij,tj->i", reduced, pull) + prior * change
            update = np.linalg.solve(normal, force)
            pull -= update @ coupling
            change += update
            turns, shifts = np.hsplit(change[:-1].reshape(views, 6), 2)
            poses[:, :3, :3] = Rotation.from_rotvec(turns).as_matrix() @ given[:, :3, :3]
            poses[:, :3, 3] = given[:, :3, 3] + shifts
        points += (inverse @ pull[..., None])[..., 0]
    return poses, float(1 + change[-1])


def _table(camera: Pinhole, corners: Sequence[Corners]) -> tuple[np.ndarray, np.ndarray]:
    """Which views [T, V] show each long enough track, and where at unit depth [T, V, 2]."""
    ids, lengths = np.unique(np.concatenate([each.ids for each in corners]), return_counts=True)
    ids = ids[lengths >= MIN_VIEWS]
    seen, observed = np.zeros((len(ids), len(corners)), bool), np.zeros((len(ids), len(corners), 2))
    for view, each in enumerate(corners):
        _, rows, own = np.intersect1d(ids, each.ids, assume_unique=True, return_indices=True)
        seen[rows, view] = True
        observed[rows, view] = (each.pixels[own] - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    return seen, observed


def _normal_equations(
    by_view: np.ndarray, by_point: np.ndarray, error: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For six unknowns of each view and then the zoom: J'J, J'e, and J' times the points' J."""
    tracks, views = error.shape[:2]
    size = 6 * views + 1
    normal, force, coupling = np.zeros((size, size)), np.zeros(size), np.zeros((tracks, size, 3))
    for view in range(views):
        unknowns = np.append(6 * view + np.arange(6), size - 1)
        rows = by_view[:, view].reshape(-1, 7)
        normal[np.ix_(unknowns, unknowns)] += rows.T @ rows
        force[unknowns] += rows.T @ error[:, view].ravel()
        coupling[:, unknowns] += by_view[:, view].transpose(0, 2, 1) @ by_point[:, view]
    return normal, force, coupling
