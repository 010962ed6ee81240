"""The pose of each image, from TF and pose topics as real robots publish them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import recordings as rec
from support.recordings import Event, Live, drive, ns, pictures, pose_times, shift, surface_error_m

from objectsplat_ros.core import rigid
from objectsplat_ros.recordings.bag_writer import tf_message
from objectsplat_ros.sensors.assembler import MAX_WAITING
from objectsplat_ros.sensors.timeline import Timeline
from objectsplat_ros.sensors.transforms import TransformTree

TIMES_S = np.arange(5) * 0.2


def seconds(frames):
    return [round((frame.stamp_ns - rec.START_NS) / 1e9, 3) for frame in frames]


def test_poses_at_50_hz_are_interpolated_at_images_at_30_hz():
    frames = Live(drive(10, 1 / 30)).frames
    assert len(frames) == 10
    for at, frame in enumerate(frames):
        assert np.allclose(frame.map_from_camera, rec.map_from_camera(at / 30), atol=1e-6)


def test_a_long_gap_in_the_poses_drops_and_counts_its_frames():
    poses = rec.tf([each for each in pose_times(0.8) if not 0.1 < each < 0.7])
    live = Live(rec.mount() + poses + pictures(TIMES_S))
    assert seconds(live.frames) == [0, 0.8]
    assert live.assembler.drops == {"pose_gap": 3}


def test_a_frame_waits_for_late_transforms_and_never_takes_the_latest():
    events = rec.mount() + rec.tf(pose_times(0.8), delay_s=0.1) + pictures(TIMES_S)
    live = Live([event for event in events if event.time_s < 0.85])
    assert (len(live.frames), live.assembler.waiting) == (4, 1)
    live.feed([event for event in events if event.time_s >= 0.85])
    assert len(live.frames) == 5
    assert surface_error_m(live.frames) < 1e-4


def test_the_queue_of_waiting_frames_is_bounded():
    live = Live(rec.mount() + pictures(np.arange(MAX_WAITING + 9) / 1000, depth=False))
    assert live.assembler.waiting == MAX_WAITING
    assert live.assembler.drops == {"no_pose": 9}


def test_a_wall_two_metres_ahead_of_the_base_lands_there():
    base = shift(0.01, 0.0)
    events = rec.mount() + rec.tf(pose_times(0), pose_at=lambda _: base)
    (frame,) = Live(events + pictures([0], pose_at=lambda _: base @ rec.BASE_FROM_OPTICAL)).frames
    top_middle = frame.camera.rays()[2, 32] * frame.depth_m[2, 32]
    assert rigid.apply(rigid.invert(base) @ frame.map_from_camera, top_middle)[0] == pytest.approx(
        2
    )


def test_a_body_frame_is_named_and_one_setting_corrects_it():
    events = drive(frame="camera_link")
    refused = Live(events)
    assert not refused.frames
    assert "'camera_link'" in refused.assembler.problem()
    assert "input.camera_axes" in refused.assembler.problem()
    assert surface_error_m(Live(events, camera_axes="body").frames) < 1e-4


@pytest.mark.parametrize(("pose_at", "frames"), [(rec.map_from_camera, 5), (rec.map_from_base, 0)])
def test_a_plainly_named_frame_is_judged_by_where_its_z_points(pose_at, frames):
    poses = rec.tf(pose_times(0.8), child="usb_cam", pose_at=pose_at)
    assert len(Live(poses + pictures(TIMES_S, frame="usb_cam")).frames) == frames


def test_poses_kilometres_from_the_origin_lose_nothing():
    far = shift(412_345.678, 5_612_345.678, 300)
    poses = rec.tf(pose_times(0.8), pose_at=lambda time_s: far @ rec.map_from_base(time_s))
    frames = Live(rec.mount() + poses + pictures(TIMES_S)).frames
    assert surface_error_m(frames, far[:3, 3]) < 1e-4


@pytest.mark.parametrize("value", [float("nan"), 0.0])
def test_an_invalid_quaternion_drops_only_its_frame(value):
    events = drive()
    spoilt = next(each for each in events if each.topic == "/tf" and each.time_s > 0.4)
    rotation = spoilt.message.transforms[0].transform.rotation
    rotation.x = rotation.y = rotation.z = rotation.w = value
    live = Live(events)
    assert seconds(live.frames) == [0, 0.2, 0.6, 0.8]
    assert live.assembler.drops == {"invalid_pose": 1}
    assert live.assembler.problem() is None


def test_a_time_offset_corrects_late_camera_stamps():
    events = rec.mount() + rec.tf(pose_times(1)) + pictures(TIMES_S, late_s=0.15)
    assert surface_error_m(Live(events).frames) > 0.05
    assert surface_error_m(Live(events, time_offset_s=-0.15).frames) < 1e-4


def arriving_in_order(times_s):
    return [
        event._replace(time_s=1.2 + at / 100)
        for at, time_s in enumerate(times_s)
        for event in pictures([time_s])
    ]


@pytest.mark.parametrize("stray_s", [0.98, -1e6])
def test_one_stamp_out_of_order_drops_one_frame(stray_s):
    events = rec.mount() + rec.tf(pose_times(1.1)) + arriving_in_order([1.0, 1.03, 0.98, 1.1])
    rec.on(events, rec.IMAGE)[2].header.stamp.sec += round(stray_s - 0.98)
    live = Live(events)
    assert [job.kind for job in live.jobs] == ["frame"] * 3
    assert live.assembler.drops == {"out_of_order": 1}


def test_one_stamp_far_in_the_future_is_no_jump():
    events = drive(6)
    rec.on(events, rec.IMAGE)[2].header.stamp.sec += 1000
    live = Live(events)
    assert seconds(live.frames) == [0, 0.2, 0.8, 1.0]
    assert all(job.kind == "frame" for job in live.jobs)


def test_a_replay_in_a_loop_clears_the_queues_and_keeps_static_transforms():
    lap = drive(12)
    again = [event._replace(time_s=event.time_s + 3) for event in rec.without(lap, "/tf_static")]
    live = Live(lap + again)
    assert [job.kind for job in live.jobs] == ["frame"] * 12 + ["jump"] + ["frame"] * 11
    assert surface_error_m(live.frames) < 1e-4


def test_after_a_simulator_reset_the_old_runs_poses_are_not_used():
    def elsewhere(time_s):
        return shift(0.3, 0.3) @ rec.map_from_base(time_s)

    views = pictures(TIMES_S, pose_at=lambda time_s: elsewhere(time_s) @ rec.BASE_FROM_OPTICAL)
    second = rec.tf(pose_times(0.8), pose_at=elsewhere, delay_s=0.5) + views
    live = Live(drive(12) + [event._replace(time_s=event.time_s + 3) for event in second])
    assert len(live.frames) == 16
    assert surface_error_m(live.frames) < 1e-4


@pytest.mark.parametrize("kind", ["PoseStamped", "PoseWithCovarianceStamped", "Odometry"])
def test_pose_topics_are_composed_with_the_mount(kind):
    poses = [
        Event(each, "/pose", rec.pose_message(each, rec.map_from_base(each), kind=kind))
        for each in pose_times(0.8)
    ]
    frames = Live(rec.mount() + poses + pictures(TIMES_S), pose_topic="/pose").frames
    assert len(frames) == 5
    assert surface_error_m(frames) < 1e-4


def test_odometry_of_a_sibling_frame_takes_map_to_odom_from_tf():
    base_from_imu, map_from_odom = shift(0.2, 0.1, 0.3, 1.0), shift(1, 2, 0, 0.5)
    events = [Event(-0.1, "/tf_static", tf_message(0, [("base_link", "imu", base_from_imu)]))]
    events += rec.tf([-0.1], "map", "odom", lambda _: map_from_odom)
    for each in pose_times(0.8):
        pose = rigid.invert(map_from_odom) @ rec.map_from_base(each) @ base_from_imu
        events.append(Event(each, "/odom", rec.pose_message(each, pose, "odom", "Odometry", "imu")))
    frames = Live(rec.mount() + events + pictures(TIMES_S), pose_topic="/odom").frames
    assert np.allclose(frames[-1].map_from_odom, map_from_odom)
    assert surface_error_m(frames) < 1e-4


@pytest.mark.parametrize("dated_ahead_s", [0.0, 1.0])
def test_a_slow_map_to_odom_is_held_and_never_enters_the_odom_pose(dated_ahead_s):
    stamps_s = np.array([-0.1, 0.5]) + dated_ahead_s
    corrections = rec.tf(stamps_s, "map", "odom", lambda t: shift(t), delay_s=-dated_ahead_s)
    live = Live(rec.mount() + corrections + rec.tf(pose_times(0.8), "odom") + pictures(TIMES_S))
    held = [frame.map_from_odom[0, 3] for frame in live.frames]
    assert held == pytest.approx([0.9] * 5 if dated_ahead_s else [-0.1] * 3 + [0.5] * 2)
    assert np.allclose(live.frames[3].odom_from_camera, rec.map_from_camera(0.6), atol=1e-6)


def test_a_robot_fixed_in_odom_gets_its_motion_from_map_to_odom():
    fixed = [Event(-0.1, "/tf_static", tf_message(0, [("odom", "base_link", np.eye(4))]))]
    events = rec.mount() + fixed + rec.tf(pose_times(0.8), "map", "odom") + pictures(TIMES_S)
    assert np.allclose(Live(events).frames[2].odom_from_camera, rec.map_from_camera(0.4), atol=1e-6)


def test_without_a_map_frame_the_root_is_used_and_a_later_map_is_mentioned():
    live = Live(rec.mount() + rec.tf(pose_times(0.8), "odom") + pictures(TIMES_S)).wait()
    assert [frame.map_frame for frame in live.frames] == ["odom"] * 5
    live.feed(rec.tf([3], "map", "odom"))
    assert "input.map_frame" in live.assembler.warnings()[0]


@pytest.mark.parametrize(
    ("missing", "named"),
    [
        (rec.IMAGE, (rec.IMAGE, "input.image_topic")),
        (rec.INFO, (rec.INFO, "input.info_topic")),
        ("/tf_static", (rec.OPTICAL, "/tf_static")),
        ("/tf", ("base_link", "input.pose_topic")),
    ],
)
def test_the_problem_names_what_is_missing_and_the_fix(missing, named):
    live = Live(rec.without(drive(), missing)).wait()
    assert not live.frames
    assert all(word in live.assembler.problem() for word in named)


def test_the_problem_gives_the_distance_between_two_clocks():
    live = Live(drive(late_s=100.0)).wait()
    assert "99.943 s after the newest pose of map -> base_link" in live.assembler.problem()


def test_frames_that_are_not_keyframes_are_never_decoded():
    events = drive()
    for image in rec.on(events, rec.IMAGE)[1:]:
        image.encoding = "nonsense"
    live = Live(events, accept=lambda stamp_ns, *_: stamp_ns == ns(0))
    assert (len(live.frames), live.assembler.drops) == (1, {})


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 100), min_size=2, max_size=8), st.data())
def test_any_two_frames_of_any_tree_compose(parents, data):
    rng = np.random.default_rng(len(parents))
    tree, in_root = TransformTree(0.5), [np.eye(4)]
    for child, choice in enumerate(parents, 1):
        pose = rigid.from_parts(rng.normal(size=3), rng.normal(size=4))
        tree.add(tf_message(5, [(f"/f{choice % child}", f"f{child}", pose)]), static=choice < 50)
        in_root.append(in_root[choice % child] @ pose)
    target, source = (data.draw(st.integers(0, len(parents))) for _ in range(2))
    expected = rigid.invert(in_root[target]) @ in_root[source]
    assert np.allclose(tree.lookup(f"f{target}", f"f{source}", 5), expected)


def test_a_cycle_in_tf_ends():
    tree = TransformTree(0.5)
    tree.add(tf_message(0, [("a", "b", np.eye(4)), ("b", "a", np.eye(4))]), static=True)
    assert tree.lineage("a") == ["a", "b"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 4 * 10**9), max_size=60))
def test_a_timeline_stays_sorted_and_bounded(stamps_ns):
    timeline = Timeline(8)
    for stamp_ns in stamps_ns:
        timeline.add(stamp_ns, -stamp_ns)
        assert timeline.stamps_ns == sorted(set(timeline.stamps_ns))
        assert timeline.values == [-each for each in timeline.stamps_ns]
        assert len(timeline.values) <= 9
