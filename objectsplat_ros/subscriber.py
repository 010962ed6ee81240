"""Follows a map for one reader, who is given only what it does not have yet."""

import zlib
from weakref import ref

from objectsplat_ros.core.snapshot import EMPTY_CHUNK, Chunk, Snapshot
from objectsplat_ros.core.tiles import Tile, tiles_around
from objectsplat_ros.map.anchor_store import BORDERS
from objectsplat_ros.map.changes import Reader
from objectsplat_ros.scene_map import SceneMap


class Subscriber:
    """Any number may follow one map. Given another map, it announces the last one's as emptied."""

    def __init__(self) -> None:
        self._held: dict[Tile, int] = {}  # a checksum of each chunk that the reader has
        self._followed: ref[SceneMap] | None = None
        self._changed, self._id_changes_seen = Reader(()), 0

    def snapshot(self, scene: SceneMap, everything: bool = False) -> Snapshot:
        """The chunks that differ from those given so far, or all of them, with emptied ones."""
        if is_new := self._followed is None or self._followed() is not scene:
            self._followed, self._id_changes_seen = ref(scene), 0
            self._changed = scene.layers.memory.changes.reader(BORDERS)
        if is_new or everything:
            self._changed.tiles.update(self._held, tiles_around(scene.layers.anchors.tiles()))
        objects, _ = scene.graph.update(scene.placement.origin, lazy=not everything)
        built, chunks = scene.chunks(self._changed.tiles), {}
        for tile in self._changed.take():
            held = self._held.pop(tile, None)
            if tile in built:
                self._held[tile] = _checksum(built[tile])
            if self._held.get(tile) != held or (everything and tile in built):
                chunks[tile] = built.get(tile, EMPTY_CHUNK)
        id_changes = tuple(scene.labels.id_changes[self._id_changes_seen :])
        self._id_changes_seen += len(id_changes)
        return Snapshot(scene.map_frame, scene.stamp_ns, chunks, objects, id_changes)


def _checksum(chunk: Chunk) -> int:
    return zlib.crc32(
        b"".join(each.tobytes() for each in (chunk.cloud, *vars(chunk.mesh).values()))
    )
