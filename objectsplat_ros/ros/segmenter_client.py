"""The mapper's side of a segmenter that works at its own pace, anywhere, and may die."""

import threading
import time

from rclpy.node import Node
from rclpy.task import Future
from std_msgs.msg import UInt64

from objectsplat_ros.core.frames import MaskRequest, Masks
from objectsplat_ros.errors import UserError
from objectsplat_ros.ros.convert import segmentation
from objectsplat_ros.srv import Segment

SILENCE_S = 3.0


class SegmenterClient:
    """One request is in flight at a time.

    DDS takes 20 s to notice a killed process, so the segmenter sends a heartbeat. That holds a
    number which changes when it starts again, and so has lost the request.
    """

    def __init__(self, node: Node, wake: threading.Event) -> None:
        self.answers = 0
        self._node, self._wake = node, wake
        self._client = node.create_client(Segment, "segment")
        self._heartbeat = node.create_subscription(UInt64, "segmenter_alive", self._heard, 1)
        self._heard_at = time.monotonic()
        self._run: int | None = None
        self._pending: tuple[Future, int, int | None] | None = None  # with its stamp and run
        self._sent_at = self._longest_s = 0.0

    def _heard(self, message: UInt64) -> None:
        self._heard_at, self._run = time.monotonic(), message.data

    def problem(self) -> str | None:
        if time.monotonic() - self._heard_at < SILENCE_S:
            return None
        return (
            f"No segmenter is heard on {self._heartbeat.topic_name}: it has died or is still "
            "loading, so new surface gets no labels. Start it, or set objects.enabled to false."
        )

    @property
    def free(self) -> bool:
        alive = self._run is not None and self.problem() is None
        return self._pending is None and alive and self._client.service_is_ready()

    def send(self, request: MaskRequest) -> None:
        future = self._client.call_async(segmentation.request_message(request))
        future.add_done_callback(lambda _: self._wake.set())
        self._pending, self._sent_at = (future, request.stamp_ns, self._run), time.monotonic()

    def take(self) -> Masks | None:
        if self._pending is None:
            return None
        future, stamp_ns, run = self._pending
        waited_s = time.monotonic() - self._sent_at
        if not future.done():
            # A link can also lose the request or its answer while the heartbeat gets through.
            if run != self._run or waited_s > max(60.0, 4 * self._longest_s):
                self.abandon()
            return None
        self._pending, self._longest_s = None, max(self._longest_s, waited_s)
        response = future.result()
        if not response.success:
            raise UserError(f"The segmenter failed on a keyframe: {response.message}")
        self.answers += 1
        return segmentation.read_response(stamp_ns, response)

    def abandon(self) -> None:
        if self._pending is not None:
            self._client.remove_pending_request(self._pending[0])
            self._pending = None

    def close(self) -> None:
        self._node.destroy_subscription(self._heartbeat)
        self._node.destroy_client(self._client)
