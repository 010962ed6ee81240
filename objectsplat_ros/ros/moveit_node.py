"""The node that keeps MoveIt's planning scene in step with the map."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from moveit_msgs.msg import PlanningScene, PlanningSceneComponents
from moveit_msgs.srv import ApplyPlanningScene, GetPlanningScene
from rclpy.client import Client
from rclpy.task import Future

from objectsplat_ros.core import rigid
from objectsplat_ros.errors import UserError
from objectsplat_ros.msg import IdChange, MeshChunks, Objects
from objectsplat_ros.ros.collision_world import CollisionWorld
from objectsplat_ros.ros.convert import common
from objectsplat_ros.ros.latched import latched
from objectsplat_ros.ros.managed_node import Health, ManagedNode
from objectsplat_ros.ros.waiting import serve
from objectsplat_ros.srv import WithholdObject

ANSWER_S = 5.0
STILL = (0.002, 0.001)  # metres and radians that the map's frame may move without a new diff
COMPONENTS = (
    PlanningSceneComponents.WORLD_OBJECT_NAMES
    | PlanningSceneComponents.ROBOT_STATE_ATTACHED_OBJECTS
    | PlanningSceneComponents.TRANSFORMS
    | PlanningSceneComponents.ALLOWED_COLLISION_MATRIX
)


class MoveItBridge(ManagedNode):
    """Each round reads the scene's names and sends one diff, so either side may restart."""

    def __init__(self, arguments: Sequence[str]) -> None:
        super().__init__("moveit_bridge", arguments, ("moveit.",))

    def configure(self) -> None:
        self._world = CollisionWorld(self.settings.moveit)
        self._get = self.create_client(GetPlanningScene, "/get_planning_scene")
        self._apply = self.create_client(ApplyPlanningScene, "/apply_planning_scene")
        self._placed_at: np.ndarray | None = None  # planning_from_map when last sent
        self._problem: str | None = None
        self._diffs = 0

    def activate(self) -> None:
        self._pending: tuple[Client, Future, float] | None = None
        self._withholding: list[Future] = []  # answered by the next round
        self._in_round: list[Future] = []
        self._subscribe()
        self._objects = self.create_subscription(
            Objects, "objects", self._world.set_objects, latched(1)
        )
        # Not latched: the topic's past may be that of another map.
        self._id_changes = self.create_subscription(
            IdChange, "id_changes", self._world.add_id_change, 1000
        )
        self._service = serve(self, WithholdObject, "~/withhold", self._withhold)
        self._timer = self.every(self.settings.moveit.period_s, self._start_round)

    def deactivate(self) -> None:
        self._abandon("The bridge is not active.")
        self.destroy_timer(self._timer)
        self.destroy_service(self._service)
        self.destroy_subscription(self._objects)
        self.destroy_subscription(self._id_changes)
        self.destroy_subscription(self._mesh)

    def cleanup(self) -> None:
        self.destroy_client(self._get)
        self.destroy_client(self._apply)

    def health(self) -> Health:
        values: dict[str, object] = {"diffs": self._diffs, "withheld": sorted(self._world.withheld)}
        return Health("In step.", warnings=[self._problem] if self._problem else [], values=values)

    def _subscribe(self) -> None:
        self._sequence: int | None = None  # None until the whole mesh has come
        self._mesh = self.create_subscription(MeshChunks, "mesh", self._add_mesh, latched(10))

    def _add_mesh(self, message: MeshChunks) -> None:
        if message.whole or self._sequence == message.sequence - 1:
            self._sequence = message.sequence
            self._world.add_mesh(message)
        elif self._sequence is not None:  # a diff was lost, and a new subscriber gets everything
            self.destroy_subscription(self._mesh)
            self._subscribe()

    async def _withhold(self, request: Any, response: Any) -> None:
        """Answers once the scene has changed, so that the caller can plan at once."""
        current = self._world.current(request.id)
        if not request.withhold:
            withheld = self._world.withheld
            withheld -= {each for each in withheld if self._world.current(each) == current}
        elif current in self._world.objects:
            self._world.withheld.add(current)
        else:
            raise UserError(f"The map has no object {request.id}. The topic `objects` lists them.")
        applied = Future(executor=self.executor)
        self._withholding.append(applied)
        self._start_round()
        if problem := await applied:
            raise UserError(f"Noted, but the scene has not changed yet. {problem}")

    def _start_round(self) -> None:
        if self._pending is not None:
            if time.monotonic() - self._pending[2] > ANSWER_S:
                self._abandon(f"{self._pending[0].srv_name} does not answer. Check move_group.")
        elif self._sequence is None:
            self._abandon(f"No map on {self._mesh.topic_name} yet. Start the mapper and camera.")
        elif not (self._get.service_is_ready() and self._apply.service_is_ready()):
            self._abandon(f"Nobody serves {self._apply.srv_name}. Start move_group, or remap it.")
        else:
            components = PlanningSceneComponents(components=COMPONENTS)
            self._ask(self._get, GetPlanningScene.Request(components=components))

    def _ask(self, client: Client, request: Any) -> None:
        future = client.call_async(request)
        self._pending = client, future, time.monotonic()
        future.add_done_callback(self._answered)

    def _answered(self, future: Future) -> None:
        if self._pending is None or self._pending[1] is not future:
            return
        client, self._pending = self._pending[0], None
        if client is self._get:
            self._send_diff(future.result().scene)
        elif future.result().success:
            self._diffs += 1
            self._end_round(None)
        else:
            self._abandon(f"MoveIt refused a diff. Check that it has TF to '{self._world.frame}'.")

    def _send_diff(self, scene: PlanningScene) -> None:
        self._in_round, self._withholding = self._withholding, []
        if diff := self._world.diff(scene, self._map_has_moved(scene)):
            self._ask(self._apply, ApplyPlanningScene.Request(scene=diff))
        else:
            self._end_round(None)

    def _map_has_moved(self, scene: PlanningScene) -> bool:
        """MoveIt resolves an object's frame once, so a base that drives takes the objects along."""
        for each in scene.fixed_frame_transforms:
            if each.header.frame_id == self._world.frame:
                now = common.matrix(each.transform.translation, each.transform.rotation)
                before = self._placed_at
                if before is None or np.greater(rigid.separation(before, now), STILL).any():
                    self._placed_at = now
                    return True
        return False

    def _abandon(self, problem: str) -> None:
        if self._pending is not None:
            self._pending[0].remove_pending_request(self._pending[1])
            self._pending = None
        self._world.forget_sent()
        self._in_round, self._withholding = self._in_round + self._withholding, []
        self._end_round(problem)

    def _end_round(self, problem: str | None) -> None:
        self._problem = problem
        if problem is None:
            self._world.confirm()
        for applied in self._in_round:
            applied.set_result(problem)
        self._in_round = []
        if self._withholding:
            self._start_round()
