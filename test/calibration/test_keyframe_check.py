"""Which keyframes the running check lets through, and what it says of the others."""

from dataclasses import replace

import numpy as np
import pytest
from support import recordings as rec
from support import wandering as w

from objectsplat_ros.calibration.check import KeyframeCheck
from objectsplat_ros.calibration.up import UpCheck
from objectsplat_ros.core import rigid
from objectsplat_ros.sensors.poses import BODY_FROM_OPTICAL
from objectsplat_ros.settings.load import load_settings

with_and_without_depth = pytest.mark.parametrize("depth", [True, False], ids=["depth", "colour"])


def checked(frames, **overrides):
    check = KeyframeCheck(load_settings(overrides=overrides))
    passed = [shot for frame in frames for shot in check.add(frame)]
    return passed + check.end_run(), check.health


def stamps(frames):
    return [each.stamp_ns for each in frames]


def assert_untroubled(frames):
    passed, health = checked(frames)
    assert stamps(shot.frame for shot in passed) == stamps(frames) and not health.drops
    assert not any(shot.jump and shot.jump.text for shot in passed)


@with_and_without_depth
def test_true_poses_lose_no_keyframe(depth):
    assert_untroubled(w.frames(depth))
    assert_untroubled(w.moved(w.frames(depth), rec.shift(412e3, 5612e3, 300, yaw=2)))


@with_and_without_depth
def test_rough_poses_and_slightly_late_stamps_are_no_fault(depth):
    noise = np.random.default_rng(0).normal

    def rough(time_s):
        shake = rec.shift(*noise(0, 0.005, 3)) @ w.turn(*noise(0, 0.3, 3))
        return w.world_from_camera(time_s + 0.03) @ shake

    assert_untroubled(w.frames(depth, pose_at=rough))


def test_blank_images_and_a_gap_in_the_recording_are_no_fault():
    frames = w.frames()
    assert_untroubled([replace(each, color=each.color * 0) for each in frames])
    assert_untroubled(frames[:4] + frames[9:])


def inverted(time_s):
    return rigid.invert(w.world_from_base(time_s)) @ rec.BASE_FROM_OPTICAL


def late(time_s):
    return w.world_from_camera(time_s + 0.4)


FAULTS = {
    "body axes": (lambda d: w.remounted(w.frames(d), BODY_FROM_OPTICAL.T), "camera_axes to body"),
    "pitched mount": (lambda d: w.remounted(w.frames(d), w.turn(roll=25)), "mostly in pitch"),
    "upside down": (lambda d: w.remounted(w.frames(d), w.turn(yaw=180)), "mostly in roll"),
    "half the size": (lambda d: w.zoomed(w.frames(d), 0.5, 0.5), "multiply K and P by 2"),
    "twice the size": (lambda d: w.zoomed(w.frames(d), 2, 2), "suits another size"),
    "focal length": (lambda d: w.zoomed(w.frames(d), 0.6), "focal length were 1."),
    "inverted": (lambda d: w.frames(d, pose_at=inverted), "poses are inverted"),
    "clock": (lambda d: w.frames(d, pose_at=late), "input.time_offset_s to -0."),
}


@with_and_without_depth
@pytest.mark.parametrize("name", FAULTS)
def test_a_lasting_fault_is_named_and_nothing_passes(name, depth):
    flawed, advice = FAULTS[name]
    passed, health = checked(flawed(depth))
    assert not passed and advice in health.explain("inconsistent")


@pytest.mark.parametrize(
    ("flaw", "factor", "advice"),
    [
        (w.deepened, 10, "depth_scale to 0.1."),
        (w.deepened, 0.001, "depth_scale to 1e+03."),
        (w.travelling, 2, "depth_scale to 2."),
        (w.travelling, 1000, "not in metres"),
    ],
)
def test_depth_and_poses_of_different_scales_are_named(flaw, factor, advice):
    passed, health = checked(flaw(w.frames(), factor))
    assert not passed and advice in health.explain("inconsistent")


def test_without_depth_poses_in_millimetres_are_named():
    check = KeyframeCheck(load_settings())
    for frame in w.travelling(w.frames(depth=False), 1000):
        check.add(frame)
    assert "not in metres" in check.consistency.warnings[0].text


def test_depth_that_is_disparity_is_refused():
    passed, health = checked([replace(each, depth_m=4 / each.depth_m) for each in w.frames()])
    assert len(passed) < w.COUNT and "depth" in health.explain("inconsistent")


LONGER = np.arange(24) * 0.25


@pytest.mark.parametrize(
    ("flawed", "advice"),
    [
        (lambda some: w.deepened(some, 0.2), "differ in scale"),
        (
            lambda some: [replace(f, odom_from_camera=some[0].odom_from_camera) for f in some],
            "still",
        ),
    ],
    ids=["scale", "frozen"],
)
def test_a_fault_that_begins_later_costs_only_the_later_keyframes(flawed, advice):
    frames = w.frames(times_s=LONGER)
    passed, health = checked(frames[:14] + flawed(frames[14:]))
    assert 14 <= len(passed) <= 16 and advice in health.explain("inconsistent")


def test_mapping_goes_on_once_a_fault_has_ended():
    frames = w.frames(times_s=LONGER)
    passed, _ = checked(w.deepened(frames[:10], 10) + frames[10:])
    assert (
        set(stamps(frames[16:])) <= set(stamps(s.frame for s in passed)) <= set(stamps(frames[10:]))
    )


@with_and_without_depth
@pytest.mark.parametrize("index", [1, 2, 7])
def test_one_small_slip_is_no_lasting_fault(index, depth):
    assert_untroubled(w.moved(w.frames(depth), rec.shift(-0.1, 0.1), slice(index, None)))


def test_something_that_covers_the_camera_is_no_wild_pose():
    frames = w.frames()
    frames[7] = replace(frames[7], color=frames[7].color * 0, depth_m=frames[7].depth_m * 0 + 0.3)
    assert_untroubled(frames)


def test_a_still_camera_in_a_crowd_is_not_kept_waiting():
    check, first = KeyframeCheck(load_settings()), w.frames()[0]
    for index in range(12):
        depth_m = first.depth_m.copy()
        depth_m[:, slice(None, 96) if index % 2 else slice(96, None)] = 0.5
        seen = replace(first, stamp_ns=rec.ns(2 * index), color=first.color * 0, depth_m=depth_m)
        assert len(check.add(seen) + check.pause()) == 1


def test_a_wild_heading_costs_its_own_frame_even_in_the_dark():
    frames = [replace(each, color=each.color * 0) for each in w.frames(depth=False)]
    frames[7:8] = w.remounted(frames[7:8], w.turn(pitch=90))
    assert checked(frames)[1].drops == {"wild_pose": 1}


def test_the_check_can_be_switched_off():
    passed, _ = checked(w.deepened(w.frames(), 10), **{"input.check_poses": False})
    assert len(passed) == w.COUNT


@with_and_without_depth
@pytest.mark.parametrize("off_m", [1, 2000, 4e27])
@pytest.mark.parametrize("index", [0, 1, 7, w.COUNT - 1])
def test_a_wild_pose_costs_its_own_frame(index, off_m, depth):
    frames = w.moved(w.frames(depth), rec.shift(y=-off_m), slice(index, index + 1))
    passed, health = checked(frames)
    del frames[index]
    assert stamps(shot.frame for shot in passed) == stamps(frames)
    assert health.drops == {"wild_pose": 1}


@with_and_without_depth
def test_a_lasting_jump_is_followed_and_told(depth):
    passed, health = checked(w.moved(w.frames(depth), rec.shift(20), slice(7, None)))
    assert len(passed) == w.COUNT and not health.drops
    assert [index for index, shot in enumerate(passed) if shot.jump] == [7]
    assert "jumps 20" in passed[7].jump.text and not passed[7].jump.to_origin


@with_and_without_depth
def test_a_pose_from_half_way_through_a_jump_is_wild(depth):
    frames = w.moved(w.frames(depth), rec.shift(10), slice(7, None))
    passed, health = checked(w.moved(frames, rec.shift(10), slice(8, None)))
    assert health.drops == {"wild_pose": 1}
    assert [shot.jump.text[:26] for shot in passed if shot.jump] == ["The pose in 'map' jumps 20"]


def up_of(frames):
    up = UpCheck()
    for shot in checked(frames)[0]:
        up.add(shot)
    return up


@with_and_without_depth
@pytest.mark.parametrize("has_base", [True, False])
@pytest.mark.parametrize(
    ("turn", "fault"),
    [((0, 0, 70), ""), ((180, 0, 90), "z points down"), ((-90, 0, 0), "up is along +y")],
)
def test_a_world_whose_z_is_not_up_is_told(turn, fault, has_base, depth):
    frames = w.moved(w.frames(depth), w.turn(*turn))
    up = up_of(frames if has_base else [replace(f, base_from_camera=None) for f in frames])
    assert fault in up.fault and bool(fault) == bool(up.fault)


def test_a_tilted_world_is_told():
    assert "tilted by 2" in up_of(w.moved(w.frames(), w.turn(roll=22))).fault
