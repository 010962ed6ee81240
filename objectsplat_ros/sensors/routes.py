"""A SLAM system's corrected Path as camera poses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Route
from objectsplat_ros.sensors.messages import (
    SECOND_NS,
    Message,
    Unusable,
    frame_id,
    pose_parts,
    stamp_ns,
)

_MAX_TILT_RAD = np.radians(25)


class Mount(NamedTuple):
    """A keyframe's camera on the robot."""

    stamp_ns: int
    base_from_camera: np.ndarray  # base is the frame whose poses a Path holds
    up: np.ndarray  # the map's z axis in the camera's frame


def past_poses(path: Message, map_frame: str) -> tuple[np.ndarray, np.ndarray]:
    """Stamps and poses of a Path. A planner's is refused: its stamps are equal or in the future."""
    if frame_id(path) != map_frame:
        raise Unusable(
            "unusable_path",
            f"The Path is in '{frame_id(path)}' and the map in '{map_frame}'. "
            "Publish it in the map's frame, or set input.use_path to false.",
        )
    by_stamp = {
        stamp_ns(each): parts
        for each in path.poses
        if (parts := pose_parts(each.pose.position, each.pose.orientation)) and stamp_ns(each)
    }
    stamps_ns = sorted(by_stamp)
    timed = len(stamps_ns) >= max(2, len(path.poses) / 2)
    # Planners that stamp each pose with the clock as they go leave stamps microseconds apart.
    if timed and stamps_ns[-1] - stamps_ns[0] >= len(stamps_ns) * SECOND_NS // 2000:
        published_ns = stamp_ns(path)
        if not published_ns or stamps_ns[-1] <= published_ns + SECOND_NS // 2:
            rows = np.array([by_stamp[time_ns] for time_ns in stamps_ns])
            poses = np.tile(np.eye(4), (len(rows), 1, 1))
            poses[:, :3, :3] = Rotation.from_quat(rows[:, 3:]).as_matrix()
            poses[:, :3, 3] = rows[:, :3]
            return np.array(stamps_ns, np.int64), poses
    raise Unusable(
        "unusable_path",
        "The Path's poses do not carry the past times at which the robot was there, so it may be "
        "a plan. Set input.path_topic to the SLAM system's trajectory.",
    )


def to_route(path: Message, map_frame: str, mounts: Sequence[Mount]) -> Route:
    stamps_ns, map_from_base = past_poses(path, map_frame)
    if not mounts:
        raise Unusable(
            "unusable_path",
            "TF does not connect the camera to the frame whose poses the Path holds. "
            "Set input.pose_frame to that frame.",
        )
    covered = [mount for mount in mounts if stamps_ns[0] <= mount.stamp_ns <= stamps_ns[-1]]

    def corrected(mount: Mount) -> np.ndarray:
        after = max(1, int(np.searchsorted(stamps_ns, mount.stamp_ns)))
        share = (mount.stamp_ns - stamps_ns[after - 1]) / (stamps_ns[after] - stamps_ns[after - 1])
        base = rigid.interpolate(map_from_base[after - 1], map_from_base[after], share)
        return base @ mount.base_from_camera

    if not covered:
        raise Unusable("unusable_path", "The Path covers no keyframe. Check its poses' stamps.")
    # A loop closure hardly tilts the camera. A Path of some other frame does.
    agreement = [corrected(each)[2, :3] @ each.up for each in covered[:: len(covered) // 16 + 1]]
    if np.median(agreement) < np.cos(_MAX_TILT_RAD):
        raise Unusable(
            "unusable_path",
            "The Path's poses are tilted against those of input.pose_frame. "
            "Set that to the frame whose poses the Path holds.",
        )
    base_from_cameras = np.array([mount.base_from_camera for mount in covered])
    if np.allclose(base_from_cameras, base_from_cameras[0], atol=1e-6):
        return Route(stamps_ns, map_from_base @ base_from_cameras[0])
    # A camera that moves on the robot is known only at the keyframes.
    keyframes_ns = np.array([mount.stamp_ns for mount in covered], np.int64)
    return Route(keyframes_ns, np.array([corrected(mount) for mount in covered]))
