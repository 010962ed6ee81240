"""What a result's folder holds after failures, kills, empty maps and other tools."""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import mapping

from objectsplat_ros import saving
from objectsplat_ros.core.snapshot import Grid
from objectsplat_ros.errors import UserError
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.results import ply
from objectsplat_ros.results.folder import FILES, REPORT, prepare_folder, write_results
from objectsplat_ros.results.occupancy_files import write_grid
from objectsplat_ros.scene_map import SceneMap

EVERY = {*FILES, REPORT}
MAP_SAVER = (
    b"image: map.pgm\nmode: trinary\nresolution: 0.05\norigin: [-1.2, -3.4, 0]\nnegate: 0\n"
    b"occupied_thresh: 0.65\nfree_thresh: 0.25"
)


@pytest.fixture(scope="module")
def maps():
    frames = mapping.frames(mapping.slide(3))
    return [mapping.mapped(frames, map__voxel_m=voxel_m) for voxel_m in (0.12, 0.1)]


@pytest.fixture
def folder(maps, tmp_path):
    write(tmp_path, maps[0])
    return tmp_path


def write(folder, mapper, **report):
    prepare_folder(folder)
    return write_results(folder, mapper.map, {"map_frame": "map", "warnings": [], **report})


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_map_without_surface_does_not_replace_an_earlier_one(folder):
    earlier = contents(folder)
    with pytest.raises(UserError, match="no surface, so the earlier result"):
        write(folder, Mapper(mapping.settings()))
    assert contents(folder) == earlier


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("map.yaml", MAP_SAVER),
        ("map.yaml", b"\xff: ["),
        ("map.yaml", b""),
        ("map.pgm", b"P5\n# Created by GIMP\n1 1\n255\n\0"),
        ("mesh.ply", b"ply\nformat binary_little_endian 1.0\ncomment VCGLIB generated\n"),
        ("objects.json", b'{"objects": []}'),
        ("report.json", b'{"tests": 3}'),
    ],
)
def test_another_tools_file_in_an_earlier_result_is_kept(folder, maps, name, content):
    (folder / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name} is not as an earlier result left it"):
        prepare_folder(folder)
    with pytest.raises(UserError, match=f"Cannot write .*{name}"):  # as if it came meanwhile
        write_results(folder, maps[1].map, {"map_frame": "map", "warnings": []})
    assert (folder / name).read_bytes() == content
    assert Mapper.load(folder / "map.osplat", mapping.settings()).settings.map.voxel_m == 0.1


def test_a_grid_that_was_written_again_is_still_ours(folder, maps):
    write_grid(folder, Grid(np.zeros((2, 3), np.int8), 0.025, np.array([4e6 + 0.01, -1e-7, 0])))
    assert write(folder, maps[1])["failed"] == {}


@pytest.mark.parametrize(
    ("owner", "step", "error", "lost"),
    [
        (SceneMap, "grid", UserError("The grid is too wide."), {"map.yaml", "map.pgm"}),
        (SceneMap, "snapshot", MemoryError("too large"), {"mesh.ply", "cloud.ply"}),
        (ply, "write_mesh", OSError(28, "No space left"), {"mesh.ply"}),
    ],
)
def test_a_failing_output_costs_no_other_and_leaves_no_stale_file(
    folder, maps, monkeypatch, owner, step, error, lost
):
    def fail(*_, **__):
        raise error

    earlier = contents(folder)
    monkeypatch.setattr(owner, step, fail)
    with pytest.raises(UserError, match=f"{error.args[-1]}.* The other files are written"):
        write(folder, maps[1])
    now = contents(folder)
    assert now.keys() == EVERY - lost == EVERY - json.loads(now[REPORT])["failed"].keys()
    assert {name for name in now if now[name] == earlier[name]} <= {"objects.json"}  # it is empty


def test_a_map_that_cannot_be_saved_spares_an_earlier_one_and_else_gives_the_rest(
    folder, maps, monkeypatch
):
    def fail(*_):
        raise OSError(27, "File too large")

    earlier = contents(folder)
    monkeypatch.setattr(saving, "save", fail)
    with pytest.raises(UserError, match=r"File too large\. The earlier result is left"):
        write(folder, maps[1])
    assert contents(folder) == earlier
    with pytest.raises(UserError, match=r"map\.osplat"):
        write(folder / "new", maps[1])
    assert contents(folder / "new").keys() == EVERY - {"map.osplat"}


def test_the_peak_memory_is_taken_after_the_export(folder, maps):
    before_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    write(folder, maps[1], peak_memory_mb=1)
    assert json.loads((folder / REPORT).read_text())["peak_memory_mb"] >= before_mb


def test_a_staging_folder_lasts_as_long_as_its_process_and_no_longer(tmp_path):
    script = (
        "import sys; from objectsplat_ros.core.scratch import scratch_folder\n"
        "with scratch_folder('.writing-', sys.argv[1]) as path:\n"
        "    (path / 'mesh.ply').touch(); print(path.name, flush=True); input()"
    )
    (tmp_path / ".writing-powercut").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path],
        cwd=Path(__file__).parents[2],
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        in_use = process.stdout.readline().strip()
        prepare_folder(tmp_path)
        assert [path.name for path in tmp_path.iterdir()] == [in_use]
        process.kill()
        process.wait()
    deadline = time.monotonic() + 60  # only ends a test that hangs
    while list(tmp_path.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
