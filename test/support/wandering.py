"""A robot that weaves through the box room at a changing pace, and flaws to give its frames."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation
from support import recordings as rec
from support import scenes

from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Frame

CAMERA = scenes.CAMERA.resized(192, 144)
COUNT, PERIOD_S = 14, 0.3
TIMES_S = np.arange(COUNT) * PERIOD_S


def world_from_base(time_s):
    sway = np.sin(1.7 * time_s)
    return rec.shift(-1.5 + 0.25 * time_s, -0.7 + 0.3 * time_s + 0.1 * sway, 0, 0.35 * sway)


def world_from_camera(time_s):
    return world_from_base(time_s) @ rec.BASE_FROM_OPTICAL


@cache
def _picture(time_s):
    return scenes.render(rec.SCENE, CAMERA, world_from_camera(time_s))[:2]


def frames(depth=True, map_frame="map", pose_at=world_from_camera, times_s=TIMES_S):
    """The images are always the true ones, whatever poses they are given."""
    return [
        Frame(
            *(rec.ns(each), map_frame, CAMERA, _picture(each)[0], pose_at(each), np.eye(4)),
            depth_m=_picture(each)[1] if depth else None,
            base_from_camera=rec.BASE_FROM_OPTICAL,
        )
        for each in times_s
    ]


def turn(roll=0, pitch=0, yaw=0):
    quaternion = Rotation.from_euler("xyz", (roll, pitch, yaw), degrees=True).as_quat()
    return rigid.from_parts((0, 0, 0), quaternion)


def moved(some, change, which=slice(None)):
    """With the poses of a slice of them changed in the world frame."""
    some = list(some)
    some[which] = [replace(f, odom_from_camera=change @ f.odom_from_camera) for f in some[which]]
    return some


def remounted(some, change):
    return [
        replace(
            each,
            odom_from_camera=each.odom_from_camera @ change,
            base_from_camera=each.base_from_camera @ change,
        )
        for each in some
    ]


def travelling(some, factor):
    scale = np.ones((4, 4))
    scale[:3, 3] = factor
    return [replace(each, odom_from_camera=each.odom_from_camera * scale) for each in some]


def deepened(some, factor):
    return [replace(each, depth_m=each.depth_m * np.float32(factor)) for each in some]


def zoomed(some, focal, centre=1):
    lens = {name: getattr(CAMERA, name) * focal for name in ("fx", "fy")}
    lens |= {name: getattr(CAMERA, name) * centre for name in ("cx", "cy")}
    return [replace(each, camera=replace(CAMERA, **lens)) for each in some]


def bag(folder, pose_at=world_from_base, frame="odom", depth=True):
    events = rec.pictures(TIMES_S, depth, CAMERA, pose_at=world_from_camera)
    events += rec.mount() + rec.tf(rec.pose_times(TIMES_S[-1]), frame, pose_at=pose_at)
    return rec.write_bag(folder, events)
