"""The occupancy grid: a band of heights above the floor, seen from above."""

import math
from collections.abc import Collection
from dataclasses import replace

import cv2
import numpy as np

from objectsplat_ros.atlas.anchor_store import AnchorStore
from objectsplat_ros.atlas.edits import Edits
from objectsplat_ros.atlas.tiles import TILE
from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.planning import PlanningSettings
from objectsplat_ros.snapshot import Grid
from objectsplat_ros.storage.pages import Pages
from objectsplat_ros.surface import free_space
from objectsplat_ros.surface.floor import Floor
from objectsplat_ros.surface.free_space import FreeSpace

UNKNOWN, FREE, OCCUPIED = -1, 0, 100
STEP = 8  # tiles by which the extent grows; each change makes Nav2 rebuild its costmap
MAX_SIDE, MAX_CELLS = 32_767, 2**27  # Nav2 refuses a longer side
# A camera seldom sees a whole column. Obstacles stand on the floor, so the lowest part counts most.
SEEN_SHARE, FOOT_SHARE = 0.8, 0.2
# Cells this near to unknown ones are not free: an obstacle that was missed begins about there.
MARGIN = 2
_DISC = (np.hypot(*np.mgrid[-MARGIN : MARGIN + 1, -MARGIN : MARGIN + 1]) <= MARGIN).astype(np.uint8)

Column = tuple[int, int]  # the tiles over one patch of floor


class Occupancy:
    def __init__(
        self,
        settings: PlanningSettings,
        pages: Pages,
        anchors: AnchorStore | Edits,
        free: FreeSpace,
        voxel_m: float,
    ) -> None:
        self._settings, self._voxel_m = settings, voxel_m
        self._pages, self._anchors, self._free = pages, anchors, free
        self._changed = anchors.watch()
        self._changed.update(anchors.tiles())
        self._floor = Floor(voxel_m)
        self._floor_m: float | None = None  # as it was for the grid
        self._low = np.zeros(2, int)  # the grid's first column of tiles
        self._cells = np.empty((0, 0), np.int8)  # the grid's, before the margin
        self._grid: Grid | None = None

    def grid(self, origin: np.ndarray) -> Grid | None:
        """The grid in the map frame, where the world's zero is at `origin`; None before a floor.

        While no cell changes, the same object is returned. Its cells are never written again.
        """
        floor_m = self._find_floor(origin)
        tiles = self._changed | self._free.changed
        if floor_m != self._floor_m:
            tiles |= {*self._anchors.tiles(), *self._free.tiles()}
        if floor_m is not None and tiles:
            self._draw({tile[:2] for tile in tiles}, floor_m, origin)
        elif floor_m is None and self._floor_m is not None and self._grid is not None:
            # What was taken for the floor is not, so nothing that was drawn over it holds.
            self._cells[:] = UNKNOWN
            self._grid = replace(self._grid, cells=self._cells.copy())
        self._floor_m = floor_m
        self._changed.clear()
        self._free.changed.clear()
        return self._grid

    def _find_floor(self, origin: np.ndarray) -> float | None:
        if not self._settings.find_floor:
            return self._settings.floor_z_m - float(origin[2])
        for tile in sorted(self._changed):
            if tile[2] < 0:
                self._floor.count(tile, self._anchors.gather([tile]))
                self._pages.trim()
        self._floor.update()
        return self._floor.height_m

    def _draw(self, columns: Collection[Column], floor_m: float, origin: np.ndarray) -> None:
        patches = {column: self._patch(column, floor_m) for column in sorted(columns)}
        known = [column for column, patch in patches.items() if (patch != UNKNOWN).any()]
        if not known and self._grid is None:
            return
        cells = self._cells = self._extended(known)
        for column, patch in patches.items():
            x, y = (column - self._low) * TILE
            if 0 <= y < cells.shape[0] and 0 <= x < cells.shape[1]:
                cells[y : y + TILE, x : x + TILE] = patch.T
        cells = _with_margin(cells)
        unchanged = self._grid is not None and np.array_equal(cells, self._grid.cells)
        if not unchanged or floor_m != self._floor_m:
            corner = np.append(self._low * TILE * self._voxel_m, floor_m)
            self._grid = Grid(cells, self._voxel_m, origin + corner)

    def _extended(self, columns: list[Column]) -> np.ndarray:
        """The cells, grown in whole steps to hold these columns too."""
        old = self._cells
        corners = [self._low, self._low + np.array(old.shape[::-1]) // TILE - 1] if old.size else []
        # The first step is centred on the first camera.
        steps = (np.array([*columns, *corners]) + STEP // 2) // STEP
        low = steps.min(axis=0) * STEP - STEP // 2
        width, height = (np.ptp(steps, axis=0) + 1) * STEP * TILE
        if max(width, height) > MAX_SIDE or width * height > MAX_CELLS:
            raise UserError(
                f"The occupancy grid would be {width} by {height} cells, over {MAX_SIDE} a side or "
                f"{MAX_CELLS} in all: raise map.voxel_m or map a smaller area."
            )
        if (height, width) == old.shape:
            return old
        cells = np.full((height, width), UNKNOWN, np.int8)
        x, y = (self._low - low) * TILE
        cells[y : y + old.shape[0], x : x + old.shape[1]] = old
        self._low = low
        return cells

    def _patch(self, column: Column, floor_m: float) -> np.ndarray:
        """The cells [x, y] of one column of tiles."""
        low_m, high_m = floor_m + self._settings.band_low_m, floor_m + self._settings.band_high_m
        first, last = (math.floor(height / self._voxel_m) for height in (low_m, high_m))
        tiles = [(*column, k) for k in range(first // TILE, last // TILE + 1)]
        scores = np.concatenate([self._free.scores(tile) for tile in tiles], axis=2)
        scores = scores[:, :, first % TILE :][:, :, : last - first + 1]
        # Shares count the voxels that lie mostly in the band, or all that a thinner one touches.
        lowest, beyond = (round(height / self._voxel_m) - first for height in (low_m, high_m))
        free = (scores[:, :, lowest:beyond] if beyond > lowest else scores) >= free_space.FREE
        foot = free[:, :, : math.ceil(FOOT_SHARE * free.shape[2])]
        seen = (free.mean(axis=2) >= SEEN_SHARE) & foot.any(axis=2)
        seen &= scores.min(axis=2) > free_space.LOWEST  # rays can end where no surfel is yet
        patch = np.where(seen, FREE, UNKNOWN).astype(np.int8)

        anchors = self._anchors.gather(tiles)
        heights = anchors["position"][:, 2]
        x, y, _ = (anchors["cell"][(heights >= low_m) & (heights <= high_m)] % TILE).T
        patch[x, y] = OCCUPIED
        self._pages.trim()
        return patch


def _with_margin(cells: np.ndarray) -> np.ndarray:
    unknown = (cells == UNKNOWN).view(np.uint8)
    near = cv2.dilate(unknown, _DISC, borderType=cv2.BORDER_CONSTANT, borderValue=(1,))
    return np.where(near.view(bool) & (cells == FREE), np.int8(UNKNOWN), cells)
