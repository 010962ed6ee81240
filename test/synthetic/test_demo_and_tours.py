import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from objectsplat_ros import cli
from objectsplat_ros.core import rigid
from objectsplat_ros.recordings.bags import Bag
from objectsplat_ros.recordings.replay import Replay
from objectsplat_ros.results.folder import join_chunks
from objectsplat_ros.results.ply_reader import read_ply
from objectsplat_ros.settings.load import load_settings
from objectsplat_ros.synthetic import tours
from objectsplat_ros.synthetic.caster import cast
from objectsplat_ros.synthetic.overview import overview
from objectsplat_ros.synthetic.recording import write_bag

SMALL = tours.CAMERA.resized(64, 48)


def is_unobstructed(tour):
    eyes = tour.world_from_camera[:, :3, 3]
    return cast(tour.scene.tree, eyes[:-1], np.diff(eyes, axis=0)).distance.min() > 1


def length_m(tour):
    return np.linalg.norm(np.diff(tour.world_from_camera[:, :3, 3], axis=0), axis=1).sum()


def test_the_demo_room_is_furnished_and_its_route_is_clear():
    tour = tours.demo_room()
    assert {"sofa", "armchair", "table", "shelves", "plant", "window"} <= set(tour.scene.names)
    assert is_unobstructed(tour)


def test_the_building_is_ten_demos_long_and_returns_to_its_start():
    tour, again = tours.building_loop(), tours.REVISITED_KEYFRAMES
    poses = tour.world_from_camera
    assert length_m(tour) > 10 * length_m(tours.demo_room())
    assert len(poses) > 10 * tours.DEMO_KEYFRAMES
    assert np.array_equal(poses[-again:], poses[:again])
    metres, radians = np.max(list(map(rigid.separation, poses, poses[1:])), axis=0)
    assert metres < 0.17 and np.degrees(radians) < 13
    assert is_unobstructed(tour)


def test_a_drifting_bag_jumps_back_to_the_true_pose(tmp_path):
    tour = tours.building_loop(rooms=(2, 2), camera=tours.CAMERA.resized(16, 12))
    write_bag(tmp_path / "bag", tour, drift_m=0.3, drift_deg=2)

    with Bag(tmp_path / "bag") as bag:
        frames = [job.decode() for job in Replay(bag, load_settings(), lambda *_: True).jobs()]

    pairs = zip(frames, tour.world_from_camera, strict=True)
    errors = np.array([rigid.separation(frame.map_from_camera, true)[0] for frame, true in pairs])
    closed = tours.REVISITED_KEYFRAMES // 2
    assert errors[0] < 1e-6 and errors[-closed:].max() < 1e-6
    assert errors[-closed - 1] == pytest.approx(0.3, abs=0.04)
    assert np.allclose(frames[0].depth_m, next(tour.views())[1], atol=1e-3)


def test_the_demo_maps_its_room_and_draws_it(tmp_path, monkeypatch):
    tour = tours.demo_room(SMALL)
    tour = replace(tour, world_from_camera=tour.world_from_camera[::5])
    monkeypatch.setattr(tours, "demo_room", lambda: tour)
    cheap = ["objects.enabled=false", "map.keyframe_pixels=3072", "map.voxel_m=0.08"]
    command = ["demo", "--out", str(tmp_path), "--depth", "--profile", "realtime"]
    command += [f"--set={setting}" for setting in cheap]

    assert cli.main(command) == 0

    assert json.loads((tmp_path / "report.json").read_text())["frames"]["keyframes"] == 8
    vertices = read_ply(tmp_path / "mesh.ply")[0]
    assert [np.ptp(vertices[axis]) for axis in "xy"] == pytest.approx([5.1, 4.3], abs=0.4)
    picture = np.array(Image.open(tmp_path / "demo.png"))
    assert (picture[:, picture.shape[1] // 4 :] < 250).any(axis=2).mean() > 0.2

    monkeypatch.delattr(tours, "demo_room")
    assert cli.main(command) == 0, "a second run maps the bag that is there"


@pytest.mark.parametrize("name", ["map.osplat", "demo.png"])
def test_the_demo_overwrites_nothing_but_its_own_result(tmp_path, capsys, name):
    (tmp_path / name).write_text("precious")
    assert cli.main(["demo", "--out", str(tmp_path)]) == 1
    assert name in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_an_empty_mesh_is_drawn_as_blank_panels():
    picture = overview([np.zeros((48, 64, 3), np.uint8)], join_chunks([]).mesh, "RGB")
    assert (picture[50:, picture.shape[1] // 4 :] == 255).all() and (picture[50:] == 0).any()
