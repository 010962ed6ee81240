"""Mapping from colour images and poses alone, with the shipped networks."""

from dataclasses import replace

import numpy as np
import pytest
from support import mapping
from support.mapping import (
    cell_at,
    covered,
    feed,
    frames,
    misplaced,
    motion,
    on_surface,
    slide,
    whole,
)
from support.scenes import Box, Scene, look_at

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.mapper import Mapper

CAMERA = Pinhole(192, 144, 150.0, 153.0, 93.0, 73.0)
POSES = slide(12, x=-0.6)


def images(poses, scene=mapping.SCENE):
    return frames(poses, scene, depth=False, camera=CAMERA)


def mapped(some_frames):
    return feed(Mapper(mapping.settings(splat__initializer=True, splat__steps=2)), some_frames)


@pytest.fixture(scope="module")
def reference():
    return whole(mapped(images(POSES))).mesh.vertices


def test_a_textured_room_is_mapped(reference):
    assert on_surface(reference, within_m=0.05) > 0.8
    assert covered(mapping.seen_points(POSES[3:-3]), reference) > 0.7


@pytest.mark.parametrize("case", ["still", "turning"])
def test_without_parallax_it_waits_for_motion_and_invents_nothing(case):
    yaws = np.arange(8) * (0.15 if case == "turning" else 0)
    mapper = mapped(images([look_at((0, 0, 1), (np.cos(a), np.sin(a), 0.8)) for a in yaws]))
    mapper.finish()
    assert mapper.waiting_for_motion
    assert not mapper.map.snapshot().chunks and mapper.map.grid() is None


def test_black_frames_give_no_surface_and_no_free_space():
    mapper = mapped([replace(frame, color=frame.color * 0) for frame in images(POSES[:8])])
    assert not mapper.map.snapshot().chunks
    assert not mapper.distances(np.array([[x, 0, 1] for x in (-0.2, 0.2, 1.0)]))[2].any()
    assert mapper.waiting_for_motion


def test_driving_straight_ahead_maps_the_sides_and_puts_no_blob_ahead():
    corridor = Scene(Box((-2.01, -0.81, 0.01), (30.01, 0.81, 2.41)), ())
    poses = [look_at((x, 0, 0.8), (x + 1, 0, 0.7)) for x in np.arange(20) * 0.1]
    chunk = whole(mapped(images(poses, corridor)))
    along = np.linspace(1.8, 3, 30)[:, None] * (1, 0, 0)
    for start in ((0, -0.81, 0.7), (0, 0.81, 0.7), (0, 0.3, 0.01)):
        assert covered(start + along, chunk.mesh.vertices, 0.07) > 0.8
    _, y, z = chunk.cloud["position"].T
    assert not ((np.abs(y) < 0.45) & (z > 0.35) & (z < 1.5)).any()


def test_a_blank_wall_has_no_free_space_behind_it():
    def blanked(frame):
        ids = mapping.scenes.true_ids(mapping.SCENE, CAMERA, frame.map_from_camera)
        return replace(frame, color=np.where(ids[..., None] == 2, np.uint8(190), frame.color))

    mapper = mapped([blanked(frame) for frame in images(POSES)])
    behind = np.mgrid[2.1:3:0.1, -1.2:1.2:0.1, 0.2:1.8:0.1].reshape(3, -1).T
    distance_m, _, known = mapper.distances(behind)
    assert not (known & (distance_m > 0)).any()
    grid = mapper.map.grid()
    assert all(cell_at(grid, x, y) != 0 for x, y, _ in behind[::16])


def test_exposure_that_doubles_between_frames_gives_the_same_surface(reference):
    halved = 0.5 ** (1 / 2.2)  # half the light, in sRGB
    flickering = [
        replace(frame, color=(frame.color * (halved if index % 2 else 1)).astype(np.uint8))
        for index, frame in enumerate(images(POSES))
    ]
    vertices = whole(mapped(flickering)).mesh.vertices
    assert covered(vertices, reference) > 0.9 and covered(reference, vertices) > 0.9


def test_localiser_jitter_never_enters_a_baseline(reference):
    jitters = np.random.default_rng(0).uniform(-0.03, 0.03, (len(POSES), 2))
    jitters[0] = 0
    shaken = [
        misplaced(f, np.eye(4), motion(*j)) for f, j in zip(images(POSES), jitters, strict=True)
    ]
    assert np.array_equal(whole(mapped(shaken)).mesh.vertices, reference)


def test_keyframes_that_wait_for_stereo_move_with_a_jump(reference):
    shift = motion(-0.32)  # whole voxels, so that the vertices can be compared
    some = images(POSES)
    mapper = mapped(some[:2] + [misplaced(frame, np.eye(4), shift) for frame in some[2:]])
    assert mapper.stats()["loop_closures"] == 1
    assert covered(whole(mapper).mesh.vertices - shift[:3, 3], reference, 0.01) > 0.98


def test_an_ignored_gripper_adds_nothing():
    ignore = np.zeros((CAMERA.height, CAMERA.width), bool)
    ignore[90:, 60:130] = True
    gripper = np.random.default_rng(0).integers(0, 256, (*ignore.shape, 3), np.uint8)

    def holding(pattern):
        return [
            replace(f, color=np.where(ignore[..., None], pattern, f.color), ignore=ignore)
            for f in images(POSES)
        ]

    assert on_surface(whole(mapped(holding(gripper))).mesh.vertices, within_m=0.05) > 0.8
