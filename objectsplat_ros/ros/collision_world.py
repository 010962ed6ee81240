"""The collision objects that the map calls for, and the diff that brings a scene to them."""

from collections.abc import Collection

from moveit_msgs.msg import AllowedCollisionMatrix, CollisionObject, PlanningScene

from objectsplat_ros.core.snapshot import ChunkKey
from objectsplat_ros.msg import IdChange, MeshChunks, Object, Objects
from objectsplat_ros.ros import collision_shapes
from objectsplat_ros.ros.collision_allowances import Allowances
from objectsplat_ros.ros.collision_shapes import Shape
from objectsplat_ros.ros.convert import collision
from objectsplat_ros.ros.convert.mesh import read_chunk
from objectsplat_ros.settings.moveit import MoveItSettings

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
        self._allowances = Allowances()
        self._kinds: dict[int, str] = {}  # also of the ids that have gone
        self._successors: dict[int, int] = {}
        self._merges: list[tuple[int, int]] = []  # whose allowances have yet to follow
        self._replaced = False

    def add_mesh(self, message: MeshChunks) -> None:
        self.frame = message.header.frame_id
        if message.whole:
            self._pieces, self._hashes, self._replaced = {}, {}, True
        for key, mesh in map(read_chunk, message.chunks):
            pieces = collision_shapes.by_label(mesh.vertices, mesh.triangles, mesh.labels)
            self._pieces[key] = pieces
            self._hashes[key] = {i: hash(v.tobytes() + t.tobytes()) for i, (v, t) in pieces.items()}

    def set_objects(self, message: Objects) -> None:
        self.objects = {item.id: item for item in message.objects}
        self._kinds |= {item.id: item.kind for item in message.objects}

    def add_id_change(self, change: IdChange) -> None:
        if change.kind == IdChange.MERGED:
            self._successors[change.source] = change.target
            self._merges.append((change.source, change.target))

    def current(self, object_id: int) -> int:
        """The object that a merged id is now part of."""
        for _ in self._successors:
            if object_id in self.objects or object_id not in self._successors:
                break
            object_id = self._successors[object_id]
        return object_id

    def diff(self, scene: PlanningScene, moved: bool) -> PlanningScene | None:
        """What turns the scene into the map, if anything. Only our own names are touched.

        `moved` says that the map's frame has moved against the planning frame.
        """
        matrix = scene.allowed_collision_matrix
        attached = {each.object.id for each in scene.robot_state.attached_collision_objects}
        self._follow_merges(matrix)
        in_scene = {each.id for each in scene.world.collision_objects}
        operations = self._operations(in_scene, attached, moved)
        removed = [each.id for each in operations if each.operation == CollisionObject.REMOVE]
        self._allowances.note(matrix, removed)
        present = self._sent.keys() | attached
        if self._replaced:  # in another map, an id that has gone may come to mean something else
            self._allowances.keep_only(present | {f"{PREFIX}{each}" for each in self.withheld})
            self._replaced = False
        restored = self._allowances.restored(matrix, present)
        return collision.diff(operations, restored) if operations or restored else None

    def confirm(self) -> None:
        """The scene is as the last `diff` wanted it."""
        self._allowances.confirm()

    def _follow_merges(self, matrix: AllowedCollisionMatrix) -> None:
        for source, target in self._merges:
            kinds = {self._kinds.get(source), self._kinds.get(target)} - {None}
            # What a gripper may do to a cup, it may not do to the wall that the cup's id joins.
            if len(kinds) < 2:
                self._allowances.inherit(matrix, f"{PREFIX}{source}", f"{PREFIX}{target}")
            # Nor must a table vanish for a withheld cup.
            if kinds == {Object.STRUCTURE} and source in self.withheld:
                self.withheld.add(target)
        self._merges = []

    def _operations(
        self, in_scene: Collection[str], attached: Collection[str], moved: bool
    ) -> list[CollisionObject]:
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
