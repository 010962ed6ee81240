"""Where measured rays ended: how many keyframes saw each voxel, when, and at what height."""

from collections.abc import Collection

import numpy as np
from numba import njit

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import TILE, Tile, group_by_tile
from objectsplat_ros.map.fusion import transform
from objectsplat_ros.map.pages import Pages
from objectsplat_ros.map.tile_layer import TileLayer
from objectsplat_ros.planning.cells import in_cells

LAYER = "hits"
HIT = np.dtype(
    [
        ("index", "<u2"),  # (x * TILE + y) * TILE + z within the tile, increasing
        ("views", "u1"),  # keyframes that saw surface here; one depth image counts as SENSOR_VIEWS
        ("level_views", "u1"),  # the same for those to which it may have been ground
        ("through", "u1"),  # keyframes that expected ground here, and saw through it
        ("last", "<u4"),  # the number of the newest
        ("weight", "<f4"),
        ("height_m", "<f4"),  # the weighted mean, in the world frame
    ]
)
SENSOR_VIEWS = 2
MAX_SIGMA_VOXELS = 3.0
MAX_STRIDE_VOXELS = 5.0  # ground between two rows of pixels that are further apart was not seen
MEMORY = 16.0  # keyframes' worth of weight, so that a height can change


class Hits(TileLayer):
    def __init__(self, pages: Pages, voxel_m: float, max_range_m: float) -> None:
        super().__init__(LAYER, pages)
        self._voxel_m, self._max_range_m = voxel_m, max_range_m

    def tile(self, tile: Tile) -> np.ndarray:
        page = self._pages.get((LAYER, *tile))
        return np.empty(0, HIT) if page is None else page["hits"]

    def integrate(self, keyframe: Keyframe, only: Collection[Tile] | None = None) -> np.ndarray:
        """Returns the voxels [N, 3] in which its rays ended, and earlier ones too."""
        assert keyframe.depth_m is not None and keyframe.sigma_m is not None
        depth_m, views = keyframe.depth_m, SENSOR_VIEWS if keyframe.from_sensor else 1
        sure = keyframe.usable & (keyframe.sigma_m <= MAX_SIGMA_VOXELS * self._voxel_m)
        level = sure & keyframe.from_sensor if keyframe.level is None else keyframe.level
        ends, new = self._ends(keyframe, np.where(sure, depth_m, 0), level)
        new["views"], new["level_views"] = views, views * new["level_views"]
        again = self._add(ends, new, only)
        if keyframe.opening is not None and keyframe.opening.any():
            on_plane = np.maximum(keyframe.camera.rays() @ keyframe.ground, 1e-3)
            cells, new = self._ends(keyframe, keyframe.opening / on_plane, keyframe.opening)
            new["through"], new["level_views"], new["weight"] = new["level_views"], 0, 1e-9
            self._add(cells, new, only)
        return ends[again]

    def _ends(
        self, keyframe: Keyframe, depth_m: np.ndarray, level: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The cells in which these depths end, and a HIT for each."""
        camera, voxel_m = keyframe.camera, self._voxel_m
        cells, sums = _gather(
            np.where(depth_m <= self._max_range_m, depth_m, 0).astype(np.float32),
            level,
            1 if keyframe.from_sensor else 2,  # stereo's own resolution
            in_cells(MAX_STRIDE_VOXELS, voxel_m),
            (float(camera.fx), float(camera.fy), float(camera.cx), float(camera.cy)),
            keyframe.world_from_camera / voxel_m,
        )
        new = np.zeros(len(cells), HIT)
        new["index"], new["level_views"] = cells % TILE @ (TILE * TILE, TILE, 1), sums[:, 2] > 0
        new["last"], new["height_m"] = keyframe.number, sums[:, 1] / sums[:, 0] * voxel_m
        new["weight"] = (sums[:, 0] / sums[:, 3]) ** 2  # errors grow with depth
        return cells, new

    def _add(self, cells: np.ndarray, new: np.ndarray, only: Collection[Tile] | None) -> np.ndarray:
        """Returns which of the cells had a HIT already."""
        known = np.zeros(len(cells), bool)
        for tile, rows in group_by_tile(cells // TILE):
            if only is None or tile in only:
                old = self.tile(tile)
                known[rows] = np.isin(new["index"][rows], old["index"], kind="table")
                self._pages.put((LAYER, *tile), {"hits": _merged(old, new[rows])})
                self.changed.add(tile)
        return known


@njit(cache=True, nogil=True, error_model="numpy")
def _gather(
    depth_m: np.ndarray,
    level: np.ndarray,
    step: int,
    max_stride: float,
    lens: tuple[float, float, float, float],
    cell_from_camera: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The cells [N, 3] in which rays end, and sums [N, 4] of 1, height, being level and depth."""
    fx, fy, cx, cy = lens
    height, width = depth_m.shape
    footprint = step / fy * np.sum(cell_from_camera[:3, 0] ** 2)
    most = 2 * depth_m.size // step**2
    cells, sums = np.empty((most, 3), np.int64), np.empty((most, 4))
    slots, count = np.full(2 * most + 1, -1, np.int32), 0
    for u in range(0, width, step):
        x0 = y0 = z0 = 0.0
        joins, row = False, -1
        for v in range(0, height, step):
            depth = depth_m[v, u]
            if depth <= 0:
                joins = False
                continue
            x, y, z = transform(
                cell_from_camera, (u - cx) / fx * depth, (v - cy) / fy * depth, depth
            )
            # A pixel covers more ground the more obliquely it looks, until a hole fits in it.
            under = cell_from_camera[2, 3] - z
            is_level = level[v, u] and footprint * depth * depth < max_stride * under
            stride, parts = max(abs(x - x0), abs(y - y0)), 1
            if joins and is_level and stride < 1.5 * max_stride and abs(z - z0) < 0.25 * stride:
                parts += int(stride)
            for part in range(parts):
                back = part / parts
                i, j = int(np.floor(x + back * (x0 - x))), int(np.floor(y + back * (y0 - y)))
                k = int(np.floor(z))
                if row < 0 or cells[row, 0] != i or cells[row, 1] != j or cells[row, 2] != k:
                    slot = (i * 73856093 ^ j * 19349663 ^ k * 83492791) % len(slots)
                    row = slots[slot]
                    while row >= 0 and (cells[row, 0], cells[row, 1], cells[row, 2]) != (i, j, k):
                        slot = (slot + 1) % len(slots)
                        row = slots[slot]
                    if row < 0:
                        if count == most:
                            continue
                        row = slots[slot] = count
                        cells[row, 0], cells[row, 1], cells[row, 2], sums[row] = i, j, k, 0.0
                        count += 1
                sums[row, 0] += 1
                sums[row, 1] += z
                sums[row, 2] += is_level
                sums[row, 3] += depth
            x0, y0, z0, joins = x, y, z, is_level
    return cells[:count], sums[:count]


@njit(cache=True, nogil=True)
def _merged(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    merged, count, taken = np.empty(len(old) + len(new), old.dtype), 0, 0
    for row in np.argsort(new["index"]):
        hit = new[row]
        while taken < len(old) and old[taken]["index"] < hit["index"]:
            merged[count] = old[taken]
            count, taken = count + 1, taken + 1
        merged[count] = hit
        if taken < len(old) and old[taken]["index"] == hit["index"]:
            had, both = old[taken], merged[count]
            weight = had["weight"] + hit["weight"]
            both["views"] = min(int(had["views"]) + hit["views"], 255)
            both["level_views"] = min(int(had["level_views"]) + hit["level_views"], 255)
            both["through"] = min(int(had["through"]) + hit["through"], 255)
            both["height_m"] += had["weight"] / weight * (had["height_m"] - hit["height_m"])
            both["weight"] = min(weight, max(MEMORY * hit["weight"], had["weight"]))
            taken += 1
        count += 1
    rest = len(old) - taken
    merged[count : count + rest] = old[taken:]
    return merged[: count + rest].copy()
