"""`grid`, `approach` and `edit` on a result that was made for a short robot."""

import json
import shutil

import numpy as np
import pytest
from support import scenes
from support.mapping import feed, frames, settings

from objectsplat_ros.cli import main
from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Masks
from objectsplat_ros.evaluation.grid_safety import read_grid
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.results.folder import write_results
from objectsplat_ros.settings.load import flatten
from objectsplat_ros.settings.planning import PlanningSettings

SHELF = scenes.Box((0.41, 0.31, 0.71), (0.91, 0.91, 0.79), 8)
SCENE = scenes.Scene(boxes=(scenes.Scene().boxes[0], SHELF))
UNDER_THE_SHELF = np.array([[0.43, 0.6]])
MAP_SAVERS = "image: map.pgm\nresolution: 0.05\norigin: [0, 0, 0]\nnegate: 0\nfree_thresh: 0.25\n"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("result")
    mapper = Mapper(settings(planning__band_high_m=0.5, planning__radius_m=0.15))
    poses = [scenes.look_at((-1.5, y, 1.3), (0.4, y, 0.2)) for y in np.linspace(-0.6, 0.6, 5)]
    for frame in frames(poses, SCENE):
        ids = scenes.true_ids(SCENE, frame.camera, frame.map_from_camera).astype(np.int32)
        feed(mapper, [frame]).add_masks(Masks(frame.stamp_ns, ids, {7: "crate", 8: "shelf"}))
    report = {"map_frame": "map", "warnings": [], "settings": flatten(mapper.settings)}
    write_results(folder, mapper.map, report)
    return folder


@pytest.fixture
def result(original, tmp_path):
    return shutil.copytree(original, tmp_path / "result")


@pytest.fixture
def run(capsys):
    return lambda *words: (main([str(word) for word in words]), *capsys.readouterr())


def shelf_blocks(folder):
    return read_grid(folder / "map.yaml").clearance_m(UNDER_THE_SHELF)[0] < 0.05


def report_of(folder):
    return json.loads((folder / "report.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_grid_is_for_the_results_robot_until_another_is_described(result, tmp_path, run):
    out, before = tmp_path / "new" / "grid", contents(result)
    (tmp_path / "tall.yaml").write_bytes(b"\xef\xbb\xbfplanning:\r\n  band_high_m: 1\r\n")
    assert "radius 0.15 m, height 0.5 m" in run("grid", result, "--out", out)[1]
    assert contents(out) == {name: before[name] for name in ("map.yaml", "map.pgm")}
    config = "--config", tmp_path / "tall.yaml"
    for flags, blocks in (
        (["--height", 1], True),
        ([*config, "--height", 0.5], False),
        (config, True),
        ([*config, "--set", "planning.band_high_m=0.6"], False),
    ):
        assert "radius 0.15 m" in run("grid", result / "map.osplat", "--out", out, *flags)[1]
        assert shelf_blocks(out) == blocks
    assert contents(result) == before


def test_an_edit_keeps_the_robot_and_a_results_report_follows_its_grid(result, tmp_path, run):
    edit = "edit", result, "--recolor", 1, 0, 0, 0, "--out", tmp_path / "edited"
    for height_m in (0.5, 1.0):
        if height_m > 0.5:
            run("grid", result, "--out", result, "--height", height_m)
        assert run(*edit)[0] == 0
        for folder in (result, tmp_path / "edited"):
            assert shelf_blocks(folder) == (height_m > 0.5)
            assert report_of(folder)["settings"]["planning.band_high_m"] == height_m


@pytest.mark.parametrize("band_low_m", [0.15, 0.1])
def test_the_default_band_of_a_report_without_a_robot_is_no_step(result, run, band_low_m):
    earlier = {"planning.band_low_m": band_low_m, "planning.band_high_m": 0.6, "gone": 1}
    (result / "report.json").write_text(json.dumps({"map_frame": "map", "settings": earlier}))
    assert run("grid", result, "--out", result)[0] == 0
    now = report_of(result)["settings"]
    step_m = PlanningSettings().band_low_m if band_low_m == 0.15 else band_low_m
    assert (now["planning.band_low_m"], now["planning.band_high_m"]) == (step_m, 0.6)


@pytest.mark.parametrize("files", [("map.yaml", "map.pgm"), ("map.pgm",), ("map.osplat",)])
def test_another_maps_files_are_left_alone(result, tmp_path, run, files):
    (out := tmp_path / "out").mkdir()
    for name in files:
        (out / name).write_text(MAP_SAVERS if name == "map.yaml" else "P5\n1 1\n255\n ")
    before = contents(out)
    status, _, error = run("grid", result, "--out", out)
    assert status == 1 and contents(out) == before
    assert "another folder" in error or "write somewhere else" in error


@pytest.mark.parametrize(
    ("flags", "report", "cause"),
    [
        (["--radius", "wide"], None, "planning.radius_m cannot be 'wide'"),
        (["--slope", 80], None, "from 0 to"),
        (["--step", 0.6], None, "below band_high_m"),
        ([], "{", "not a report of ours"),
        ([], '{"settings": []}', "not a report of ours"),
        ([], '{"settings": {"planning.radius_m": NaN}}', "report.json: planning.radius_m cannot"),
    ],
)
def test_a_bad_robot_is_one_line_and_writes_nothing(result, tmp_path, run, flags, report, cause):
    if report:
        (result / "report.json").write_text(report)
    status, _, error = run("grid", result, "--out", tmp_path / "out", *flags)
    assert status == 1 and cause in error and error.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_approach_gives_goals_on_the_results_own_grid(original, run):
    start, grid = ("--start", -0.2, 0), read_grid(original / "map.yaml")
    answer = json.loads(run("approach", original, "a", "crate", *start, "--json")[1])
    assert answer["object"]["name"] == "crate" and answer["distances_m"][0] < 0.6
    for each in answer["poses"]:
        pose = rigid.from_parts(*(list(part.values()) for part in each["pose"].values()))
        towards = np.subtract((1.11, -0.46), pose[:2, 3])
        assert each["header"] == {"frame_id": "map"} and pose[2, 3] == pytest.approx(0, abs=0.05)
        assert grid.is_free(pose[None, :2, 3]) and grid.clearance_m(pose[None, :2, 3]) > 0.15
        assert pose[:2, 0] @ towards > 0.9 * np.linalg.norm(towards)
    table = run("approach", original, "--id", answer["object"]["id"], *start)[1]
    assert len(table.splitlines()) == 2 + len(answer["poses"])
    for words, cause in (([], "a text or by --id"), (["crate", "--radius", 2], "wide enough")):
        status, _, error = run("approach", original, *words)
        assert status == 1 and cause in error
