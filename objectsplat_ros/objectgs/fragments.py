"""What an id's own shape says of it: which anchors are strays, and what a fragment belongs to."""

import numpy as np
from scipy.spatial import cKDTree

from objectsplat_ros.core.groups import components
from objectsplat_ros.objectgs.association import commonest
from objectsplat_ros.objectgs.structure import MIN_AREA_M2, MIN_WALL_HEIGHT_M

_MAX_FILL = 0.15  # surface area over length squared
_MIN_CONTACT = 0.3  # share of its anchors; a pole or a cable stands free, and stays
_TOUCH_VOXELS = 1.75
_MIN_SEAM_ANCHORS = 10
_GAP_VOXELS = {"": 4, "wall": 20}  # a thing may be hidden for this long, and a wall has doorways
_PLANE_M = 0.2  # on either side: skirting, reveals and stereo's error
_FLUSH_VOXELS, _FLUSH_SHARE = 1.5, 0.7
_PLANE_TRIALS = 32


class Shape:
    """An id's anchors among their neighbours, from the records of its tiles."""

    def __init__(self, object_id: int, records: np.ndarray, voxel_m: float) -> None:
        points, labels = records["position"], records["label"]
        self.rows = np.flatnonzero(labels == object_id)
        self.points, self._voxel_m = points[self.rows], voxel_m
        self._records = records
        others = np.flatnonzero((labels != object_id) & (labels > 0))
        distance_m, nearest = cKDTree(points[others], balanced_tree=False).query(
            self.points, distance_upper_bound=_TOUCH_VOXELS * voxel_m
        )
        touching = np.isfinite(distance_m)
        met = others[nearest[touching]]
        self._neighbours, self._rises_m = labels[met], points[met, 2] - self.points[touching, 2]

    @property
    def area_m2(self) -> float:
        return len(self.points) * self._voxel_m**2

    @property
    def host(self) -> int:
        """The id that it touches most; 0 if it touches none."""
        return commonest(self._neighbours)

    @property
    def is_embedded(self) -> bool:
        """Much of it touches other ids."""
        return len(self._neighbours) > _MIN_CONTACT * len(self.points)

    def is_sliver(self, length_m: float) -> bool:
        """A strip along another id, as skirting or a mask's fringe is."""
        return self.is_embedded and self.area_m2 < _MAX_FILL * length_m**2

    def level_neighbours(self) -> list[int]:
        """The ids that a piece of floor or ceiling meets without a step."""
        level = self._neighbours[abs(self._rises_m) < self._voxel_m]
        present, contacts = np.unique(level, return_counts=True)
        return present[contacts >= _MIN_SEAM_ANCHORS].tolist()

    def flush_with(self) -> list[int]:
        """The ids that it meets and in whose plane it lies, the most met first."""
        present, contacts = np.unique(self._neighbours, return_counts=True)
        flush = []
        for other in present[np.argsort(-contacts)][: np.sum(contacts >= _MIN_SEAM_ANCHORS)]:
            points = self._records["position"][self._records["label"] == other]
            offsets_m = _offsets_m(self.points, points)
            if np.mean(abs(offsets_m) < _FLUSH_VOXELS * self._voxel_m) > _FLUSH_SHARE:
                flush.append(int(other))
        return flush

    def strays(self, role: str) -> np.ndarray:
        """Which of its anchors lie off its plane, or apart from the most of it."""
        kept = _on_plane(self.points, role) if role else np.ones(len(self.points), bool)
        if role in _GAP_VOXELS:
            clusters = _clusters(self.points[kept], _GAP_VOXELS[role] * self._voxel_m)
            kept[kept] = clusters == commonest(clusters)
        return ~kept


def upright_sheets(points: np.ndarray, voxel_m: float) -> list[np.ndarray]:
    """The rows of each connected group that is as large, as high and as flat as a wall."""
    clusters = _clusters(points, 2 * voxel_m)
    large = np.flatnonzero(np.bincount(clusters) * voxel_m**2 >= MIN_AREA_M2)
    groups = (np.flatnonzero(clusters == cluster) for cluster in large)
    high = (rows for rows in groups if np.ptp(points[rows, 2]) >= MIN_WALL_HEIGHT_M)
    return [rows for rows in high if _on_plane(points[rows], "wall").mean() > 0.5]


def _on_plane(points: np.ndarray, role: str) -> np.ndarray:
    """Which lie on the level or upright plane that holds most."""
    points = points - points[0]
    turns = np.arange(_PLANE_TRIALS) * np.pi / _PLANE_TRIALS
    upright = np.column_stack([np.cos(turns), np.sin(turns), 0 * turns])
    offsets_m = points @ (upright if role == "wall" else np.eye(3)[2:]).T
    on = abs(offsets_m - np.median(offsets_m, axis=0)) < _PLANE_M / 2
    return abs(_offsets_m(points, points[on[:, on.sum(axis=0).argmax()]])) < _PLANE_M


def _offsets_m(points: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """From the plane that fits `flat`; 0 if those are too few to have one."""
    if len(flat) < 3:
        return np.zeros(len(points))
    return (points - np.median(flat, axis=0)) @ np.linalg.eigh(np.cov(flat.T))[1][:, 0]


def _clusters(points: np.ndarray, gap_m: float) -> np.ndarray:
    cells, homes = np.unique(np.floor(points / gap_m), axis=0, return_inverse=True)
    pairs = cKDTree(cells).query_pairs(1, p=np.inf, output_type="ndarray")
    return components(pairs, len(cells))[homes.ravel()]
