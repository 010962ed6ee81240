"""The camera's recent poses as a smooth function of time."""

from bisect import bisect_left

import numpy as np
from scipy.spatial.transform import Rotation

from objectsplat_ros.core.frames import Frame
from objectsplat_ros.sensors.messages import SECOND_NS

SPACING_NS = 40_000_000  # between closer poses, noise would pass for speed
NODES = 5  # poses that a polynomial goes through
CAPACITY = 2048


class Trajectory:
    """Of keyframes that follow on from each other, and of the images between them."""

    def __init__(self) -> None:
        self._stamps_ns: list[int] = []
        self._poses: list[np.ndarray] = []

    def add(self, frame: Frame) -> None:
        # The images before the first keyframe may be from before a jump.
        for stamp_ns, pose in frame.skipped_poses if self._stamps_ns else ():
            if self._stamps_ns[-1] + SPACING_NS <= stamp_ns <= frame.stamp_ns - SPACING_NS:
                self._stamps_ns.append(stamp_ns)
                self._poses.append(pose)
        self._stamps_ns.append(frame.stamp_ns)
        self._poses.append(frame.odom_from_camera)
        del self._stamps_ns[:-CAPACITY], self._poses[:-CAPACITY]

    def at(self, stamp_ns: int) -> tuple[np.ndarray, np.ndarray]:
        """odom_from_camera, and its angular and linear velocity [6] in the odom frame."""
        after = bisect_left(self._stamps_ns, stamp_ns)
        near = slice(max(after - NODES, 0), after + NODES)
        times_s = (np.array(self._stamps_ns[near]) - stamp_ns) / SECOND_NS
        nodes = np.argsort(np.abs(times_s))[:NODES]
        times_s, poses = times_s[nodes], np.array(self._poses[near])[nodes]
        if times_s.min() > 0 or times_s.max() < 0:  # a curve would soon run wild out here
            times_s, poses = times_s[:3], poses[:3]
        pose = poses[0].copy()
        turns = Rotation.from_matrix(poses[:, :3, :3] @ pose[:3, :3].T).as_rotvec()
        moves = np.hstack([turns, poses[:, :3, 3] - pose[:3, 3]])
        terms = np.linalg.solve(np.vander(times_s, increasing=True), moves)
        pose[:3, :3] = Rotation.from_rotvec(terms[0, :3]).as_matrix() @ pose[:3, :3]
        pose[:3, 3] += terms[0, 3:]
        return pose, terms[1] if len(terms) > 1 else np.zeros(6)
