"""Keyframes, tiles and the distance field, on shapes with known answers."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from support import parts, scenes
from support.mapping import frames, motion, slide
from support.scenes import CAMERA, Box, Scene, look_at

from objectsplat_ros.core import rigid
from objectsplat_ros.core.keyframe import GroundMarks, from_sensor
from objectsplat_ros.core.points import positions_of
from objectsplat_ros.core.resample import resize_depth, working_image
from objectsplat_ros.core.selection import KeyframeSelector
from objectsplat_ros.core.tiles import as_tiles, cell_keys, tiles_in_view
from objectsplat_ros.core.transfer import CPU
from objectsplat_ros.map import keyframe_codec
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.map.tsdf import Tsdf
from objectsplat_ros.settings.mapping import MapSettings


@pytest.mark.parametrize(
    ("seconds", "pose", "has_depth", "accepted"),
    [
        (1, motion(0.07, yaw=0.13), True, False),
        (1, motion(0.09), False, True),
        (1, motion(yaw=0.15), False, True),
        (3, motion(), False, False),
        (3, motion(), True, True),
    ],
)
def test_keyframes_follow_motion_or_with_depth_time(seconds, pose, has_depth, accepted):
    selector = KeyframeSelector(MapSettings())
    assert selector.accept(0, np.eye(4), has_depth)
    assert selector.accept(seconds * 10**9, pose, has_depth) == accepted


def test_resized_depth_blends_no_edge_and_fills_only_small_holes():
    depth_m = np.where(np.arange(200) < 101, 1.0, 3.0) * np.ones((150, 1))
    depth_m[::3], depth_m[:, ::4] = 0, np.nan
    depth_m[60:90, 20:50] = 0
    small = resize_depth(depth_m, (80, 64))
    assert set(small.round(4).ravel().tolist()) == {0, 1, 3}
    assert small[:24].all() and not small[28:36, 10:18].any()


def keyframe_at(pose, world_from_camera):
    settings = MapSettings()
    image = working_image(frames([pose])[0], 0, world_from_camera, settings)
    return from_sensor(image, settings.depth_noise_m, CPU)


def test_stored_keyframes_keep_their_depth_marks_and_ids():
    keyframe, rng = keyframe_at(slide(1)[0], np.eye(4)), np.random.default_rng(0)
    keyframe.depth_m[:9], keyframe.depth_m[:, :5], keyframe.usable[:, :5] = 0, 0, False
    ids = rng.integers(0, 2**32, keyframe.usable.shape, np.uint32)
    marks = GroundMarks(*torch.from_numpy(rng.random((3, *ids.shape)) < 0.5), rng.random(3))
    back = keyframe_codec.decode(
        keyframe_codec.encode(replace(keyframe, ids=ids, ground=marks)), CPU
    )
    assert torch.allclose(back["depth_m"], keyframe.depth_m, rtol=1e-4, atol=0)
    assert torch.allclose(back["sigma_m"], keyframe.sigma_m, rtol=0.03)
    assert np.array_equal(back["ids"], ids) and torch.equal(back["usable"], keyframe.usable)
    assert (back["color"] - keyframe.color.float()).abs().mean() < 3
    assert all(map(np.array_equal, vars(back["ground"]).values(), vars(marks).values()))


@pytest.mark.parametrize("seed", range(5))
def test_tiles_in_view_miss_nothing(seed):
    rng = np.random.default_rng(seed)
    pose = rigid.from_parts(rng.normal(0, 9, 3), rng.normal(size=4))
    points = CAMERA.rays().reshape(-1, 3) * rng.uniform(0, 6, (CAMERA.width * CAMERA.height, 1))
    touched = as_tiles((rigid.apply(pose, points) // 0.7).astype(int))
    assert set(touched) <= set(tiles_in_view(CAMERA, pose, 6, 0.7))


def test_the_fields_points_are_one_layer_on_the_surface_with_its_normal():
    tsdf, pose = Tsdf(Memory(CPU, 1 << 30), 0.04), look_at((0.9, 0, 1.7), (2, 0.3, 1.7))
    world_from_room = rigid.from_parts((0, 0, 0), (0.2, 0.1, 0.3, 1))
    tsdf.integrate(keyframe_at(pose, world_from_room @ pose))
    points, normal = tsdf.points(tsdf.tiles()), -world_from_room[:3, 0]
    positions = positions_of(points.cell, points.offset, 0.04, np.zeros(3)).numpy()
    assert np.quantile(np.abs(positions @ normal + 2.01), 0.95) < 0.003
    assert np.quantile(points.normal.numpy() @ normal, 0.1) > 0.99
    assert np.array_equal(positions // 0.04, points.cell)
    columns = cell_keys(points.cell.numpy() * (0, 1, 1))
    assert len(np.unique(columns)) > 0.97 * len(points) > 500


@pytest.mark.parametrize("camera_m", [0.205, 0.215, 0.225, 0.235])
def test_a_floor_that_rays_have_skimmed_from_afar_has_no_holes_once_it_is_seen(camera_m):
    tsdf, hall = Tsdf(Memory(CPU, 1 << 30), 0.04), Scene(Box((-9, -3, 0), (3, 3, 2.4)), ())
    camera, lowered = CAMERA.resized(512, 384), motion(z=-camera_m)
    for x in (-2.6, -2.4, -2.2, -2.0, -0.6, -0.3):
        pose = look_at((x, 0, camera_m), (9, 0, camera_m))
        color, depth_m, _ = scenes.render(hall, camera, pose)
        tsdf.integrate(
            parts.keyframe_of(camera, lowered @ pose, color, depth_m, 0.01 * depth_m, sensor=False)
        )
    x, y, _ = tsdf.points(tsdf.tiles()).cell.T.tolist()
    assert set(product(range(25, 40), range(-10, 10))) <= set(zip(x, y, strict=True))
