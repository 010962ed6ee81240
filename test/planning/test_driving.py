"""The grid of a wheeled robot, through the whole mapper."""

from dataclasses import replace

import numpy as np
import pytest
from support.driving import (
    cells_in,
    cells_under,
    corridor,
    frames,
    is_safe,
    pitched,
    ramp,
    slab,
    straight,
)
from support.mapping import feed, mapped, settings
from support.scenes import Box

from objectsplat_ros.mapper import Mapper
from objectsplat_ros.synthetic.tours import CAMERA

BOX = Box((2.8, -0.2, 0), (3.2, 0.2, 0.3), 7)
SHELF = Box((1.8, -0.9, 0.7), (2.5, -0.5, 0.73), 8)
FURNISHED, TRACK = corridor(BOX, SHELF), (-0.16, 0.16)
both = pytest.mark.parametrize("depth", [True, False], ids=["depth", "rgb"])


def for_robot(mapper, **robot):
    mapper.map.describe_robot(replace(settings().planning, **robot))
    return mapper.map.grid()


@both
@pytest.mark.parametrize("down_deg", [0, 20])
def test_the_lane_is_free_and_no_obstacle_is(depth, down_deg):
    mapper = mapped(frames(FURNISHED, straight(2), depth, down_deg=down_deg))
    grid = mapper.map.grid()
    assert cells_in(grid, (0, 2), TRACK) == cells_in(grid, (1.4, 2), (-0.3, 0.3)) == {0}
    assert is_safe(grid, BOX, SHELF, depth=depth) and 0 not in cells_under(grid, BOX)
    assert 0 not in cells_in(grid, (-1, 6), (0.95, 1.5))
    assert not depth or 100 in cells_under(grid, BOX, 0)
    assert mapper.map.anchors()["position"][:, 2].min() > -0.25
    assert ("only along the robot's track" in mapper.map.grid_problem()) == bool(down_deg)
    assert cells_in(for_robot(mapper, band_high_m=0.5), (1.6, 2), (0.5, 0.6)) == {0}
    assert not mapper.map.grid_problem()


@pytest.mark.parametrize("odd", [{"stereo__views": 1}, {"stereo__views": 9}, {"map__voxel_m": 0.4}])
def test_odd_settings_are_safe(odd):
    grid = mapped(frames(FURNISHED, straight(2), depth=False), **odd).map.grid()
    assert is_safe(grid, BOX, SHELF, depth=False)


@pytest.mark.parametrize(("depth", "mast_m"), [(True, 0.5), (False, 0.5), (False, 0.85)])
def test_a_hole_is_not_free(depth, mast_m):
    sides = slab(2.2, 3.2, y1=-0.5), slab(2.2, 3.2, y0=0.5)
    scene = corridor(floor=(slab(-0.6, 2.2), *sides, slab(3.2, 5)))
    grid = mapped(frames(scene, straight(1.6), depth, mast_m, camera=CAMERA)).map.grid()
    hole = slab(2.2, 3.2, y0=-0.5, y1=0.5)
    assert is_safe(grid, hole, depth=depth) and cells_in(grid, (0, 1.7), TRACK) == {0}
    assert 100 in cells_under(grid, hole)


@both
def test_stairs_are_not_free_and_their_foot_is_not_the_floor(depth):
    steps = [slab(-0.6, 2.2 + 0.28 * k, -0.17 * k) for k in range(4)]
    scene = corridor(floor=(*steps, slab(-0.6, 5, -0.68)))
    grid = mapped(frames(scene, straight(1.6), depth, mast_m=0.6)).map.grid()
    assert 0 not in cells_in(grid, (2.24, 5), (-0.9, 0.9))
    assert cells_in(grid, (0, 1.7), TRACK) == {0} and abs(grid.origin[2]) < 0.03


@both
@pytest.mark.parametrize("slope", [1 / 12, -1 / 12])
def test_a_ramp_that_was_driven_is_free_at_its_own_height(depth, slope):
    bases = straight(3, lambda x: slope * np.clip(x - 1, 0, 2.4))
    mapper = mapped(frames(corridor(floor=ramp(1, 3.4, slope)), bases, depth))
    assert cells_in(mapper.map.grid(), (0, 3), TRACK) == {0}
    heights_m = mapper.map.ground_heights(np.array([(0.5, 0), (2.8, 0)]))
    assert heights_m == pytest.approx([0, 1.8 * slope], abs=0.03)


def test_the_robots_slope_step_and_height_decide_and_can_be_changed():
    steep = mapped(frames(corridor(floor=ramp(2, 3.5, 0.25)), straight(1.4), mast_m=0.8))
    assert cells_in(steep.map.grid(), (2.5, 3.0), (-0.7, 0.7)) == {100}
    assert cells_in(for_robot(steep, slope_deg=20), (2, 3.3), TRACK) == {0}

    kerb = corridor(SHELF, floor=(slab(-0.6, 5), slab(3, 5, 0.11)))
    mapper = mapped(frames(kerb, straight(1.4), mast_m=0.5))
    first = mapper.map.grid()
    assert cells_in(first, (2.98, 2.98), (-0.8, 0.8)) == cells_under(first, SHELF, 0.15) == {100}
    assert cells_in(for_robot(mapper, band_low_m=0.15), (2.8, 3.2), TRACK) == {0}
    assert cells_under(for_robot(mapper, band_high_m=0.6), SHELF, 0.15) == {0}
    assert np.array_equal(for_robot(mapper).cells, first.cells)


def test_the_edge_of_a_platform_is_no_way_down_though_a_ramp_is():
    way_down = (replace(box, low=(box.low[0], 0.3, -2)) for box in ramp(1.2, 2.6, -0.1))
    scene = corridor(floor=(slab(-0.6, 3.0, y1=0.3), *way_down, slab(-0.6, 5, -0.14)))
    grid = mapped(frames(scene, straight(1), mast_m=0.5)).map.grid()
    for x in (2.6, 2.8):
        assert cells_in(grid, (x, x), (0.2, 0.5)) != {0}
    assert cells_in(grid, (1.5, 2.8), TRACK) == {0}


def test_a_walker_leaves_no_trace_and_what_comes_onto_the_track_blocks_it():
    def passing(index):
        x = 4 - 0.24 * index
        return corridor(Box((x, 0.22, 0), (x + 0.25, 0.6, 1.75), 7))

    mapper = mapped(frames(passing, straight(2.5)))
    assert cells_in(mapper.map.grid(), (0, 2.5), TRACK) == {0}
    left = Box((1.3, -0.2, 0), (1.6, 0.2, 0.4), 8)
    feed(mapper, frames(corridor(left), straight(0.3), first=100))
    assert 100 in cells_under(mapper.map.grid(), left, 0)


def test_only_a_base_that_rolls_frees_the_ground_that_it_did_not_see():
    unseen, scene = ((0, 0.3), TRACK), corridor()
    rolled = mapped(frames(scene, straight(1)))
    assert cells_in(rolled.map.grid(), *unseen) == {0}
    assert cells_in(for_robot(rolled, base="carried"), *unseen) == {-1}
    flown = frames(scene, straight(1, lambda _: 0.5))
    no_base = (replace(frame, base_from_camera=None) for frame in frames(scene, straight(1)))
    on_an_arm = (
        replace(frame, base_from_camera=frame.odom_from_camera)
        for frame in frames(scene, straight(1))
    )
    for some_frames in (flown, no_base, on_an_arm):
        grid = mapped(some_frames).map.grid()
        assert cells_in(grid, (0.25, 0.4), TRACK) == {-1} and (grid.cells == 0).any()


def test_a_gap_in_the_poses_is_no_track_and_a_wider_robot_has_not_driven_a_wider_one():
    bases = [*straight(0.5), *(pitched(0, (x, 0, 0)) for x in (-0.3, -0.2))]
    mapper = mapped(frames(corridor(), [*bases[:-2], pitched(0, (4.6, 0, 0)), *bases[-2:]]))
    assert 0 not in cells_in(mapper.map.grid(), (4.3, 4.8), TRACK)
    assert cells_in(for_robot(mapper, radius_m=0.6), (0, 0.3), (0.3, 0.5)) == {-1}


def test_the_grid_is_of_the_storey_that_the_robot_is_on():
    def storey(box, lift_m, first):
        lift = pitched(0, (0, 0, lift_m))
        for frame in frames(corridor(box), straight(1.2), first=first):
            yield replace(frame, odom_from_camera=lift @ frame.odom_from_camera)

    other = Box((2.0, 0.3, 0), (2.4, 0.7, 0.3), 7)
    mapper = mapped(storey(BOX, 0, 0))
    mapper.interrupt()
    grid = feed(mapper, storey(other, 3, 100)).map.grid()
    assert grid.origin[2] == pytest.approx(3, abs=0.03)
    assert 100 in cells_under(grid, other, 0) and cells_in(grid, (2.7, 2.9), TRACK) == {0}
    mapper.interrupt()
    grid = feed(mapper, storey(BOX, 0, 200)).map.grid()
    assert 100 in cells_under(grid, BOX, 0) and cells_under(grid, other) == {0}


@both
def test_a_grid_kept_up_while_driving_is_that_of_the_saved_map(depth, tmp_path):
    mapper = Mapper(settings())
    for frame in frames(FURNISHED, straight(1.5), depth):
        mapper.add_frame(frame)
        mapper.map.grid()
    mapper.flush()
    mapper.save(tmp_path / "map.osplat")
    loaded = Mapper.load(tmp_path / "map.osplat", settings())
    assert mapper.map.grid() is mapper.map.grid() and (mapper.map.grid().cells == 0).any()
    assert np.array_equal(loaded.map.grid().cells, mapper.map.grid().cells)
    assert loaded.map.robot_position() == pytest.approx([1.5, 0, 0])
