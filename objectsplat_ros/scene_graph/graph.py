"""Objects with their views, supports and rooms. Only what changed is worked out again."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from objectsplat_ros.core.snapshot import MapObject, Room
from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.objectgs.labeller import Labeller
from objectsplat_ros.objectgs.structure import ROLES
from objectsplat_ros.scene_graph import small_boxes
from objectsplat_ros.scene_graph.room_names import by_contents
from objectsplat_ros.scene_graph.rooms import Rooms
from objectsplat_ros.scene_graph.sightings import Sightings
from objectsplat_ros.scene_graph.support import Support, support_of, tiles_read
from objectsplat_ros.scene_graph.surroundings import NORMAL, POSITION, Surroundings, holds, spread
from objectsplat_ros.scene_graph.tangents import tangents

PROBES, PROBE_M = 9, 0.25  # points that tell an object's room, and how far in front of it they are
FITTED_VIEWS = 8
MIN_HELD = 0.25  # of its anchors, by a fitted box; the rest lie on the table behind it
# A lazy update looks again at so many known objects, and waits for this share of the map to change.
LAZY_OBJECTS, LAZY_SHARE = 8, 0.1


@dataclass
class _Node:
    given: MapObject  # by the labeller
    named: MapObject  # and by the user
    tiles: list[Tile] = field(default_factory=list)  # whose surface was read
    probes: np.ndarray = field(default_factory=lambda: np.zeros((PROBES, 3)))
    support: Support = field(default_factory=Support)
    fitted: MapObject | None = None  # a better box, for a small one
    fitted_to: tuple = ()
    room: int | None = None
    complete: MapObject | None = None


class SceneGraph:
    def __init__(self, layers: Layers, labels: Labeller) -> None:
        self.sightings, self.rooms = Sightings(layers, labels), Rooms(layers)
        self._layers, self._labels = layers, labels
        self._changed = layers.memory.changes.reader(layers.anchors.name)
        self._nodes: dict[int, _Node] = {}
        self._listed: dict[int, MapObject] = {}  # each node's `named`
        self._readers: defaultdict[Tile, set[int]] = defaultdict(set)
        self._outdated: dict[int, None] = {}  # the longest waiting first
        self._origin = np.zeros(3)
        self._renamed: dict[int, str] = {}
        self.lags = False  # the last update was lazy, and left work

    def update(
        self, origin: np.ndarray, lazy: bool = False
    ) -> tuple[tuple[MapObject, ...], tuple[Room, ...]]:
        """In the frame where the world's zero is at `origin`.

        `lazy` lets supports, fitted boxes and rooms lag, so that a large map costs no more.
        """
        lazy &= np.array_equal(origin, self._origin)
        self._origin = origin.copy()
        urgent = self._follow_listing()
        around = Surroundings(self._layers.edits, origin)
        for object_id in sorted({*urgent, *islice(self._outdated, LAZY_OBJECTS if lazy else None)}):
            self._place(self._nodes[object_id], around)
            self._outdated.pop(object_id)
        share = self.rooms.plan.changed_share()
        if share > (LAZY_SHARE if lazy else 0):
            self.rooms.redraw()
            share = 0
            for node in self._nodes.values():
                node.room = None
        self.lags = bool(self._outdated or share)
        rooms = self._furnished_rooms()
        names = {room.id: room.name for room in rooms}
        return tuple(self._complete(self._nodes[i], names) for i in sorted(self._nodes)), rooms

    def _follow_listing(self) -> set[int]:
        """Note what is outdated. Returns the ids that cannot wait."""
        edits, nodes, tiles = self._layers.edits, self._nodes, self._changed.tiles
        listed = self._labels.listing.objects(self._origin)
        given = {item.id: item for item in listed if item.id not in edits.removed}
        gone, new = nodes.keys() - given.keys(), given.keys() - nodes.keys()
        renamed = {i for i, _ in edits.renamed.items() ^ self._renamed.items()}
        self._renamed = dict(edits.renamed)
        for object_id in gone:
            self._watch(nodes.pop(object_id), [])
            del self._listed[object_id]
            self._outdated.pop(object_id, None)
        due = self.sightings.take_new_views() & given.keys()
        for object_id, item in given.items():
            if object_id in new or object_id in renamed or nodes[object_id].given is not item:
                named = _renamed(item, edits.renamed.get(object_id, ""))
                node = nodes.setdefault(object_id, _Node(item, named))
                if self._readers and (object_id in new or node.named.kind != named.kind):
                    tiles.update(self._labels.tiles_of(object_id))  # others may rest on it now
                node.given, node.named, node.complete = item, named, None
                self._listed[object_id] = named
                due.add(object_id)
        if gone:
            new |= {i for i, node in nodes.items() if not gone.isdisjoint(node.support[:2])}
        due = due.union(new, *(self._readers.get(tile, ()) for tile in self._changed.take()))
        self._outdated.update(dict.fromkeys(sorted(due)))
        return new

    def _watch(self, node: _Node, tiles: list[Tile]) -> None:
        for tile in node.tiles:
            self._readers[tile].remove(node.given.id)
        for tile in tiles:
            self._readers[tile].add(node.given.id)
        node.tiles = tiles

    def _place(self, node: _Node, around: Surroundings) -> None:
        item = node.named
        own = around.sample(item.id, self._labels.tiles_of(item.id), 64)
        probes = own[np.linspace(0, len(own) - 1, PROBES).astype(int)]
        node.probes = probes[:, POSITION] + PROBE_M * probes[:, NORMAL]
        node.room = node.complete = None
        is_thing = item.kind == "object"
        node.support = support_of(item, self._listed, around) if is_thing else Support()
        self._watch(node, tiles_read(item, around) if is_thing else [])
        level_m = node.support.level_m
        if level_m is not None and small_boxes.is_small(item, around.voxel_m):
            self._fit(node, level_m - self._origin[2])
            if (
                node.fitted
                and holds(node.fitted, own[:, POSITION], around.voxel_m).mean() >= MIN_HELD
            ):
                return
        node.fitted, node.fitted_to = None, ()

    def _fit(self, node: _Node, level_m: float) -> None:
        keyframes, voxel_m, item = self._layers.keyframes, self._layers.voxel_m, node.named
        numbers = [n for n in self.sightings.of(item.id).keyframes if n in keyframes.entries]
        entries = [keyframes.entries[n] for n in spread(numbers[::-1], FITTED_VIEWS)]
        poses = hash(b"".join(entry.world_from_camera.tobytes() for entry in entries))
        sources = poses, round(level_m, 3), item.map_from_box.tobytes(), item.size_m.tobytes()
        if sources != node.fitted_to:
            rough = _moved(item, -self._origin)
            found = (tangents(rough, e, keyframes, self._labels.resolve, voxel_m) for e in entries)
            box = small_boxes.fitted(rough, np.vstack([np.empty((0, 5)), *found]), level_m, voxel_m)
            node.fitted, node.fitted_to = box and _moved(box, self._origin), sources

    def _furnished_rooms(self) -> tuple[Room, ...]:
        origin, contents = self._origin, defaultdict(list)
        if homeless := [node for node in self._nodes.values() if node.room is None]:
            found = self.rooms.holding(np.stack([node.probes for node in homeless]) - origin)
            for node, room_id in zip(homeless, found.tolist(), strict=True):
                node.room = room_id
        for node in self._nodes.values():
            contents[node.room].append(node.named)
        named = (by_contents(shape, contents[shape.id]) for shape in self.rooms.shapes)
        return tuple(
            replace(room, center=room.center + origin, outline=room.outline + origin[:2])
            for room in named
        )

    def _complete(self, node: _Node, room_names: dict[int, str]) -> MapObject:
        """The same object as last time, unless something about it differs."""
        seen, room, old = self.sightings.of(node.given.id), node.room or 0, node.complete
        facts = seen.views, seen.last[1], room, room_names.get(room, "")
        if old and (old.views, old.last_seen_ns, old.room, old.room_name) == facts:
            return old
        box = node.fitted or node.named
        node.complete = replace(
            node.named,
            map_from_box=box.map_from_box,
            size_m=box.size_m,
            views=seen.views,
            last_seen_ns=seen.last[1],
            rests_on=node.support.rests_on,
            inside=node.support.inside,
            room=room,
            room_name=room_names.get(room, ""),
        )
        return node.complete


def _renamed(item: MapObject, name: str) -> MapObject:
    kind = "structure" if name.lower() in ROLES else "object"
    return replace(item, kind=kind, name=name, score=1.0) if name else item


def _moved(item: MapObject, by: np.ndarray) -> MapObject:
    pose = item.map_from_box.copy()
    pose[:3, 3] += by
    return replace(item, map_from_box=pose)
