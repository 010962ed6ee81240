"""Each storey seen from above, as walls, open space and the unknown."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.spatial import cKDTree

from objectsplat_ros.core.tiles import TILE, Tile
from objectsplat_ros.map.free_space import FREE
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.map.records import normals_of
from objectsplat_ros.scene_graph.support import LEVEL, UPRIGHT

UNKNOWN, OPEN, WALL = range(3)
CELL_M = 0.08
MAX_CELLS = 4_000_000  # of one storey's plan: 160 m square
STOREY_M = 2.1  # the least from one floor to the next
MAST_M = 3.0  # the most from a floor to a camera
MIN_FLOOR_M2, NEAR_PATH_M = 0.5, 2.0
BAND_M = (-0.15, 2.0)  # over the floor, and under the lintels
WALL_TOP_M, WALL_SURFACE_M = 1.1, 0.4  # a wall reaches this high, and has this much of it mapped

Place = tuple[int, int]


class _Summary(NamedTuple):
    bits: np.ndarray  # [3, n, n, TILE / 8] for each layer: free, upright surface, level surface
    level: np.ndarray  # [TILE] the anchors in each layer that face up


@dataclass(frozen=True)
class Storey:
    """In the world frame."""

    floor_m: float
    corner_m: np.ndarray  # [2]
    cell_m: float
    cells: np.ndarray  # [x, y] UNKNOWN, OPEN or WALL
    cameras: np.ndarray  # [N, 2] where its keyframes were taken

    def cells_at(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Indices. Places outside get those of the border, which is UNKNOWN."""
        cells = np.floor((xy - self.corner_m) / self.cell_m)
        x, y = cells.clip(0, np.array(self.cells.shape) - 1).astype(int).T
        return x, y


class FloorPlan:
    """Only tiles that changed are read again."""

    def __init__(self, layers: Layers) -> None:
        self._layers, self._voxel_m = layers, layers.voxel_m
        self._step = int(2 ** np.clip(round(np.log2(CELL_M / layers.voxel_m)), 0, 5))
        sources = layers.anchors, layers.free
        self._changed = layers.memory.changes.reader(
            *(layer.name for layer in sources),
            starting_with=[tile for layer in sources for tile in layer.tiles()],
        )
        self._columns: defaultdict[Place, dict[int, _Summary]] = defaultdict(dict)
        self._patches: dict[Place, dict[int, np.ndarray]] = {}  # by the floor's layer
        self.problem = ""

    def changed_share(self) -> float:
        """Of the columns, since `storeys` was last called."""
        changed = {tile[:2] for tile in self._changed.tiles}
        return len(changed) / max(len(self._columns), 1)

    def storeys(self) -> list[Storey]:
        """The lowest first."""
        for tile in self._changed.take():
            self._summarise(tile)
        poses = [entry.world_from_camera for entry in self._layers.keyframes.entries.values()]
        cameras, self.problem = np.reshape(poses, (-1, 4, 4))[:, :3, 3], ""
        floors = self._floors(cameras)
        homes = np.searchsorted(np.multiply(floors, self._voxel_m), cameras[:, 2]) - 1
        drawn = (self._draw(floor, cameras[homes == n, :2]) for n, floor in enumerate(floors))
        return [storey for storey in drawn if storey]

    def _summarise(self, tile: Tile) -> None:
        records, step = self._layers.anchors.records([tile]), self._step
        x, y, z = (records["cell"] % TILE).T
        rise, side = normals_of(records)[:, 2], TILE // step
        layers = np.zeros((3, side, side, TILE), bool)
        free = self._layers.free.scores(tile) >= FREE
        layers[0] = free.reshape(side, step, side, step, TILE).all(axis=(1, 3))
        for layer, chosen in zip(layers[1:], (abs(rise) < UPRIGHT, rise > LEVEL), strict=True):
            layer[x[chosen] // step, y[chosen] // step, z[chosen]] = True
        new = _Summary(np.packbits(layers, axis=3), np.bincount(z[rise > LEVEL], minlength=TILE))
        self._columns[tile[:2]][tile[2]] = new
        self._patches.pop(tile[:2], None)

    def _floors(self, cameras: np.ndarray) -> list[int]:
        """Voxel layers. Under any camera, the floor is the lowest of the broad levels."""
        if not len(cameras) or not self._columns:
            return []
        tile_m, columns = TILE * self._voxel_m, list(self._columns.values())
        centres = (np.array(list(self._columns)) + 0.5) * tile_m
        # Further off, stereo has surface under the floor, and stairs lead to other floors.
        apart_m = cKDTree(cameras[:, :2]).query(centres)[0]
        counts: defaultdict[int, np.ndarray] = defaultdict(lambda: np.zeros(TILE))
        for index in np.flatnonzero(apart_m < max(NEAR_PATH_M, tile_m)):
            for k, summary in columns[index].items():
                counts[k] += summary.level
        stack = range(min(counts, default=0), max(counts, default=0) + 1)
        own = np.concatenate([counts[k] for k in stack])
        layers, reach = stack[0] * TILE + np.arange(len(own)), max(round(0.04 / self._voxel_m), 1)
        area_m2 = uniform_filter1d(own, 2 * reach + 1) * (2 * reach + 1) * self._voxel_m**2
        floors: list[int] = []
        heights_m, lowest_m = layers * self._voxel_m, -np.inf
        for camera_m in np.unique(cameras[:, 2].round(1)):
            under = (heights_m > max(camera_m - MAST_M, lowest_m)) & (heights_m < camera_m)
            broad = under & (area_m2 >= max(MIN_FLOOR_M2, area_m2[under].max(initial=0) / 4))
            if broad.any():
                first = int(broad.argmax())
                peak = first + int(own[first : first + 4 * reach].argmax())
                floors.append(int(layers[peak]))
                lowest_m = heights_m[peak] + STOREY_M
        return floors

    def _draw(self, floor: int, cameras: np.ndarray) -> Storey | None:
        places = np.array(list(self._columns))
        low, side = places.min(axis=0), TILE // self._step
        shape = (np.ptp(places, axis=0) + 1) * side + 2
        cell_m = self._step * self._voxel_m
        if shape.prod() > MAX_CELLS:
            self.problem = (
                f"The map spans over {MAX_CELLS * cell_m**2:,.0f} square metres, so it is not "
                "divided into rooms. Map each building on its own."
            )
            return None
        cells = np.zeros(shape, np.uint8)
        for place, (x, y) in zip(self._columns, ((places - low) * side + 1).tolist(), strict=True):
            patches = self._patches.setdefault(place, {})
            if floor not in patches:
                patches[floor] = self._patch(self._columns[place], floor)
            cells[x : x + side, y : y + side] = patches[floor]
        return Storey(
            (floor + 0.5) * self._voxel_m, (low * side - 1) * cell_m, cell_m, cells, cameras
        )

    def _patch(self, column: dict[int, _Summary], floor: int) -> np.ndarray:
        first, last = (floor + round(height_m / self._voxel_m) for height_m in BAND_M)
        side = TILE // self._step
        blank = np.zeros((3, side, side, TILE // 8), np.uint8)
        tiles = range(first // TILE, last // TILE + 1)
        bits = np.concatenate([column[k].bits if k in column else blank for k in tiles], axis=3)
        band = np.unpackbits(bits, axis=3)[..., first % TILE :][..., : last - first + 1]
        heights_m = (np.arange(first, last + 1) - floor) * self._voxel_m
        free_m, upright_m, level_m = np.where(band, heights_m, -np.inf).max(axis=3)
        # One sees over furniture, but not over a wall.
        wall = (upright_m >= WALL_TOP_M) & (free_m < upright_m + 2 * self._voxel_m)
        wall &= band[1].sum(axis=2) * self._voxel_m >= WALL_SURFACE_M
        return np.select([wall, np.maximum(free_m, level_m) > -np.inf], [WALL, OPEN], UNKNOWN)
