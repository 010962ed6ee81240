"""Small summaries of an object's anchors, from which its box follows without the anchors."""

from typing import NamedTuple

import cv2
import numpy as np
from numba import njit
from scipy.spatial import cKDTree

from objectsplat_ros.core.groups import components, linked_groups
from objectsplat_ros.map.records import normals_of

UPRIGHT_SINE = 0.5  # the most that the normal of an upright surface rises
_ANGLES = np.arange(16) * np.pi / 8
_DIRECTIONS = np.vstack(
    [np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), 0 * _ANGLES]), [0, 0, 1], [0, 0, -1]]
)
_LINK_VOXELS = 2.0
_CLOSED_SHARES = 1 / 3, 2 / 3  # upright, of a surface: the most a table has, and a cube from above
_PANEL_M2, _PRINT_M = 0.3, 0.015  # larger than a chair's back; thinner than a finger
_MIN_CLUSTER_SHARE = 0.2  # of the largest cluster; anything smaller and apart is an outlier

# Connected anchors of one id in one tile.
PIECE = np.dtype(
    [
        ("id", "<u4"),
        ("count", "<i4"),
        ("mean", "<f8", 3),
        ("upright", "<i4"),  # how many of them are
        ("scatter", "<f4", (3, 3)),  # the sum of the offsets' outer products
        ("extremes", "<f4", (len(_DIRECTIONS), 3)),  # the outermost anchors, less the mean
    ]
)


class Form(NamedTuple):
    """What an object's shape says of its name."""

    length_m: float
    closed: float  # from 0, for a table's top and legs, to 1, for a cabinet's sides
    is_sheet: bool  # it has no depth to speak of


def pieces_of(anchors: np.ndarray, voxel_m: float) -> np.ndarray:
    labelled = anchors["label"] > 0
    if not labelled.any():
        return np.zeros(0, PIECE)
    points, labels = anchors["position"][labelled], anchors["label"][labelled]
    groups = linked_groups(points, labels, _LINK_VOXELS * voxel_m)
    pieces = np.zeros(groups.max() + 1, PIECE)
    pieces["id"][groups], pieces["count"] = labels, np.bincount(groups)
    sums = np.column_stack([np.bincount(groups, along) for along in points.T])
    pieces["mean"] = sums / pieces["count"][:, None]
    offsets = points - pieces["mean"][groups]
    pieces["extremes"] = offsets[_outermost(offsets @ _DIRECTIONS.T, groups)]
    pieces["upright"] = np.bincount(groups, abs(normals_of(anchors)[labelled, 2]) < UPRIGHT_SINE)
    for i, j in np.ndindex(3, 3):
        pieces["scatter"][:, i, j] = np.bincount(groups, offsets[:, i] * offsets[:, j])
    return pieces


@njit(cache=True, nogil=True)
def _outermost(reach: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each group and each column of `reach` [N, D], the row that reaches furthest."""
    best = np.full((groups.max() + 1, reach.shape[1]), -1)
    for row, column in np.ndindex(reach.shape):
        held = best[groups[row], column]
        if held < 0 or reach[row, column] >= reach[held, column]:
            best[groups[row], column] = row
    return best


def without_outliers(pieces: np.ndarray, voxel_m: float) -> np.ndarray:
    """Drop small clusters that lie apart, such as a mask's spill onto the wall behind."""
    if len(pieces) == 1:
        return pieces
    low = pieces["mean"] + pieces["extremes"].min(axis=1) - _LINK_VOXELS * voxel_m
    high = pieces["mean"] + pieces["extremes"].max(axis=1) + _LINK_VOXELS * voxel_m
    pairs = cKDTree(low).query_pairs((high - low).max(), p=np.inf, output_type="ndarray")
    first, second = pairs.T
    touching = ((low[first] <= high[second]) & (low[second] <= high[first])).all(axis=1)
    clusters = components(pairs[touching], len(pieces))
    sizes = np.bincount(clusters, pieces["count"])
    return pieces[sizes[clusters] >= _MIN_CLUSTER_SHARE * sizes.max()]


def form_of(pieces: np.ndarray, voxel_m: float) -> Form:
    """Sizes are those of a filled box with the same spread, which a little spill hardly moves."""
    counts = pieces["count"]
    offsets = pieces["mean"] - np.average(pieces["mean"], axis=0, weights=counts)
    spread = (pieces["scatter"].sum(axis=0) + counts * offsets.T @ offsets) / counts.sum()
    thickness_m, width_m, length_m = np.sqrt(12 * np.linalg.eigvalsh(spread).clip(min=0))
    upright, area_m2 = pieces["upright"].sum() / counts.sum(), counts.sum() * voxel_m**2
    # Stereo roughens a poster, and flattens only what is small or level.
    is_panel = upright > 0.9 and area_m2 > _PANEL_M2 and thickness_m < width_m / 10
    is_print = thickness_m < min(_PRINT_M, width_m / 5)
    size_m = upright_box(pieces, voxel_m)[1]
    length_m = min(length_m + voxel_m / 2, size_m.max())
    # From below, a table is mostly upright too, but one sees between its legs.
    fills_front = upright * area_m2 > length_m * size_m[2] / 2
    closed = float(np.interp(upright, _CLOSED_SHARES, (0, 1))) * fills_front
    return Form(length_m, closed, is_panel or is_print)


def upright_box(pieces: np.ndarray, voxel_m: float) -> tuple[np.ndarray, np.ndarray]:
    """world_from_box and edge lengths. The box turns about z only, with x along its longer side."""
    origin = pieces["mean"][0]
    points = ((pieces["mean"] - origin)[:, None] + pieces["extremes"]).reshape(-1, 3)
    hull = cv2.convexHull(points[:, :2].astype(np.float32))[:, 0]
    # Two sides of a box have a triangle for a hull, whose smallest rectangles include one along
    # the diagonal. The least perimeter has no such tie.
    yaws = np.radians(np.arange(90))
    along = np.ptp(hull @ np.stack([np.cos(yaws), np.sin(yaws)]), axis=0)
    across = np.ptp(hull @ np.stack([-np.sin(yaws), np.cos(yaws)]), axis=0)
    best = np.argmin(along + across)
    yaw = yaws[best] - (np.pi / 2 if across[best] > along[best] else 0)
    world_from_box = np.eye(4)
    world_from_box[:2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
    local = points @ world_from_box[:3, :3]
    low, high = local.min(axis=0), local.max(axis=0)
    world_from_box[:3, 3] = origin + world_from_box[:3, :3] @ (low + high) / 2
    return world_from_box, high - low + voxel_m / 2
