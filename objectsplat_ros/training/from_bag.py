"""Cuts a user's RGB-D bag into training rooms."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from objectsplat_ros.core.frames import Frame
from objectsplat_ros.core.resample import resize_depth
from objectsplat_ros.core.selection import KeyframeSelector
from objectsplat_ros.errors import UserError
from objectsplat_ros.recordings.bags import Bag
from objectsplat_ros.recordings.replay import Replay
from objectsplat_ros.settings.tree import Settings
from objectsplat_ros.training.rooms import SIZE, Room, numbered

MIN_VIEWS = 6


def _frames(path: Path, settings: Settings) -> Iterator[Frame]:
    # Keyframes by motion alone, as stereo will get them.
    selector = KeyframeSelector(settings.map)
    with Bag(path) as bag:
        for job in Replay(
            bag, settings, lambda at, pose, _: selector.accept(at, pose, False)
        ).jobs():
            frame = job.decode()
            if isinstance(frame, Frame) and frame.depth_m is not None:
                depth_m = frame.depth_m if frame.ignore is None else frame.depth_m * ~frame.ignore
                color = cv2.resize(frame.color, SIZE, interpolation=cv2.INTER_AREA)
                camera = frame.camera.resized(*SIZE)
                yield replace(
                    frame,
                    camera=camera,
                    color=color,
                    depth_m=resize_depth(depth_m, SIZE),
                    ignore=None,
                )


def write_recorded(path: Path, settings: Settings, folder: Path, views: int) -> None:
    """Rooms are numbered by their content, so adding a bag twice adds nothing."""
    frames, written = _frames(path, settings), 0
    while len(part := list(islice(frames, views))) >= MIN_VIEWS:
        poses = np.stack([frame.odom_from_camera for frame in part])
        poses[:, :3, 3] -= poses[0, :3, 3].copy()
        color = np.stack([frame.color for frame in part])
        depth_m = np.array([frame.depth_m for frame in part])
        number = 10**7 + zlib.crc32(color[0].tobytes()) % (9 * 10**7)
        parts = np.full(depth_m.shape, -1, np.int8)
        Room(part[0].camera, poses, color, depth_m, parts).save(numbered(folder, number))
        written += 1
    if not written:
        raise UserError(f"{path} has fewer than {MIN_VIEWS} keyframes with depth to train on.")
