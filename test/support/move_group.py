"""The two planning-scene services of MoveIt's move_group, with the rules that it applies."""

from geometry_msgs.msg import TransformStamped
from moveit_msgs.msg import AllowedCollisionEntry, AttachedCollisionObject, CollisionObject
from moveit_msgs.srv import ApplyPlanningScene, GetPlanningScene


class MoveGroup:
    def __init__(self, node):
        self.world = {"someone else's": CollisionObject(id="someone else's")}
        self.attached, self.diffs = set(), []
        self.allowed = {frozenset(("base", "wheel"))}  # pairs that may touch
        self.map_in_base = TransformStamped(child_frame_id="base_link")
        self.map_in_base.header.frame_id = "map"
        node.create_service(GetPlanningScene, "/get_planning_scene", self._get)
        node.create_service(ApplyPlanningScene, "/apply_planning_scene", self._apply)

    def _get(self, request, response):
        scene = response.scene
        scene.world.collision_objects = [CollisionObject(id=name) for name in self.world]
        scene.robot_state.attached_collision_objects = [
            AttachedCollisionObject(object=CollisionObject(id=name)) for name in self.attached
        ]
        scene.fixed_frame_transforms = [self.map_in_base]
        if request.components.components & 128:
            matrix = scene.allowed_collision_matrix
            matrix.entry_names = names = sorted(set().union(*self.allowed))
            matrix.entry_values = [
                AllowedCollisionEntry(enabled=[{row, column} in self.allowed for column in names])
                for row in names
            ]
        return response

    def _apply(self, request, response):
        assert request.scene.is_diff and request.scene.robot_state.is_diff
        self.diffs.append(request.scene.world.collision_objects)
        if names := (matrix := request.scene.allowed_collision_matrix).entry_names:
            self.allowed = {
                frozenset((row, column))
                for row, entry in zip(names, matrix.entry_values, strict=True)
                for column, enabled in zip(names, entry.enabled, strict=True)
                if enabled
            }
        for item in self.diffs[-1]:
            assert item.id, "an empty id removes everybody's objects"
            if item.operation == CollisionObject.ADD:
                assert item.header.frame_id and (item.primitives or item.meshes)
                self.world[item.id] = item
            elif item.operation == CollisionObject.REMOVE:
                del self.world[item.id]
                self.allowed = {pair for pair in self.allowed if item.id not in pair}
            else:
                assert item.operation == CollisionObject.MOVE and item.id in self.world
        response.success = True
        return response
