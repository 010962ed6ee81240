"""What flawed frames do to a map: nothing, and the user is told."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import mapping
from support import recordings as rec
from support import wandering as w

from objectsplat_ros.checks.recording import check_recording
from objectsplat_ros.cli import main
from objectsplat_ros.core import rigid
from objectsplat_ros.intake import Intake
from objectsplat_ros.mapper import Mapper

SMALL = {"map__keyframe_pixels": 128 * 96, "map__voxel_m": 0.08}


class Fed:
    def __init__(self, frames, resume=None):
        settings = mapping.settings(**SMALL)
        self.mapper = Mapper.load(resume, settings) if resume else Mapper(settings)
        self.mapped, told = [], []
        self.intake = Intake(self.mapper, self.mapped.append, told.append)
        for frame in frames:
            self.intake.add_frame(frame)
        self.intake.end_run()
        self.mapper.flush()
        self.said = " ".join(told + self.intake.problems() + self.intake.warnings())
        self.drops = self.intake.health.drops

    @property
    def points(self):
        return mapping.whole(self.mapper).cloud["position"]

    def saved(self, folder):
        self.mapper.save(folder / "map.osplat")
        return folder / "map.osplat"


def test_true_frames_give_a_grid_and_no_word():
    fed = Fed(w.frames())
    assert (len(fed.mapped), fed.said) == (w.COUNT, "")
    assert (fed.mapper.map.grid().cells == 0).any()


def test_with_z_down_there_is_a_surface_but_no_grid_even_after_loading(tmp_path, capsys):
    fed = Fed(w.moved(w.frames(), w.turn(180, 0, 90)))
    assert len(fed.points) > 1000 and fed.mapper.map.grid() is None
    assert "z points down" in fed.mapper.map.grid_problem()
    command = ["grid", str(fed.saved(tmp_path)), "--out", str(tmp_path)]
    assert main(command) == 1 and "z points down" in capsys.readouterr().err


def test_a_zero_pose_before_utm_ones_costs_one_frame():
    utm = rec.shift(412e3, 5612e3, 300)
    first, *others = w.moved(w.frames(), utm)
    fed = Fed([replace(first, odom_from_camera=rec.BASE_FROM_OPTICAL), *others])
    assert fed.drops == {"wild_pose": 1}
    assert mapping.on_surface(fed.points - utm[:3, 3], within_m=0.05) > 0.95


def test_nothing_is_fused_across_a_reset_of_odometry():
    home = rigid.invert(w.world_from_base(w.TIMES_S[7]))
    fed = Fed(w.moved(w.frames(map_frame="odom"), home, slice(7, None)))
    assert (len(fed.mapped), fed.drops) == (7, {"misfit": 7}) and "has been reset" in fed.said
    assert mapping.on_surface(fed.points, within_m=0.05) > 0.95


@pytest.mark.parametrize(("frame", "off_m"), [("odom", 1), ("map", 2000)])
def test_a_lasting_jump_takes_the_map_along(frame, off_m):
    jump = rec.shift(off_m, yaw=0.3)
    fed = Fed(w.moved(w.frames(map_frame=frame), jump, slice(7, None)))
    assert len(fed.mapped) == w.COUNT and "so it is followed" in fed.said
    assert mapping.on_surface(rigid.apply(rigid.invert(jump), fed.points), within_m=0.05) > 0.95
    assert (fed.mapper.map.grid().cells == 0).any()


def test_what_was_mapped_before_a_fault_could_show_is_undone():
    first = w.frames()[0]
    still = [replace(first, stamp_ns=rec.ns(time_s)) for time_s in range(-8, 0)]
    fed = Fed(w.deepened(still + w.frames(), 0.2))
    assert len(fed.mapped) >= len(still) and not len(fed.points)
    assert fed.drops == {"inconsistent": len(still) + w.COUNT}


@pytest.mark.parametrize("frame", ["odom", "map"])
def test_a_resumed_map_is_changed_only_by_what_fits_it(tmp_path, frame):
    first = Fed(w.frames(map_frame=frame))
    file = first.saved(tmp_path)
    for depth in (True, False):
        again = w.frames(depth, frame)
        for error in (rec.shift(0.6), rec.shift(y=2), rec.shift(yaw=0.5)):
            lost = Fed(w.moved(again, error), file)
            assert not lost.mapped and "A map is resumed" in lost.said
            assert np.array_equal(lost.mapper.map.grid().cells, first.mapper.map.grid().cells)
        found = Fed(again, file)
        assert (len(found.mapped), found.said) == (w.COUNT, "")


def doctor(bag, **overrides):
    return {each.subject: each for each in check_recording(bag, mapping.settings(**overrides))}


def test_the_doctor_says_ok_only_of_what_the_images_showed(tmp_path):
    subjects = "poses", "calibration", "scale", "mount", "timing", "up", "parallax"
    bag = w.bag(tmp_path / "bag")
    assert {doctor(bag)[subject].level for subject in subjects} == {"ok"}
    assert doctor(bag, input__use_depth=False)["scale"].level == "skip"
    events = rec.drive(8)
    for image in rec.on(events, rec.IMAGE):
        image.data = np.zeros_like(image.data)
    lines = doctor(rec.write_bag(tmp_path / "dark", events))
    for subject in ("calibration", "scale", "mount", "timing", "parallax"):
        assert lines[subject].level == "skip"


def run_map(bag, out, *flags):
    plain = [f"--set={name.replace('__', '.')}={value}" for name, value in SMALL.items()]
    plain += ["--profile", "realtime", "--no-objects", "--set", "splat.initializer=false"]
    return main(["map", str(bag), "--out", str(out), *plain, *flags])


def test_map_and_doctor_name_the_same_fault(tmp_path, capsys):
    bag = w.bag(tmp_path / "bag")
    assert run_map(bag, tmp_path / "out", "--set", "input.depth_scale=10") == 1
    line = doctor(bag, input__depth_scale=10.0)["scale"]
    for text in (capsys.readouterr().err, line.text):
        assert "set input.depth_scale to 1." in text
    assert line.level == "FAIL"


def test_map_reports_a_late_camera(tmp_path):
    bag = w.bag(tmp_path / "bag", lambda time_s: w.world_from_base(time_s + 0.04))
    assert run_map(bag, tmp_path) == 0
    offset = json.loads((tmp_path / "report.json").read_text())["calibration"]["time_offset_s"]
    assert offset["value"] == pytest.approx(-0.04, abs=0.004) and offset["sigma"] < 0.01


def test_map_counts_a_wild_pose_and_writes_every_file(tmp_path, capsys):
    def once_wild(time_s):
        return rec.shift(2000 * (abs(time_s - 1.5) < 0.1)) @ w.world_from_base(time_s)

    assert run_map(w.bag(tmp_path / "bag", once_wild), tmp_path) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["frames"]["dropped"] == {"wild_pose": 1} and not report["failed"]
    assert "2e+03 m" in capsys.readouterr().out
