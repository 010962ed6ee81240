"""Where on the grid a round robot fits, and how it gets there from a start."""

import heapq
import math
from functools import cached_property

import cv2
import numpy as np
from numba import njit
from scipy.spatial import cKDTree

from objectsplat_ros.core.snapshot import Grid
from objectsplat_ros.errors import UserError

SNAP_M = 1.0  # past its rim: a camera does not see the ground that it stands over
TIGHT_TOLL = 4  # a way keeps the whole radius clear wherever that costs only a short detour
_ROW_STEPS = (0, 0, 1, -1, 1, 1, -1, -1)
_COLUMN_STEPS = (1, -1, 0, 0, 1, -1, 1, -1)
_SHUT, _UNREACHED, _START = 255, -1, 8


def clearance_m(clear: np.ndarray, resolution_m: float) -> np.ndarray:
    """From each cell's centre to the edge of the nearest cell that is not clear, or of the grid."""
    padded = np.pad(clear, 1).view(np.uint8)
    cells: np.ndarray = cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[
        1:-1, 1:-1
    ]
    cells -= 0.5
    cells *= resolution_m
    return cells


def passable(clearances_m: np.ndarray, radius_m: float, resolution_m: float) -> np.ndarray:
    """A cell is allowed for rounding, or the robot's own track would be too narrow for it."""
    return (clearances_m > 0) & (clearances_m >= radius_m - resolution_m)


class Reach:
    """The shortest ways from a start, through free cells with room for the robot.

    Cells are [..., 2] rows and columns of `grid`, which is cut down to the free space.
    """

    def __init__(self, grid: Grid, start_xy: np.ndarray, radius_m: float) -> None:
        self.grid, self.radius_m = _around_free(grid, radius_m + SNAP_M), radius_m
        free = self.grid.cells == 0
        self.clearance_m = clearance_m(free, grid.resolution_m)
        fits = passable(self.clearance_m, radius_m, grid.resolution_m)
        if not fits.any():
            raise UserError(
                f"No free space is wide enough for a robot of {radius_m:g} m radius. "
                "Map more of the ground, or check planning.radius_m."
            )
        tolls = np.where(free, np.uint8(0), np.uint8(_SHUT))
        tolls[fits] = TIGHT_TOLL
        tolls[self.clearance_m >= radius_m] = 1
        self._costs, self._came_by = _spread(tolls, *self._snap(start_xy, fits))

    def centres(self, cells: np.ndarray) -> np.ndarray:
        return self.grid.origin[:2] + (cells[..., ::-1] + 0.5) * self.grid.resolution_m

    def within(self, low_xy: np.ndarray, high_xy: np.ndarray) -> np.ndarray:
        """The cells in a rectangle that the robot can get to."""
        low, high = cells_of(self.grid, low_xy).clip(0), (cells_of(self.grid, high_xy) + 1).clip(0)
        return low + np.argwhere(self._came_by[low[0] : high[0], low[1] : high[1]] != _UNREACHED)

    @cached_property
    def outline(self) -> cKDTree:
        """The centres of the cells at the edge of what it can get to."""
        reached = (self._came_by != _UNREACHED).view(np.uint8)
        inner = cv2.erode(reached, np.ones((3, 3), np.uint8))
        return cKDTree(self.centres(np.argwhere(reached > inner)))

    def off_obstacles(self, cells: np.ndarray) -> np.ndarray:
        """Which cells have the whole radius clear of occupied ones."""
        margin = int(self.radius_m / self.grid.resolution_m) + 2
        low, high = (cells.min(axis=0) - margin).clip(0), cells.max(axis=0) + margin
        around = self.grid.cells[tuple(map(slice, low, high + 1))]
        clearances_m = clearance_m(around <= 0, self.grid.resolution_m)
        return clearances_m[tuple((cells - low).T)] >= self.radius_m

    def effort_m(self, cells: np.ndarray) -> np.ndarray:
        """The length of the way to each cell, in which tight stretches count more."""
        return self._costs[tuple(cells.T)] * self.grid.resolution_m

    def route(self, cell: np.ndarray) -> np.ndarray:
        """The cells from the start to one that can be reached."""
        cells = [tuple(cell.tolist())]
        while (step := self._came_by[cells[-1]]) != _START:
            cells.append((cells[-1][0] - _ROW_STEPS[step], cells[-1][1] - _COLUMN_STEPS[step]))
        return np.array(cells[::-1])

    def _snap(self, xy: np.ndarray, fits: np.ndarray) -> tuple[int, int]:
        """The nearest cell that the robot fits in, by a way that crosses nothing occupied."""
        start = f"The start ({xy[0]:.2f}, {xy[1]:.2f})"
        cell, most_m = cells_of(self.grid, xy), self.radius_m + SNAP_M
        most, radius = most_m / self.grid.resolution_m, self.radius_m / self.grid.resolution_m
        if contains(self.grid, cell):
            if self.grid.cells[tuple(cell)] > 0:
                raise UserError(f"{start} is on an obstacle. Give a start beside it.")
            low = (cell - math.ceil(most)).clip(0)
            window = tuple(map(slice, low, cell + math.ceil(most) + 1))
            tolls = np.where(self.grid.cells[window] > 0, np.uint8(_SHUT), np.uint8(1))
            costs = np.where(fits[window], _spread(tolls, *(cell - low).tolist())[0], np.inf)
            onward = np.where(_goes_on(fits[window], radius), costs, np.inf)
            if not fits[tuple(cell)] and onward.min() <= most:
                costs = onward
            if costs.min() <= most:
                row, column = low + np.unravel_index(costs.argmin(), costs.shape)
                return int(row), int(column)
        raise UserError(
            f"{start} has no free space within {most_m:g} m that a robot of {self.radius_m:g} m "
            "radius fits in and can get to. Give another start, or map the ground there."
        )


def cells_of(grid: Grid, xy: np.ndarray) -> np.ndarray:
    cells = np.floor((xy - grid.origin[:2]) / grid.resolution_m).clip(-(2**30), 2**30)
    return cells.astype(np.int64)[..., ::-1]


def contains(grid: Grid, cells: np.ndarray) -> np.ndarray:
    return np.logical_and.reduce((cells >= 0) & (cells < grid.cells.shape), axis=-1)


def is_free(grid: Grid, xy: np.ndarray) -> np.ndarray:
    cells = cells_of(grid, xy)
    inside = contains(grid, cells)
    return inside & (grid.cells[cells[..., 0] * inside, cells[..., 1] * inside] == 0)


def _goes_on(fits: np.ndarray, radius: float) -> np.ndarray:
    """Leaves out the islands in which the robot could not move by its own width."""
    _, pieces, boxes, _ = cv2.connectedComponentsWithStats(fits.astype(np.uint8))
    return fits & (boxes[:, 2:4].max(axis=1) >= 2 * radius)[pieces]


def _around_free(grid: Grid, margin_m: float) -> Grid:
    """The free cells with a margin, which is unknown where it goes past the grid."""
    x, y, width, height = cv2.boundingRect((grid.cells == 0).view(np.uint8))
    if not width:
        raise UserError("The grid has no free cell yet. Map some ground first.")
    margin = math.ceil(margin_m / grid.resolution_m)
    low, high = np.array([y, x]) - margin, np.array([y + height, x + width]) + margin
    kept = grid.cells[tuple(map(slice, low.clip(0), high))]
    missing = np.column_stack([(-low).clip(0), (high - grid.cells.shape).clip(0)])
    origin = grid.origin + np.append(low[::-1] * grid.resolution_m, 0)
    return Grid(np.pad(kept, missing, constant_values=-1), grid.resolution_m, origin)


@njit(cache=True, nogil=True)
def _spread(tolls: np.ndarray, row: int, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Dijkstra's costs in cells, and the step by which each cell is entered.

    Cells with no toll are not entered. Shut ones are not passed at their corners either.
    """
    height, width = tolls.shape
    costs = np.full(tolls.shape, np.inf, np.float32)
    came_by = np.full(tolls.shape, _UNREACHED, np.int8)
    costs[row, column], came_by[row, column] = 0, _START
    waiting = [(costs[row, column], row * width + column)]
    while waiting:
        cost, index = heapq.heappop(waiting)
        row, column = divmod(index, width)
        if cost > costs[row, column]:
            continue
        for step in range(8):
            i, j = row + _ROW_STEPS[step], column + _COLUMN_STEPS[step]
            if not (0 <= i < height and 0 <= j < width and 0 < tolls[i, j] < _SHUT):
                continue
            if tolls[row, j] == _SHUT or tolls[i, column] == _SHUT:
                continue
            total = np.float32(cost + tolls[i, j] * (1.0 if step < 4 else math.sqrt(2)))
            if total < costs[i, j]:
                costs[i, j], came_by[i, j] = total, step
                heapq.heappush(waiting, (total, i * width + j))
    return costs, came_by
