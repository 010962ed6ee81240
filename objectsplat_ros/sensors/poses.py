"""Where the camera was: from TF or a pose topic, with `odom` and `map` kept apart."""

from contextlib import suppress

import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.sensors.messages import (
    Message,
    Pending,
    Unusable,
    frame_id,
    frame_name,
    pose_parts,
    stamp_ns,
)
from objectsplat_ros.sensors.transforms import Link, TransformTree
from objectsplat_ros.settings.input import InputSettings

BODY_FROM_OPTICAL = rigid.from_parts([0, 0, 0], [-0.5, 0.5, -0.5, 0.5])


def frame_called(name: str, frames: list[str]) -> str | None:
    """The first frame of that name, with or without a robot's prefix."""
    return next((frame for frame in frames if frame == name or frame.endswith(f"/{name}")), None)


def is_fixed(frame: str) -> bool:
    """Whether a frame's name says that it stays put in the world."""
    return any(frame_called(name, [frame]) for name in ("map", "world", "odom"))


def is_odometry(frame: str, odom_frame: str) -> bool:
    """Whether nothing localises the robot in a frame, which so ends when odometry restarts."""
    return "odom" in frame or frame == frame_name(odom_frame)


class PoseSource:
    def __init__(self, settings: InputSettings) -> None:
        self.tree = TransformTree(settings.max_pose_gap_s)
        self.map_frame: str | None = frame_name(settings.map_frame) or None
        self._settings = settings
        self._topic_link: Link | None = None
        self._child_is_parent = False
        self._camera_frame = ""
        self._axes_checked = settings.camera_axes != "auto"

    def add_pose(self, message: Message) -> None:
        """Take an Odometry, PoseStamped or PoseWithCovarianceStamped."""
        pose = getattr(message.pose, "pose", message.pose)
        parent = frame_id(message) or self.map_frame or "map"
        child = frame_name(getattr(message, "child_frame_id", "") or self._settings.pose_frame)
        self._child_is_parent = child == parent
        if self._child_is_parent:  # as VINS has it
            child = frame_name(self._settings.pose_frame)
        link = self._topic_link
        if link is None or (link.parent, link.child) != (parent, child):
            link = self._topic_link = Link(parent, child, static=False)
        link.poses.add(stamp_ns(message), pose_parts(pose.position, pose.orientation))

    def jump_to(self, time_ns: int) -> None:
        for link in (*self.tree.links.values(), self._topic_link):
            if link and not link.static:
                link.poses.jump_to(time_ns)

    def locate(self, frame: str, time_ns: int, overdue: bool) -> tuple[np.ndarray, np.ndarray]:
        """odom_from_optical and map_from_odom for a camera's frame.

        Until an image is `overdue`, a tree without a map frame is taken to be incomplete.
        """
        link, self._camera_frame = self._topic_link, frame
        if self._settings.pose_topic:
            if link is None:
                raise Pending(
                    "pose",
                    f"No poses on {self._settings.pose_topic}. Start their publisher, "
                    "or correct input.pose_topic.",
                )
            odom = link.parent
            child_from_frame = self.tree.lookup(link.child, frame, time_ns)
            odom_from_frame = link.interpolated(time_ns, self._settings.max_pose_gap_s)
            odom_from_frame = odom_from_frame @ child_from_frame
            map_frame = self._settle_map_frame(odom, overdue)
        else:
            self._require_motion(frame)
            map_frame = self._settle_map_frame(frame, overdue)
            odom = self._continuous_frame(frame, map_frame)
            odom_from_frame = self.tree.lookup(odom, frame, time_ns)
        map_from_odom = self.tree.lookup(map_frame, odom, time_ns, hold=True)
        self._check_axes(frame, map_from_odom @ odom_from_frame)
        return self._optical(odom_from_frame), map_from_odom

    def mount(self, frame: str, time_ns: int) -> np.ndarray:
        """The camera's optical frame in input.pose_frame."""
        pose_frame = frame_name(self._settings.pose_frame)
        return self._optical(self.tree.lookup(pose_frame, frame, time_ns))

    def base(self, frame: str, time_ns: int) -> np.ndarray | None:
        """The camera's optical frame in the robot's base, if TF has one above the camera."""
        above = self.tree.lineage(frame)[1:]
        for name in ("base_footprint", "base_link", frame_name(self._settings.pose_frame)):
            if base := frame_called(name, above):
                with suppress(Unusable):
                    return self._optical(self.tree.lookup(base, frame, time_ns))
        return None

    def between(self, frame: str, other: str, time_ns: int) -> np.ndarray:
        """Another camera's optical frame in this one's."""
        frame_from_other = self.tree.lookup(frame, other, time_ns)
        if "optical" not in other:
            frame_from_other = self._optical(frame_from_other)
        return rigid.invert(self._optical(np.eye(4))) @ frame_from_other

    def unused_map_frame(self) -> str | None:
        """A map frame that appeared after mapping had begun in a frame below it."""
        if self._settings.map_frame or self.map_frame is None:
            return None
        found = frame_called("map", self.tree.lineage(self.map_frame))
        return None if found == self.map_frame else found

    def warnings(self) -> list[str]:
        """Faults of the pose sources that have a likely reading, and which one is taken."""
        links = (self.tree.links.get(frame) for frame in self.tree.lineage(self._camera_frame))
        found = [
            f"'{link.child}' has two parents in TF, '{link.parent}' and '{link.other_parent}'. "
            f"Only {link} is used. Stop one of the two publishers."
            for link in links
            if link and link.other_parent
        ]
        if self._child_is_parent:
            found.append(
                f"The child_frame_id on {self._settings.pose_topic} is its own frame_id, so its "
                f"poses are taken as those of '{self._settings.pose_frame}'. Set input.pose_frame "
                "if they are of another frame, such as the IMU's."
            )
        return found

    def _optical(self, pose: np.ndarray) -> np.ndarray:
        return pose @ BODY_FROM_OPTICAL if self._settings.camera_axes == "body" else pose

    def _require_motion(self, frame: str) -> None:
        """A tree of static mounts alone would put every image at one place."""
        root = self.tree.lineage(frame)[-1]
        if not (self.map_frame or is_fixed(root)) and self.tree.is_rigid(root, frame):
            raise Pending(
                "pose",
                f"TF has no pose for the camera's frame '{frame}': its tree ends at '{root}' and "
                "nothing in it moves. Publish odometry and the camera's mount on /tf and "
                "/tf_static, or set input.pose_topic.",
            )

    def _settle_map_frame(self, frame: str, overdue: bool) -> str:
        if self.map_frame is None:
            lineage = self.tree.lineage(frame)
            found = frame_called("map", lineage)
            if found is None and not overdue:
                raise Pending("pose", f"TF has no map frame above '{lineage[-1]}' yet.")
            self.map_frame = found or lineage[-1]
        return self.map_frame

    def _continuous_frame(self, frame: str, map_frame: str) -> str:
        below_map = [link.child for link in self.tree.path(map_frame, frame)[1]]
        odom = frame_called(frame_name(self._settings.odom_frame), below_map)
        # Some SLAM systems fix the robot in odom and put all motion into map -> odom.
        return map_frame if odom is None or self.tree.is_rigid(odom, frame) else odom

    def _check_axes(self, frame: str, map_from_frame: np.ndarray) -> None:
        if self._axes_checked or "optical" in frame:
            return
        has_optical_child = any(
            link.parent == frame and "optical" in link.child for link in self.tree.links.values()
        )
        # A level body frame has z up, where a camera would be facing the ceiling.
        if has_optical_child or map_from_frame[2, 2] > 0.5 or frame.endswith("_link"):
            raise Unusable(
                "body_frame",
                f"Images are stamped with '{frame}', which looks like a body frame (x forward) "
                "and not an optical one (z forward). Set input.camera_axes to body, or to optical "
                "if z does point forward.",
            )
        self._axes_checked = True
