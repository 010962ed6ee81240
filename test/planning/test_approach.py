"""Poses to go to, on a drawn flat whose grid, surfels and seen space are exact."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import cKDTree
from support.flat import CELL_M, Flat
from support.scenes import Box

from objectsplat_ros.core.snapshot import Grid
from objectsplat_ros.errors import UserError
from objectsplat_ros.goals.approach import approach
from objectsplat_ros.planning.reach import Reach, is_free

# Two rooms, parted along x = 0 by a wall with a door at its far end.
WALL = Box((-0.04, -2.0, 0), (0.04, 1.0, 2.4))
DOOR = Box((-0.04, 1.0, 0), (0.04, 2.0, 2.4))
CRATE = Box((1.4, -1.2, 0), (1.9, -0.8, 0.5), 1)
TABLE = Box((0.04, -1.6, 0.68), (1.0, -0.4, 0.76))
CUP = Box((0.12, -1.04, 0.76), (0.2, -0.96, 0.88), 2)
PICTURE = Box((0.04, -1.3, 1.6), (0.08, -0.7, 2.0), 3)
LEFT, RIGHT = (-0.6, -1.0), (2.0, 1.0)


def xy(goal):
    return goal.map_from_base[:2, 3]


def clearance_m(grid, point):
    """To the nearest centre of a cell that is not free."""
    others = grid.origin[:2] + (np.argwhere(grid.cells != 0)[:, ::-1] + 0.5) * grid.resolution_m
    return cKDTree(others).query(point)[0]


def refusal(*arguments):
    with pytest.raises(UserError) as caught:
        approach(*arguments)
    return str(caught.value)


@settings(max_examples=12)
@given(st.integers(0, 2**32 - 1), st.sampled_from([0.1, 0.2, 0.35]))
def test_every_pose_is_clear_reachable_near_and_faces_the_object(seed, radius_m):
    rng = np.random.default_rng(seed)
    low = np.append(rng.uniform((0.3, -1.9), (2.0, -0.9)), 0)
    box = Box(tuple(low), tuple(low + rng.uniform(0.15, 0.7, 3)), 1)
    flat = Flat([WALL, box], origin=(*rng.uniform(-5e3, 5e3, 2), -7.0))
    start, grid = flat.placement.origin[:2] + LEFT, flat.grid()
    found, goals = approach(flat, 1, start, radius_m)
    assert found.id == 1 and 1 <= len(goals) <= 5
    for goal in goals:
        local = xy(goal) - flat.placement.origin[:2]
        outside_m = np.linalg.norm(np.maximum(box.low[:2] - local, local - box.high[:2]).clip(0))
        assert clearance_m(grid, xy(goal)) >= radius_m and local[0] > 0
        assert goal.distance_m == pytest.approx(outside_m, abs=2 * CELL_M)
        assert outside_m < radius_m + 1
        towards = np.add(box.low, box.high)[:2] / 2 - local
        assert goal.map_from_base[:2, 0] @ towards > 0.95 * np.linalg.norm(towards)
        assert goal.map_from_base[2].tolist() == pytest.approx([0, 0, 1, -7])
        assert np.linalg.norm(goal.route[0, :2] - start) < CELL_M
        assert np.abs(np.diff(goal.route, axis=0)).max() < 1.01 * CELL_M
        assert clearance_m(grid, goal.route[:, :2]).min() >= radius_m
        assert goal.travel_m > 3  # by the door
    assert goals[0].distance_m == pytest.approx(radius_m + 0.3, abs=0.2)


@pytest.mark.parametrize("height_m", [0.3, 1.5])
@pytest.mark.parametrize("wall_m", [2.4, 0.4, 0], ids=["mapped", "its foot mapped", "unmapped"])
@pytest.mark.parametrize("boxes", [(TABLE, CUP), (PICTURE,)], ids=["cup", "picture"])
def test_what_is_off_the_ground_is_faced_from_its_own_side_of_a_wall(boxes, wall_m, height_m):
    def flat(*walls):
        return Flat([*walls, *boxes], unmapped_above={WALL: wall_m}, height_m=height_m)

    goals = approach(flat(WALL), boxes[-1].id, LEFT)[1]
    assert all(xy(goal)[0] > 0 for goal in goals)
    assert "not in open view" in refusal(flat(WALL, DOOR), boxes[-1].id, LEFT)


def test_a_picture_is_faced_square_on():
    best = approach(Flat([WALL, PICTURE]), PICTURE.id, (0.4, 0.8))[1][0]
    assert xy(best) == pytest.approx([0.56, -1.0], abs=0.25) and best.map_from_base[0, 0] < -0.9


@pytest.mark.parametrize(("z_m", "cause"), [(2.7, "2.7 m above"), (-2.7, "2.2 m below")])
def test_an_object_on_another_storey_has_no_pose(z_m, cause):
    box = Box((1.4, -1.2, z_m), (1.9, -0.8, z_m + 0.5), 1)
    assert f"{cause} the robot's ground: on another storey" in refusal(Flat([box]), 1, RIGHT)


def test_a_door_lets_through_the_robots_that_fit():
    flat = Flat([WALL, replace(DOOR, low=(-0.04, 1.6, 0)), CRATE])
    assert approach(flat, 1, LEFT, 0.28)[1]
    assert "0.4 m radius gets no nearer than 1.8" in refusal(flat, 1, LEFT, 0.4)
    assert "No free space is wide enough" in refusal(flat, 1, LEFT, 2.5)


@pytest.mark.parametrize("degrees", [0, 17, 45, 80])
@pytest.mark.parametrize("radius_m", [0.15, 0.2, 0.33])
def test_a_track_one_robot_wide_can_be_driven(degrees, radius_m):
    flat, along = Flat([CRATE]), np.array([np.cos(turn := np.radians(degrees)), np.sin(turn)])
    end = np.array([1.65, -1.0]) + 0.9 * along[::-1] * (-1, 1)
    track = end + np.linspace(0, 1.2, 200)[:, None] * along * (1 if degrees > 45 else -1)
    grid = flat.grid()
    centres = (
        grid.origin[:2] + (np.indices(grid.cells.shape)[::-1].transpose(1, 2, 0) + 0.5) * CELL_M
    )
    grid.cells[(cKDTree(track).query(centres)[0] > radius_m) & (grid.cells == 0)] = -1
    best = approach(flat, 1, track[-1], radius_m)[1][0]
    assert best.travel_m > 0.5 and best.distance_m < 0.9
    assert is_free(grid, best.route[:, :2]).all()


def test_a_start_just_outside_free_space_snaps_to_its_own_side():
    flat = Flat([WALL, DOOR, CRATE])
    flat.grid().cells[:, flat.columns(0.04, 0.8)] = -1  # the other room's free space is nearer
    assert approach(flat, 1, (0.06, 0))[1][0].route[0, 0] > 0.8
    assert "cannot be reached" in refusal(flat, 1, (-0.06, 0))
    assert "is on an obstacle" in refusal(flat, 1, (0, 0))
    for start in ((5, 0), (1e300, 0)):
        assert "no free space within 1.2 m" in refusal(flat, 1, start)


def test_a_start_is_not_snapped_to_an_island_unless_it_is_on_it():
    flat = Flat([CRATE])
    flat.grid().cells[:, flat.columns(-3, 0)] = -1
    flat.grid().cells[45:57, flat.columns(-0.6, -0.12)] = 0
    assert approach(flat, 1, (-0.4, 0.4))[1][0].route[0, 0] > 0
    assert "cannot be reached" in refusal(flat, 1, (-0.36, 0))


def test_the_start_is_where_the_robot_is_even_with_its_camera_over_a_table():
    flat = Flat([WALL, DOOR, TABLE, CRATE])
    flat.position = np.array([0.9, -1.0, 1.4])
    assert approach(flat, 1)[1][0].route[0, :2] == pytest.approx([1.2, -1.0], abs=0.1)
    flat.position = np.array([*LEFT, 0.3])
    assert "cannot be reached" in refusal(flat, 1)


def test_a_text_gives_the_best_fit_that_can_be_reached():
    other = Box((-2.6, -1.2, 0), (-2.1, -0.8, 0.5), 4)
    flat = Flat([WALL, DOOR, CRATE, other])
    assert [approach(flat, "box", start)[0].id for start in (RIGHT, LEFT)] == [1, 4]
    flat.grid().cells[:, flat.columns(-3, -0.8)] = -1
    assert "Object 1 ('box') cannot be reached" in (text := refusal(flat, "box", LEFT))
    assert "other objects that fit" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("elephant", RIGHT), "Nothing in the map fits 'elephant'"),
        ((99, RIGHT), "no object 99"),
        ((1, (np.nan, 0)), "two finite numbers"),
        ((1, (0,)), "two finite numbers"),
        ((1, RIGHT, -0.2), "from 0.01 to 3"),
        ((1,), "Give a start"),
    ],
)
def test_a_bad_request_gets_its_cause(arguments, cause):
    assert cause in refusal(Flat([CRATE]), *arguments)


@given(st.integers(0, 2**32 - 1))
@settings(max_examples=30)
def test_the_smallest_robot_reaches_what_is_connected_and_slips_through_no_corner(seed):
    cells = np.random.default_rng(seed).choice(np.int8([0, -1, 100]), (20, 30), p=[0.7, 0.1, 0.2])
    cells[10, 15] = 0
    reach = Reach(Grid(cells, 0.1, np.zeros(3)), np.array([1.55, 1.05]), 0.01)
    reached = reach.centres(reach.within(np.full(2, -9), np.full(2, 9))) // 0.1
    pieces = ndimage.label(cells == 0)[0]
    assert reached[:, ::-1].tolist() == np.argwhere(pieces == pieces[10, 15]).tolist()
