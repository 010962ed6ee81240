"""Fields that all messages share, and the two ways in which one can fail to give a frame.

Messages are duck-typed, so rclpy's and rosbags' classes both serve.
"""

import math
from typing import Any

Message = Any
PoseParts = tuple[float, ...]  # x, y, z, then the quaternion's x, y, z, w

SECOND_NS = 1_000_000_000


class Unusable(Exception):
    """A message that cannot be used. The text says why and what to do; `reason` is counted."""

    def __init__(self, reason: str, text: str) -> None:
        super().__init__(text)
        self.reason = reason


class Pending(Unusable):
    """Not usable until more arrives on `stream`."""

    def __init__(self, stream: str, text: str) -> None:
        super().__init__(f"no_{stream}", text)
        self.stream = stream


def stamp_ns(message: Message) -> int:
    stamp = message.header.stamp
    return int(stamp.sec) * SECOND_NS + int(stamp.nanosec)


def frame_name(name: str) -> str:
    """ROS 1 wrote frames with a leading slash, which tf2 does not."""
    return name.lstrip("/")


def frame_id(message: Message) -> str:
    return frame_name(message.header.frame_id)


def pose_parts(position: Message, orientation: Message) -> PoseParts | None:
    """None where a number is not finite or the quaternion is far from unit length."""
    quaternion = (orientation.x, orientation.y, orientation.z, orientation.w)
    parts = (position.x, position.y, position.z, *quaternion)
    valid = math.isfinite(sum(parts)) and abs(math.hypot(*quaternion) - 1) < 0.05
    return parts if valid else None
