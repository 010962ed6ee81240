"""No interruption, failure or change of settings loses a map."""

import os
import signal

import pytest
from support import mapping, scenes
from support import recordings as rec

from objectsplat_ros.cli import main
from objectsplat_ros.errors import UserError
from objectsplat_ros.map.file import MAGIC
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.results.autosave import Autosave


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return rec.write_bag(tmp_path_factory.mktemp("bags") / "a", rec.drive(8, camera=scenes.CAMERA))


def run_map(bag, out, *flags):
    plain = ["--profile", "realtime", "--no-objects", "--set", "splat.initializer=false"]
    return main(["map", str(bag), "--out", str(out), *plain, *map(str, flags)])


def keyframes_in(path):
    return len(Mapper.load(path, mapping.settings()).map.keyframes.entries)


def at_keyframe(monkeypatch, number, happen):
    add_frame = Mapper.add_frame

    def add(mapper, *arguments, **options):
        if mapper.map.keyframes.next_number == number:
            happen()
        add_frame(mapper, *arguments, **options)

    monkeypatch.setattr(Mapper, "add_frame", add)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_its_map_and_the_earlier_ones(
    bag, tmp_path, monkeypatch, capsys, number
):
    earlier = [tmp_path / "map.osplat", tmp_path / "unfinished.osplat"]
    for path in earlier:
        path.write_bytes(MAGIC)
    at_keyframe(monkeypatch, 5, lambda: os.kill(os.getpid(), number))
    assert run_map(bag, tmp_path) == 130
    assert f"--resume {tmp_path / 'unfinished.1.osplat'}" in capsys.readouterr().out
    assert keyframes_in(tmp_path / "unfinished.1.osplat") == 6
    assert [path.read_bytes() for path in earlier] == [MAGIC] * 2


def test_a_run_that_fails_keeps_its_map(bag, tmp_path, monkeypatch):
    def fail():
        raise UserError("The GPU ran out of memory.")

    at_keyframe(monkeypatch, 6, fail)
    assert run_map(bag, tmp_path) == 1
    assert keyframes_in(tmp_path / "unfinished.osplat") == 6


def test_a_run_saves_as_it_goes_logs_its_progress_and_tidies_up(bag, tmp_path, monkeypatch, capsys):
    found = []
    monkeypatch.setattr("objectsplat_ros.progress.LINE_PERIOD_S", 0)
    monkeypatch.setattr("objectsplat_ros.rescue.time", Ticking())
    at_keyframe(monkeypatch, 7, lambda: found.append(keyframes_in(tmp_path / "unfinished.osplat")))
    assert run_map(bag, tmp_path) == 0
    assert found == [7] and [path.name for path in tmp_path.glob("*.osplat")] == ["map.osplat"]
    assert "50%: 4 of 8 images" in capsys.readouterr().out


class Ticking:
    now_s = 0

    def monotonic(self):
        self.now_s += 100
        return self.now_s


def test_resuming_with_a_shorter_range_keeps_the_mesh(tmp_path):
    first = mapping.mapped(mapping.frames(mapping.slide()))
    first.finish()
    first.save(tmp_path / "map.osplat")
    resumed = Mapper.load(tmp_path / "map.osplat", mapping.settings(map__max_range_m=2.0))
    mapping.feed(resumed, mapping.frames(mapping.slide(3))).finish()
    before, after = (mapping.whole(each).mesh.vertices for each in (first, resumed))
    assert mapping.covered(before, after) > 0.99


def test_an_autosave_leaves_a_file_that_something_else_has_written(tmp_path):
    autosave = Autosave(tmp_path / "site.osplat")
    assert autosave.save(lambda file: file.write_text("ours")) == autosave.path
    assert autosave.save(lambda file: file.write_text("ours, grown")) == autosave.path
    autosave.path.write_text("theirs")
    assert autosave.save(lambda file: file.write_text("ours")) == tmp_path / "site.1.osplat"
    assert autosave.path.read_text() == "theirs"
