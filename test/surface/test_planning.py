from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from scipy.spatial import cKDTree
from support import scenes

from objectsplat_ros.atlas.anchor_store import AnchorStore
from objectsplat_ros.atlas.keyframe import Keyframe
from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.planning import PlanningSettings
from objectsplat_ros.snapshot import Grid
from objectsplat_ros.splat.anchors import seed
from objectsplat_ros.splat.records import POINT
from objectsplat_ros.storage.occupancy_files import write_grid
from objectsplat_ros.storage.pages import Pages
from objectsplat_ros.surface.distance import MAX_POINTS, box_points
from objectsplat_ros.surface.evidence import Evidence
from objectsplat_ros.surface.planning import Planning

VOXEL_M = 0.04
EYE = np.array([-1.0, 0.0, 1.2])  # in the scene; the world's zero
SHIFT = np.array([3000.0, -200.0, 7.3])  # from the scene to the map frame
FURNISHED, EMPTY = scenes.Scene(textured=False), scenes.Scene(boxes=(), textured=False)
ON_BOX, BEHIND_BOX, OPEN_FLOOR, BEHIND_WALL = (1.1, -0.5), (1.6, -0.55), (0.5, 0), (2.2, 0)


def keyframe(scene, y=0.0, from_sensor=True):
    pose = scenes.look_at(EYE + np.array([0, y, 0]), (1, 0, 0.6))
    color, depth, _ = scenes.render(scene, scenes.CAMERA, pose)
    pose[:3, 3] -= EYE
    sigma = np.full_like(depth, 0.005)
    return Keyframe(0, 0, scenes.CAMERA, color, depth > 0, pose, pose, depth, sigma, from_sensor)


def level_patch(x, y, z, side_m=0.8):
    points = np.zeros(round(side_m / VOXEL_M) ** 2, POINT)
    steps = np.indices((round(side_m / VOXEL_M),) * 2 + (1,)).reshape(3, -1).T
    points["position"] = np.array([x + 0.01, y + 0.01, z]) - EYE + steps * VOXEL_M
    points["cell"], points["normal"] = points["position"] // VOXEL_M, (0, 0, 1)
    return seed(points, VOXEL_M)


class World:
    def __init__(self, *keyframes, budget_bytes=1 << 30, folder="", **settings):
        self.pages, self.settings = Pages(budget_bytes, folder), PlanningSettings(**settings)
        self.anchors = AnchorStore(self.pages, VOXEL_M)
        self.evidence = Evidence(self.pages, VOXEL_M)
        self.reopen()
        self.see(*keyframes)

    def reopen(self):
        self.planning = Planning(self.settings, self.pages, self.anchors, VOXEL_M, 8.0)

    def see(self, *keyframes):
        for view in keyframes:
            self.evidence.integrate(view)
            self.planning.integrate(view)
        self.anchors.remove(self.anchors.gather(self.anchors.tiles())["cell"])
        self.anchors.update(seed(self.evidence.points(), VOXEL_M))

    def grid(self):
        return self.planning.grid(EYE + SHIFT)

    def cells(self, *places):
        grid = self.grid()
        x, y = ((np.array(places) + SHIFT[:2] - grid.origin[:2]) // VOXEL_M).astype(int).T
        return grid.cells[y, x].tolist()

    def distances(self, points):
        return self.planning.distances(np.array(points) - EYE)


def test_occupied_free_and_unknown_differ_over_a_floor_at_any_height():
    world = World(keyframe(FURNISHED))
    assert world.grid().origin[2] == pytest.approx(SHIFT[2] + 0.01, abs=0.01)
    assert world.cells(ON_BOX, OPEN_FLOOR, BEHIND_BOX, BEHIND_WALL) == [100, 0, -1, -1]


def test_free_cells_keep_two_cells_from_unseen_ones_and_obstacles_stay(monkeypatch):
    cells = World(keyframe(FURNISHED)).grid().cells
    monkeypatch.setattr("objectsplat_ros.surface.occupancy._with_margin", np.copy)
    seen = World(keyframe(FURNISHED)).grid().cells
    assert 2 < cKDTree(np.argwhere(seen == -1)).query(np.argwhere(cells == 0))[0].min() < 3
    assert np.array_equal(cells == 100, seen == 100)


def test_a_millimetre_more_of_the_band_does_not_change_what_is_free():
    floor_m = World(keyframe(EMPTY)).grid().origin[2] - (EYE + SHIFT)[2]
    edge_m = 8 * VOXEL_M - floor_m
    low, high = (World(keyframe(EMPTY), band_high_m=edge_m + d).grid() for d in (-1e-3, 1e-3))
    assert (low.cells == 0).any() and np.array_equal(low.cells == 0, high.cells == 0)


def test_only_the_band_blocks_and_completed_surface_blocks_without_clearing():
    world = World(keyframe(EMPTY), band_high_m=1.0)
    guessed = np.concatenate([level_patch(0.4, -0.1, 0.5, 0.2), level_patch(3, 0, 0.01)])
    guessed["completed"] = True
    world.anchors.update(np.concatenate([guessed, level_patch(1, -0.1, 1.1, 0.2)]))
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


@pytest.mark.parametrize("fault", ["ignored", "no depth", "nan", "infinite", "uncertain"])
def test_pixels_that_measure_nothing_clear_nothing(fault):
    view, world = keyframe(EMPTY), World()
    image, value = {
        "ignored": (view.usable, False),
        "no depth": (view.depth_m, 0),
        "nan": (view.depth_m, np.nan),
        "infinite": (view.depth_m, np.inf),
        "uncertain": (view.sigma_m, 0.6),
    }[fault]
    image[:, :62] = value
    world.planning.integrate(view)
    assert world.distances([(0, 0.3, 0.9), (0, -0.3, 0.9)])[2].tolist() == [False, True]


def test_a_far_ray_clears_at_an_error_that_a_near_one_may_not_have():
    view, world = keyframe(EMPTY), World()
    view.sigma_m = 0.033 * view.depth_m
    world.planning.integrate(view)
    towards_wall, towards_floor = (0.5, 0, 0.8), (0, 0, 0.5)
    assert world.distances([towards_wall, towards_floor])[2].tolist() == [True, False]
    assert World(keyframe(EMPTY)).distances([towards_floor])[2].all()


def test_stereo_errors_on_a_blank_wall_never_free_the_space_behind_it():
    random, world = np.random.default_rng(0), World()
    for y in np.linspace(-0.4, 0.4, 20):
        view = keyframe(EMPTY, y, from_sensor=False)
        view.sigma_m = 0.025 * view.depth_m
        # Wrong in whole patches, and with a heavier tail than the Laplace scale promises.
        error = np.kron(random.standard_t(3, (6, 8)), np.ones((16, 16)))
        view.depth_m += view.sigma_m * error
        world.planning.integrate(view)
    assert not world.distances(box_points((2.02, -1.5, 0), (4, 1.5, 2.4), 0.04)[0])[2].any()
    assert world.distances([(0.5, 0, 0.8)])[2].all()


def test_a_pole_thinner_than_a_voxel_is_not_cleared():
    world, pole = World(), scenes.Box((0.002, 0.001, 0.01), (0.014, 0.013, 2.0), 7)
    world.planning.integrate(keyframe(replace(EMPTY, boxes=(pole,))))
    assert world.distances([(0.008, 0.007, 0.9), (0.008, 0.2, 0.9)])[2].tolist() == [False, True]


def test_dropped_tiles_are_unknown_until_rebuilt_and_a_paged_map_reopens_the_same(tmp_path):
    views = [keyframe(FURNISHED, y) for y in (0, 0.3)]
    world = World(*views, budget_bytes=50_000, folder=str(tmp_path))
    whole, tiles = world.grid().cells, {tile for tile in world.planning.tiles() if tile[0] == 1}
    world.planning.drop(tiles)
    assert world.cells(OPEN_FLOOR) == [-1]
    for view in views:
        world.planning.integrate(view, only=tiles)
    assert np.array_equal(world.grid().cells, whole)
    world.reopen()
    assert np.array_equal(world.grid().cells, whole)


def test_the_extent_changes_rarely_as_the_map_grows_by_a_cell():
    world, layouts = World(keyframe(EMPTY)), []
    assert world.grid() is world.grid()
    places = [(-1.5 - step * VOXEL_M, 0.02) for step in range(400)]
    for x, y in places:
        world.anchors.update(level_patch(x - 0.01, y - 0.01, 0.5, VOXEL_M))
        layouts.append((world.grid().cells.shape, *world.grid().origin))
    assert len(set(layouts)) == 3
    assert set(world.cells(*places)) == {100}


def test_a_table_is_not_the_floor_once_anything_is_seen_beneath_it():
    world = World()
    assert world.grid() is None
    wall = level_patch(0, 0, 0, 1.0)
    wall["position"], wall["rotation"] = wall["position"][:, ::-1] - (0, 0, 2.2), (0.71, 0, 0.71, 0)
    wall["cell"] = wall["position"] // VOXEL_M
    world.anchors.update(np.concatenate([level_patch(0, 0, 0.75, 1.6), level_patch(0, 0, 1.3)]))
    assert world.grid().origin[2] == pytest.approx(SHIFT[2] + 0.75)
    world.anchors.update(wall)
    assert (world.grid().cells == -1).all()
    world.anchors.update(level_patch(-1, 0, 0.01))
    assert world.grid().origin[2] == pytest.approx(SHIFT[2] + 0.01)
    assert world.cells((0.5, 0.5)) == [100]


def test_a_stairwell_does_not_make_the_floor_a_table():
    world, stairwell = World(), level_patch(0, 0, 0, 2.0)
    stairwell["position"] = stairwell["position"][:, ::-1] - (0, 0, 4.2)
    stairwell["rotation"], stairwell["cell"] = (0.71, 0, 0.71, 0), stairwell["position"] // VOXEL_M
    floor = level_patch(0.1, 0, 0.01, 4.0)
    world.anchors.update(np.concatenate([floor, stairwell, level_patch(1, 1, 0.5, 0.2)]))
    assert world.grid().origin[2] == pytest.approx(SHIFT[2] + 0.01)


def test_a_given_floor_height_is_used():
    world = World(keyframe(FURNISHED), find_floor=False, floor_z_m=SHIFT[2] + 0.7)
    assert world.grid().origin[2] == pytest.approx(SHIFT[2] + 0.7)
    assert world.cells(ON_BOX) != [100]


def test_a_measured_shelf_is_not_free_before_it_has_surfels():
    shelf = scenes.Box((0.3, -0.2, 0.6), (0.7, 0.2, 0.62), 7)
    world = World(keyframe(EMPTY))
    for _ in range(2):
        world.planning.integrate(keyframe(replace(EMPTY, boxes=(shelf,))))
    assert world.cells(OPEN_FLOOR, (0.5, 0.5)) == [-1, 0]


def test_a_grid_too_large_for_nav2_is_refused():
    world = World(keyframe(EMPTY))
    world.anchors.update(level_patch(2000, 0, 0.5))
    with pytest.raises(UserError, match="voxel_m"):
        world.grid()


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


def test_map_server_reads_back_every_cell(tmp_path):
    cells = np.random.default_rng(0).choice(np.array([-1, 0, 100], np.int8), (5, 7))
    write_grid(tmp_path, Grid(cells, 0.04, np.array([4e6 + 0.01, -1e-7, 3.0])))
    meta = yaml.safe_load((tmp_path / "map.yaml").read_text())
    occupancy = 1 - cv2.imread(str(tmp_path / meta["image"]), cv2.IMREAD_GRAYSCALE)[::-1] / 255
    states = [occupancy > meta["occupied_thresh"], occupancy < meta["free_thresh"]]
    assert np.array_equal(np.select(states, [100, 0], -1), cells)
    assert (meta["origin"], meta["resolution"], meta["negate"]) == ([4e6 + 0.01, -1e-7, 0], 0.04, 0)
