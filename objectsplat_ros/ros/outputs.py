"""The map's topics. Each costs what changed and its repeats, and nothing while nobody listens."""

import importlib.util
import time
from collections.abc import Mapping

from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header
from visualization_msgs.msg import Marker, MarkerArray

from objectsplat_ros.core.snapshot import Chunk, ChunkKey, Grid, MapObject, Mesh
from objectsplat_ros.msg import IdChange, MeshChunks, Object, Objects, Room
from objectsplat_ros.ros.convert import cloud, common, grid, mesh, objects
from objectsplat_ros.ros.convert.mesh_markers import MeshMarkers
from objectsplat_ros.ros.latched import LatchedTopic, latched
from objectsplat_ros.ros.repeats import Rounds
from objectsplat_ros.scene_map import SceneMap
from objectsplat_ros.subscriber import Subscriber

DIFFS_KEPT = 10
QUIET_S = 2.0  # without a change, before work that grows with the map is caught up on
CLOUD_BYTES_PER_S = 20e6
MARKER_TRIANGLE_BYTES = 120
OBJECT_MARKER_BYTES = 50_000  # far more than they weigh, as Python is slow to build them

Chunks = Mapping[ChunkKey, Chunk]


class MeshTopic(LatchedTopic):
    def __init__(self, node: Node) -> None:
        super().__init__(node, MeshChunks, "mesh", DIFFS_KEPT)
        self._sequence = 0

    def update(self, header: Header, chunks: Chunks) -> None:
        message = MeshChunks(header=header, sequence=self._sequence, whole=self.needs_whole)
        message.chunks = [mesh.chunk_message(key, chunk.mesh) for key, chunk in chunks.items()]
        self.publish(message)
        self._sequence += 1


class MeshMarkerTopic(LatchedTopic):
    def __init__(self, node: Node) -> None:
        super().__init__(node, MarkerArray, "mesh_markers", DIFFS_KEPT)
        self._markers = MeshMarkers()
        self._shown: dict[ChunkKey, Mesh] = {}
        self._rounds: Rounds[ChunkKey] = Rounds()

    def update(self, header: Header, chunks: Chunks) -> None:
        meshes = {key: chunk.mesh for key, chunk in chunks.items()}
        if self.needs_whole:
            self._shown, self._rounds = {}, Rounds()
        for key, each in meshes.items():
            self._shown[key] = each
            self._rounds.sizes[key] = len(each.triangles) * MARKER_TRIANGLE_BYTES
            if not len(each.triangles):
                del self._shown[key], self._rounds.sizes[key]
        self.publish(self._markers.serialise(header, meshes, self.needs_whole))

    def repeat(self, header: Header) -> None:
        if not self.listeners:
            self._shown = {}
        elif keys := self._rounds.due():
            meshes = {key: self._shown[key] for key in keys}
            self.publish(self._markers.serialise(header, meshes, whole=False))


class WholeTopic(LatchedTopic):
    """Each message holds everything. Planners read these too, so only RViz brings on repeats."""

    def __init__(self, node: Node, kind: type, name: str) -> None:
        super().__init__(node, kind, name)
        self._last: PointCloud2 | OccupancyGrid | None = None
        self._rounds: Rounds[None] = Rounds()

    def publish(self, message: PointCloud2 | OccupancyGrid) -> None:
        super().publish(message)
        self._last, self._rounds = message, Rounds()
        self._rounds.sizes[None] = len(message.data)

    def repeat(self) -> None:
        if not self.listeners:
            self._last = None
        elif self._last and self.shown_in_rviz and not self.needs_whole and self._rounds.due():
            super().publish(self._last)


class CloudTopic(WholeTopic):
    """A PointCloud2 cannot be a diff: changed chunks are packed, and a large one is sent less."""

    def __init__(self, node: Node, name: str, by_object: bool) -> None:
        super().__init__(node, PointCloud2, name)
        self._by_object = by_object
        self._packed: dict[ChunkKey, bytes] = {}
        self._unsent: Header | None = None
        self._allowed_at = 0.0

    def update(self, header: Header, chunks: Chunks) -> None:
        if self.needs_whole:
            self._packed, self._allowed_at = {}, 0.0
        for key, chunk in chunks.items():
            self._packed[key] = cloud.pack(chunk.cloud, self._by_object)
        self._unsent = header

    def send_if_due(self) -> None:
        if not self.listeners:
            self._packed, self._unsent = {}, None
        elif self._unsent is not None and time.monotonic() >= self._allowed_at:
            message = cloud.message(self._unsent, self._packed.values())
            self.publish(message)
            self._unsent = None
            self._allowed_at = time.monotonic() + len(message.data) / CLOUD_BYTES_PER_S


class ObjectTopics:
    def __init__(self, node: Node) -> None:
        self._objects = LatchedTopic(node, Objects, "objects")
        self._markers = LatchedTopic(node, MarkerArray, "object_markers", DIFFS_KEPT)
        self._whole_lists: list[tuple] = [(self._objects, self._list_message)]
        if importlib.util.find_spec("vision_msgs"):
            from objectsplat_ros.ros.convert import detections

            topic = LatchedTopic(node, detections.Detection3DArray, "detections")
            self._whole_lists.append((topic, detections.message))
        self.topics = [self._markers, *(topic for topic, _ in self._whole_lists)]
        self.lag = False  # what was sent last awaits a thorough update
        self._sent: dict[int, tuple[MapObject, Object]] = {}
        self._rooms: dict[tuple, Room] = {}  # their messages, by all that they hold
        self._rounds: Rounds[int] = Rounds()

    def _list_message(self, header: Header, items: list[Object]) -> Objects:
        return Objects(header=header, objects=items, rooms=list(self._rooms.values()))

    def update(self, header: Header, scene: SceneMap, lazy: bool) -> None:
        items, rooms = scene.graph.update(scene.placement.origin, lazy)
        before, changed, redrawn = self._sent, False, []
        now: dict[int, tuple[MapObject, Object]] = {}
        for item in items:
            old, message = before.get(item.id, (None, None))
            if old is not item and (new := objects.message(item)) != message:
                if not message or objects.looks(message) != objects.looks(new):
                    redrawn.append(new)
                message, changed = new, True
            now[item.id] = item, message
        states = [
            (r.id, r.name, r.score, r.area_m2, r.outline.tobytes(), r.neighbors) for r in rooms
        ]
        if states != list(self._rooms):
            known, changed = self._rooms, True
            pairs = zip(states, rooms, strict=True)
            self._rooms = {key: known.get(key) or objects.room_message(r) for key, r in pairs}
        self._sent, self._rounds.sizes = now, dict.fromkeys(now, OBJECT_MARKER_BYTES)
        self.lag = scene.graph.lags
        everything = [message for _, message in now.values()]
        gone = [old for i, (_, old) in before.items() if i not in now or now[i][1].kind != old.kind]
        for topic, convert in self._whole_lists:
            if topic.needs_whole or (topic.listeners and (changed or gone)):
                topic.publish(convert(header, everything))
        if self._markers.needs_whole:
            markers = [Marker(header=header, action=Marker.DELETEALL)]
            self._send_markers(markers, header, everything)
            self._rounds.restart()
        elif self._markers.listeners and (redrawn or gone):
            markers = [m for item in gone for m in objects.markers(header, item, Marker.DELETE)]
            self._send_markers(markers, header, redrawn)

    def repeat(self, header: Header) -> None:
        if self._markers.listeners and (ids := self._rounds.due()):
            self._send_markers([], header, [self._sent[each][1] for each in ids])

    def _send_markers(self, deletions: list[Marker], header: Header, items: list[Object]) -> None:
        additions = [marker for item in items for marker in objects.markers(header, item)]
        self._markers.publish(MarkerArray(markers=deletions + additions))


class Outputs:
    """Used by the mapping thread alone."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._clouds = [CloudTopic(node, "cloud", False), CloudTopic(node, "object_cloud", True)]
        self._chunked: list[MeshTopic | MeshMarkerTopic | CloudTopic] = [*self._clouds]
        self._mesh_markers = MeshMarkerTopic(node)
        self._chunked += [MeshTopic(node), self._mesh_markers]
        self._objects = ObjectTopics(node)
        self._grid = WholeTopic(node, OccupancyGrid, "grid")
        self._topics = [*self._chunked, *self._objects.topics, self._grid]
        self._id_changes = node.create_publisher(IdChange, "id_changes", latched(1000))
        self._sent_grid: Grid | None = None
        self._frame, self._subscriber, self._quiet_at = "", Subscriber(), 0.0

    def start_over(self) -> None:
        """The map has been replaced."""
        for topic in self._topics:
            topic.needs_whole = topic.listeners > 0

    def update(self, scene: SceneMap, changed: bool) -> None:
        for topic in self._topics:
            topic.look_for_listeners()
        self._frame = scene.map_frame or self._frame  # a map that was reset has none
        if not self._frame:
            return
        header = common.header(self._frame, scene.stamp_ns)

        def due(topic: LatchedTopic) -> bool:
            return topic.needs_whole or (changed and topic.listeners > 0)

        if any(map(due, self._chunked)) or (changed and self._id_changes.get_subscription_count()):
            self._update_chunks(scene, header)
        for topic in self._clouds:
            topic.send_if_due()
        listed, now = self._objects.topics, time.monotonic()
        self._quiet_at = now + QUIET_S if changed else self._quiet_at
        if any(map(due, listed)) or (self._objects.lag and any(each.listeners for each in listed)):
            self._objects.update(header, scene, lazy=now < self._quiet_at)
        if due(self._grid):
            self._update_grid(header, scene.grid())
        self._mesh_markers.repeat(header)
        self._objects.repeat(header)
        for whole in (*self._clouds, self._grid):
            whole.repeat()

    def close(self) -> None:
        for topic in self._topics:
            topic.close()
        self._node.destroy_publisher(self._id_changes)

    def _update_chunks(self, scene: SceneMap, header: Header) -> None:
        new = [topic.needs_whole for topic in self._chunked if topic.needs_whole or topic.listeners]
        changes = self._subscriber.snapshot(scene, everything=any(new) and all(new))
        whole = scene.snapshot().chunks if any(new) and not all(new) else changes.chunks
        for topic in self._chunked:
            if topic.needs_whole:
                topic.update(header, whole)
            elif topic.listeners and changes.chunks:
                topic.update(header, changes.chunks)
        for change in changes.id_changes:
            ids = {"source": int(change.source), "target": int(change.target)}
            self._id_changes.publish(IdChange(header=header, kind=change.kind, **ids))

    def _update_grid(self, header: Header, latest: Grid | None) -> None:
        if latest is None and self._sent_grid is not None:  # what was free is now unknown
            old = self._sent_grid
            latest = Grid(old.cells * 0 - 1, old.resolution_m, old.origin)
        if latest is not None and (self._grid.needs_whole or latest is not self._sent_grid):
            self._grid.publish(grid.message(header, latest))
            self._sent_grid = latest
