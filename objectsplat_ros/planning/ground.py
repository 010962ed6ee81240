"""The ground: the level surface that the robot can reach from where it is."""

from collections.abc import Mapping

import numpy as np
from numba import njit

from objectsplat_ros.core.tiles import TILE
from objectsplat_ros.planning.band import FOOT, Body
from objectsplat_ros.planning.columns import Place, Summary
from objectsplat_ros.planning.track import paint, segments_by_column

UNREACHED = 255
DRIFT = 0.01  # how far a level floor may seem to tilt, through errors in the poses
GRAIN = 8  # heights are rounded to this part of a voxel, so that most of them stay as they were


def find_ground(
    summaries: Mapping[Place, Summary],
    segments: np.ndarray,
    start: np.ndarray,
    body: Body,
    voxel_m: float,
) -> dict[Place, np.ndarray]:
    """[TILE, TILE] FOOT records for each column, spread from the point `start`."""
    (i, x), (j, y) = (divmod(int(value // voxel_m), TILE) for value in start[:2])
    crossing = segments_by_column(segments, voxel_m)
    places = {place: at for at, place in enumerate(sorted({*summaries, *crossing, (i, j)}))}
    feet = np.zeros((len(places), TILE, TILE), FOOT)
    feet["height_m"], feet["aside"], feet["passed"] = np.nan, np.inf, -1
    most = max(summary.levels.shape[2] for summary in summaries.values())
    levels = np.full((*feet.shape, most), np.nan, np.float32)
    for place, summary in summaries.items():
        levels[places[place], ..., : summary.levels.shape[2]] = summary.levels
    for place, rows in crossing.items():
        corner = np.multiply(place, TILE * voxel_m)
        paint(segments[rows], corner, voxel_m, float(start[2]), feet[places[place]])

    sides = (-1, 0), (1, 0), (0, -1), (0, 1)
    beside = np.array([[places.get((u + a, v + b), -1) for a, b in sides] for u, v in places])
    first = (places[i, j] * TILE + x) * TILE + y
    driven_m = np.where(feet["aside"] <= 1, feet["height_m"], np.float32(np.nan))
    limits = body.step_m, body.rise_m, DRIFT * voxel_m
    found = _spread(levels.reshape(-1, most), driven_m.ravel(), beside, first, start[2], *limits)
    height_m, feet["gap"], feet["seen"] = (each.reshape(feet.shape) for each in found)
    elsewhere = np.abs(feet["height_m"] - height_m) > 2 * body.step_m  # as on another storey
    feet["aside"][elsewhere], feet["passed"][elsewhere] = np.inf, -1
    feet["height_m"] = np.rint(height_m * (GRAIN / voxel_m)) * (voxel_m / GRAIN)
    return dict(zip(places, feet, strict=True))


@njit(cache=True, nogil=True)
def _spread(
    levels: np.ndarray,
    driven_m: np.ndarray,
    beside: np.ndarray,
    first: int,
    first_m: float,
    step_m: float,
    rise_m: float,
    drift_m: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Breadth first, over ground while there is any, and then across what is not ground.

    Each cell hands on a height that follows the ground by at most `rise_m` a cell, and takes a
    level within a step of that. So one step is taken, but a run of them is too steep.
    """
    count = len(driven_m)
    height_m, handed_m = np.full(count, first_m, np.float32), np.full(count, first_m, np.float32)
    gap, seen = np.full(count, UNREACHED, np.uint8), np.zeros(count, np.bool_)
    queues, heads, tails = (
        np.empty((2, count), np.int32),
        np.zeros(2, np.int64),
        np.zeros(2, np.int64),
    )
    for root in range(-1, count, TILE * TILE):
        root = first if root < 0 else root
        if gap[root] != UNREACHED:
            continue
        gap[root] = 1 if root == first else UNREACHED - 1
        queues[1, tails[1]] = root
        tails[1] += 1
        while heads[0] < tails[0] or heads[1] < tails[1]:
            which = 0 if heads[0] < tails[0] else 1
            cell = queues[which, heads[which]]
            heads[which] += 1
            column, x, y = cell // (TILE * TILE), cell // TILE % TILE, cell % TILE
            for side in range(4):
                i, j = x + (side == 1) - (side == 0), y + (side == 3) - (side == 2)
                other = column if 0 <= i < TILE and 0 <= j < TILE else beside[column, side]
                to = (other * TILE + i % TILE) * TILE + j % TILE
                if other < 0 or gap[to] == 0:
                    continue
                own_m, best_m = handed_m[cell], np.nan
                allowed_m = step_m + (rise_m if gap[cell] == 0 else drift_m * gap[cell])
                for level_m in levels[to]:
                    if abs(level_m - own_m) <= allowed_m:
                        allowed_m, best_m, seen[to] = abs(level_m - own_m), level_m, True
                if not seen[to] and abs(driven_m[to] - own_m) <= allowed_m:
                    best_m = driven_m[to]
                if not np.isnan(best_m):
                    height_m[to], gap[to] = best_m, 0
                    handed_m[to] = own_m + min(max(best_m - own_m, -rise_m), rise_m)
                    queues[0, tails[0]] = to
                    tails[0] += 1
                elif gap[to] == UNREACHED:
                    height_m[to] = handed_m[to] = own_m
                    gap[to] = min(gap[cell] + 1, UNREACHED - 1)
                    queues[1, tails[1]] = to
                    tails[1] += 1
    return height_m, gap, seen
