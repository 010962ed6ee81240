"""Whether two keyframes show parallax, and whether their poses explain it."""

from typing import NamedTuple

import cv2
import numpy as np

from objectsplat_ros import rigid
from objectsplat_ros.frames import Frame

PIXELS = 320 * 240
MIN_TRACKS = 20


class Agreement(NamedTuple):
    parallax_deg: float  # how far features move once the camera's turn is taken out
    error_deg: float  # how far they lie from where the poses allow them to be


def _track(start: np.ndarray, end: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The poses get no say in this, as they are what is being checked."""
    moved, found, _ = cv2.calcOpticalFlowPyrLK(start, end, pixels, pixels.copy(), maxLevel=4)
    return moved, found.ravel() > 0


def compare(first: Frame, second: Frame) -> Agreement | None:
    """Medians over tracked corners, or None if too few can be tracked."""
    camera = first.camera.with_area(min(PIXELS, first.camera.width * first.camera.height))
    size = camera.width, camera.height
    before, after = (
        cv2.cvtColor(cv2.resize(each.color, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2GRAY)
        for each in (first, second)
    )
    corners = cv2.goodFeaturesToTrack(before, 300, 0.01, 5)
    if corners is None:
        return None
    moved, found = _track(before, after, corners)
    returned, found_back = _track(after, before, moved)
    kept = found & found_back & (np.linalg.norm(returned - corners, axis=2).ravel() < 0.5)
    if kept.sum() < MIN_TRACKS:
        return None

    def bearings(pixels: np.ndarray, frame: Frame) -> np.ndarray:
        homogeneous = np.column_stack([pixels[kept, 0], np.ones(kept.sum())])
        rays = homogeneous @ np.linalg.inv(frame.camera.resized(*size).matrix).T
        return rays / np.linalg.norm(rays, axis=1, keepdims=True)

    second_from_first = rigid.invert(second.odom_from_camera) @ first.odom_from_camera
    turned, seen = bearings(corners, first) @ second_from_first[:3, :3].T, bearings(moved, second)
    parallax = np.linalg.norm(seen - turned, axis=1)
    # A point may appear anywhere on the arc from its direction at infinity towards the epipole.
    along = second_from_first[:3, 3] - (turned @ second_from_first[:3, 3])[:, None] * turned
    along /= np.maximum(np.linalg.norm(along, axis=1, keepdims=True), 1e-9)
    forward = np.sum((seen - turned) * along, axis=1)
    off_arc = np.abs(np.sum(seen * np.cross(turned, along), axis=1))
    error = np.where(forward > 0, off_arc, parallax)
    return Agreement(*np.degrees([np.median(parallax), np.median(error)]))
