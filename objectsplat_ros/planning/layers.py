"""What planners get from the map, behind one class."""

from collections.abc import Collection

import numpy as np

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import TILE, Tile
from objectsplat_ros.map import free_space, hits, hull
from objectsplat_ros.map.edits import Edits
from objectsplat_ros.map.packing import Arrays
from objectsplat_ros.map.pages import PageKey, Pages
from objectsplat_ros.planning.columns import Columns
from objectsplat_ros.planning.occupancy import Occupancy
from objectsplat_ros.settings.mapping import MapSettings
from objectsplat_ros.settings.planning import PlanningSettings
from objectsplat_ros.surface.distance import Distances


class Planning:
    """The layers hold what was measured, whatever the robot. All that is saved is in `pages`."""

    def __init__(
        self, settings: PlanningSettings, mapping: MapSettings, pages: Pages, anchors: Edits
    ) -> None:
        voxel_m, range_m = mapping.voxel_m, mapping.max_range_m
        self.free = free_space.FreeSpace(pages, voxel_m, range_m)
        self.hits, self.hull = hits.Hits(pages, voxel_m, range_m), hull.Hull(pages, voxel_m)
        self._layers = self.free, self.hits, self.hull
        columns = Columns(pages, anchors, *self._layers, voxel_m)
        self.occupancy = Occupancy(settings, columns, range_m)
        self._distances = Distances(pages, anchors, self.free, voxel_m, settings.max_distance_m)

    def describe_robot(self, settings: PlanningSettings) -> None:
        self.occupancy.robot, self._distances.max_m = settings, settings.max_distance_m

    def integrate(self, keyframe: Keyframe, only: Collection[Tile] | None = None) -> None:
        self.free.integrate(keyframe, only)
        self.hull.integrate(keyframe, only)
        ends = self.hits.integrate(keyframe, only)
        if keyframe.from_sensor:  # stereo's rays stop well short of a surface
            self.free.close(ends, only)

    def tiles(self) -> list[Tile]:
        return sorted({tile for layer in self._layers for tile in layer.tiles()})

    def drop(self, tiles: Collection[Tile]) -> None:
        for layer in self._layers:
            layer.drop(tiles)

    def check(self, key: PageKey, page: Arrays) -> None:
        """Raise ValueError for a page of these layers that would lead a kernel out of bounds."""
        if key[0] == hits.LAYER:
            found = page["hits"]
            sound = (found.dtype, found.ndim) == (hits.HIT, 1) and all(found["index"] < TILE**3)
        elif key[0] in (free_space.LAYER, hull.LAYER):
            sound = (page["scores"].dtype, page["scores"].shape) == (np.int8, (TILE,) * 3)
        else:
            return
        if not sound:
            raise ValueError(f"the page {key} is malformed")

    def distances(self, points_world: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Signed distance [N] in metres, its gradient [N, 3], and which points are known [N]."""
        return self._distances.at(np.asarray(points_world, np.float64))
