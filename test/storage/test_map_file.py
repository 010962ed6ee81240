"""Saving and resuming, and everything that can go wrong with the file."""

import fcntl
import resource
import signal
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import mapping
from support.mapping import SCENE, feed, frames, id_of, mapped, slide, whole

from objectsplat_ros.core import rigid
from objectsplat_ros.errors import UserError
from objectsplat_ros.map.file import read_map
from objectsplat_ros.mapper import Mapper

SETTINGS = mapping.settings()
FIXTURE = Path(__file__).parent / "version_1.osplat"


@pytest.fixture(scope="module")
def mapper():
    return mapped(frames(slide(6), first=100), SCENE)


@pytest.fixture
def saved(mapper, tmp_path):
    mapper.save(tmp_path / "map.osplat")
    return tmp_path / "map.osplat"


def test_a_loaded_map_is_the_saved_one_at_the_files_voxel_size(mapper, saved):
    loaded = Mapper.load(saved, mapping.settings("quality", map__voxel_m=0.1))
    assert (loaded.settings.map.voxel_m, loaded.settings.map.mesh_detail) == (0.04, 1)
    first, expected = loaded.map.snapshot(), mapper.map.snapshot()
    assert (first.map_frame, first.stamp_ns) == (expected.map_frame, expected.stamp_ns)
    assert first.chunks.keys() == expected.chunks.keys()
    assert [found.id for found in first.objects] == [found.id for found in expected.objects]
    assert np.array_equal(loaded.map.anchors(), mapper.map.anchors())
    assert np.array_equal(whole(loaded).mesh.vertices, whole(mapper).mesh.vertices)
    assert np.array_equal(loaded.map.grid().cells, mapper.map.grid().cells)


def test_mapping_resumes_with_the_same_ids_after_odometry_and_the_clock_restart(mapper, saved):
    restart = mapping.motion(3, -2, yaw=2)
    later = [mapping.misplaced(f, restart, rigid.invert(restart)) for f in frames(slide(6, -0.6))]
    loaded = feed(Mapper.load(saved, SETTINGS), later, SCENE)
    assert [id_of(loaded, box) for box in SCENE.boxes] == [id_of(mapper, b) for b in SCENE.boxes]
    assert mapping.on_surface(whole(loaded).mesh.vertices) > 0.98
    assert loaded.stats()["keyframes"] == 12


def test_keyframes_that_had_no_surfels_yet_get_them_after_loading(tmp_path):
    early = Mapper(SETTINGS)
    early.add_frame(frames(slide(1))[0])
    early.save(tmp_path / "map.osplat")
    loaded = feed(Mapper.load(tmp_path / "map.osplat", SETTINGS), [])
    assert len(loaded.map.anchors()) == len(feed(early, []).map.anchors()) > 0


def test_frames_in_another_map_frame_are_refused_with_both_names(mapper, saved):
    loaded = Mapper.load(saved, SETTINGS)
    with pytest.raises(UserError, match=r"'map'.*'world'"):
        loaded.add_frame(replace(frames(slide(1))[0], map_frame="world"))
    assert np.array_equal(feed(loaded, []).map.anchors(), mapper.map.anchors())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "not an objectsplat map"),
        (lambda data: b"ply\nformat ascii 1.0\n", "not an objectsplat map"),
        (lambda data: data[:8] + struct.pack("<I", 99) + data[12:], "version 99"),
        (lambda data: data[:12], "cut off"),
        (lambda data: data[: len(data) // 2], "cut off"),
        (lambda data: data[:-1], "cut off"),
        (lambda data: data[:16] + b"\xff" * 4 + data[20:], "impossible size"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "checksum"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_with_the_cause(saved, spoil, message):
    saved.write_bytes(spoil(saved.read_bytes()))
    with pytest.raises(UserError, match=message):
        Mapper.load(saved, SETTINGS)


def test_any_changed_byte_is_noticed(tmp_path):
    rng, good = np.random.default_rng(0), FIXTURE.read_bytes()
    for index in [*range(30), *range(-30, 0, 3), *rng.integers(len(good), size=10)]:
        data = bytearray(good)
        data[index] ^= 1 << rng.integers(8)
        (tmp_path / "map.osplat").write_bytes(data)
        with pytest.raises(UserError):
            Mapper.load(tmp_path / "map.osplat", SETTINGS)


@pytest.mark.parametrize(
    ("layer", "name", "spoil"),
    [
        ("tsdf", "blocks", lambda blocks: blocks[:0]),
        ("free", "scores", lambda scores: scores[1:]),
        ("hits", "hits", lambda hits: hits["index"]),
        ("anchors", "anchors", lambda anchors: np.zeros(1, "f4")),
    ],
)
def test_a_malformed_page_with_a_right_checksum_is_refused(saved, layer, name, spoil):
    spoiled = Mapper.load(saved, SETTINGS)
    pages = spoiled.map.layers.memory.pages
    page = pages.get(key := pages.keys(layer)[0])
    pages.put(key, page | {name: spoil(page[name])})
    spoiled.save(saved)
    with pytest.raises(UserError, match="malformed"):
        Mapper.load(saved, SETTINGS)


def test_a_missing_file_and_a_folder_are_named(mapper, tmp_path):
    with pytest.raises(UserError, match=r"absent\.osplat: No such file"):
        Mapper.load(tmp_path / "absent.osplat", SETTINGS)
    with pytest.raises(UserError, match="Is a directory"):
        mapper.save(tmp_path)


def test_a_write_that_runs_out_of_space_leaves_the_earlier_file(mapper, saved):
    earlier, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) // 2, limits[1]))
    try:
        with pytest.raises(UserError, match="File too large"):
            mapper.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == earlier and list(saved.parent.iterdir()) == [saved]


def test_a_kill_during_a_save_leaves_the_earlier_file(mapper, saved):
    earlier = saved.read_bytes()
    script = """
import os, signal, sys
from objectsplat_ros.map.file import write_map
class Dying:
    def packed(self):
        yield ("layer", 0, 0, 0), bytes(10**7)
        os.kill(os.getpid(), signal.SIGKILL)
write_map(sys.argv[1], {}, Dying())
"""
    ended = subprocess.run([sys.executable, "-c", script, saved], cwd=Path(__file__).parents[2])
    assert ended.returncode == -signal.SIGKILL
    assert saved.read_bytes() == earlier and len(list(saved.parent.iterdir())) == 2
    mapper.save(saved)
    assert saved.read_bytes() == earlier and list(saved.parent.iterdir()) == [saved]


def test_two_savers_do_not_mix_their_bytes(mapper, saved):
    with open(f"{saved}.partial", "wb") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        with pytest.raises(UserError, match="Another process"):
            mapper.save(saved)


def test_a_version_1_file_still_loads_and_resumes():
    loaded = Mapper.load(FIXTURE, SETTINGS)
    assert loaded.settings.map.voxel_m == 0.1
    ids = [id_of(loaded, box) for box in SCENE.boxes]
    assert len({0, *ids}) == 3
    assert list(loaded.map.layers.edits.recolored) == ids[:1]
    assert mapping.on_surface(whole(loaded).cloud["position"], within_m=0.1) > 0.95
    assert mapping.on_surface(whole(loaded).mesh.vertices, within_m=0.1) > 0.9
    assert (loaded.map.grid().cells == 0).any()
    feed(loaded, frames(slide(3)), SCENE).finish()
    assert [id_of(loaded, box) for box in SCENE.boxes] == ids


def test_a_version_1_file_from_stereo_keeps_its_surface_and_gains_ground(tmp_path):
    """Release 1 saved it: eight views without depth, sliding past the boxes, in 8 cm voxels."""
    loaded = Mapper.load(FIXTURE.with_stem("version_1_stereo"), SETTINGS)
    assert len(loaded.map.anchors()) == 1918 and len(loaded.map.keyframes.entries) == 8
    grid = loaded.map.grid()
    assert mapping.cell_at(grid, 0.3, 0) == 0 and abs(grid.origin[2]) < 0.04
    assert 0 not in (mapping.cell_at(grid, 1.1, -0.45), mapping.cell_at(grid, 1.1, 0.55))
    loaded.save(tmp_path / "map.osplat")
    assert np.array_equal(
        Mapper.load(tmp_path / "map.osplat", SETTINGS).map.grid().cells, grid.cells
    )


def contents_of(page):
    """Without the guessed share, which has to be zero where a page has one."""
    if "blocks" in page:
        assert not page["blocks"][..., 6:].any()
        page = page | {"blocks": page["blocks"][..., :6]}
    return {name: array.tobytes() for name, array in page.items()}


def test_a_version_2_file_opens_whole_and_resumes(tmp_path):
    old = FIXTURE.with_stem("version_2")
    loaded = Mapper.load(old, mapping.settings(input__check_up=False))
    loaded.save(tmp_path / "map.osplat")
    with read_map(old) as (version, state, pages), read_map(tmp_path / "map.osplat") as new:
        before, after = (
            {key: contents_of(page) for key, page, _ in each} for each in (pages, new[2])
        )
    renamed = {(key[0].replace("evidence", "tsdf"), *key[1:]): data for key, data in before.items()}
    assert version == 2 and {key[0] for key in after} >= {"tsdf", "free", "hits", "anchors"}
    assert after == {key: data for key, data in renamed.items() if key[0] != "surface"}
    for name, array in state.items():
        assert new[1][name.replace("doubt.", "fault.")].tobytes() == array.tobytes(), name

    ids = [id_of(loaded, box) for box in SCENE.boxes]
    assert len({0, *ids}) == 3 and list(loaded.map.layers.edits.recolored) == ids[:1]
    assert mapping.on_surface(whole(loaded).cloud["position"], within_m=0.1) > 0.95
    assert mapping.on_surface(whole(loaded).mesh.vertices, within_m=0.1) > 0.9
    assert (loaded.map.grid().cells == 0).any()
    assert "z points down" in Mapper.load(old, SETTINGS).map.why_no_grid
    feed(loaded, frames(slide(3)), SCENE).finish()
    assert [id_of(loaded, box) for box in SCENE.boxes] == ids


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_earlier_file_gains_views_and_pictures_and_keeps_them(version, tmp_path):
    old = Mapper.load(FIXTURE.with_stem(f"version_{version}"), SETTINGS)
    old.save(tmp_path / "map.osplat")
    for loaded in (old, Mapper.load(tmp_path / "map.osplat", SETTINGS)):
        listed, ids = (
            {o.id: o for o in loaded.map.objects()},
            [id_of(loaded, b) for b in SCENE.boxes],
        )
        assert [(listed[i].views, listed[i].last_seen_ns) for i in ids] == [(3, 4 * 10**8)] * 2
        assert all(loaded.map.pictures(ids)) and list(loaded.map.layers.edits.recolored) == ids[:1]
