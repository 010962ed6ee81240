"""Renders the map's ids from the poses that others ask for."""

from concurrent.futures import Future

import numpy as np
from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from objectsplat_ros.errors import UserError
from objectsplat_ros.ros.convert import common, images
from objectsplat_ros.ros.latched import latched
from objectsplat_ros.ros.managed_node import explain
from objectsplat_ros.ros.worker import Worker


class IdImages:
    """When poses come faster than they can be rendered, only the newest is."""

    def __init__(self, node: Node, worker: Worker) -> None:
        self._node, self._worker = node, worker
        self._image = node.create_publisher(Image, "view/ids", latched(1))
        self._info = node.create_publisher(CameraInfo, "view/camera_info", latched(1))
        self._poses = node.create_subscription(PoseStamped, "view/pose", self._ask, 1)
        self._wanted: PoseStamped | None = None
        self._rendering: Future | None = None

    def _ask(self, message: PoseStamped) -> None:
        self._wanted = message

    def poll(self) -> None:
        if self._rendering is not None and self._rendering.done():
            if isinstance(error := self._rendering.exception(), Exception):
                self._node.get_logger().error(explain(error), throttle_duration_sec=5.0)
            self._rendering = None
        if self._rendering is None and (wanted := self._wanted) is not None:
            self._wanted, self._rendering = None, self._worker.call(lambda: self._render(wanted))

    def _render(self, message: PoseStamped) -> None:
        mapper, camera, topic = self._worker.mapper, self._worker.camera, self._poses.topic_name
        if message.header.frame_id not in ("", mapper.map.map_frame):
            raise UserError(
                f"A pose on {topic} is in '{message.header.frame_id}'. "
                f"Give it in the map's frame, '{mapper.map.map_frame}'."
            )
        q = message.pose.orientation
        numbers = np.array([*common.xyz(message.pose.position), q.x, q.y, q.z, q.w])
        if not (np.isfinite(numbers).all() and numbers[3:].any()):
            raise UserError(f"A pose on {topic} is not finite, or its quaternion is zero.")
        ids = mapper.map.render(camera, common.matrix(message.pose.position, q))[2]
        header = Header(stamp=message.header.stamp, frame_id="objectsplat_view_optical")
        self._info.publish(images.camera_info(header, camera))
        self._image.publish(images.id_image(header, ids))

    def close(self) -> None:
        self._node.destroy_subscription(self._poses)
        self._node.destroy_publisher(self._image)
        self._node.destroy_publisher(self._info)
