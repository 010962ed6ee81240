"""What each cell of a column holds in the band that the robot would fill."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from objectsplat_ros.core.tiles import TILE
from objectsplat_ros.map import hull
from objectsplat_ros.map.free_space import FREE
from objectsplat_ros.planning import cells
from objectsplat_ros.planning.cells import DROP, GONE, SOLID, SUSPECT
from objectsplat_ros.planning.columns import (
    SOLID_VIEWS,
    SUSPECT_VIEWS,
    Columns,
    Place,
    seen_through_ground,
)

OPENING_CELLS = 30  # further from any ground, what stereo saw through is more likely its error
FLEETING_VIEWS = 6  # what passed by was seen no more often in one voxel
SEEN_SHARE = 0.5  # of the band
PART = 0.25  # of that, or of what the camera can see if that is less, beside the track
DROP_VOXELS = 2
TALL_VOXELS = 2.5
MAX_RISE_M = 0.3  # over the nearest ground, a surface is an obstacle however far off it is
CORE = 0.5  # of the radius. The robot may be smaller than it is said to be, but not this much

# For each cell.
FOOT = np.dtype(
    [
        ("height_m", "<f4"),  # of its ground, or of the nearest
        ("gap", "u1"),  # cells to that
        ("seen", "?"),  # its ground was seen, not only driven over
        ("aside", "<f4"),  # from the base's track on this ground, in radii
        ("passed", "<i4"),  # the last keyframe at which the base was here; -1 = never
    ]
)


@dataclass(frozen=True)
class Body:
    """The robot, as its camera can judge it. Heights are over the ground."""

    step_m: float  # the step that it can take, and the error of a height
    error_m: float
    rise_m: float  # that it can climb in one cell
    beside: float  # in radii from the track, up to which a cell is beside it
    height_m: float
    mast_m: float  # of the camera
    sight_m: float  # up to which the camera sees
    from_sensor: bool


def survey(columns: Columns, place: Place, feet: np.ndarray, body: Body) -> np.ndarray:
    """[TILE, TILE] SEEN records, from the column's FOOT records."""
    voxel_m, ground_m = columns.voxel_m, feet["height_m"]
    # Ground that was not reached may have sloped since the last that was.
    step_m = body.step_m + np.minimum(body.rise_m * feet["gap"], MAX_RISE_M)
    span_m = (ground_m - step_m).min() - (DROP_VOXELS + 1) * voxel_m, ground_m.max() + body.height_m
    lowest, highest = (int(z // (TILE * voxel_m)) for z in (span_m[0], span_m[1] + voxel_m))
    column = columns.stack(place, lowest, highest)
    voxels = column.bottom, column.scores, column.hits, column.rows
    seen, robot = np.zeros((TILE, TILE), cells.SEEN), (body.mast_m, body.height_m, body.from_sensor)
    _note_hits(seen, *voxels, feet, step_m, *robot, voxel_m)
    # A camera over the band sees nothing in it edge on.
    looks_along = body.mast_m < body.height_m
    hulls = [columns.hull.scores(tile) for tile in column.tiles] if looks_along else []
    suspicion = np.concatenate([np.empty((TILE, TILE, 0), np.int8), *hulls], axis=2)
    band = feet, step_m, body.height_m, body.sight_m, body.from_sensor, voxel_m
    _note_emptiness(seen, column.bottom, column.scores, suspicion, *band)
    flags = seen["flags"]
    flags[feet["seen"]] |= cells.GROUND
    flags[feet["aside"] <= 1] |= cells.DRIVEN
    flags[feet["aside"] <= body.beside] |= cells.BESIDE

    def mark(anchors: np.ndarray, flag: int, margin_m: float = 0.0) -> None:
        x, y, _ = (anchors["cell"] % TILE).T
        over_m = anchors["position"][:, 2] - ground_m[x, y]
        inside = (over_m > step_m[x, y] + margin_m) & (over_m <= body.height_m)
        flags[x[inside], y[inside]] |= flag

    anchors = columns.anchors.records(column.tiles)
    mark(anchors, cells.SURFEL)
    mark(anchors, cells.TALL, TALL_VOXELS * voxel_m)
    mark(columns.anchors.removed_records(column.tiles), cells.REMOVED)
    return seen


@njit(cache=True)
def _bit(layer: int) -> int:
    return 1 << layer // 2 % 32


@njit(cache=True, nogil=True, error_model="numpy")
def _note_emptiness(
    seen: np.ndarray,
    bottom: int,
    scores: np.ndarray,
    suspicion: np.ndarray,
    feet: np.ndarray,
    step_m: np.ndarray,
    height_m: float,
    sight_m: float,
    from_sensor: bool,
    voxel_m: float,
) -> None:
    """`suspicion` has the hull's scores, or no layers where the hull says nothing."""
    for x, y in np.ndindex(TILE, TILE):
        low_m, flag = step_m[x, y], 0
        layers = empty = sure = unseen = 0
        for z in range(scores.shape[2]):
            over_m = (bottom + z + 0.5) * voxel_m - feet[x, y]["height_m"]
            if not low_m - voxel_m / 2 < over_m < height_m + voxel_m / 2:
                continue
            is_empty, score = scores[x, y, z] >= FREE, suspicion[x, y, z] if suspicion.size else -1
            layers, empty = layers + 1, empty + is_empty
            # From further off, stereo looks through a shelf and is sure.
            sure += is_empty and (from_sensor or score < 0)
            unseen |= 0 if is_empty else _bit(bottom + z)
            if score >= hull.SUSPECT and low_m + voxel_m < over_m < height_m:
                flag |= cells.THIN
        needed = max(SEEN_SHARE * layers, 1)
        if empty >= PART * min(max((sight_m - low_m) / voxel_m, 1), needed):
            flag |= cells.PARTLY_CLEAR
        seen[x, y]["flags"] |= flag | (cells.CLEAR if sure >= needed else 0)
        seen[x, y]["unseen"] = unseen


@njit(cache=True, nogil=True)
def _left_with(last: int, scores: np.ndarray, hits: np.ndarray, rows: np.ndarray, z: int) -> bool:
    """Whether something stood just over the voxel `z`, has gone, and was seen no earlier."""
    gone = np.flatnonzero((scores[z:] >= FREE) & (rows[z:] >= 0))
    return len(gone) > 0 and gone[0] <= 2 and hits["last"][rows[z + gone]].max() >= last


@njit(cache=True, nogil=True, error_model="numpy")
def _note_hits(
    seen: np.ndarray,
    bottom: int,
    scores: np.ndarray,
    hits: np.ndarray,
    rows: np.ndarray,
    feet: np.ndarray,
    step_m: np.ndarray,
    mast_m: float,
    height_m: float,
    from_sensor: bool,
    voxel_m: float,
) -> None:
    for x, y in np.ndindex(TILE, TILE):
        foot = feet[x, y]
        ground_m = foot["height_m"]
        low_m, high_m = ground_m + step_m[x, y], ground_m + height_m
        first, last = int(low_m // voxel_m) - bottom, int(high_m // voxel_m) - bottom
        flag, gone_z, gone_at, glimpses = 0, -9, -1, 0
        for z in range(first, last + 1):
            if rows[x, y, z] < 0 or not low_m < hits[rows[x, y, z]]["height_m"] <= high_m:
                continue
            hit = hits[rows[x, y, z]]
            fleeting = hit["views"] <= FLEETING_VIEWS
            passed = hit["last"] <= foot["passed"]
            is_low = hit["height_m"] < low_m + TALL_VOXELS * voxel_m
            # The robot is known to be only as high as its camera, and may have gone under this.
            run_over = passed and hit["height_m"] <= ground_m + mast_m
            if scores[x, y, z] >= FREE:
                flag, gone_z, gone_at = flag | GONE, z, max(gone_at, hit["last"])
            elif fleeting and z - gone_z <= 3 and hit["last"] <= gone_at:
                gone_z = z  # a walker's head leaves with the body, though no ray shows it
            elif z <= first + 1 and _left_with(hit["last"], scores[x, y], hits, rows[x, y], z):
                flag |= GONE  # rays stop short of the ground, so none clears what is this low
            elif run_over and (fleeting or foot["aside"] <= CORE):
                flag |= GONE
            elif passed and not from_sensor and (fleeting or is_low):
                flag |= GONE  # stereo misplaces what moves, and the foot of a ramp
            elif hit["views"] >= SOLID_VIEWS:
                flag |= SOLID | SUSPECT
                seen[x, y]["struck"] |= _bit(bottom + z)
            else:
                glimpses += hit["views"] >= SUSPECT_VIEWS
        if glimpses > from_sensor:  # one voxel in one depth image is a stray reading
            flag |= SUSPECT
        under = int((ground_m - step_m[x, y]) // voxel_m) - bottom
        through = seen_through_ground(hits, rows[x, y], int(ground_m // voxel_m) - bottom)
        opens = through >= SOLID_VIEWS and foot["gap"] < OPENING_CELLS
        if opens or scores[x, y, under - DROP_VOXELS : under].max() >= FREE:
            flag |= DROP
        seen[x, y]["flags"] = flag
