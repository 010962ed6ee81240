"""The map seen from above: its tiles stacked into columns, and the level surfaces in each."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numba import njit

from objectsplat_ros.core.tiles import TILE, Tile
from objectsplat_ros.map.free_space import FREE
from objectsplat_ros.map.hits import HIT
from objectsplat_ros.map.layers import Layers

SUSPECT_VIEWS = 2
SOLID_VIEWS = 4
AGAINST = 3  # stereo smooths over a hole from afar, and looks into it only from near by

Place = tuple[int, int]  # of a column, in tiles


@dataclass(frozen=True)
class Column:
    """Tiles stacked from the voxel layer `bottom` up."""

    tiles: list[Tile]
    bottom: int
    scores: np.ndarray  # [TILE, TILE, Z] of free space
    hits: np.ndarray  # HIT records
    rows: np.ndarray  # [TILE, TILE, Z] of `hits`; -1 = none


@dataclass
class Summary:
    corner_m: np.ndarray  # [2]
    voxel_m: float
    levels: np.ndarray  # [TILE, TILE, K] heights of the thin level surfaces in each cell, or NaN
    surface: np.ndarray  # [L, 2] the height of each voxel layer with solid surface, and its voxels
    _top: tuple[float, np.ndarray] | None = None

    def top_under(self, ceiling_m: float) -> np.ndarray:
        """[N, 3] in each cell, the highest level below a height. The last answer is kept."""
        if self._top is None or self._top[0] != ceiling_m:
            top = np.fmax.reduce(np.where(self.levels < ceiling_m, self.levels, np.nan), axis=2)
            cells = np.argwhere(np.isfinite(top))
            xy = self.corner_m + (cells + 0.5) * self.voxel_m
            self._top = ceiling_m, np.column_stack([xy, top[tuple(cells.T)]])
        return self._top[1]


class Columns:
    def __init__(self, layers: Layers) -> None:
        self.anchors, self.hull, self.voxel_m = layers.edits, layers.hull, layers.voxel_m
        self.summaries: dict[Place, Summary] = {}  # of the columns that hold any surface
        self._free, self._hits = layers.free, layers.hits
        self._surfaces = layers.hits, layers.anchors
        self._changed = layers.memory.changes.reader(
            *(layer.name for layer in (*self._surfaces, layers.free, layers.hull)),
            starting_with=layers.hits.tiles() + layers.anchors.tiles(),
        )
        self._storeys: defaultdict[Place, set[int]] = defaultdict(set)  # tiles with surface

    def update(self) -> set[Place]:
        """The columns that changed since the last call."""
        for tile in self._changed.tiles:
            if any(tile in layer for layer in self._surfaces):
                self._storeys[tile[:2]].add(tile[2])
            else:
                self._storeys[tile[:2]].discard(tile[2])
        changed = {tile[:2] for tile in self._changed.tiles}
        for place in sorted(changed):
            if storeys := self._storeys.get(place):
                self.summaries[place] = self._summarise(place, min(storeys), max(storeys))
            else:
                self.summaries.pop(place, None)
        self._changed.take()
        return changed

    def stack(self, place: Place, lowest: int, highest: int) -> Column:
        """The tiles from `lowest` to `highest`, both included."""
        tiles = [(*place, k) for k in range(lowest, highest + 1)]
        hits = [self._hits.tile(tile) for tile in tiles]
        rows, taken = np.full((len(tiles), TILE**3), -1, np.int32), 0
        for own, each in zip(rows, hits, strict=True):
            own[each["index"]] = np.arange(taken, taken := taken + len(each))
        scores = np.concatenate([self._free.scores(tile) for tile in tiles], axis=2)
        stacked = np.concatenate(rows.reshape(-1, TILE, TILE, TILE), axis=2)
        joined = np.concatenate([each.view(np.uint8) for each in hits]).view(HIT)
        return Column(tiles, lowest * TILE, scores, joined, stacked)

    def _summarise(self, place: Place, lowest: int, highest: int) -> Summary:
        column = self.stack(place, lowest, highest)
        solid_m = column.hits["height_m"][column.hits["views"] >= SOLID_VIEWS]
        layers, counts = np.unique(np.floor(solid_m / self.voxel_m), return_counts=True)
        surface = np.column_stack([layers * self.voxel_m, counts])
        levels = _levels(column.scores, column.hits, column.rows)
        return Summary(np.multiply(place, TILE * self.voxel_m), self.voxel_m, levels, surface)


@njit(cache=True, nogil=True)
def seen_through_ground(hits: np.ndarray, rows: np.ndarray, z: int) -> int:
    """How many keyframes missed the ground within a voxel of `z`, in one cell's `rows`."""
    through = 0
    for row in rows[max(z - 1, 0) : z + 2]:
        through += 0 if row < 0 else hits[row]["through"]
    return through


@njit(cache=True, nogil=True, error_model="numpy")
def _levels(scores: np.ndarray, hits: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A level is a peak in a cell's views with little over it, as the foot of a wall is not."""
    layers = rows.shape[2]
    found, most = np.full((TILE, TILE, layers // 2 + 1), np.nan, np.float32), 1
    views = np.zeros(layers + 8, np.int64)
    for x, y in np.ndindex(TILE, TILE):
        for z in range(layers):
            row = rows[x, y, z]
            seen_through = min(scores[x, y, z], scores[x, y, max(z - 1, 0)]) >= FREE
            views[z + 4] = 0 if row < 0 or seen_through else hits[row]["level_views"]
        count = 0
        for z in range(layers):
            here = views[z + 4]
            if here == 0 or here < views[z + 2 : z + 4].max() or here <= views[z + 5 : z + 7].max():
                continue
            within = views[z + 3 : z + 6].sum()
            if within < 1.5 * views[z + 6 : z + 9].sum():
                continue
            through = seen_through_ground(hits, rows[x, y], z)
            if through >= SUSPECT_VIEWS and AGAINST * through >= within:
                continue
            total = weight = 0.0
            for near in range(z - 1, z + 2):
                if views[near + 4]:
                    hit = hits[rows[x, y, near]]
                    total += hit["weight"] * hit["height_m"]
                    weight += hit["weight"]
            found[x, y, count] = total / weight
            count += 1
        most = max(most, count)
    return found[:, :, :most].copy()
