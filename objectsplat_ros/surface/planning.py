"""What planners get from the map, behind one class."""

from collections.abc import Collection

import numpy as np

from objectsplat_ros.atlas.anchor_store import AnchorStore
from objectsplat_ros.atlas.edits import Edits
from objectsplat_ros.atlas.keyframe import Keyframe
from objectsplat_ros.atlas.tiles import Tile
from objectsplat_ros.settings.planning import PlanningSettings
from objectsplat_ros.snapshot import Grid
from objectsplat_ros.storage.pages import Pages
from objectsplat_ros.surface.distance import Distances
from objectsplat_ros.surface.free_space import FreeSpace
from objectsplat_ros.surface.occupancy import Occupancy


class Planning:
    """Anchors block and measured rays clear. All that has to be saved is in `pages`."""

    def __init__(
        self,
        settings: PlanningSettings,
        pages: Pages,
        anchors: AnchorStore | Edits,
        voxel_m: float,
        max_range_m: float,
    ) -> None:
        self._free = FreeSpace(pages, voxel_m, max_range_m)
        self._occupancy = Occupancy(settings, pages, anchors, self._free, voxel_m)
        self._distances = Distances(pages, anchors, self._free, voxel_m, settings.max_distance_m)

    def integrate(self, keyframe: Keyframe, only: Collection[Tile] | None = None) -> None:
        self._free.integrate(keyframe, only)

    def tiles(self) -> list[Tile]:
        return self._free.tiles()

    def drop(self, tiles: Collection[Tile]) -> None:
        self._free.drop(tiles)

    def grid(self, origin: np.ndarray) -> Grid | None:
        """In the map frame, where the world's zero is at `origin`. None until a floor is seen."""
        return self._occupancy.grid(origin)

    def distances(self, points_world: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Signed distance [N] in metres, its gradient [N, 3], and which points are known [N]."""
        return self._distances.at(np.asarray(points_world, np.float64))
