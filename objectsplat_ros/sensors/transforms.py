"""A TF tree with history, which never extrapolates and never blocks."""

import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.sensors.messages import (
    SECOND_NS,
    Message,
    Pending,
    PoseParts,
    Unusable,
    frame_id,
    frame_name,
    pose_parts,
    stamp_ns,
)
from objectsplat_ros.sensors.publishers import check_one_publisher
from objectsplat_ros.sensors.timeline import Timeline

HISTORY = 16_000  # poses of each link: over a minute at 200 Hz
MAX_FRAMES = 10_000
RIVAL_NS = 2 * SECOND_NS  # a link that has been silent for longer has ended


class Link:
    """The pose of one frame in its parent. Invalid poses are kept, as None, to mark their time."""

    def __init__(self, parent: str, child: str, static: bool) -> None:
        self.parent, self.child, self.static = parent, child, static
        self.poses: Timeline[PoseParts | None] = Timeline(HISTORY)
        self.other_parent = ""  # one that the child is given at the same time

    def __str__(self) -> str:
        return f"{self.parent} -> {self.child}"

    def is_alive(self, time_ns: int) -> bool:
        stamps_ns = self.poses.stamps_ns
        return not self.static and bool(stamps_ns) and time_ns - stamps_ns[-1] <= RIVAL_NS

    def interpolated(self, time_ns: int, max_gap_s: float) -> np.ndarray:
        if self.static:
            return self._matrix(0)
        stamps_ns = self.poses.stamps_ns
        before, after = self.poses.around(time_ns)
        if after is None:
            if self.poses.broke_off_before(time_ns):
                raise Unusable("time_jump", f"The stamps of {self} have jumped back.")
            raise Pending("pose", self._outside(time_ns, -1))
        if before is None:
            raise Unusable("no_pose", self._outside(time_ns, 0))
        check_one_publisher(self.poses, after, str(self))
        start, end = self._matrix(before), self._matrix(after)
        if self.poses.values[before] == self.poses.values[after]:
            return start
        gap_ns = stamps_ns[after] - stamps_ns[before]
        if gap_ns > max_gap_s * SECOND_NS:
            raise Unusable(
                "pose_gap",
                f"Poses of {self} are {gap_ns / SECOND_NS:.2f} s apart. "
                "Publish them more often, or raise input.max_pose_gap_s.",
            )
        return rigid.interpolate(start, end, (time_ns - stamps_ns[before]) / gap_ns)

    def held(self, time_ns: int) -> np.ndarray:
        """The value in force, for a link that changes in steps and may be slow or future-dated."""
        if not self.poses.values:
            raise Pending("pose", self._outside(time_ns, 0))
        index = self.poses.around(time_ns)[0] or 0
        check_one_publisher(self.poses, index, str(self))
        return self._matrix(index)

    def _matrix(self, index: int) -> np.ndarray:
        parts = self.poses.values[index]
        if parts is None:
            raise Unusable(
                "invalid_pose",
                f"A pose of {self} has a NaN or a quaternion that is not of unit length. "
                "Check the node that publishes it.",
            )
        return rigid.from_parts(parts[:3], parts[3:])

    def _outside(self, time_ns: int, index: int) -> str:
        if not self.poses.values:
            return f"No pose of {self} has come since time jumped back. Check its publisher."
        lead_s = (time_ns - self.poses.stamps_ns[index]) / SECOND_NS
        where = "after the newest" if lead_s > 0 else "before the oldest"
        return (
            f"Images are stamped {abs(lead_s):.3f} s {where} pose of {self}. Check that poses are "
            "published and that both share a clock (use_sim_time), or set input.time_offset_s."
        )


class TransformTree:
    def __init__(self, max_gap_s: float) -> None:
        self.links: dict[str, Link] = {}  # by child frame
        self._displaced: dict[str, Link] = {}  # the link that each child had before
        self._max_gap_s = max_gap_s

    def add(self, message: Message, static: bool) -> None:
        """Take a TFMessage."""
        for stamped in message.transforms:
            parent, child = frame_id(stamped), frame_name(stamped.child_frame_id)
            link = self.links.get(child)
            if link is None and len(self.links) >= MAX_FRAMES:
                continue
            if link is not None and link.parent != parent:
                link = self._change_parent(link, Link(parent, child, static), stamp_ns(stamped))
                if link.parent != parent:
                    continue
            elif link is None or (link.static and not static):
                link = self.links[child] = Link(parent, child, static)
            elif static and not link.static:
                continue  # a latched message can come after the live ones that supersede it
            parts = pose_parts(stamped.transform.translation, stamped.transform.rotation)
            link.poses.add(0 if static else stamp_ns(stamped), parts)

    def _change_parent(self, old: Link, new: Link, time_ns: int) -> Link:
        """A child may move to a new parent. If the first one goes on too, it keeps the child."""
        if not (old.static or new.static):
            if old.is_alive(time_ns) and old.other_parent == new.parent:
                return old
            first = self._displaced.get(old.child)
            if first and first.parent == new.parent and first.is_alive(time_ns):
                new, first.other_parent = first, old.parent
        elif old.static and not new.static:
            new.other_parent = old.parent  # a static link never ends
        self._displaced[old.child], self.links[old.child] = old, new
        return new

    def lineage(self, frame: str) -> list[str]:
        """The frame and its ancestors, up to the root."""
        frames = {frame: None}
        while (link := self.links.get(frame)) and link.parent not in frames:
            frame = link.parent
            frames[frame] = None
        return list(frames)

    def path(self, target: str, source: str) -> tuple[list[Link], list[Link]]:
        """The links from each of the two frames up to their first common ancestor."""
        above_target, above_source = self.lineage(target), self.lineage(source)
        common = next((frame for frame in above_source if frame in above_target), None)
        if common is None:
            raise Pending(
                "pose",
                f"TF does not connect '{source}' to '{target}': its tree ends at "
                f"'{above_source[-1]}'. Publish the missing transform on /tf or /tf_static, "
                "or correct input.map_frame, input.pose_frame or input.camera_frame.",
            )
        return (
            [self.links[frame] for frame in above_target[: above_target.index(common)]],
            [self.links[frame] for frame in above_source[: above_source.index(common)]],
        )

    def is_rigid(self, target: str, source: str) -> bool:
        return all(link.static for side in self.path(target, source) for link in side)

    def lookup(self, target: str, source: str, time_ns: int, hold: bool = False) -> np.ndarray:
        """target_from_source. With `hold`, links are not interpolated and not waited for."""
        sides = []
        for links in self.path(target, source):
            common_from_frame = np.eye(4)
            for link in links:
                pose = link.held(time_ns) if hold else link.interpolated(time_ns, self._max_gap_s)
                common_from_frame = pose @ common_from_frame
            sides.append(common_from_frame)
        return rigid.invert(sides[0]) @ sides[1]
