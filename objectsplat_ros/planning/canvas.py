"""The grid's cells as one array, whose extent changes rarely."""

from collections.abc import Mapping

import numpy as np

from objectsplat_ros.core.tiles import TILE
from objectsplat_ros.errors import UserError
from objectsplat_ros.planning.cells import UNKNOWN
from objectsplat_ros.planning.columns import Place

STEP = 8  # tiles by which the extent grows; each change makes Nav2 rebuild its costmap
MAX_SIDE, MAX_CELLS = 32_767, 2**27  # Nav2 refuses a longer side


class Canvas:
    def __init__(self) -> None:
        self.low = np.zeros(2, int)  # the first column of tiles
        self.cells = np.empty((0, 0), np.int8)  # [y, x]; replaced, and never written again

    def draw(self, patches: Mapping[Place, np.ndarray]) -> None:
        """Put in the cells [x, y] of these columns."""
        new = {place: p.T for place, p in patches.items() if (self._read(place) != p.T).any()}
        if new:
            self._grow(list(new))
            for place, patch in new.items():
                self._read(place)[:] = patch

    def _read(self, place: Place) -> np.ndarray:
        x, y = (place - self.low) * TILE
        if 0 <= y < self.cells.shape[0] and 0 <= x < self.cells.shape[1]:
            return self.cells[y : y + TILE, x : x + TILE]
        return np.array(UNKNOWN)

    def _grow(self, places: list[Place]) -> None:
        """Copy the cells into an array that holds these columns too."""
        old = self.cells
        corners = [self.low, self.low + np.array(old.shape[::-1]) // TILE - 1] if old.size else []
        # The first step is centred on the first camera.
        steps = (np.array([*places, *corners]) + STEP // 2) // STEP
        low = steps.min(axis=0) * STEP - STEP // 2
        width, height = (np.ptp(steps, axis=0) + 1) * STEP * TILE
        if max(width, height) > MAX_SIDE or width * height > MAX_CELLS:
            raise UserError(
                f"The occupancy grid would be {width} by {height} cells, over {MAX_SIDE} a side or "
                f"{MAX_CELLS} in all: raise map.voxel_m or map a smaller area."
            )
        self.cells = np.full((height, width), UNKNOWN, np.int8)
        x, y = (self.low - low) * TILE
        self.cells[y : y + old.shape[0], x : x + old.shape[1]] = old
        self.low = low
