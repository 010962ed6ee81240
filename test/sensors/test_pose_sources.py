"""Pose sources that contradict themselves: two publishers, two parents, a frame in itself."""

import numpy as np
import pytest
from support import recordings as rec
from support.recordings import Event, Live, pictures, pose_times, shift, surface_error_m

from objectsplat_ros.recordings.bag_writer import tf_message
from objectsplat_ros.sensors.transforms import TransformTree

TIMES_S = np.arange(5) * 0.2
SEEN = rec.mount() + pictures(TIMES_S)


def off_by(error):
    return lambda time_s: error @ rec.map_from_base(time_s)


@pytest.mark.parametrize("rates_hz", [(30.3, 49.3), (10, 50), (10.3, 9.1)])
@pytest.mark.parametrize("error", [shift(0.3), shift(yaw=0.3)], ids=["shifted", "turned"])
def test_two_publishers_of_one_link_are_named_and_not_mapped(rates_hz, error):
    first, second = (np.arange(-1.003, 1, 1 / rate_hz) for rate_hz in rates_hz)
    live = Live(SEEN + rec.tf(first) + rec.tf(second + 0.001, pose_at=off_by(error))).wait()
    assert live.assembler.drops == {"two_publishers": 5}
    assert "map -> base_link has two publishers, 0." in live.assembler.problem()


def test_two_localisers_are_named():
    times_s = np.arange(-1, 1, 0.05)
    events = rec.tf(pose_times(0.8), parent="odom")
    events += rec.tf(times_s, "map", "odom", lambda _: shift())
    events += rec.tf(times_s + 0.02, "map", "odom", lambda _: shift(1))
    assert "map -> odom has two publishers, 1.0 m" in Live(SEEN + events).assembler.problem()


@pytest.mark.parametrize("noise_m", [0.003, 0.03, 0.3])
def test_noise_is_not_a_second_publisher(noise_m):
    rng = np.random.default_rng(0)
    poses = rec.tf(pose_times(20), pose_at=lambda _: shift(*rng.normal(0, noise_m, 2)))
    tree = TransformTree(0.5)
    for event in poses:
        tree.add(event.message, static=False)
    for time_s in np.arange(0, 20, 0.1):
        assert abs(tree.lookup("map", "base_link", rec.ns(time_s))[0, 3]) < 5 * noise_m


def test_of_two_parents_the_first_is_kept_and_both_are_named():
    rival = rec.tf(np.arange(-0.03, 1, 1 / 29), parent="vo", pose_at=off_by(shift(0.3)))
    live = Live(SEEN + rec.tf(pose_times(0.8)) + rival)
    assert len(live.frames) == 5 and surface_error_m(live.frames) < 1e-4
    (warning,) = live.assembler.warnings()
    assert "'base_link' has two parents in TF, 'map' and 'vo'" in warning


def test_a_frame_may_move_to_another_parent():
    tree = TransformTree(0.5)
    for time_s, parent in enumerate(["table"] * 3 + ["gripper"] * 3 + ["table"] * 3):
        tree.add(tf_message(rec.ns(time_s), [(parent, "cup", np.eye(4))]), static=False)
        assert tree.lineage("cup") == ["cup", parent]
        assert not tree.links["cup"].other_parent


def test_odometry_that_names_its_own_frame_as_the_child_is_of_the_pose_frame():
    poses = [
        Event(t, "/odom", rec.pose_message(t, rec.map_from_base(t), kind="Odometry", child="map"))
        for t in pose_times(0.8)
    ]
    live = Live(SEEN + rec.tf(pose_times(0.8)) + poses, pose_topic="/odom")
    assert len(live.frames) == 5 and surface_error_m(live.frames) < 1e-4
    assert "child_frame_id" in live.assembler.warnings()[0]
