"""A few tiny frames that take every stage through its code once, so that it is compiled."""

from collections.abc import Iterator

import cv2
import numpy as np

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Frame

CAMERA = Pinhole(64, 48, 50.0, 50.0, 31.5, 23.5)


def rehearsal_frames(voxel_m: float, with_depth: bool) -> Iterator[Frame]:
    """A camera that slides over a patterned floor."""
    pattern = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
    floor = cv2.resize(pattern, (CAMERA.width + 16, CAMERA.height))
    height_m, shift = 25 * voxel_m, 4
    depth_m = np.full((CAMERA.height, CAMERA.width), height_m, np.float32) if with_depth else None
    for index in range(3):
        pose = np.diag([1.0, -1.0, -1.0, 1.0])
        pose[0, 3] = index * shift * height_m / CAMERA.fx
        color = floor[:, index * shift :][:, : CAMERA.width].copy()
        yield Frame(index, "map", CAMERA, color, pose, np.eye(4), depth_m)
