"""The grid under a carried camera."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from support import scenes
from support.planning import EMPTY, FURNISHED, SHIFT, VOXEL_M, World, keyframe, level_patch

from objectsplat_ros.core.snapshot import Grid
from objectsplat_ros.errors import UserError
from objectsplat_ros.planning import cells as rule
from objectsplat_ros.results.occupancy_files import write_grid
from objectsplat_ros.splat.anchors import Anchors

ON_BOX, BEHIND_BOX, OPEN_FLOOR, BEHIND_WALL = (1.1, -0.5), (1.6, -0.55), (0.6, 0), (2.2, 0)


def test_occupied_free_and_unknown_differ_over_a_floor_at_any_height():
    world = World(keyframe(FURNISHED))
    assert world.grid().origin[2] == pytest.approx(SHIFT[2] + 0.01, abs=0.01)
    assert world.cells(ON_BOX, OPEN_FLOOR, BEHIND_BOX, BEHIND_WALL) == [100, 0, -1, -1]


def test_only_the_band_blocks_and_completed_surface_blocks_without_clearing():
    world = World(keyframe(EMPTY), band_high_m=1.0)
    guessed = Anchors.joined([level_patch(0.4, -0.1, 0.5, 0.2), level_patch(3, 0, 0.01)])
    guessed.completed = 1
    world.put(Anchors.joined([guessed, level_patch(1, -0.1, 1.1, 0.2)]))
    assert world.cells(OPEN_FLOOR, (1.1, 0), (3.4, 0.4)) == [100, 0, -1]
    assert not world.distances([(3.4, 0.4, 0.02), (3.4, 0.4, 0.5)])[2].any()


def test_a_box_that_has_gone_clears_once_seen_through_and_a_new_one_blocks():
    world = World(*[keyframe(FURNISHED)] * 5)
    before = world.grid()
    kept = before.cells.copy()
    world.see(*[keyframe(EMPTY)] * 6)
    assert world.cells(ON_BOX, BEHIND_BOX) == [0, 0]
    assert np.array_equal(before.cells, kept)
    world.see(*[keyframe(FURNISHED)] * 2)
    assert world.cells(ON_BOX) == [100]
    assert world.distances([(0.85, -0.5, 0.4)])[0] == pytest.approx(-0.04, abs=0.01)


def test_dropped_tiles_are_unknown_until_rebuilt_and_a_paged_map_reopens_the_same(tmp_path):
    views = [keyframe(FURNISHED, y) for y in (0, 0.3)]
    world = World(*views, memory_mb=0, folder=str(tmp_path))
    whole, tiles = world.grid().cells, {tile for tile in world.layers.free.tiles() if tile[0] == 1}
    for layer in (world.layers.free, world.layers.hits):
        layer.drop(tiles)
    assert world.cells(OPEN_FLOOR) == [-1]
    for number, view in enumerate(views):
        world.layers.integrate(replace(view, number=number), only=tiles)
    assert np.array_equal(world.grid().cells, whole)
    world.reopen()
    assert np.array_equal(world.grid().cells, whole)


def test_the_extent_changes_rarely_as_the_map_grows_by_a_cell():
    world, layouts = World(keyframe(EMPTY)), []
    assert world.grid() is world.grid()
    places = [(-1.5 - step * VOXEL_M, 0.02) for step in range(400)]
    for x, y in places:
        world.put(level_patch(x - 0.01, y - 0.01, 0.5, VOXEL_M))
        layouts.append((world.grid().cells.shape, *world.grid().origin))
    assert len(set(layouts)) == 3
    assert set(world.cells(*places)) == {100}


def test_a_measured_shelf_blocks_before_it_has_surfels():
    shelf = scenes.Box((0.3, -0.2, 0.6), (0.7, 0.2, 0.62), 7)
    world = World(keyframe(EMPTY))
    for _ in range(2):
        world.layers.integrate(keyframe(replace(EMPTY, boxes=(shelf,))))
    assert world.cells(OPEN_FLOOR, (0.5, 0.5)) == [100, 0]


@pytest.mark.parametrize("top_m", [0.6, 0.61, 0.62, 0.63])
def test_a_board_put_into_cleared_space_blocks_wherever_it_lies_in_its_voxels(top_m):
    world = World(*(keyframe(EMPTY) for _ in range(3)))
    scene = replace(EMPTY, boxes=(scenes.Box((0.4, -0.2, top_m - 0.01), (0.9, 0.2, top_m), 7),))
    world.see(keyframe(scene), keyframe(scene))
    assert world.cells(OPEN_FLOOR) == [100]


def test_a_grid_too_large_for_nav2_is_refused():
    world = World(keyframe(EMPTY))
    world.put(level_patch(2000, 0, 0.5))
    with pytest.raises(UserError, match="voxel_m"):
        world.grid()


def test_map_server_reads_back_every_cell(tmp_path):
    cells = np.random.default_rng(0).choice(np.array([-1, 0, 100], np.int8), (5, 7))
    write_grid(tmp_path, Grid(cells, 0.04, np.array([4e6 + 0.01, -1e-7, 3.0])))
    meta = yaml.safe_load((tmp_path / "map.yaml").read_text())
    occupancy = 1 - cv2.imread(str(tmp_path / meta["image"]), cv2.IMREAD_GRAYSCALE)[::-1] / 255
    states = [occupancy > meta["occupied_thresh"], occupancy < meta["free_thresh"]]
    assert np.array_equal(np.select(states, [100, 0], -1), cells)
    assert (meta["origin"], meta["resolution"], meta["negate"]) == ([4e6 + 0.01, -1e-7, 0], 0.04, 0)


def test_a_table_is_not_the_floor_once_anything_is_seen_beneath_it():
    scene = replace(EMPTY, boxes=(scenes.Box((-1.9, -1.4, 0.71), (0.4, 1.4, 0.75), 7),))
    world = World(band_high_m=0.25)
    assert world.grid() is None
    world.see(*(keyframe(scene, y, target=(-0.7, y, 0.75)) for y in (-0.3, 0, 0.3)))
    assert world.grid().origin[2] == pytest.approx(SHIFT[2] + 0.75, abs=0.01)
    wall = replace(scene, room=replace(scene.room, low=(-2.01, -1.51, -5)))
    world.see(*(keyframe(wall) for _ in range(2)))
    assert (world.grid().cells == -1).all()
    assert "No floor" in world.occupancy.problem


def test_a_given_floor_height_is_used_and_frees_no_ground_that_was_not_seen():
    world = World(keyframe(FURNISHED), find_floor=False, floor_z_m=SHIFT[2] + 0.7)
    assert world.grid().origin[2] == pytest.approx(SHIFT[2] + 0.7)
    assert world.cells(ON_BOX) != [100] and world.cells(OPEN_FLOOR) != [0]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_flags_nothing_in_the_band_or_off_the_ground_is_free(seed):
    random = np.random.default_rng(seed)
    chances = {rule.GROUND: 0.8, rule.CLEAR: 0.9, rule.DRIVEN: 0.1, rule.SOLID: 0.05}
    blocks = sum((random.random((8, 8)) < p) * flag for flag, p in chances.items())
    blocks |= (blocks & rule.SOLID > 0) * rule.SUSPECT
    seen = np.zeros((64, 64), rule.SEEN)
    flags = seen["flags"] = np.kron(blocks, np.ones((8, 8), int))
    free = rule.decide(seen, np.zeros(flags.shape, bool), bool(seed % 2), VOXEL_M) == rule.FREE
    assert free.any() and not (flags[free] & rule.SOLID).any()
    assert (flags[free] & (rule.CLEAR | rule.DRIVEN)).all()
    middles = flags[4::8, 4::8][free[4::8, 4::8]]
    assert (middles & (rule.GROUND | rule.DRIVEN)).all()
