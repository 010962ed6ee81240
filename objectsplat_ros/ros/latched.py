"""A latched topic that knows whether anyone listens, and whether they have the whole map."""

from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile


def latched(depth: int) -> QoSProfile:
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class LatchedTopic:
    def __init__(self, node: Node, kind: type, name: str, depth: int = 1) -> None:
        self.listeners = 0
        self.needs_whole = self.shown_in_rviz = False
        self._node, self._arguments = node, (kind, name, latched(depth))
        self._publisher = node.create_publisher(*self._arguments)
        self._known: set[bytes] = set()
        self._published = False

    def look_for_listeners(self) -> None:
        count = self._publisher.get_subscription_count()
        # The count shows when a newcomer can receive; the ids, when one has replaced another.
        found = self._node.get_subscriptions_info_by_topic(self._publisher.topic_name)
        known = {bytes(each.endpoint_gid) for each in found}
        joined = count > self.listeners or not known <= self._known
        self.needs_whole = count > 0 and (self.needs_whole or joined)
        self.listeners, self._known = count, known
        self.shown_in_rviz = any("rviz" in each.node_name for each in found)
        if not count and self._published:
            # Updates stop here, so the next listener must not be handed the latched message.
            self.close()
            self._publisher, self._published = self._node.create_publisher(*self._arguments), False

    def publish(self, message: Any) -> None:
        self._publisher.publish(message)
        self._published, self.needs_whole = True, False

    def close(self) -> None:
        self._node.destroy_publisher(self._publisher)
