import zipfile

import numpy as np
import pytest

from objectsplat_ros.core import rigid
from objectsplat_ros.errors import UserError
from objectsplat_ros.synthetic import flaws, models
from objectsplat_ros.synthetic.caster import cast
from objectsplat_ros.synthetic.motion import MOTIONS, trajectory
from objectsplat_ros.synthetic.sequence import generate, random_scene


@pytest.fixture(scope="module")
def walk():
    return generate(7, 3, (96, 72), samples=2, motion="handheld")


def steps(poses):
    metres, radians = np.transpose(list(map(rigid.separation, poses, poses[1:])))
    return metres, np.degrees(radians)


def test_views_agree_in_depth_ids_and_colour(walk):
    second_from_first = rigid.invert(walk.world_from_camera[1]) @ walk.world_from_camera[0]
    points = (walk.camera.rays() * walk.depth_m[0, ..., None]).reshape(-1, 3)
    points = rigid.apply(second_from_first, points)
    rows, columns, seen = walk.camera.project(points)
    there = (1, rows[seen], columns[seen])
    assert seen.mean() > 0.5
    assert np.median(np.abs(walk.depth_m[there] / points[seen, 2] - 1)) < 0.01
    assert np.mean(walk.ids[there] == walk.ids[0].ravel()[seen]) > 0.9
    first = walk.color[0].reshape(-1, 3)[seen].astype(int)
    assert np.median(np.abs(walk.color[there] - first)) <= 3 < first.std() / 5


def test_the_floor_is_level_and_below_the_camera(walk):
    pose, floor = walk.world_from_camera[0], np.array(walk.kinds)[walk.ids[0]] == "floor"
    heights = rigid.apply(pose, (walk.camera.rays() * walk.depth_m[0, ..., None])[floor])[:, 2]
    assert np.ptp(heights) < 1e-3 and 1 < pose[2, 3] - heights[0] < 1.85


def test_a_seed_repeats(walk):
    again = generate(7, 3, (96, 72), samples=2, motion="handheld")
    assert np.array_equal(again.color, walk.color)
    assert np.array_equal(again.world_from_camera, walk.world_from_camera)


@pytest.mark.parametrize("seed", range(8))
def test_cameras_move_by_keyframes_in_a_closed_room_and_touch_nothing(seed):
    rng = np.random.default_rng(seed)
    scene, around = random_scene(rng), rng.normal(size=(60, 3))
    around /= np.linalg.norm(around, axis=1, keepdims=True)
    for motion in MOTIONS:
        poses = trajectory(rng, scene, motion, 40)
        metres, degrees = steps(poses)
        assert metres.max() < 0.251 and degrees.max() < 15
        assert np.mean((metres > 0.06) | (degrees > 6)) > 0.6
        assert cast(scene.tree, poses[:, None, :3, 3], around).distance.min() > 0.1


def test_wheels_turn_on_the_spot_and_never_slide_sideways():
    scene = random_scene(np.random.default_rng(0))
    routes = [trajectory(np.random.default_rng(k), scene, "wheeled", 400, 10) for k in range(4)]
    assert any(((metres < 1e-6) & (degrees > 0.5)).any() for metres, degrees in map(steps, routes))
    for poses in routes:
        sideways_m = (np.diff(poses[:, :3, 3], axis=0) * poses[1:, :3, 0]).sum(axis=1)
        assert np.abs(sideways_m).max() < 0.003


def test_flaws_range_from_none_to_strong(walk):
    poses, clean = walk.world_from_camera, walk.color
    flawed = [flaws.degrade(clean, poses, np.random.default_rng(k)) for k in range(40)]
    errors = [np.abs(images.astype(int) - clean).mean() for images in flawed]
    assert min(errors) == 0 and 8 < max(errors) < 50


def test_a_third_of_the_poses_are_exact_and_most_others_slightly_wrong(walk):
    true = walk.world_from_camera
    wrong = [flaws.perturb(true, np.random.default_rng(k))[0] for k in range(300)]
    metres, radians = np.transpose([rigid.separation(pose, true[0]) for pose in wrong])
    assert 0.25 < np.mean(metres == 0) < 0.42
    assert 0.002 < np.median(metres[metres > 0]) < 0.008
    assert 0.1 < np.degrees(np.median(radians[metres > 0])) < 0.3


def test_a_catalogue_model_is_stood_upright_and_decimated(tmp_path):
    side = np.linspace(0, 1, 80)
    lines = [f"v {x} {0.5 * y} {-y}" for y in side for x in side] + ["usemtl top"]
    corners = [1 + 80 * row + column for row in range(79) for column in range(79)]
    lines += [f"f {k}/1 {k + 1}/1 {k + 81}/1 {k + 80}/1" for k in corners]
    entry = {"name": "Ramp", "category": "Office", "model": "/ramp.obj"}
    entry |= {"width": 60, "depth": 100, "height": 50}
    with zipfile.ZipFile(tmp_path / "in.sh3f", "w") as archive:
        archive.writestr("ramp.obj", "\n".join(lines))
        listing = "".join(f"{key}#1={value}\r\n" for key, value in entry.items())
        archive.writestr("PluginFurnitureCatalog.properties", listing)

    models.convert(tmp_path / "out.npz", tmp_path / "in.sh3f")

    (ramp,) = models.load(tmp_path / "out.npz")
    assert ramp.name == "ramp" and 1000 < len(ramp.faces) <= models.MOST_FACES
    assert np.ptp(ramp.vertices, axis=0) == pytest.approx([0.6, 1, 0.5], abs=0.03)
    assert np.allclose(ramp.vertices[:, 2], 0.25 + 0.5 * ramp.vertices[:, 1], atol=1e-3)
    assert "ramp" in random_scene(np.random.default_rng(2), tmp_path / "out.npz").names


def test_a_missing_catalogue_names_its_package(tmp_path):
    with pytest.raises(UserError, match="sweethome3d-furniture"):
        models.convert(tmp_path / "out.npz", tmp_path / "missing.sh3f")
