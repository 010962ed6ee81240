import json

import cv2
import numpy as np
import pytest
from support import scenes
from support.mapping import SCENE, feed, frames, settings, slide

from objectsplat_ros.cli import main
from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Masks
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.results.folder import write_results
from objectsplat_ros.results.ply_reader import read_ply


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder, mapper = tmp_path_factory.mktemp("result"), Mapper(settings())
    for frame in frames(slide(4)):
        ids = scenes.true_ids(SCENE, frame.camera, frame.map_from_camera).astype(np.int32)
        feed(mapper, [frame]).add_masks(Masks(frame.stamp_ns, ids, {7: "red crate", 8: "../x"}))
    write_results(folder, mapper.map, {"map_frame": "map", "warnings": [], "device": "cpu"})
    return folder


def run(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def ids_by_name(folder):
    return {
        o["name"]: o["id"] for o in json.loads((folder / "objects.json").read_text())["objects"]
    }


def test_query_ranks_lists_and_answers_nothing(result, capsys):
    (found,) = json.loads(run(capsys, "query", result, "a", "crate", "--json")[1])
    assert found["id"] == ids_by_name(result)["red crate"]
    assert found["center"] == pytest.approx([1.11, -0.46, 0.36], abs=0.05)
    assert found["size_m"] == pytest.approx([0.6, 0.5, 0.7], abs=0.1)
    assert "../x" in run(capsys, "query", result / "map.osplat")[1]
    assert run(capsys, "query", result, "elephant") == (0, "", "Nothing fits 'elephant'.\n")


def test_export_writes_each_object_under_its_id_and_never_its_name(result, tmp_path, capsys):
    assert run(capsys, "export", result, "--out", tmp_path / "all")[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["all"]
    folder, box = tmp_path / "all" / f"object_{ids_by_name(result)['../x']}", SCENE.boxes[1]
    for name in ("mesh.ply", "cloud.ply", "splats.ply"):
        vertices = read_ply(folder / name)[0]
        points = np.column_stack([vertices[axis] for axis in "xyz"])
        assert len(points) > 200
        assert (points > np.subtract(box.low, 0.15)).all() and (
            points < np.add(box.high, 0.15)
        ).all()
    run(capsys, "export", result, "--out", tmp_path / "one", "--text", "crate")
    (only,) = (tmp_path / "one").iterdir()
    assert json.loads((only / "object.json").read_text())["name"] == "red crate"


def test_render_shows_the_true_view_from_a_new_pose(result, tmp_path, capsys):
    eye, target, crate = (-0.8, 0.1, 1.3), (1, 0, 0.5), ids_by_name(result)["red crate"]
    pose, camera = scenes.look_at(eye, target), ["--camera", 128, 96, 100, 102, 62, 48.5]
    _, depth_m, truth = scenes.render(SCENE, scenes.CAMERA, pose)
    views = ["--look", *eye, *target], ["--pose", *eye, *rigid.quaternion_xyzw(pose)]
    for view in views:
        run(capsys, "render", result, "--out", tmp_path, *camera, *view, "--only", crate)
        ids = cv2.imread(str(tmp_path / "ids.tiff"), cv2.IMREAD_UNCHANGED)
        assert set(np.unique(ids)) == {0, crate}
        assert np.sum((ids > 0) & (truth == 7)) > 0.8 * np.sum((ids > 0) | (truth == 7))
        millimetres = cv2.imread(str(tmp_path / "depth.png"), cv2.IMREAD_UNCHANGED)
        assert np.median(abs(millimetres / 1000 - depth_m)) < 0.01
    assert run(capsys, "render", result, "--out", tmp_path, "--keyframe", 3)[0] == 0


def test_edits_reach_every_file_and_outlast_more_mapping(result, tmp_path, capsys):
    crate, other = (ids_by_name(result)[name] for name in ("red crate", "../x"))
    edits = "--remove", crate, "--recolor", other, 0, 255, 0
    assert run(capsys, "edit", result, "--out", tmp_path, *edits)[0] == 0
    cloud = read_ply(tmp_path / "cloud.ply")[0]
    assert crate not in cloud["label"] and "red crate" not in ids_by_name(tmp_path)
    assert (cloud["green"][cloud["label"] == other] == 255).all()
    assert json.loads((tmp_path / "report.json").read_text())["device"] == "cpu"

    mapper = feed(
        Mapper.load(tmp_path / "map.osplat", settings()), frames(slide(3), first=9), SCENE
    )
    assert [found.id for found in mapper.map.objects() if found.kind == "object"] == [other]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["export", "--id", 10**30], "no object"),
        (["export", "--text", "elephant"], "Nothing fits"),
        (["edit"], "no edit"),
        (["edit", "--remove", -1], "no object"),
        (["edit", "--recolor", 1, 0, 0, 300], "not a colour"),
        (["render", "--keyframe", 99], "keyframes"),
        (["render", "--pose", *[0] * 7], "no direction"),
        (["render", "--keyframe", 0, "--camera", 1e5, 1e5, 1, 1, 0, 0], "out of range"),
    ],
)
def test_a_bad_request_is_one_line_and_writes_nothing(result, tmp_path, capsys, arguments, cause):
    status, _, error = run(capsys, arguments[0], result, "--out", tmp_path / "out", *arguments[1:])
    assert status == 1 and cause in error and error.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_a_folder_without_a_map_is_refused(tmp_path, capsys):
    status, _, error = run(capsys, "query", tmp_path)
    assert status == 1 and "map.osplat" in error
