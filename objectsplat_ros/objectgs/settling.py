"""Once an id from our segmenter has left the view: it stands, or it was a piece of another."""

import numpy as np

from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.objectgs.appearance import Appearances
from objectsplat_ros.objectgs.association import MIN_ANCHORS
from objectsplat_ros.objectgs.catalog import Catalog
from objectsplat_ros.objectgs.fragments import Shape, upright_sheets
from objectsplat_ros.objectgs.naming import Namer
from objectsplat_ros.objectgs.structure import MIN_AREA_M2
from objectsplat_ros.objectgs.things import SURE
from objectsplat_ros.objectgs.tracker import IdTracker

_SETTLING_KEYFRAMES = 24  # until then, a fragment may be all that one sees of more
_MAX_TOP_M2, _TOP_HEIGHTS_M, _TOP_REACH_M = 4.0, (0.35, 1.2), 1.0  # of a table, bed or counter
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
        self._due: list[int] = []
        self._waiting: dict[int, int] = {}  # id -> the last keyframe in which it had a mask

    def note(self, ids: list[int], keyframe: int) -> None:
        self._waiting |= dict.fromkeys(ids, keyframe)
        self._settle([i for i, n in self._waiting.items() if n < keyframe - _SETTLING_KEYFRAMES])

    def finish(self) -> None:
        self._settle(list(self._waiting.keys() | self._appearances.provisional))

    def _settle(self, due: list[int]) -> None:
        self._due = sorted(due, key=lambda i: (self._catalog.sizes().get(i, 0), i))
        for object_id in self._due:  # which grows as walls are split
            self._waiting.pop(object_id, None)
            pinned = object_id in self._tracker.identities.pinned
            if object_id in self._catalog.sizes() and not pinned:
                self._judge(object_id)
            self._appearances.confirm(object_id)

    def _judge(self, object_id: int) -> None:
        records = self._store.records(self._catalog.tiles_of(object_id))
        shape = Shape(object_id, records, self._store.voxel_m)
        if self._appearances.role(object_id)[0] == "floor" and self._is_raised(object_id, shape):
            self._appearances.deny_role(object_id)
        kind, name, _ = self._namer.describe(object_id)
        role = name if kind == "structure" else ""
        if (strays := shape.strays(role)).any():
            self._shed(object_id, role, records[shape.rows[strays]])
            records["label"][shape.rows[strays]] = 0
            shape = Shape(object_id, records, self._store.voxel_m)
        if self._is_fragment(object_id, shape, role):
            self._tracker.absorb(object_id, shape.host)
        elif role in ("floor", "ceiling"):
            for other in shape.level_neighbours():
                if self._appearances.role(other)[0] == role:
                    self._tracker.unite(object_id, other)
        elif self._is_ours(object_id) and self._is_plain(object_id, shape, role):
            for other in shape.flush_with():
                if self._namer.describe(other)[0] == "structure":
                    self._tracker.unite(object_id, other)

    def _is_raised(self, object_id: int, shape: Shape) -> bool:
        """A counter looks like the floor from close by, but the real one lies below it."""
        if shape.area_m2 > _MAX_TOP_M2:
            return False
        for other in self._appearances.roles.keys() & self._catalog.sizes().keys():
            if self._appearances.role(other)[0] == "floor":
                world_from_box, size_m = self._catalog.box(other)
                local_m = (shape.points - world_from_box[:3, 3]) @ world_from_box[:3, :3]
                is_near = (abs(local_m) < size_m / 2 + _TOP_REACH_M)[:, :2].all(axis=1).any()
                if is_near and _TOP_HEIGHTS_M[0] < np.median(local_m[:, 2]) < _TOP_HEIGHTS_M[1]:
                    return True
        return False

    def _shed(self, object_id: int, role: str, strays: np.ndarray) -> None:
        """A wall round the corner becomes an id of its own. Other strays are left with none."""
        walls = upright_sheets(strays["position"], self._store.voxel_m) if role else []
        for rows in walls:
            heir = self._tracker.release(object_id, strays["cell"][rows], split=True)
            self._appearances.add_role(heir, "wall", len(rows))
            self._appearances.provisional.add(heir)
            self._due.append(heir)
        self._tracker.release(object_id, strays["cell"])

    def _is_ours(self, object_id: int) -> bool:
        """The detector has had its chance with it."""
        known = self._appearances
        return object_id in known.detections or object_id in known.provisional

    def _is_plain(self, object_id: int, shape: Shape, role: str) -> bool:
        """Structure, or what the detector made little of. It faintly boxes any blank wall."""
        known = self._appearances
        is_faint = shape.area_m2 >= MIN_AREA_M2 and known.mean_score(object_id) < SURE
        return bool(role) or is_faint or not known.is_detected(object_id)

    def _is_fragment(self, object_id: int, shape: Shape, role: str) -> bool:
        seen = self._appearances.detections.get(object_id)
        if len(shape.points) < MIN_ANCHORS:
            return True
        is_clear = not role and self._appearances.mean_score(object_id) >= 1.5 * SURE
        if not is_clear and shape.is_sliver(self._catalog.length_m(object_id)):
            return True
        if not role and self._appearances.is_detected(object_id):
            return False
        if not self._is_ours(object_id) or shape.area_m2 >= MIN_AREA_M2:
            return False
        return bool(role) or shape.is_embedded or seen is None or seen.views < _MIN_VIEWS
