"""Divides a storey's open space into rooms, where it narrows between walls."""

import cv2
import numpy as np
from numba import njit
from scipy import ndimage

from objectsplat_ros.scene_graph.floor_plan import OPEN, WALL, Storey

MIN_WALL_M = 0.9  # a shorter one that stands alone is a pillar, a plant or a lamp
MIN_ROOM_M2 = 2.0
MAX_HOLE_M2 = 6.0  # furniture, and the ground that it hides
# Clearance is the distance to the nearest wall. Unseen space does not lessen it.
MAX_CLEARANCE_M = 2.2
DOOR_M = 1.4  # the most in a doorway
NARROWING = 0.7  # in a doorway, over that in the narrower of its rooms
MIN_ROOM_M = 0.5


def partition(storey: Storey) -> tuple[np.ndarray, np.ndarray]:
    """The room of each cell, counted from 1 with 0 for none, and each cell's clearance."""
    cell_m, square = storey.cell_m, np.ones((3, 3), np.uint8)
    walls = (storey.cells == WALL).view(np.uint8)
    _, parts, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(walls, square))
    lengths_m = np.hypot(*(stats[:, 2:4].T - 2)) * cell_m
    walls = walls & (lengths_m >= MIN_WALL_M)[parts]
    clearance_m = cv2.distanceTransform(1 - walls, cv2.DIST_L2, 5).clip(max=1e6) * cell_m

    # Rays through a gap in a wall's surface leave threads of open cells.
    space = cv2.morphologyEx((storey.cells == OPEN).view(np.uint8), cv2.MORPH_OPEN, square)
    _, holes, stats, _ = cv2.connectedComponentsWithStats(1 - space)
    small = stats[:, cv2.CC_STAT_AREA] * cell_m**2 < MAX_HOLE_M2
    small[holes[0, 0]] = False  # the outside
    space = (space > 0) | (small[np.asarray(holes, int)] & (walls == 0))

    heights = np.where(space, clearance_m.clip(max=MAX_CLEARANCE_M), 0).astype(np.float32)
    cells = np.flatnonzero(heights)
    order = cells[np.argsort(-heights.ravel()[cells], kind="stable")]
    rooms = _flood(heights.ravel(), order, heights.shape[1]).reshape(heights.shape)
    return _tidy(rooms, storey), clearance_m


def borders(rooms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs [P, 2] of rooms that meet, the lower first, and along how many cells."""
    sides = (rooms[1:], rooms[:-1]), (rooms[:, 1:], rooms[:, :-1])
    met = [np.column_stack([a[at := (a != b) & (a > 0) & (b > 0)], b[at]]) for a, b in sides]
    return np.unique(np.sort(np.vstack(met), axis=1), axis=0, return_counts=True)


def _tidy(rooms: np.ndarray, storey: Storey) -> np.ndarray:
    """A nook joins its room. What the camera neither entered nor saw through a door is dropped."""
    areas_m2 = np.bincount(rooms.ravel()) * storey.cell_m**2
    pairs, lengths = borders(rooms)
    into = np.arange(len(areas_m2))
    for pair in pairs[np.argsort(-lengths, kind="stable")]:
        lesser, greater = sorted(into[pair], key=lambda room: areas_m2[room])
        if lesser != greater and areas_m2[lesser] < MIN_ROOM_M2:
            into[into == lesser] = greater
            areas_m2[greater] += areas_m2[lesser]
    near = ndimage.maximum_filter(rooms, 1 + 2 * round(0.5 / storey.cell_m))
    at = storey.cells_at(storey.cameras)
    entered = into[np.where(rooms[at] > 0, rooms[at], near[at])]
    doors = into[pairs]
    kept = np.union1d(entered, doors[np.isin(doors, entered).any(axis=1)])
    kept = kept[(kept > 0) & (areas_m2[kept] >= MIN_ROOM_M2)]
    numbers = np.zeros(len(into), np.int32)
    numbers[kept] = 1 + np.arange(len(kept))
    return numbers[into][rooms]


@njit(cache=True, nogil=True)
def _flood(heights: np.ndarray, order: np.ndarray, width: int) -> np.ndarray:
    """A watershed from the widest places down. Basins that meet in no doorway become one."""
    rooms = np.zeros(len(heights), np.int64)
    parents, peaks, count = np.arange(len(order) + 1), np.zeros(len(order) + 1), 0
    for cell in order:
        here, steepest = heights[cell], -1
        for other in (cell - 1, cell + 1, cell - width, cell + width):
            if rooms[other] and (steepest < 0 or heights[other] > heights[steepest]):
                steepest = other
        if steepest < 0:
            count += 1
            rooms[cell], peaks[count] = count, here
            continue
        rooms[cell] = rooms[steepest]
        for other in (cell - 1, cell + 1, cell - width, cell + width):
            first, second = rooms[cell], rooms[other]
            while parents[first] != first:
                first = parents[first]
            while parents[second] != second:
                second = parents[second]
            narrower = min(peaks[first], peaks[second])
            if second and (here > min(DOOR_M, NARROWING * narrower) or narrower < MIN_ROOM_M):
                parents[max(first, second)] = min(first, second)
    for basin in range(count + 1):
        parents[basin] = parents[parents[basin]]  # a parent comes earlier
    return parents[rooms]
