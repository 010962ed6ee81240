"""The anchors in and around objects' boxes, read once for many objects."""

from collections.abc import Iterable
from functools import lru_cache, partial

import numpy as np

from objectsplat_ros.core.snapshot import MapObject
from objectsplat_ros.core.tiles import TILE, Tile, tiles_between
from objectsplat_ros.map.edits import Edits
from objectsplat_ros.map.records import normals_of

# The columns of a table of surfels.
POSITION, NORMAL, LABEL = slice(0, 3), slice(3, 6), 6
Z, RISE = 2, 5


class Surroundings:
    """Valid until the map changes. Tables [N, 7] and boxes are in the map frame."""

    def __init__(self, edits: Edits, origin: np.ndarray) -> None:
        self.voxel_m, self._origin = edits.store.voxel_m, origin
        self._table = lru_cache(128)(partial(_table, edits, origin))

    def tiles_near(self, item: MapObject, margin_m: float, below_m: float = 0.0) -> list[Tile]:
        half_m = abs(item.map_from_box[:3, :3]) @ item.size_m / 2 + margin_m
        centre = item.map_from_box[:3, 3] - self._origin
        low, high = np.array([centre - half_m - (0, 0, below_m), centre + half_m])
        return tiles_between(low // (TILE * self.voxel_m), high // (TILE * self.voxel_m))

    def read(self, tiles: Iterable[Tile]) -> np.ndarray:
        return np.concatenate([np.empty((0, 7)), *map(self._table, tiles)])

    def sample(self, object_id: int, tiles: list[Tile], most: int) -> np.ndarray:
        """Evenly from the object's tiles, of which a building's floor has too many to read."""
        table = self.read(spread(tiles, 12))
        table = table[table[:, LABEL] == object_id]
        return table[:: len(table) // most + 1]


def spread(items: list, most: int) -> list:
    return items[:: -(-len(items) // most) or 1]


def in_box_frame(item: MapObject, points: np.ndarray) -> np.ndarray:
    return (points - item.map_from_box[:3, 3]) @ item.map_from_box[:3, :3]


def holds(item: MapObject, points: np.ndarray, margin_m: float) -> np.ndarray:
    return (abs(in_box_frame(item, points)) <= item.size_m / 2 + margin_m).all(axis=1)


def bottom_m(item: MapObject) -> float:
    return float(item.map_from_box[2, 3] - item.size_m[2] / 2)


def top_m(item: MapObject) -> float:
    return float(item.map_from_box[2, 3] + item.size_m[2] / 2)


def _table(edits: Edits, origin: np.ndarray, tile: Tile) -> np.ndarray:
    records = edits.records([tile])
    table = np.column_stack([records["position"] + origin, normals_of(records), records["label"]])
    return table[records["label"] > 0]
