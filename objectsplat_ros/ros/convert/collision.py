"""Shapes as MoveIt's collision objects. An object's pose holds the whole offset; its shape's is the
identity, as MoveIt multiplies the two."""

from collections.abc import Iterable

from geometry_msgs.msg import Pose
from moveit_msgs.msg import AllowedCollisionMatrix, CollisionObject, PlanningScene
from shape_msgs.msg import Mesh, MeshTriangle, SolidPrimitive

from objectsplat_ros.msg import Object
from objectsplat_ros.ros.collision_shapes import THINNEST_M, Shape
from objectsplat_ros.ros.convert import common


def box(name: str, frame: str, item: Object, padding_m: float) -> CollisionObject:
    size_m = (common.xyz(item.size) + 2 * padding_m).clip(THINNEST_M)
    shape = SolidPrimitive(type=SolidPrimitive.BOX, dimensions=size_m.tolist())
    result = _operation(CollisionObject.ADD, name, frame, item.pose)
    result.primitives, result.primitive_poses = [shape], [Pose()]
    return result


def mesh(name: str, frame: str, shape: Shape) -> CollisionObject:
    vertices, triangles = shape
    centre = (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    geometry = Mesh(
        vertices=[common.point(vertex) for vertex in vertices - centre],
        triangles=[MeshTriangle(vertex_indices=row) for row in triangles.astype("uint32")],
    )
    result = _operation(CollisionObject.ADD, name, frame, Pose(position=common.point(centre)))
    result.meshes, result.mesh_poses = [geometry], [Pose()]
    return result


def move(added: CollisionObject) -> CollisionObject:
    return _operation(CollisionObject.MOVE, added.id, added.header.frame_id, added.pose)


def remove(name: str) -> CollisionObject:
    return _operation(CollisionObject.REMOVE, name, "", Pose())


def diff(
    operations: Iterable[CollisionObject], matrix: AllowedCollisionMatrix | None = None
) -> PlanningScene:
    scene = PlanningScene(is_diff=True)
    scene.robot_state.is_diff = True
    scene.world.collision_objects = list(operations)
    scene.allowed_collision_matrix = matrix or AllowedCollisionMatrix()  # an empty one is ignored
    return scene


def _operation(operation: bytes, name: str, frame: str, pose: Pose) -> CollisionObject:
    return CollisionObject(header=common.header(frame, 0), id=name, pose=pose, operation=operation)
