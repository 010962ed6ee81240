"""Each metric on cases whose value can be worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import scenes
from support.true_maps import renumbered, true_mesh

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.snapshot import Grid
from objectsplat_ros.errors import UserError
from objectsplat_ros.evaluation import thinning
from objectsplat_ros.evaluation.geometry import score_mesh
from objectsplat_ros.evaluation.grid_safety import read_grid, score_grid
from objectsplat_ros.evaluation.instances import score_cloud
from objectsplat_ros.evaluation.latency import Latency
from objectsplat_ros.evaluation.model import Model, read_model
from objectsplat_ros.evaluation.scene import simplify
from objectsplat_ros.evaluation.truth import Truth, prepare_truth, true_view
from objectsplat_ros.results.occupancy_files import write_grid
from objectsplat_ros.settings.planning import PlanningSettings

CAMERA = Pinhole(240, 160, 300.0, 300.0, 119.0, 79.0)
QUAD = np.array([[0, 1, 2], [0, 2, 3]])


def wall_truth(depth_m=2.01, origin=(0, 0, 0)):
    pose = np.eye(4)
    pose[:3, 3] = origin
    return prepare_truth([true_view(CAMERA, pose, np.full((160, 240), depth_m, np.float32))])


def wall(z_m, right_m=9.0):
    return np.array([[-9, -9, z_m], [right_m, -9, z_m], [right_m, 9, z_m], [-9, 9, z_m]])


@pytest.mark.parametrize("origin", [(0, 0, 0), (450_000.0, -5_400_000.0, 300.0)])
def test_a_wall_three_centimetres_off(origin):
    scores = score_mesh(wall_truth(origin=origin), wall(2.04) + origin, QUAD)
    assert scores.pop("abs_err_m") == pytest.approx(0.03, abs=1e-4)
    assert scores.pop("chamfer_m") == pytest.approx(0.031, abs=0.001)
    assert scores.pop("acc_2cm") == 0
    assert set(scores.values()) == {1}


def test_a_wall_seven_centimetres_off_passes_only_the_widest_bound():
    scores = score_mesh(wall_truth(), wall(2.08), QUAD)
    assert [scores[name] for name in ("fscore", "acc_5cm", "acc_10cm")] == [0, 0, 1]


def test_a_hole_costs_recall_and_accuracy_but_not_precision():
    scores = score_mesh(wall_truth(), wall(2.01, right_m=0), QUAD)
    assert scores["precision"] == 1 and scores["abs_err_m"] < 1e-5
    assert scores["coverage"] == scores["acc_10cm"] == 0.5
    assert scores["recall"] == pytest.approx(0.5 + 0.05 / 1.6, abs=0.01)


def test_surface_that_no_camera_sees_is_not_judged():
    both = np.vstack([wall(2.01), wall(3)]), np.vstack([QUAD, QUAD + 4])
    assert score_mesh(wall_truth(), *both)["fscore"] == 1


def test_an_empty_mesh_scores_zero_and_has_no_distances():
    scores = score_mesh(wall_truth(), np.zeros((0, 3)), np.zeros((0, 3), int))
    assert set(scores.values()) == {0} and not {"chamfer_m", "abs_err_m"} & set(scores)


@pytest.mark.parametrize("depth_m", [0, 0.05, 5.5, np.nan, np.inf])
def test_depth_out_of_range_is_no_truth(depth_m):
    assert not len(wall_truth(depth_m).points)


@given(st.integers(0, 2**32 - 1))
def test_thinning_in_batches_keeps_the_first_point_of_each_cell(seed):
    points = np.random.default_rng(seed).uniform(-0.05, 0.05, (300, 3))
    expected = {}
    for point in points:
        expected.setdefault(tuple(np.floor(point / thinning.CELL_M)), tuple(point))
    thinner = thinning.Thinner()
    for part in np.array_split(points, 5):
        thinner.add(part)
        if seed % 2:
            thinner.rows()
    assert sorted(map(tuple, thinner.rows())) == sorted(expected.values())


@pytest.mark.parametrize(
    ("labels", "miou", "pq"),
    [
        ([9, 9, 4, 4], 1, 1),
        ([9, 9, 0, 0], 0.5, 1 / 1.5),
        ([9, 9, 9, 9], 0.25, 0),
        ([1, 2, 4, 4], 0.75, 1 / 2.5),
        ([0, 0, 0, 0], 0, 0),
    ],
)
def test_instances_are_matched_one_to_one(labels, miou, pq):
    points = np.arange(850)[:, None] * np.array([0.02, 0, 0])
    truth = Truth([], points, np.repeat([1, 2, 3], [400, 400, 50]), 5.0)  # the third is too small
    scores = score_cloud(truth, points[:800], np.repeat(labels, 200))
    assert scores == pytest.approx({"cloud_precision": 1, "instances": 2, "miou": miou, "pq": pq})


@pytest.fixture(scope="module")
def room_views():
    poses = [
        scenes.look_at((-0.5, y, 1.3), (2 * np.cos(turn), 2 * np.sin(turn), 0.3))
        for y, turn in zip(np.linspace(-0.6, 0.6, 16), np.linspace(-1.2, 1.2, 16), strict=True)
    ]
    camera = scenes.CAMERA.resized(256, 192)
    return [
        true_view(camera, pose, *scenes.render(scenes.Scene(), camera, pose)[1:]) for pose in poses
    ]


@pytest.mark.parametrize("seed", range(3))
def test_masks_numbered_afresh_give_the_same_instances(room_views, seed):
    rng = np.random.default_rng(seed)
    shuffled = [replace(view, numbers=renumbered(view.numbers, rng)) for view in room_views]
    stable, linked = prepare_truth(room_views, stable_ids=True), prepare_truth(shuffled)
    scores = score_cloud(linked, stable.points, stable.ids)
    assert scores["instances"] == 6 and scores["miou"] > 0.999
    naive = prepare_truth(shuffled, stable_ids=True)
    assert score_cloud(naive, stable.points, stable.ids)["miou"] < 0.6


def test_one_view_that_merges_two_objects_does_not_join_them(room_views):
    views = list(room_views)
    views[8] = replace(views[8], numbers=np.where(views[8].numbers == 8, 7, views[8].numbers))
    stable = prepare_truth(room_views, stable_ids=True)
    linked = prepare_truth(views)
    first, second = (np.bincount(linked.ids[stable.ids == box]).argmax() for box in (7, 8))
    assert first != second and score_cloud(linked, stable.points, stable.ids)["instances"] == 6


def test_sparse_views_of_a_wall_are_linked_but_not_to_its_far_side():
    camera, ones = Pinhole(40, 40, 50.0, 50.0, 20.0, 20.0), np.ones((40, 40), np.int32)

    def view(x_m, y_m, wall_m):  # its samples are 8 cm apart
        pose = scenes.look_at((x_m, y_m, 1.01), (0, y_m, 1.01))
        return true_view(camera, pose, np.full((40, 40), abs(x_m - wall_m), np.float32), ones)

    front = [view(-1.99, 0.01 + 0.02 * step, 0.01) for step in range(2)]
    elsewhere = [view(-1.99, 10 + step, 0.01) for step in range(5)]
    truth = prepare_truth([*front, *elsewhere, view(2.07, 0.01, 0.07)])
    near, behind = truth.points[:, 1] < 5, truth.points[:, 0] > 0.04
    assert len(set(truth.ids[near & ~behind])) == 1 and len(set(truth.ids[near])) == 2


def test_views_without_masks_do_not_blank_the_instances(room_views):
    views = [replace(view, numbers=None) for view in room_views] + room_views
    assert prepare_truth(views).ids.all()


def saved_grid(folder, cells):
    write_grid(folder, Grid(cells.astype(np.int8), 0.05, np.array([-2.5, -2.5, 0])))
    return read_grid(folder / "map.yaml")


@pytest.mark.parametrize("camera_z_m", [1.3, 0.3])
def test_grid_safety(room_views, tmp_path, camera_z_m):
    truth = prepare_truth(room_views)
    pose = scenes.look_at((0, 0, camera_z_m), (1, 0, 0))
    truth = replace(truth, views=[replace(truth.views[0], map_from_camera=pose, depth_m=None)])

    def scores(cells):
        return score_grid(truth, saved_grid(tmp_path, cells), PlanningSettings())

    nothing = {"false_free": 0, "free_found": 0, "false_occupied": 0, "route_open": 0}
    assert scores(np.full((100, 100), -1)) == nothing
    assert scores(np.full((100, 100), 100)) == nothing | {"false_occupied": 1}
    assert scores(np.zeros((100, 100))) == dict.fromkeys(nothing, 1) | {"false_occupied": 0}
    y, x = (np.indices((100, 100)).reshape(2, -1) + 0.5) * 0.05 - 2.5
    near = scenes.distance_m(scenes.Scene(), np.column_stack([x, y, 0 * x + 0.69])) < 0.05
    near |= (abs(x - 1.11) < 0.3) & ((abs(y + 0.46) < 0.25) | (abs(y - 0.56) < 0.25))
    right = scores(100 * near.reshape(100, 100))
    assert right["false_free"] == 0 and right["free_found"] > 0.95
    assert scores(100 * near.reshape(100, 100).T)["false_free"] > 0.1


def test_a_grid_may_be_turned_and_saved_on_windows(tmp_path):
    saved_grid(tmp_path, np.array([[0, 100, -1]]))
    (tmp_path / "map.yaml").write_bytes(
        b"\xef\xbb\xbfimage: map.pgm\r\nresolution: 1\r\norigin: [10, 0, 1.5707963]\r\n"
        b"negate: false\r\noccupied_thresh: 0.65\r\nfree_thresh: 1e-1\r\n"
    )
    grid, centres = read_grid(tmp_path / "map.yaml"), np.array([[9.5, y + 0.5] for y in range(4)])
    assert grid.is_free(centres).tolist() == [True, False, False, False]
    assert grid.clearance_m(centres) == pytest.approx([1, 0, 1, 2], abs=1e-5)
    (tmp_path / "map.pgm").write_bytes(b"P5\n")
    with pytest.raises(UserError, match="not a map_server map"):
        read_grid(tmp_path / "map.yaml")


def test_another_programs_cloud(tmp_path):
    names = ("x", "y", "z", "red", "green", "blue", "scalar_Label")
    head = ["ply", "format ascii 1.0", "element vertex 3", *(f"property float {n}" for n in names)]
    rows = ["end_header", "1 2 3 1 0 0 7.0", "nan nan nan 0 0 0 1", "4 5 6 0 1 0 -1", ""]
    (tmp_path / "cloud.ply").write_bytes("\r\n".join(head + rows).encode())
    model = read_model(tmp_path / "cloud.ply")
    assert model.points.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert model.labels.tolist() == [7, 0] and model.colors[0].tolist() == [255, 0, 0]


def test_latency_is_the_wait_for_a_region_plus_the_backlog():
    def latencies(work_s):
        latency = Latency()
        for index in range(4):  # a keyframe each second, mapped in pairs
            mapped = index if index % 2 else index - 1
            latency.add((index + 5) * 10**9, work_s * (index + 1), (mapped + 5) * 10**9)
        return latency.scores()

    assert latencies(0.1) == {"latency_median_s": 0.6, "latency_p95_s": 1.1}
    assert latencies(2)["latency_median_s"] == 4.5  # of 4, 3, 6 and 5
    assert Latency().scores() == {}


def test_a_simplified_mesh_is_within_its_budget_and_on_the_surface():
    mesh = true_mesh(steps=40)
    small = simplify(Model(mesh.vertices, mesh.triangles, mesh.colors, mesh.labels), 8000)
    assert 4000 < len(small.triangles) <= 8000 and set(small.labels) == set(range(1, 9))
    assert scenes.distance_m(scenes.Scene(), small.points).mean() < 0.01
