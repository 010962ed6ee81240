"""The grid's figures for a robot with a low camera, which drives past a box."""

from dataclasses import replace

import numpy as np
import pytest
from support import scenes

from objectsplat_ros.evaluation.grid_safety import SavedGrid, score_grid
from objectsplat_ros.evaluation.truth import prepare_truth, true_view
from objectsplat_ros.settings.planning import PlanningSettings

EMPTY, ROUTE_X = scenes.Scene(boxes=()), np.linspace(-1.475, 0.425, 20)
X, Y = (np.indices((100, 100)) + 0.5) * 0.05 - 2.5


def view(x_m, scene=EMPTY, base_m=0.01):
    pose = scenes.look_at((x_m, 0.025, 0.25), (x_m + 1, 0.025, 0.25))
    mount = pose.copy()
    mount[:3, 3] = 0, 0, 0.25 - base_m
    depth_m = scenes.render(scene, scenes.CAMERA, pose)[1]
    return replace(true_view(scenes.CAMERA, pose, depth_m), base_from_camera=mount)


def scores(views, free, occupied=X > 9, **robot):
    grid = SavedGrid(free & ~occupied, occupied, 0.05, np.array([-2.5, -2.5, 0]))
    return score_grid(prepare_truth(views), grid, PlanningSettings(**robot))


@pytest.fixture(scope="module")
def drive():
    return [view(x_m) for x_m in ROUTE_X]


def test_the_route_is_open_as_far_as_the_robot_fits_in_one_piece(drive):
    track = abs(Y - 0.025) < 0.199
    assert scores(drive, track)["route_open"] == 1
    assert scores(drive, track, radius_m=0.3)["route_open"] == 0
    cut = track & (abs(X + 0.225) > 0.01)  # 11 positions lie over 0.15 m before it
    assert scores(drive, cut)["route_open"] == 0.55
    assert scores(drive + [drive[-1]] * 30, cut)["route_open"] == 0.55


def test_occupied_floor_is_counted(drive):
    found = scores(drive, X < 9, occupied=Y > 0.025)
    assert found["false_occupied"] == pytest.approx(0.5, abs=0.05)
    assert found["false_occupied"] + found["free_found"] == pytest.approx(1)


@pytest.mark.parametrize(("frames", "height_m", "counts"), [(2, 1, 0), (3, 1, 1), (3, 0.14, 0)])
def test_an_obstacle_needs_three_frames_and_some_height(drive, frames, height_m, counts):
    scene = scenes.Scene(boxes=(scenes.Box((1.01, 0.3, 0), (1.2, 0.5, height_m), 7),))
    views = drive + [view(-0.5, scene)] * frames
    middle = (abs(X) < 1.8) & (abs(Y) < 1.3)
    assert (scores(views, middle, band_low_m=0.05)["false_free"] > 0) == counts


def test_the_floor_is_under_the_base_unless_nothing_is_there():
    scene = scenes.Scene(boxes=(scenes.Box((0.5, 0.3, 0), (0.9, 0.7, 0.2), 7),))

    def judged(base_m, **changes):
        views = [replace(view(x_m, scene, base_m), **changes) for x_m in ROUTE_X]
        return scores(views, (abs(X) < 1.8) & (abs(Y) < 1.3))

    assert judged(0.01)["false_free"] > 0
    assert judged(0.055)["false_free"] == 0  # the box is under 0.15 m from there
    assert judged(-0.4) == judged(0.2) == judged(0, base_from_camera=None)
