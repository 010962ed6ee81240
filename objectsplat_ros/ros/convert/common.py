"""Headers, poses and flat arrays. rclpy corrupts NumPy scalars silently, hence the `tolist`s."""

import array

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, Quaternion, Vector3
from numpy.typing import ArrayLike
from std_msgs.msg import Header

from objectsplat_ros.core import rigid


def stamp(stamp_ns: int) -> Time:
    seconds, nanoseconds = divmod(int(stamp_ns), 10**9)
    return Time(sec=seconds, nanosec=nanoseconds)


def header(frame: str, stamp_ns: int) -> Header:
    return Header(frame_id=frame, stamp=stamp(stamp_ns))


def point(xyz: ArrayLike) -> Point:
    x, y, z = np.asarray(xyz, np.float64).tolist()
    return Point(x=x, y=y, z=z)


def vector(xyz: ArrayLike) -> Vector3:
    x, y, z = np.asarray(xyz, np.float64).tolist()
    return Vector3(x=x, y=y, z=z)


def pose(matrix: np.ndarray) -> Pose:
    x, y, z, w = rigid.quaternion_xyzw(matrix).tolist()
    return Pose(position=point(matrix[:3, 3]), orientation=Quaternion(x=x, y=y, z=z, w=w))


def xyz(value: Point | Vector3) -> np.ndarray:
    return np.array([value.x, value.y, value.z])


def matrix(translation: Point | Vector3, rotation: Quaternion) -> np.ndarray:
    return rigid.from_parts(xyz(translation), [rotation.x, rotation.y, rotation.z, rotation.w])


def fill(field: array.array, values: ArrayLike) -> None:
    """Append to a message's array in one copy; assigning to it checks every element."""
    field.frombytes(np.ascontiguousarray(values, field.typecode).reshape(-1).view(np.uint8).data)
