"""The floor's height: the lowest broad level surface under the first camera."""

import numpy as np

from objectsplat_ros.atlas.tiles import TILE, Tile
from objectsplat_ros.splat.anchors import normals_of

LEVEL = 0.85  # cosine between a level surfel's normal and the vertical
MIN_SURFELS = 150
MIN_SHARE = 0.2  # of the broadest level's area, so that a reflection is not taken for the floor
CLEARLY_BELOW_M = 0.25
MAX_BELOW = 0.1  # share of the surface: with more than this beneath it, a level is a table
MAX_TABLE_M2 = 10.0  # a broader level is a floor, and what lies beneath it is down the stairs


class Floor:
    def __init__(self, voxel_m: float) -> None:
        self._voxel_m = voxel_m
        # For each layer of voxels: its anchors, its level ones, and the sum of their heights.
        self._by_tile: dict[Tile, np.ndarray] = {}
        self._by_storey: dict[int, np.ndarray] = {}
        self.height_m: float | None = None  # in the world frame

    def count(self, tile: Tile, anchors: np.ndarray) -> None:
        """Take note of all of one tile's anchors, in place of those it had."""
        layers, measured = anchors["cell"][:, 2] % TILE, ~anchors["completed"]
        level = measured & (np.abs(normals_of(anchors)[:, 2]) > LEVEL)
        weights = measured, level, level * anchors["position"][:, 2]
        counts = np.stack([np.bincount(layers, weight, TILE) for weight in weights])
        totals = self._by_storey.setdefault(tile[2], np.zeros((3, TILE)))
        totals += counts - self._by_tile.get(tile, 0)
        self._by_tile[tile] = counts

    def update(self) -> None:
        """Keep the height unless the floor is found more than a voxel away from it."""
        found = self._find()
        if found is None or self.height_m is None or abs(found - self.height_m) > self._voxel_m:
            self.height_m = found

    def _find(self) -> float | None:
        lowest = min(self._by_storey, default=0)
        if lowest >= 0:
            return None
        storeys = [self._by_storey.get(k, np.zeros((3, TILE))) for k in range(lowest, 0)]
        surface, level, heights = np.concatenate(storeys, axis=1)
        level, heights = (np.convolve(sums, np.ones(3), "same") for sums in (level, heights))
        broad = np.flatnonzero(level >= max(MIN_SURFELS, MIN_SHARE * level.max()))
        if len(broad) == 0:
            return None
        margin = max(round(CLEARLY_BELOW_M / self._voxel_m), 1)
        layer = broad[0] + level[broad[0] : broad[0] + margin].argmax()
        has_underside = surface[: max(layer - margin, 0)].sum() > MAX_BELOW * surface.sum()
        if has_underside and level[layer] * self._voxel_m**2 < MAX_TABLE_M2:
            return None
        return float(heights[layer] / level[layer])
