from dataclasses import replace

import numpy as np
import pytest
from support import mapping, parts, scenes
from support.planning import EMPTY, EYE, World, keyframe

from objectsplat_ros.core.keyframe import from_sensor
from objectsplat_ros.core.resample import working_image
from objectsplat_ros.core.transfer import CPU, upload
from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.mapping import MapSettings
from objectsplat_ros.surface.distance import MAX_POINTS, box_points


@pytest.mark.parametrize("fault", ["ignored", "no depth", "nan", "infinite", "uncertain"])
def test_pixels_that_measure_nothing_clear_nothing(fault):
    frame, world = mapping.frames([scenes.look_at(EYE, (1, 0, 0.6))], EMPTY)[0], World()
    left = np.broadcast_to(np.arange(scenes.CAMERA.width) < 62, frame.depth_m.shape)
    if fault == "ignored":
        frame = replace(frame, ignore=left)
    elif fault != "uncertain":
        frame.depth_m[left] = {"no depth": 0, "nan": np.nan, "infinite": np.inf}[fault]
    image = working_image(frame, 0, keyframe(EMPTY).world_from_camera, MapSettings())
    view = from_sensor(image, 0.001, CPU)
    if fault == "uncertain":
        view.sigma_m[:, :62] = 0.6
    world.layers.integrate(view)
    assert world.distances([(0, 0.3, 0.9), (0, -0.3, 0.9)])[2].tolist() == [False, True]


def test_a_far_ray_clears_at_an_error_that_a_near_one_may_not_have():
    view, world = keyframe(EMPTY), World()
    view.sigma_m[:] = 0.033 * view.depth_m
    world.layers.integrate(view)
    towards_wall, towards_floor = (0.5, 0, 0.8), (0, 0, 0.5)
    assert world.distances([towards_wall, towards_floor])[2].tolist() == [True, False]
    assert World(keyframe(EMPTY)).distances([towards_floor])[2].all()


def test_stereo_errors_on_a_blank_wall_never_free_the_space_behind_it():
    random, world = np.random.default_rng(0), World()
    for y in np.linspace(-0.4, 0.4, 20):
        view = keyframe(EMPTY, y, from_sensor=False)
        view.sigma_m[:] = 0.025 * view.depth_m
        # Wrong in whole patches, and with a heavier tail than the Laplace scale promises.
        error = np.kron(random.standard_t(3, (6, 8)), np.ones((16, 16)))
        view.depth_m.add_(view.sigma_m * upload(error, CPU))
        world.layers.integrate(replace(view, far_m=float(view.depth_m.max())))
    assert not world.distances(box_points((2.02, -1.5, 0), (4, 1.5, 2.4), 0.04)[0])[2].any()
    assert world.distances([(0.5, 0, 0.8)])[2].all()


def test_a_pole_thinner_than_a_voxel_is_not_cleared():
    world, pole = World(), scenes.Box((0.002, 0.001, 0.01), (0.014, 0.013, 2.0), 7)
    world.layers.integrate(keyframe(replace(EMPTY, boxes=(pole,))))
    assert world.distances([(0.008, 0.007, 0.9), (0.008, 0.2, 0.9)])[2].tolist() == [False, True]


def test_distances_match_the_room_and_tell_unknown_from_free():
    world = World(keyframe(EMPTY))
    points = np.random.default_rng(0).uniform((0.9, -0.5, 0.1), (1.9, 0.5, 1.1), (500, 3))
    distance_m, gradient, known = world.distances(points)
    np.testing.assert_allclose(distance_m, scenes.distance_m(EMPTY, points), atol=0.03)
    moved_m = scenes.distance_m(EMPTY, points - gradient * distance_m[:, None])
    assert known.all() and moved_m.max() < 0.03

    places = [(2.04, 0, 0.8), (2.5, 0, 0.8), (-1.9, 0, 1.2), (1e300, 0, 0)]
    distance_m, gradient, known = world.distances(places)
    assert distance_m == pytest.approx([-0.03, -0.49, 0, 0], abs=0.015)
    assert known.tolist() == [True, False, False, False]
    assert gradient[:2, 0] == pytest.approx(-1, abs=0.02)
    assert not World().distances(points)[2].any()
    assert world.distances(np.empty((0, 3)))[1].shape == (0, 3)


def test_a_surfel_makes_known_what_is_before_and_behind_it_but_not_beside_it():
    world = World()
    world.put(parts.seeds(-EYE[None]))
    offsets = [(0, 0, 0.05), (0.04, 0, -0.03), (0.07, 0, 0.01)]
    assert world.distances(offsets)[2].tolist() == [True, True, False]


def test_boxes_are_sampled_to_their_far_corner_and_bad_requests_are_refused():
    points, shape = box_points((0, 0, 1), (0.3, 0, 1.1), 0.1)
    assert shape == (4, 1, 2)
    np.testing.assert_allclose(points[[1, -1]], [(0, 0, 1.1), (0.3, 0, 1.1)])
    for high, step_m in [(1, 0), (-1, 0.1), (np.nan, 0.1), (1, 1e-3), (1e300, 1e-300)]:
        with pytest.raises(UserError):
            box_points((0, 0, 0), (high,) * 3, step_m)
    for points in ([(np.nan, 0, 0)], np.zeros((MAX_POINTS + 1, 3))):
        with pytest.raises(UserError):
            World().distances(points)
