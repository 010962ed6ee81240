"""`objectsplat eval` on small bags, with the real mapper."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import recordings as rec
from support import scenes, true_maps
from support.true_maps import MASKS, TIMES_S, drive, masks, true_mesh, write_result

from objectsplat_ros.cli import main
from objectsplat_ros.evaluation.metrics import METRICS
from objectsplat_ros.results import ply

SMALL = {"profile": "realtime", "map.keyframe_pixels": 128 * 96, "objects.naming": False}
FLAGS = [f"--set={name}={value}" for name, value in SMALL.items()]


def evaluate(out, *arguments, status=0):
    assert main(["eval", *map(str, arguments), "--out", str(out), *FLAGS]) == status
    return json.loads((out / "eval.json").read_text())["runs"]


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return rec.write_bag(tmp_path_factory.mktemp("bags") / "drive", drive() + masks())


@pytest.fixture(scope="module")
def perfect(tmp_path_factory):
    return write_result(tmp_path_factory.mktemp("results") / "perfect", true_mesh())


@pytest.fixture(scope="module")
def compared(bag, tmp_path_factory):
    out = tmp_path_factory.mktemp("compared")
    varied = ["--vary", "input.use_depth=true,false"]
    return out, evaluate(out, bag, "--masks", MASKS, "--hold-out", 4, *varied)


def test_a_mapped_bag_gets_every_metric(compared):
    run = compared[1][0]
    scores = run["metrics"]
    assert set(scores) == {metric.name for metric in METRICS}
    assert scores["fscore"] > 0.85 and scores["miou"] > 0.7 and scores["miou_2d"] > 0.7
    assert scores["psnr_db"] > 12 and scores["false_free"] < 0.02
    assert run["truth"]["instances"] == MASKS
    assert "The mapper was given the depth that it is scored against." in run["warnings"]
    growth = [point["recall"] for point in run["over_time"]]
    assert len(growth) >= 3 and growth[0] < growth[-1] == scores["recall"]


def test_depth_and_held_out_frames_are_kept_from_the_mapper(compared):
    out, (_, run) = compared
    report = json.loads((out / "run-2/report.json").read_text())
    assert report["frames"]["with_depth"] == 0 and run["truth"]["surface"] == rec.DEPTH
    assert report["held_out_stamps_ns"] == [rec.ns(TIMES_S[2]), rec.ns(TIMES_S[6])]
    assert report["frames"]["keyframes"] == report["frames"]["with_masks"] == 8
    assert run["views"] == {"kind": "keyframes held out of the map", "count": 2}


def test_a_result_scores_the_same_later(compared, bag, tmp_path):
    out, runs = compared
    assert evaluate(tmp_path, bag, "--result", out / "run-1")[0]["metrics"] == runs[0]["metrics"]


def test_watching_leaves_the_map_as_the_map_command_makes_it(bag, tmp_path):
    flags = ["--masks", MASKS, "--set=map.keyframe_distance_m=0.15"]
    (run,) = evaluate(tmp_path / "eval", bag, "--depth", "--hold-out=0", *flags)
    assert main(["map", str(bag), "--out", str(tmp_path / "map"), *FLAGS, *flags]) == 0
    for name in ("mesh.ply", "cloud.ply", "map.pgm"):
        assert (tmp_path / "map" / name).read_bytes() == (
            tmp_path / "eval/run-1" / name
        ).read_bytes()
    assert run["views"] == {"kind": "frames between keyframes", "count": 5}


def test_results_of_other_programs_are_compared_in_one_table(bag, perfect, tmp_path, capsys):
    mesh = true_mesh()
    moved = write_result(tmp_path / "moved", replace(mesh, vertices=mesh.vertices + 0.08))
    (moved / "cloud.ply").unlink()
    first, second = evaluate(tmp_path / "out", bag, "--result", perfect, "--result", moved)
    assert first["metrics"]["fscore"] == 1 and first["metrics"]["miou"] > 0.95
    assert second["metrics"]["fscore"] < 0.3
    assert "psnr_db" not in first["metrics"]  # nothing says which frames it was made from
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("F-score"))
    assert row.split() == ["F-score", "1.000", f"{second['metrics']['fscore']:.3f}"]


def test_a_bag_without_depth_is_scored_against_a_mesh_or_a_cloud(bag, perfect, tmp_path):
    plain = rec.write_bag(tmp_path / "plain", drive(depth=False))

    def scores(*arguments):
        return evaluate(tmp_path / "out", *arguments, "--result", perfect)[0]["metrics"]

    by_mesh = scores(plain, "--reference", perfect / "mesh.ply")
    assert by_mesh == pytest.approx(scores(bag), abs=0.01)
    by_cloud = scores(plain, "--reference", perfect / "cloud.ply")
    assert by_cloud["precision"] == 1 and 0.1 < by_cloud["recall"] < 0.6
    assert by_cloud["instances"] == 8 and by_cloud["miou"] > 0.95 and "abs_err_m" not in by_cloud
    (run,) = evaluate(tmp_path / "out", plain, "--result", perfect)
    assert run["metrics"] == {} and "has no depth" in run["warnings"][0]


def test_sparse_masks_are_found_among_sampled_frames(perfect, tmp_path):
    sparse = rec.write_bag(tmp_path / "bag", drive() + masks(TIMES_S[1::4]))
    (run,) = evaluate(tmp_path / "out", sparse, "--result", perfect, "--views=5")
    assert run["truth"]["views"] == 8 and run["metrics"]["miou"] > 0.9


@pytest.mark.parametrize("with_path", [True, False])
def test_the_truth_follows_a_corrected_path(perfect, tmp_path, with_path):
    def drift(time_s):
        return rec.shift(0.25 * min(time_s, 1.3))

    times_s = rec.pose_times(TIMES_S[-1])
    events = rec.mount() + rec.pictures(TIMES_S, camera=scenes.CAMERA)
    events += rec.tf(times_s, "odom", pose_at=lambda at: drift(at) @ rec.map_from_base(at))
    events += rec.tf(times_s, "map", "odom", lambda at: np.linalg.inv(drift(at * (at > 1.3))))
    if with_path:
        events.append(rec.Event(1.5, "/path", rec.path_message(1.5, TIMES_S[:8])))
    (run,) = evaluate(
        tmp_path / "out", rec.write_bag(tmp_path / "bag", events), "--result", perfect
    )
    assert (run["metrics"]["acc_2cm"] > 0.99) == with_path
    assert any("keeps their drift" in text for text in run["warnings"]) != with_path


def test_a_run_that_fails_does_not_cost_the_others(bag, perfect, tmp_path):
    events = rec.mount() + rec.tf(np.arange(50, 51, 0.1)) + rec.pictures(TIMES_S[:2])
    poseless = rec.write_bag(tmp_path / "poseless", events)
    first, second = evaluate(tmp_path / "out", poseless, bag, *["--result", perfect] * 2, status=1)
    assert "No image in" in first["error"] and second["metrics"]["fscore"] == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--vary map.voxel=0.02,0.04", "nearest is map.voxel_m"),
        ("--vary map.voxel_m=0.02,big", "cannot be 'big'"),
        ("--vary profile", "KEY=A,B"),
        ("--vary map.memory_mb=" + ",".join(["64"] * 49), "more than 48 runs"),
        ("--hold-out 1", "nothing to map"),
        ("--true-masks /nothing", "has no masks on /nothing"),
        ("--result {tmp}", "holds a mesh.ply"),
        ("--result {tmp}/odom --depth", "maps nothing"),
        ("--result {tmp}/odom", "frame 'odom', and the truth in 'map'"),
        ("--result {tmp}/garbled", "is not as `objectsplat map` writes it"),
        ("--reference {tmp}/odom/report.json", "is not a PLY file"),
        ("--reference {tmp}/millimetres.ply", "in metres"),
        ("--out {tmp}/taken", "not an earlier evaluation's"),
    ],
)
def test_bad_input_is_refused_in_one_line(bag, perfect, tmp_path, capsys, flags, cause):
    for name, text in {"odom": '{"map_frame": "odom"}', "garbled": '{"seconds": NaN}'}.items():
        shutil.copytree(perfect, tmp_path / name)
        (tmp_path / name / "report.json").write_text(text)
    mesh = true_maps.true_mesh(steps=1)
    ply.write_mesh(tmp_path / "millimetres.ply", replace(mesh, vertices=mesh.vertices * 1000))
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/report.html").write_text("mine")
    words = [word.format(tmp=tmp_path) for word in flags.split()]
    assert main(["eval", str(bag), "--out", str(tmp_path / "out"), *words]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert (tmp_path / "taken/report.html").read_text() == "mine"
