"""Depth from stereo, on a box room with exact geometry."""

import numpy as np
import pytest
import torch
from support import mapping, scenes
from support.sliding import CAMERA, POSES, SETTINGS, images

from objectsplat_ros.depth import sweep, sweep_cpu
from objectsplat_ros.depth.cues import bridged
from objectsplat_ros.depth.ground import GroundTracker
from objectsplat_ros.depth.level_sweep import Level
from objectsplat_ros.depth.matching import grey_of
from objectsplat_ros.depth.refiner import DepthRefiner
from objectsplat_ros.depth.stereo import Stereo
from objectsplat_ros.synthetic.sequence import generate
from objectsplat_ros.training.generate import room_of
from objectsplat_ros.training.measure import flawed, run_stereo
from objectsplat_ros.weights import load_weights


@pytest.mark.parametrize(("seed", "taps"), [(0, 4), (1, 4), (2, 2), (3, 2)])
def test_the_sweep_kernel_equals_its_tuned_twin(seed, taps):
    rng = np.random.default_rng(seed)
    colors = np.stack([image.color[::2, ::2] for image in images()[:4]]).transpose(3, 0, 1, 2)
    greys = np.ascontiguousarray(grey_of(colors.astype(np.float32), True))
    spread = np.array([[0.1, 0.1, 20], [0.1, 0.1, 20], [1e-3, 1e-3, 0.1]])
    warps = (np.eye(3) + spread * rng.normal(size=(20, 3, 3, 3))).astype(np.float32)
    trust, surfaces = rng.random((2, 3, CAMERA.height // 4, CAMERA.width // 4), np.float32)
    arrays = greys[0], greys[1:], warps, trust, 20 * surfaces * (surfaces > 0.2)
    expected, found = torch.empty(2, *trust.shape[1:], len(warps))
    sweep.plane_costs(expected, *map(torch.from_numpy, arrays), taps)
    sweep_cpu.plane_costs(found, *map(torch.from_numpy, arrays), taps)
    assert expected.std() > 0.05
    assert np.quantile((found - expected).abs(), 0.999) < 0.01


def test_depth_comes_after_a_fixed_delay_and_is_best_where_it_is_surest():
    stereo, measured = Stereo(SETTINGS.stereo, load_weights(DepthRefiner(), "doubt")), []
    for count, image in enumerate(images(), 1):
        measured += stereo.add(image)
        assert len(measured) == max(0, count - SETTINGS.stereo.delay)
    last = measured[-1]
    error_m = np.abs(
        last.depth_m.numpy() - scenes.render(mapping.SCENE, CAMERA, POSES[last.number])[1]
    )
    sure = (last.sigma_m < last.sigma_m.median()).numpy()
    assert np.mean(error_m[sure] < 0.05) > 0.95
    assert error_m[sure].mean() < error_m[~sure].mean() / 2


def gain_by_doubt(given, true_m):
    """How much more of the depth is right to 5 cm with the network than without it."""

    def unchanged(cues):
        return (torch.zeros(cues.shape[:3])[:, None],) * 2

    def share_right(doubt):
        measured = run_stereo(Stereo(SETTINGS.stereo, doubt), given)
        return np.mean(
            np.abs(np.array([each.depth_m.numpy() for each in measured]) - true_m) < 0.05
        )

    return share_right(load_weights(DepthRefiner(), "doubt")) - share_right(unchanged)


def test_doubt_mends_the_depth_of_most_unseen_rooms():
    gains = []
    for seed in range(4):
        room = room_of(generate(7_000_000 + seed, 8, samples=1))
        given = flawed(room, np.random.default_rng(seed))
        gains.append(gain_by_doubt(given, room.depth_m))
    assert np.median(gains) > 0


def test_doubt_spoils_little_of_depth_that_is_right():
    true_m = [scenes.render(mapping.SCENE, CAMERA, pose)[1] for pose in POSES]
    assert gain_by_doubt(images(), true_m) > -0.01


@pytest.mark.parametrize("seed", range(6))
def test_a_bridge_carries_a_slanted_plane_over_a_gap(seed):
    rng = np.random.default_rng(seed)
    height, width = 8 * rng.integers(8, 20, 2)
    y, x = np.mgrid[:height, :width] / max(height, width)
    plane = (1 + rng.uniform(-0.4, 0.4) * x + rng.uniform(-0.4, 0.4) * y).astype(np.float32)
    gap = np.zeros(plane.shape, bool)
    gap[20 : 20 + width // 6, 20 : 20 + width // 6] = True
    spoiled = np.where(gap, rng.uniform(0.2, 2, plane.shape), plane).astype(np.float32)
    assert (
        np.abs(bridged(torch.from_numpy(spoiled), torch.from_numpy(~gap)).numpy() - plane).max()
        < 0.005
    )


def test_chance_matches_do_not_drag_the_ground_up():
    def level(height_m, share):
        return Level(np.array([0, 1 / height_m, 0]), torch.empty(0), torch.empty(0), share)

    tracker = GroundTracker()
    for _ in range(20):
        tracker._remember([level(1.6, 0.4)], 0.0)
    for height_m in 1.6 * 0.93 ** np.arange(1, 12):
        tracker._remember([level(height_m, 0.015)], 0.0)
    assert tracker._height_over_ground(0.0) == pytest.approx(1.6, abs=0.03)
    for _ in range(6):
        tracker._remember([level(1.5, 0.4)], 0.0)
    assert tracker._height_over_ground(0.0) == pytest.approx(1.5, abs=0.01)
