"""The list of objects. Only those that changed are made again, however large the map."""

import numpy as np

from objectsplat_ros.core.snapshot import MapObject
from objectsplat_ros.objectgs.appearance import Appearances
from objectsplat_ros.objectgs.catalog import Catalog
from objectsplat_ros.objectgs.naming import Namer


class Listing:
    def __init__(self, catalog: Catalog, appearances: Appearances, namer: Namer) -> None:
        self._catalog, self._appearances, self._namer = catalog, appearances, namer
        self._listed: dict[int, MapObject] = {}
        self._outdated: set[int] = set()
        self._origin = np.zeros(3)

    def objects(self, origin: np.ndarray) -> tuple[MapObject, ...]:
        """Every id that is on an anchor and no fragment, with the world's zero at `origin`."""
        self._outdated |= self._catalog.take_reshaped() | self._appearances.changed
        self._appearances.changed.clear()
        if not np.array_equal(origin, self._origin):
            self._outdated.update(self._listed)
            self._origin = origin.copy()
        for object_id in self._outdated:
            self._update(object_id)
        self._outdated.clear()
        return tuple(self._listed[object_id] for object_id in sorted(self._listed))

    def _update(self, object_id: int) -> None:
        self._listed.pop(object_id, None)
        size = self._catalog.sizes().get(object_id)
        if size and self._appearances.is_listed(object_id):
            pose, size_m = self._catalog.box(object_id)
            pose[:3, 3] += self._origin
            description = self._namer.describe(object_id)
            self._listed[object_id] = MapObject(object_id, *description, pose, size_m, size)
