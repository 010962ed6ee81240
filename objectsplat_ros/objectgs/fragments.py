"""What an id's own shape says of it: which anchors are strays, and what a fragment belongs to."""

import numpy as np
from scipy.spatial import cKDTree

from objectsplat_ros.core.groups import components
from objectsplat_ros.map.records import normals_of
from objectsplat_ros.objectgs.association import commonest
from objectsplat_ros.objectgs.shapes import UPRIGHT_SINE
from objectsplat_ros.objectgs.structure import MIN_AREA_M2, MIN_WALL_HEIGHT_M

_MAX_FILL = 0.15  # surface area over length squared
_MIN_CONTACT = 0.3  # share of its anchors; a pole or a cable stands free, and stays
_TOUCH_VOXELS = 1.75
_MIN_SEAM_ANCHORS = 10
_GAP_VOXELS = {"": 4, "wall": 20}  # a thing may be hidden for this long, and a wall has doorways
_PLANE_M = 0.2  # on either side: skirting, reveals and stereo's error
_FLUSH_VOXELS, _FLUSH_SHARE = 1.5, 0.7
_PLANE_TRIALS = 32
LINTEL_M = 0.15, 0.4  # under a ceiling: lower than most beams reach, and over any door
_LINTEL_VOXELS = 3  # on either side, so that no cluster reaches across
_MIN_CEILING_M2 = 1.0


class Shape:
    """An id's anchors among their neighbours, from the records of its tiles."""

    def __init__(self, object_id: int, records: np.ndarray, voxel_m: float) -> None:
        points, labels = records["position"], records["label"]
        self.rows = np.flatnonzero(labels == object_id)
        self.points, self._voxel_m = points[self.rows], voxel_m
        self.cells, self._records = records["cell"][self.rows], records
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

    def neighbours(self, anchors: int = _MIN_SEAM_ANCHORS) -> list[int]:
        """The ids that so many of its anchors touch, the most met first."""
        return _seams(self._neighbours, anchors)

    def level_neighbours(self) -> list[int]:
        """The ids that a piece of floor or ceiling meets without a step."""
        return _seams(self._neighbours[abs(self._rises_m) < self._voxel_m])

    def flush_with(self) -> list[int]:
        """The ids that it meets and in whose plane it lies, the most met first."""
        flush = []
        for other in self.neighbours():
            points = self._records["position"][self._records["label"] == other]
            offsets_m = _offsets_m(self.points, points)
            if np.mean(abs(offsets_m) < _FLUSH_VOXELS * self._voxel_m) > _FLUSH_SHARE:
                flush.append(other)
        return flush

    def continues(self, other: "Shape") -> bool:
        """Two walls face the same way, and the smaller lies in the plane of the larger."""
        small, large = sorted((self.points, other.points), key=len)
        is_flush = np.mean(abs(_offsets_m(small, large)) < _PLANE_M / 2) > _FLUSH_SHARE
        return bool(is_flush and self._facing @ other._facing > 0)

    def carries(self, other: "Shape") -> bool:
        """It is lower than the other, and its middle is under that."""
        middle = np.median(other.points, axis=0)
        radius_m = np.quantile(np.linalg.norm((other.points - middle)[:, :2], axis=1), 0.9)
        aside_m = np.linalg.norm((np.median(self.points, axis=0) - middle)[:2])
        return bool(aside_m < radius_m and np.quantile(self.points[:, 2], 0.9) < middle[2])

    def rooms_below(self, records: np.ndarray) -> np.ndarray:
        """A number for each anchor of a ceiling, which ends at the wall over a doorway.

        `records` reach at least LINTEL_M under it.
        """
        xy = self.points[:, :2]
        under_m = np.median(self.points[:, 2]) - records["position"][:, 2]
        hangs = (LINTEL_M[0] < under_m) & (under_m < LINTEL_M[1])
        hangs &= abs(normals_of(records)[:, 2]) < UPRIGHT_SINE
        reach_m = _LINTEL_VOXELS * self._voxel_m
        to_wall_m, _ = cKDTree(records["position"][hangs, :2]).query(
            xy, distance_upper_bound=reach_m
        )
        clear = xy[to_wall_m > reach_m]
        clusters = _clusters(clear, 2 * self._voxel_m)
        large = np.bincount(clusters)[clusters] * self._voxel_m**2 >= _MIN_CEILING_M2
        if not large.any():
            return np.zeros(len(xy), int)
        return clusters[large][cKDTree(clear[large]).query(xy)[1]]

    @property
    def _facing(self) -> np.ndarray:
        return normals_of(self._records[self.rows]).mean(axis=0)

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


def _seams(met: np.ndarray, anchors: int = _MIN_SEAM_ANCHORS) -> list[int]:
    present, contacts = np.unique(met, return_counts=True)
    return present[np.argsort(-contacts)][: np.sum(contacts >= anchors)].tolist()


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
