"""Once an id from our segmenter has left the view: it stands, or it was a piece of another."""

import numpy as np

from objectsplat_ros.core.tiles import TILE, as_tiles
from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.objectgs.appearance import Appearances
from objectsplat_ros.objectgs.association import MIN_ANCHORS, commonest
from objectsplat_ros.objectgs.catalog import Catalog
from objectsplat_ros.objectgs.fragments import LINTEL_M, Shape, upright_sheets
from objectsplat_ros.objectgs.naming import Namer
from objectsplat_ros.objectgs.structure import MIN_AREA_M2
from objectsplat_ros.objectgs.things import SURE
from objectsplat_ros.objectgs.tracker import IdTracker
from objectsplat_ros.objectgs.traits import OPENINGS, PLANT, POTS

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
        self._gainers: set[int] = set()  # of strays, in this round
        self._waiting: dict[int, int] = {}  # id -> the last keyframe in which it had a mask

    def note(self, ids: list[int], keyframe: int) -> None:
        self._waiting |= dict.fromkeys(ids, keyframe)
        self._settle([i for i, n in self._waiting.items() if n < keyframe - _SETTLING_KEYFRAMES])

    def finish(self) -> None:
        self._settle(list(self._waiting.keys() | self._appearances.provisional))

    def _settle(self, due: list[int]) -> None:
        self._due = sorted(due, key=lambda i: (self._catalog.sizes().get(i, 0), i))
        identities = self._tracker.identities
        for object_id in self._due:  # which grows as walls are split
            self._waiting.pop(object_id, None)
            if object_id in self._catalog.sizes() and object_id not in identities.pinned:
                self._judge(object_id)
            self._appearances.confirm(object_id)
        gainers = {identities.current(i) for i in self._gainers} - identities.pinned
        self._gainers.clear()
        for object_id in sorted((gainers - self._waiting.keys()) & self._catalog.sizes().keys()):
            self._trim(object_id)

    def _judge(self, object_id: int) -> None:
        shape = self._shape(object_id)
        if self._appearances.role(object_id)[0] == "floor" and self._is_raised(object_id, shape):
            self._appearances.deny_role(object_id)
        role = self._role(object_id)
        if (strays := shape.strays(role)).any():
            self._shed(object_id, role, shape.points[strays], shape.cells[strays])
            shape = self._shape(object_id)
        if self._is_fragment(object_id, shape, role):
            self._tracker.absorb(object_id, shape.host)
        elif not role and (plant := self._plant_in(object_id, shape)):
            self._tracker.absorb(object_id, plant)
        elif role in ("floor", "ceiling"):
            for other in shape.level_neighbours():
                if self._appearances.role(other)[0] == role:
                    self._tracker.unite(object_id, other)
            if role == "ceiling":
                self._part_by_rooms(self._tracker.identities.current(object_id))
        elif self._is_ours(object_id) and self._is_plain(object_id, shape, role):
            for other in shape.flush_with():
                if self._role(other):
                    self._tracker.unite(object_id, other)
            if shape.area_m2 >= MIN_AREA_M2:
                self._join_across_openings(object_id, shape)

    def _shape(self, object_id: int) -> Shape:
        records = self._store.records(self._catalog.tiles_of(object_id))
        return Shape(object_id, records, self._store.voxel_m)

    def _role(self, object_id: int) -> str:
        """Unlike its votes, this knows a door from the wall that it lies in."""
        kind, name, _ = self._namer.describe(object_id)
        return name if kind == "structure" else ""

    def _part_by_rooms(self, ceiling: int) -> None:
        shape = self._shape(ceiling)
        reached = np.vstack(
            [shape.cells, shape.cells - (0, 0, int(LINTEL_M[1] / self._store.voxel_m))]
        )
        rooms = shape.rooms_below(self._store.records(as_tiles(np.unique(reached // TILE, axis=0))))
        for room in np.setdiff1d(rooms, commonest(rooms)):
            self._split_off(ceiling, shape.cells[rooms == room], "ceiling")

    def _join_across_openings(self, piece: int, shape: Shape) -> None:
        """A wall goes on beyond a window or a door, even if no surface was mapped round that."""
        openings = [i for i in shape.neighbours() if self._namer.describe(i)[1] in OPENINGS]
        beyond = {i for each in openings for i in self._shape(each).neighbours()} - {piece}
        for other in sorted(beyond):
            if self._role(other) == "wall" and shape.continues(self._shape(other)):
                self._tracker.unite(piece, other)

    def _plant_in(self, object_id: int, shape: Shape) -> int:
        """The plant whose pot this is, or 0. The detector boxes the two apart."""
        if self._is_ours(object_id) and self._namer.looks_like(object_id) in POTS:
            for other in sorted(set(shape.neighbours(1)) - self._tracker.identities.pinned):
                if self._namer.describe(other)[1] == PLANT and shape.carries(self._shape(other)):
                    return other
        return 0

    def _split_off(self, object_id: int, cells: np.ndarray, role: str) -> int:
        heir = self._tracker.split(object_id, cells)
        self._appearances.add_role(heir, role, len(cells))
        return heir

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

    def _shed(self, object_id: int, role: str, points: np.ndarray, cells: np.ndarray) -> None:
        """A wall round the corner becomes an id of its own. Other strays go to other ids."""
        left = np.ones(len(cells), bool)
        for rows in upright_sheets(points, self._store.voxel_m) if role else []:
            heir, left[rows] = self._split_off(object_id, cells[rows], "wall"), False
            self._appearances.provisional.add(heir)
            self._due.append(heir)
        if left.any():
            self._gainers |= self._tracker.release(object_id, cells[left], to_others=True)

    def _trim(self, object_id: int) -> None:
        """Another id's strays may be strays of this one too."""
        shape = self._shape(object_id)
        if (strays := shape.strays(self._role(object_id))).any():
            self._tracker.release(object_id, shape.cells[strays], to_others=False)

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
        if not is_clear and shape.is_sliver(self._catalog.box(object_id)[1].max()):
            return True
        if not role and self._appearances.is_detected(object_id):
            return False
        if not self._is_ours(object_id) or shape.area_m2 >= MIN_AREA_M2:
            return False
        return bool(role) or shape.is_embedded or seen is None or seen.views < _MIN_VIEWS
