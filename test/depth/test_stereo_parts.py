"""Depth from stereo, on a box room with exact geometry."""

import numpy as np
import pytest
import torch
from support import mapping, scenes

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.resample import make_keyframe
from objectsplat_ros.depth.cues import bridged
from objectsplat_ros.depth.matching import grey_of
from objectsplat_ros.depth.refiner import DepthRefiner
from objectsplat_ros.depth.stereo import Stereo
from objectsplat_ros.depth.sweep import sweep_costs, with_neighbours
from objectsplat_ros.depth.sweep_torch import sweep_costs_on
from objectsplat_ros.settings.tree import Settings
from objectsplat_ros.synthetic.sequence import generate
from objectsplat_ros.training.measure import flawed, run_stereo, true_keyframes
from objectsplat_ros.training.rooms import Room
from objectsplat_ros.weights import load_weights

CAMERA = Pinhole(256, 192, 200.0, 204.0, 124.0, 97.0)
POSES = np.array(mapping.slide(10, x=-0.6))
SETTINGS = Settings()


def keyframes():
    frames = mapping.frames(POSES, depth=False, camera=CAMERA)
    return [make_keyframe(f, k, f.map_from_camera, SETTINGS.map) for k, f in enumerate(frames)]


@pytest.mark.parametrize("seed", range(3))
def test_the_sweep_in_tensors_equals_the_compiled_one(seed):
    rng, greys = np.random.default_rng(seed), np.stack([grey_of(k) for k in keyframes()[:4]])
    spread = np.array([[0.1, 0.1, 40], [0.1, 0.1, 40], [1e-3, 1e-3, 0.1]])
    warps = (np.eye(3) + spread * rng.normal(size=(20, 3, 3, 3))).astype(np.float32)
    trust, surfaces = rng.random((2, 3, CAMERA.height // 2, CAMERA.width // 2), np.float32)
    surfaces = 20 * surfaces * (surfaces > 0.2)
    packed = np.stack([with_neighbours(grey) for grey in greys[1:]])
    expected = sweep_costs(greys[0], packed, warps, trust, 0.05, surfaces)
    arrays = greys[0], greys[1:], warps, trust, surfaces
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    found = sweep_costs_on(device, *arrays, noise=0.05).numpy(force=True)
    assert np.quantile(np.abs(found - expected), 0.999) < 0.01
    # A tensor left on the CPU would fail here as it would beside a GPU's.
    assert sweep_costs_on(torch.device("meta"), *arrays, noise=0.05).shape == expected.shape


def test_depth_comes_after_a_fixed_delay_and_is_best_where_it_is_surest():
    stereo, measured = Stereo(SETTINGS.stereo, load_weights(DepthRefiner(), "doubt")), []
    for count, keyframe in enumerate(keyframes(), 1):
        measured += stereo.add(keyframe)
        assert len(measured) == max(0, count - SETTINGS.stereo.delay)
    last = measured[-1]
    error_m = np.abs(last.depth_m - scenes.render(mapping.SCENE, CAMERA, POSES[last.number])[1])
    sure = last.sigma_m < np.median(last.sigma_m)
    assert np.mean(error_m[sure] < 0.05) > 0.95
    assert error_m[sure].mean() < error_m[~sure].mean() / 2


def gain_by_doubt(given, true_m):
    """How much more of the depth is right to 5 cm with the network than without it."""

    def unchanged(cues):
        return (torch.zeros(cues.shape[:3])[:, None],) * 2

    def share_right(doubt):
        measured = run_stereo(Stereo(SETTINGS.stereo, doubt), given)
        return np.mean(np.abs(np.array([each.depth_m for each in measured]) - true_m) < 0.05)

    return share_right(load_weights(DepthRefiner(), "doubt")) - share_right(unchanged)


def test_doubt_mends_the_depth_of_unseen_rooms_on_average():
    gains = []
    for seed in range(4):
        made = generate(7_000_000 + seed, 8, samples=1)
        room = Room(made.camera, made.world_from_camera, made.color, made.depth_m)
        given = flawed(true_keyframes(room), np.random.default_rng(seed))
        gains.append(gain_by_doubt(given, room.depth_m))
    assert np.mean(gains) > 0


def test_doubt_spoils_little_of_depth_that_is_right():
    true_m = [scenes.render(mapping.SCENE, CAMERA, pose)[1] for pose in POSES]
    assert gain_by_doubt(list(keyframes()), true_m) > -0.01


@pytest.mark.parametrize("seed", range(6))
def test_a_bridge_carries_a_slanted_plane_over_a_gap(seed):
    rng = np.random.default_rng(seed)
    height, width = 8 * rng.integers(8, 20, 2)
    y, x = np.mgrid[:height, :width] / max(height, width)
    plane = (1 + rng.uniform(-0.4, 0.4) * x + rng.uniform(-0.4, 0.4) * y).astype(np.float32)
    gap = np.zeros(plane.shape, bool)
    gap[20 : 20 + width // 6, 20 : 20 + width // 6] = True
    spoiled = np.where(gap, rng.uniform(0.2, 2, plane.shape), plane).astype(np.float32)
    assert np.abs(bridged(spoiled, ~gap) - plane).max() < 0.005
