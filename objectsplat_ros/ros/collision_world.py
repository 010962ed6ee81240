"""The collision objects that the map calls for, and the diff that brings a scene to them."""

from collections.abc import Collection

from moveit_msgs.msg import CollisionObject

from objectsplat_ros.msg import MeshChunks, Object, Objects
from objectsplat_ros.ros import collision_shapes
from objectsplat_ros.ros.collision_shapes import Shape
from objectsplat_ros.ros.convert import collision
from objectsplat_ros.ros.convert.mesh import read_chunk
from objectsplat_ros.settings.moveit import MoveItSettings
from objectsplat_ros.snapshot import ChunkKey

PREFIX = "objectsplat/"


class CollisionWorld:
    """One collision object for each id, and one for each chunk's surface that has no object."""

    def __init__(self, settings: MoveItSettings) -> None:
        self.frame = ""
        self.withheld: set[int] = set()
        self.objects: dict[int, Object] = {}
        self._settings = settings
        self._pieces: dict[ChunkKey, dict[int, Shape]] = {}
        self._built: dict[str, tuple[int, CollisionObject]] = {}  # with a hash of what it came from
        self._hashes: dict[ChunkKey, dict[int, int]] = {}
        self._sent: dict[str, CollisionObject] = {}

    def add_mesh(self, message: MeshChunks) -> None:
        self.frame = message.header.frame_id
        if message.whole:
            self._pieces, self._hashes = {}, {}
        for key, mesh in map(read_chunk, message.chunks):
            pieces = collision_shapes.by_label(mesh.vertices, mesh.triangles, mesh.labels)
            self._pieces[key] = pieces
            self._hashes[key] = {i: hash(v.tobytes() + t.tobytes()) for i, (v, t) in pieces.items()}

    def set_objects(self, message: Objects) -> None:
        self.objects = {item.id: item for item in message.objects}

    def operations(
        self, in_scene: Collection[str], attached: Collection[str], moved: bool
    ) -> list[CollisionObject]:
        """What turns a scene with these names into the map. Only our own names are touched.

        `moved` says that the map's frame has moved against the planning frame.
        """
        wanted = {name: added for name, added in self._wanted().items() if name not in attached}
        stale = [name for name in in_scene if name.startswith(PREFIX) and name not in wanted]
        operations = [collision.remove(name) for name in stale]
        for name, added in wanted.items():
            if name not in in_scene or self._sent.get(name) is not added:
                operations.append(added)
            elif moved:
                operations.append(collision.move(added))
        self._sent = wanted
        return operations

    def forget_sent(self) -> None:
        self._sent = {}

    def _wanted(self) -> dict[str, CollisionObject]:
        parts: dict[str, list[tuple[ChunkKey, int]]] = {}
        for key, pieces in sorted(self._pieces.items()):
            background = PREFIX + "background/{}_{}_{}".format(*key)
            for label in pieces.keys() - self.withheld:
                name = f"{PREFIX}{label}" if label in self.objects else background
                parts.setdefault(name, []).append((key, label))
        self._built = {name: self._build(name, each) for name, each in parts.items()}
        return {name: added for name, (_, added) in self._built.items()}

    def _build(self, name: str, parts: list[tuple[ChunkKey, int]]) -> tuple[int, CollisionObject]:
        item, settings = self.objects.get(parts[0][1]), self._settings
        # The hull or box of a room's floor or walls would fill the room.
        form = settings.shape if item is not None and item.kind == Object.OBJECT else "mesh"
        box = repr((item.pose, item.size)) if item is not None and form == "box" else ""
        source = hash((self.frame, form, box or tuple(self._hashes[k][i] for k, i in parts)))
        if name in self._built and self._built[name][0] == source:
            return self._built[name]
        if box:
            return source, collision.box(name, self.frame, item, settings.padding_m)
        vertices, triangles = collision_shapes.joined([self._pieces[k][i] for k, i in parts])
        limits = settings.padding_m, settings.triangles
        if form == "hull":
            shape = collision_shapes.hull(vertices, *limits)
        else:
            shape = collision_shapes.decimated(vertices, triangles, *limits)
        return source, collision.mesh(name, self.frame, shape)
