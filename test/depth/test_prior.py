"""The image prior, its solver, and what they may and may not add to a map."""

import numpy as np
import pytest
import torch
from support import mapping
from support.scenes import look_at

from objectsplat_ros.core import onednn
from objectsplat_ros.core.frames import Frame
from objectsplat_ros.core.planes import room_planes
from objectsplat_ros.core.precision import cpu_has_bfloat16
from objectsplat_ros.core.transfer import CPU
from objectsplat_ros.depth import backbone
from objectsplat_ros.depth.axes import WallAxes
from objectsplat_ros.depth.cues import CUES
from objectsplat_ros.depth.guidance import resampled_inverse
from objectsplat_ros.depth.integration import integrate, terms_of
from objectsplat_ros.depth.prior import CHANNELS, WALL, Shape
from objectsplat_ros.depth.refiner import DepthRefiner
from objectsplat_ros.depth.stereo import load_doubt, load_stereo
from objectsplat_ros.errors import UserError
from objectsplat_ros.hub import load_model
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.settings.reconstruction import StereoSettings
from objectsplat_ros.synthetic.render import Exposure, render
from objectsplat_ros.synthetic.sequence import generate
from objectsplat_ros.synthetic.tours import demo_room
from objectsplat_ros.training.generate import room_of
from objectsplat_ros.training.measure import flawed, run_stereo
from objectsplat_ros.weights import load_weights

MODEL = StereoSettings().prior_model


def test_the_backbone_equals_the_model_that_transformers_runs(monkeypatch):
    from transformers import Dinov2Model

    monkeypatch.setattr(backbone, "model_dtype", lambda _: torch.float32)
    color = 255 * torch.rand(1, 3, 56, 84, generator=torch.Generator().manual_seed(0))
    mean, deviation = torch.tensor([backbone._MEAN, backbone._DEVIATION])[..., None, None]
    with torch.no_grad():
        states = load_model(Dinov2Model, MODEL)(
            (color - mean) / deviation, output_hidden_states=True
        )
    taps = [states.hidden_states[tap][:, 1:] for tap in backbone.TAPS]
    expected = torch.cat([torch.nn.functional.layer_norm(each, (384,)) for each in taps], 2)
    found = backbone.Backbone(MODEL, CPU)(color).flatten(2).mT
    assert (found - expected).abs().max() < 0.01


def test_a_folder_without_the_model_is_named(tmp_path):
    with pytest.raises(UserError, match="objectsplat fetch"):
        backbone.Backbone(str(tmp_path), CPU)


@pytest.mark.parametrize("seed", range(4))
def test_slopes_and_one_value_give_the_image_back(seed):
    rng = torch.Generator().manual_seed(seed)
    height, width = torch.randint(3, 20, (2,), generator=rng).tolist()
    image = torch.randn(1, 1, height, width, generator=rng)
    weights, targets = torch.rand(1, 6, height, width, generator=rng) + 0.1, terms_of(image)
    weights[:, 0], targets[:, 0] = 1e-9, 0
    weights[0, 0, 1, 1], targets[0, 0, 1, 1] = 1, image[0, 0, 1, 1]
    solved, give = integrate(weights, targets)
    assert (solved - image).abs().max() < 1e-3
    assert give[0, 0, 1, 1] < give[0, 0, -1, -1]


@pytest.mark.parametrize("seed", range(4))
def test_the_solver_has_the_gradients_of_finite_differences(seed):
    rng = torch.Generator().manual_seed(seed)
    given = (torch.rand(2, 2, 6, 5, 7, generator=rng) + 0.1).requires_grad_()
    step, probe = 1e-3 * torch.randn(given.shape, generator=rng), torch.randn(5, 7, generator=rng)

    def outcome(both):
        return (integrate(*both)[0] * probe).sum()

    outcome(given).backward()
    with torch.no_grad():
        change = (outcome(given + step) - outcome(given - step)) / 2
    assert float((given.grad * step).sum()) == pytest.approx(float(change), abs=2e-5)


def test_resampling_keeps_a_plane_flat_and_an_edge_sharp():
    ramp = 0.2 + 0.05 * torch.arange(12.0)[:, None].expand(12, 16)
    assert resampled_inverse(ramp, 36, 48)[3:-3].diff(2, 0).abs().max() < 1e-5
    step = torch.where(torch.arange(16) < 7, 1.0, 0.5).expand(12, 16)
    assert set(resampled_inverse(step, 31, 41).mul(1000).round().unique().tolist()) == {500, 1000}


def test_guided_depth_beats_stereo_on_unseen_rooms_and_knows_its_error():
    right, ratios = [], []
    for seed in range(3):
        room = room_of(generate(7_000_000 + seed, 8, samples=1))
        images = flawed(room, np.random.default_rng(seed))
        for keyframe in run_stereo(load_stereo(StereoSettings(planes=64), "", CPU), images):
            if keyframe.unguided:
                true_m = room.depth_m[keyframe.number]
                both = keyframe.as_measured().depth_m, keyframe.depth_m
                errors_m = [np.abs(each.numpy() - true_m) for each in both]
                right.append([np.mean(each < 0.05) for each in errors_m])
                ratios.append(np.median(errors_m[1] / keyframe.sigma_m.numpy()))
    by_stereo, guided = np.mean(right, 0)
    assert guided > by_stereo + 0.05
    assert 0.3 < np.median(ratios) < 1.5


@pytest.fixture(scope="module")
def turn_then_drive():
    """Frames of a camera that turns half round on the spot and then travels, and true depth."""
    tour = demo_room()
    route = tour.world_from_camera[:12]
    eye, ahead = route[0, :3, 3], route[0, :3, 2]
    yaws = np.arctan2(ahead[1], ahead[0]) + np.radians(np.arange(180, 0, -20))
    poses = [*(look_at(eye, eye + np.array([np.cos(a), np.sin(a), -0.7])) for a in yaws), *route]
    exposure, frames, depths_m = Exposure(np.random.default_rng(0)), [], []
    for number, view in enumerate(render(tour.scene, tour.camera, np.array(poses), 1)):
        given = tour.camera, exposure.develop(view[0]), poses[number], np.eye(4)
        frames.append(Frame(number * mapping.STEP_NS, "map", *given))
        depths_m.append(view[1])
    return frames, depths_m


def test_turning_on_the_spot_alone_gives_no_surface(turn_then_drive):
    assert not mapping.mapped(turn_then_drive[0][:9], profile="quality").map.has_surface


@pytest.mark.parametrize("every", [1, 3])
def test_a_turn_is_completed_once_there_is_scale_and_frees_nothing(
    turn_then_drive, every, tmp_path, monkeypatch
):
    monkeypatch.setattr(WallAxes, "directions", lambda *_: np.empty((0, 3)))  # stereo's alone
    frames, depths_m = turn_then_drive
    guided, plain = (mapping.mapped(frames, stereo__prior_every=each) for each in (every, 0))
    guided.save(tmp_path / "map.osplat")
    guided = Mapper.load(tmp_path / "map.osplat", guided.settings)
    first = next(each for each in guided.map.keyframes if each.depth_m.any())
    assert not first.as_measured().depth_m.any()
    assert np.median(np.abs(first.depth_m.numpy() / depths_m[first.number] - 1)) < 0.1
    pose = frames[first.number].map_from_camera

    def in_first_view(mapper):
        cloud = mapping.whole(mapper).cloud
        return cloud[frames[0].camera.project((cloud["position"] - pose[:3, 3]) @ pose[:3, :3])[2]]

    seen = in_first_view(guided)
    assert len(seen) > 500 + len(in_first_view(plain)) and seen["completed"].mean() > 0.9
    points = np.random.default_rng(0).uniform(-4, 4, (50_000, 3))
    by_stereo = Layers(guided.settings.map, CPU)
    for keyframe in guided.map.keyframes:
        by_stereo.integrate(keyframe.as_measured())
    free = [each.free.at(points) for each in (guided.map.layers, by_stereo, plain.map.layers)]
    assert free[0].any() and (free[0] != free[1]).sum() < 0.02 * free[0].sum()  # pages round depth
    assert every > 1 or np.array_equal(free[0], free[2])


def test_between_guided_keyframes_the_others_only_free_space(turn_then_drive, tmp_path):
    mapper = mapping.mapped(turn_then_drive[0][9:], stereo__prior_every=3)
    mapper.save(tmp_path / "map.osplat")
    keyframes = list(Mapper.load(tmp_path / "map.osplat", mapper.settings).map.keyframes)
    assert [each.number for each in keyframes if each.shapes] == [0, 3, 6, 9, 11]
    assert all(each.shapes == bool(each.unguided) for each in keyframes)
    layers = Layers(mapper.settings.map, CPU)
    for keyframe in keyframes:
        if not keyframe.shapes:
            layers.integrate(keyframe)
    assert layers.tsdf.is_empty() and not layers.free.is_empty()


def walls(headings_deg):
    """A shape with a wall in each column, whose normal is level in the camera's frame."""
    headings, values = torch.tensor(headings_deg).deg2rad(), torch.zeros(1, CHANNELS, 4, 1)
    values = values.repeat(1, 1, 1, len(headings))
    values[0, 0], values[0, 1], values[0, 8 + WALL] = headings.cos(), headings.sin(), 20
    return Shape(values)


def headings_of(shape):
    return torch.atan2(shape.normal[0, 1, 0], shape.normal[0, 0, 0]).rad2deg().numpy()


@pytest.mark.parametrize("yaw_deg", [0, 25, -70])
def test_walls_near_the_axes_of_a_room_are_squared_and_a_slanted_one_is_not(yaw_deg):
    pose = mapping.motion(yaw=np.radians(yaw_deg))
    squared = WallAxes().squared(walls([7.0, 83.0, -96.0, 6.0] * 4 + [45.0]), pose)
    assert headings_of(squared) == pytest.approx([0, 90, -90, 0] * 4 + [45], abs=1)


def test_a_round_room_is_not_squared():
    round_room = np.arange(-170.0, 180, 10).astype(np.float32)
    axes = WallAxes()
    assert headings_of(axes.squared(walls(round_room), np.eye(4))) == pytest.approx(
        round_room, abs=0.01
    )
    assert not len(axes.directions(np.eye(4)))


@pytest.mark.parametrize("seed", range(4))
def test_the_axes_turn_a_wall_that_one_edge_places_and_add_none_without_points(seed):
    rng, up, axes = np.random.default_rng(seed), np.array([0.0, -1, 0]), WallAxes()
    axes.squared(walls([0.0, 90.0]), np.eye(4))
    directions = axes.directions(look_at((0, 0, 0), (1, 0, 0)))
    # A strip of the wall 1 m to the right, too short to tell its heading.
    points = np.column_stack([np.ones(300), rng.uniform(-1, 1, 300), rng.uniform(2.9, 3.1, 300)])
    rays, inverse = points / points[:, 2:], rng.normal(1, 0.005, 300) / points[:, 2]
    planes = room_planes(rays, inverse, 0.015 * inverse, up, directions)
    assert np.abs(planes - (1, 0, 0)).max(1).min() < 0.003
    assert not len(room_planes(rays[:5], inverse[:5], inverse[:5], up, directions))


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_packed_convolutions_give_what_the_trained_ones_do(dtype, error, monkeypatch):
    if dtype == torch.bfloat16 and not cpu_has_bfloat16():
        pytest.skip("this CPU has no bfloat16")
    monkeypatch.setattr(onednn, "model_dtype", lambda _: dtype)
    cues = torch.randn(1, 24, 40, CUES, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        packed, plain = load_doubt("", CPU)(cues), load_weights(DepthRefiner(), "doubt")(cues)
    assert (torch.stack(packed) - torch.stack(plain)).abs().max() < error
