"""Once an id from our segmenter has left the view: it stands, or it was a piece of another."""

from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.objectgs.appearance import Appearances
from objectsplat_ros.objectgs.association import MIN_ANCHORS
from objectsplat_ros.objectgs.catalog import Catalog
from objectsplat_ros.objectgs.fragments import Shape
from objectsplat_ros.objectgs.naming import Namer
from objectsplat_ros.objectgs.structure import MIN_AREA_M2
from objectsplat_ros.objectgs.things import SURE
from objectsplat_ros.objectgs.tracker import IdTracker

_SETTLING_KEYFRAMES = 24  # until then, a fragment may be all that one sees of more
_MIN_VIEWS = 3  # in which points must have outlined what the detector never found


class Settling:
    def __init__(
        self,
        store: AnchorStore,
        catalog: Catalog,
        appearances: Appearances,
        tracker: IdTracker,
        namer: Namer,
    ) -> None:
        self._store, self._catalog, self._appearances = store, catalog, appearances
        self._tracker, self._namer = tracker, namer
        self._waiting: dict[int, int] = {}  # id -> the last keyframe in which it had a mask

    def note(self, ids: list[int], keyframe: int) -> None:
        self._waiting |= dict.fromkeys(ids, keyframe)
        self._settle([i for i, n in self._waiting.items() if n < keyframe - _SETTLING_KEYFRAMES])

    def finish(self) -> None:
        self._settle(list(self._waiting.keys() | self._appearances.provisional))

    def _settle(self, due: list[int]) -> None:
        for object_id in sorted(due, key=lambda i: (self._catalog.sizes().get(i, 0), i)):
            self._waiting.pop(object_id, None)
            pinned = object_id in self._tracker.identities.pinned
            if object_id in self._catalog.sizes() and not pinned:
                self._judge(object_id)
            self._appearances.confirm(object_id)

    def _judge(self, object_id: int) -> None:
        records = self._store.records(self._catalog.tiles_of(object_id))
        shape = Shape(object_id, records, self._store.voxel_m)
        kind, name, _ = self._namer.describe(object_id)
        role = name if kind == "structure" else ""
        if (strays := shape.strays(role)).any():
            self._tracker.release(object_id, records["cell"][shape.rows[strays]])
            records["label"][shape.rows[strays]] = 0
            shape = Shape(object_id, records, self._store.voxel_m)
        if self._is_fragment(object_id, shape, role):
            self._tracker.absorb(object_id, shape.host)
        elif role in ("floor", "ceiling"):
            for other in shape.level_neighbours():
                if self._appearances.role(other)[0] == role:
                    self._tracker.unite(object_id, other)
        elif object_id in self._appearances.detections and self._is_plain(object_id):
            for other in shape.flush_with():
                if self._namer.describe(other)[0] == "structure":
                    self._tracker.unite(object_id, other)

    def _is_plain(self, object_id: int) -> bool:
        """Structure, or what the detector made little of."""
        return (
            self._namer.describe(object_id)[0] == "structure"
            or self._appearances.mean_score(object_id) < SURE
        )

    def _is_fragment(self, object_id: int, shape: Shape, role: str) -> bool:
        seen = self._appearances.detections.get(object_id)
        if len(shape.points) < MIN_ANCHORS:
            return True
        if not role and self._appearances.is_detected(object_id):
            return False
        if shape.is_sliver(self._catalog.length_m(object_id)):
            return True
        if (
            seen is None and object_id not in self._appearances.provisional
        ) or shape.area_m2 >= MIN_AREA_M2:
            return False
        return bool(role) or shape.is_embedded or seen is None or seen.views < _MIN_VIEWS
