"""`objectsplat convert`: TUM sequences and COLMAP models become bags of the same scene."""

import struct

import cv2
import numpy as np
import pytest
from support import recordings as rec
from support import scenes
from support.recordings import CAMERA, Replayed

from objectsplat_ros.cli import main
from objectsplat_ros.core import rigid

TIMES_S = np.arange(4) * 0.4
INTRINSICS = ["--intrinsics", *map(str, (CAMERA.fx, CAMERA.fy, CAMERA.cx, CAMERA.cy))]
COLMAP_PINHOLE = [CAMERA.fx, CAMERA.fy, CAMERA.cx + 0.5, CAMERA.cy + 0.5]


def convert(source, *flags):
    return main(["convert", str(source), "--out", str(source.parent / "bag"), *flags])


def render(time_s):
    return scenes.render(rec.SCENE, CAMERA, rec.map_from_camera(time_s))


def write_tum(folder, separator=" ", newline="\n", encoding="utf-8"):
    tables = {"rgb": [], "depth": [], "groundtruth": []}
    folder.mkdir()
    for at, time_s in enumerate(TIMES_S):
        color, depth_m, _ = render(time_s)
        for name, pixels in (("rgb", color[..., ::-1]), ("depth", np.uint16(depth_m * 5000))):
            cv2.imwrite(str(folder / f"{name} {at}.png"), pixels)
            tables[name].append([f"{1305031102 + time_s:.6f}", f"{name} {at}.png"])
    for time_s in rec.pose_times(TIMES_S[-1]):
        pose = rec.map_from_camera(time_s)
        numbers = [1305031102 + time_s, *pose[:3, 3], *rigid.quaternion_xyzw(pose)]
        tables["groundtruth"].append([f"{number:.6f}" for number in numbers])
    for name, rows in tables.items():
        lines = [f"# {name}", "", *(separator.join(row) for row in rows)]
        (folder / f"{name}.txt").write_bytes(newline.join(lines).encode(encoding))
    return folder


@pytest.mark.parametrize("style", [(), ("\t", "\r\n", "utf-8-sig"), (", ",)])
def test_a_tum_sequence_gives_its_surface_and_pictures(tmp_path, style):
    assert convert(write_tum(tmp_path / "desk", *style), *INTRINSICS) == 0
    frames = Replayed(tmp_path / "bag").frames
    assert [frame.stamp_ns - 1305031102 * 10**9 for frame in frames] == [0, 4e8, 8e8, 12e8]
    assert rec.surface_error_m(frames) < 1e-3
    assert np.array_equal(frames[1].color, render(0.4)[0])


def test_the_benchmarks_cameras_are_known_by_the_folders_name(tmp_path, capsys):
    assert convert(write_tum(tmp_path / "desk")) == 1
    assert "--intrinsics" in capsys.readouterr().err
    assert convert(write_tum(tmp_path / "rgbd_dataset_freiburg3_desk")) == 0
    assert Replayed(tmp_path / "bag").frames[0].camera.fx == pytest.approx(53.54)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("groundtruth.txt", b"# poses\n1305031102,5 0,1 0 0 0 0 0 1", "line 2"),
        ("groundtruth.txt", b"1305031102 0 0 0 0 0 0 0", "unit quaternion"),
        ("groundtruth.txt", b"1 0 0 0 0 0 0 1", "do not overlap"),
        ("rgb.txt", "1 a.png".encode("utf-16"), "UTF-8"),
        ("depth.txt", b"1305031102 absent.png", "absent.png"),
        ("rgb 2.png", b"\x89PNG", "rgb 2.png"),
    ],
)
def test_a_faulty_sequence_is_refused_and_leaves_no_bag(tmp_path, capsys, name, content, cause):
    (write_tum(tmp_path / "desk") / name).write_bytes(content)
    assert convert(tmp_path / "desk", *INTRINSICS) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "bag").exists()


def test_an_existing_folder_is_never_overwritten(tmp_path):
    (tmp_path / "bag").mkdir()
    (tmp_path / "bag/notes.txt").write_text("mine")
    assert convert(write_tum(tmp_path / "desk"), *INTRINSICS) == 1
    assert (tmp_path / "bag/notes.txt").read_text() == "mine"


def write_colmap(folder, binary, model_from_map=None, scale=1.0, model=(1, "PINHOLE")):
    (folder / "sparse/0").mkdir(parents=True)
    (folder / "images").mkdir()
    cameras = [f"# cameras\n7 {model[1]} 64 48 {' '.join(map(str, COLMAP_PINHOLE))}\n".encode()]
    images = [b"# images\n"]
    if binary:
        cameras = [struct.pack("<QIiQQ4d", 1, 7, model[0], 64, 48, *COLMAP_PINHOLE)]
        images = [struct.pack("<Q", len(TIMES_S))]
    for at in (2, 0, 3, 1):
        name = f"view {at + 8}.png"
        cv2.imwrite(str(folder / "images" / name), render(TIMES_S[at])[0][..., ::-1])
        pose = rec.map_from_camera(TIMES_S[at])
        pose = rigid.invert(pose if model_from_map is None else model_from_map @ pose)
        numbers = [*np.roll(rigid.quaternion_xyzw(pose), 1), *pose[:3, 3] / scale]
        if binary:
            images += [struct.pack("<I7dI", at, *numbers, 7), name.encode(), b"\0"]
            images += [struct.pack("<Q", at), bytes(24 * at)]
        else:
            keypoints = " ".join(["1.5 2.5 -1"] * at * 2)
            images += [f"{at} {' '.join(map(str, numbers))} 7 {name}\n{keypoints}\n".encode()]
    for name, parts in (("cameras", cameras), ("images", images)):
        (folder / f"sparse/0/{name}.{'bin' if binary else 'txt'}").write_bytes(b"".join(parts))
    return folder


@pytest.mark.parametrize("binary", [False, True])
def test_a_colmap_model_gives_its_cameras_in_the_order_of_their_names(tmp_path, binary):
    assert convert(write_colmap(tmp_path / "work", binary, scale=2.5), "--scale", "2.5") == 0
    frames = Replayed(tmp_path / "bag").frames
    assert [frame.camera for frame in frames] == [CAMERA] * 4
    for frame, time_s in zip(frames, TIMES_S, strict=True):
        assert np.allclose(frame.map_from_camera, rec.map_from_camera(time_s))
        assert np.array_equal(frame.color, render(time_s)[0])


def test_a_tilted_model_is_levelled_and_says_so(tmp_path, capsys):
    tilt = rigid.from_parts([0, 0, 0], [0.6, 0.2, 0.1, 0.7])
    assert convert(write_colmap(tmp_path / "work", True, tilt) / "sparse/0") == 0
    assert "turned by" in capsys.readouterr().out
    up = Replayed(tmp_path / "work/sparse/bag").frames[0].map_from_camera[2, :3]
    assert up @ rec.map_from_camera(0)[2, :3] > np.cos(np.radians(2))


@pytest.mark.parametrize("binary", [False, True])
def test_unsupported_and_cut_off_models_are_refused(tmp_path, capsys, binary):
    assert convert(write_colmap(tmp_path / "fov", binary, model=(7, "FOV"))) == 1
    assert "image_undistorter" in capsys.readouterr().err
    (images,) = write_colmap(tmp_path / "cut", binary).glob("sparse/0/images.*")
    images.write_bytes(images.read_bytes()[:50])
    assert convert(tmp_path / "cut") == 1
    assert images.name in capsys.readouterr().err
