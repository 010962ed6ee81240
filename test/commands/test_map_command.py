"""`objectsplat map` and `objectsplat doctor`, with the real mapper on small bags."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import recordings as rec
from support import scenes

from objectsplat_ros.cli import main
from objectsplat_ros.offline import map_bag
from objectsplat_ros.recordings.bag_writer import image_message
from objectsplat_ros.results.folder import FILES
from objectsplat_ros.results.ply_reader import read_ply
from objectsplat_ros.settings.load import load_settings

ROOT = Path(__file__).parents[2]
SMALL = {"profile": "realtime", "map.keyframe_pixels": 128 * 96, "objects.naming": False}
FLAGS = [f"--set={name}={value}" for name, value in SMALL.items()]


def drive(**options):
    return rec.drive(camera=scenes.CAMERA, **options)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    events = drive()
    for time_s in np.arange(5) * 0.2:
        ids = scenes.true_ids(rec.SCENE, scenes.CAMERA, rec.map_from_camera(time_s))
        masks = image_message(rec.ns(time_s), rec.OPTICAL, ids.astype(np.uint16))
        events.append(rec.Event(time_s + 1, "/masks", masks))
    return rec.write_bag(tmp_path_factory.mktemp("bags") / "drive", events)


def run_map(bag, out, *flags):
    return main(["map", str(bag), "--out", str(out), *FLAGS, *map(str, flags or ["--no-objects"])])


def points_of(path):
    vertices, _ = read_ply(path)
    return np.column_stack([vertices[axis] for axis in "xyz"])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "report.json"}


def test_a_bag_gives_every_file_and_the_same_again(bag, tmp_path, capsys):
    assert run_map(bag, tmp_path, "--masks", "/masks") == 0
    assert rec.DEPTH in capsys.readouterr().out
    for name in ("mesh.ply", "cloud.ply", "splats.ply"):
        assert np.quantile(scenes.distance_m(rec.SCENE, points_of(tmp_path / name)), 0.9) < 0.02
    labels = read_ply(tmp_path / "cloud.ply")[0]["label"]
    objects = json.loads((tmp_path / "objects.json").read_text())["objects"]
    assert labels.dtype == np.uint32
    assert len(objects) >= 3 and {each["id"] for each in objects} <= set(labels.tolist())
    frames = json.loads((tmp_path / "report.json").read_text())["frames"]
    assert (frames["keyframes"], frames["with_masks"], frames["dropped"]) == (5, 5, {})
    first = contents(tmp_path)
    assert first.keys() == set(FILES)
    assert run_map(bag, tmp_path, "--masks", "/masks") == 0
    assert [name for name, data in contents(tmp_path).items() if data != first[name]] == []


def test_far_from_the_origin_the_files_hold_the_same_surface(tmp_path):
    far = rec.shift(412_345.678, 5_612_345.678, 300)
    poses = rec.tf(rec.pose_times(0.8), pose_at=lambda time_s: far @ rec.map_from_base(time_s))
    bag = rec.write_bag(tmp_path / "bag", rec.without(drive(), "/tf") + poses)
    assert run_map(bag, tmp_path / "out") == 0
    points = points_of(tmp_path / "out/mesh.ply") - far[:3, 3]
    assert np.quantile(scenes.distance_m(rec.SCENE, points), 0.9) < 0.02


def test_resuming_or_looping_does_not_double_the_map(tmp_path):
    lap = drive(count=8)
    once = rec.write_bag(tmp_path / "once", lap)
    twice = lap + [event._replace(time_s=event.time_s + 2) for event in lap]
    assert run_map(once, tmp_path / "first") == 0
    assert run_map(rec.write_bag(tmp_path / "twice", twice), tmp_path / "looped") == 0
    resume = ["--no-objects", "--resume", tmp_path / "first/map.osplat"]
    assert run_map(once, tmp_path / "resumed", *resume) == 0
    first, *others = (
        points_of(tmp_path / name / "cloud.ply") for name in ("first", "looped", "resumed")
    )
    assert [len(points) / len(first) for points in others] == pytest.approx([1, 1], abs=0.15)


def test_a_bag_without_surface_gives_valid_empty_files_and_the_reason(tmp_path, capsys):
    events = drive()
    for depth in rec.on(events, rec.DEPTH):
        depth.data = np.zeros_like(depth.data)
    assert run_map(rec.write_bag(tmp_path / "bag", events), tmp_path / "out") == 0
    assert "holds no surface. Its depth has no measurement" in capsys.readouterr().out
    assert contents(tmp_path / "out").keys() == set(FILES)
    assert len(points_of(tmp_path / "out/mesh.ply")) == 0


def test_a_camera_that_only_turns_is_told_to_move(tmp_path, capsys):
    def panning(time_s):
        return rec.shift(z=1) @ turning(time_s) @ rec.BODY_FROM_OPTICAL

    events = rec.pictures(np.arange(5) * 0.2, depth=False, camera=scenes.CAMERA, pose_at=panning)
    events += rec.tf(rec.pose_times(0.8), child=rec.OPTICAL, pose_at=panning)
    assert run_map(rec.write_bag(tmp_path / "bag", events), tmp_path / "out") == 0
    assert "holds no surface. The mapper waited for motion" in capsys.readouterr().out
    assert len(points_of(tmp_path / "out/cloud.ply")) == 0


def test_a_fault_is_one_line_and_a_failing_status(bag, tmp_path, capsys):
    (tmp_path / "file").touch()
    (tmp_path / "mesh.ply").write_text("someone's work")
    body = rec.write_bag(tmp_path / "body", drive(frame="camera_link"))
    for source, out, flags, cause in (
        (bag, tmp_path / "file", [], "it is a file"),
        (bag, tmp_path, [], "would be overwritten"),
        (tmp_path / "absent", tmp_path / "out", [], "does not exist"),
        (bag, tmp_path / "out", ["--set", "voxel=1"], "map.voxel_m"),
        (bag, tmp_path / "out", ["--resume", tmp_path / "mesh.ply"], "mesh.ply"),
        (body, tmp_path / "out", [], "input.camera_axes"),
    ):
        assert run_map(source, out, *flags) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
    assert (tmp_path / "mesh.ply").read_text() == "someone's work"


def test_a_full_disk_leaves_the_earlier_result_whole(bag, tmp_path, monkeypatch, capsys):
    def full(*_):
        raise OSError(28, "No space left on device")

    assert run_map(bag, tmp_path) == 0
    earlier = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    assert run_map(bag, tmp_path, "--no-objects", "--set", "map.voxel_m=0.08") == 1
    assert "No space left" in capsys.readouterr().err
    assert contents(tmp_path) == earlier


def test_held_out_frames_reach_neither_the_mapper_nor_the_hook(bag):
    seen = []
    run = map_bag(
        bag,
        load_settings(overrides=SMALL | {"input.masks_topic": "/masks"}),
        on_keyframe=lambda _, frame: seen.append(frame.stamp_ns),
        hold_out=lambda frame: frame.stamp_ns == rec.ns(0.4),
    )
    assert seen == [rec.ns(each) for each in (0, 0.2, 0.6, 0.8)]
    assert (run.mapper.stats()["keyframes"], run.report["frames"]["with_masks"]) == (4, 4)


def test_ctrl_c_is_clean(bag, tmp_path):
    command = [sys.executable, "-u", "-m", "objectsplat_ros", "map", bag, "--no-objects"]
    with subprocess.Popen(
        [*command, "--out", tmp_path],
        cwd=ROOT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "images" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == "objectsplat: interrupted\n"
    assert (process.returncode, list(tmp_path.iterdir())) == (130, [])


def test_help_imports_neither_torch_nor_numba():
    script = "import sys, objectsplat_ros.cli as cli; cli.build_parser().format_help()\n"
    script += "print({'torch', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "set()\n"


def verdicts(capsys):
    return {tuple(line.split()[:2]) for line in capsys.readouterr().out.splitlines()}


def test_the_doctor_passes_a_good_bag_and_notices_an_absent_model(bag, tmp_path, capsys):
    model = f"objects.mask_model={tmp_path / 'absent'}"
    assert main(["doctor", str(bag), "--set", "input.use_depth=false", "--set", model]) == 0
    subjects = ("device", "topics", "transforms", "clocks", "parallax", "poses")
    assert verdicts(capsys) >= {("ok", subject) for subject in subjects} | {("warn", "model")}


def turning(time_s):
    return rec.shift(-1, 0, 0, time_s)


@pytest.mark.parametrize(
    ("pose_at", "seen_from", "late_s", "verdict"),
    [
        (turning, turning, 0, ("FAIL", "parallax")),
        (lambda time_s: rec.map_from_base(0.8 - time_s), rec.map_from_base, 0, ("FAIL", "mount")),
        (rec.map_from_base, rec.map_from_base, 900, ("FAIL", "transforms")),
    ],
    ids=["turning on the spot", "poses of another motion", "two clocks"],
)
def test_the_doctor_finds_faults(tmp_path, capsys, pose_at, seen_from, late_s, verdict):
    events = rec.drive(
        camera=scenes.CAMERA.resized(192, 144),
        depth=False,
        late_s=late_s,
        pose_at=lambda t: seen_from(t) @ rec.BASE_FROM_OPTICAL,
    )
    events = rec.without(events, "/tf") + rec.tf(rec.pose_times(0.8), pose_at=pose_at)
    assert main(["doctor", str(rec.write_bag(tmp_path / "bag", events))]) == (verdict[0] == "FAIL")
    assert verdict in verdicts(capsys)
