"""Driving a Mapper through the box scenes, and judging what comes out."""

from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree
from support import scenes
from support.scenes import CAMERA, Scene, look_at

from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Masks
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.results.folder import join_chunks
from objectsplat_ros.settings.load import load_settings

SCENE = Scene()
STEP_NS = 200_000_000


def settings(profile="realtime", learned=False, **overrides):
    """Overrides are written group__name. Tests of bookkeeping do without the learned stages."""
    plain = {} if learned else {"splat.initializer": False, "splat.steps": 0}
    named = {name.replace("__", "."): value for name, value in overrides.items()}
    return load_settings(profile, overrides={"objects.naming": False, **plain, **named})


def slide(count=9, x=-1.0):
    """Sideways past both boxes, facing the wall behind them."""
    return [look_at((x, y, 1.2), (1, y / 2, 0.6)) for y in np.linspace(-0.5, 0.5, count)]


def circuit(count=40, laps=1.1):
    """Round the room, looking outwards; it begins and ends facing the boxes."""
    angles = np.linspace(0, 2 * np.pi * laps, count)
    headings = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(count)])
    eyes = np.array([-1.0, 0, 1.2]) + 0.6 * headings
    return [look_at(e, e + h - (0, 0, 0.3)) for e, h in zip(eyes, headings, strict=True)]


def frames(poses, scene=SCENE, first=0, depth=True, camera=CAMERA):
    return [
        scenes.frame(scene, camera, pose, (first + index) * STEP_NS, depth)
        for index, pose in enumerate(poses)
    ]


def misplaced(frame, odom_error, map_from_odom=None):
    """The frame with its odometry off by a transform, and what the localiser says of that."""
    odom_from_camera = odom_error @ frame.odom_from_camera
    map_from_odom = np.eye(4) if map_from_odom is None else map_from_odom
    return replace(frame, odom_from_camera=odom_from_camera, map_from_odom=map_from_odom)


def motion(x=0.0, y=0.0, z=0.0, yaw=0.0):
    return rigid.from_parts((x, y, z), (0, 0, np.sin(yaw / 2), np.cos(yaw / 2)))


def masks_of(frame, scene=SCENE, true_pose=None):
    """True instances, numbered afresh."""
    pose = frame.map_from_camera if true_pose is None else true_pose
    numbers = 1 + np.random.default_rng(frame.stamp_ns).permutation(64).astype(np.int32)
    return Masks(frame.stamp_ns, numbers[scenes.true_ids(scene, frame.camera, pose)])


def feed(mapper, some_frames, scene=None):
    """With a scene, each frame is followed by its masks."""
    for frame in some_frames:
        mapper.add_frame(frame)
        if scene is not None:
            mapper.add_masks(masks_of(frame, scene))
    mapper.flush()
    return mapper


def mapped(some_frames, scene=None, **overrides):
    return feed(Mapper(settings(**overrides)), some_frames, scene)


def whole(mapper):
    return join_chunks(mapper.map.snapshot().chunks.values())


def on_surface(points, scene=SCENE, within_m=0.03):
    """The share of points that lie on the scene."""
    return np.mean(scenes.distance_m(scene, points) < within_m)


def covered(points, by, within_m=0.05):
    return np.mean(cKDTree(by).query(points)[0] < within_m)


def seen_points(poses, scene=SCENE):
    depths = (scenes.render(scene, CAMERA, pose)[1][..., None] for pose in poses)
    points = ((CAMERA.rays() * depth)[2::4, 2::4].reshape(-1, 3) for depth in depths)
    return np.vstack([rigid.apply(pose, p) for pose, p in zip(poses, points, strict=True)])


def in_box(points, box, floor_m=0.1):
    """Which points belong to a box, leaving out the floor that it stands on."""
    low, high = np.subtract(box.low, 0.05), np.add(box.high, 0.05)
    return ((points > low) & (points < high)).all(axis=1) & (points[:, 2] > floor_m)


def id_of(mapper, box):
    cloud = whole(mapper).cloud
    return int(np.bincount(cloud["label"][in_box(cloud["position"], box)]).argmax())


def cell_at(grid, x, y):
    column, row = ((np.array([x, y]) - grid.origin[:2]) // grid.resolution_m).astype(int)
    inside = 0 <= row < grid.cells.shape[0] and 0 <= column < grid.cells.shape[1]
    return grid.cells[row, column] if inside else -1
