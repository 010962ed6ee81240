"""Finding a bag's topics, and replaying it without losing a frame to time."""

import numpy as np
import pytest
from support import recordings as rec
from support.recordings import Event, Replayed, drive, ns, of_type, surface_error_m

from objectsplat_ros.core.frames import Masks, Route
from objectsplat_ros.errors import UserError
from objectsplat_ros.recordings.bag_writer import image_message
from objectsplat_ros.sensors.topics import choose_camera_topics
from objectsplat_ros.settings.input import InputSettings

TIMES_S = np.arange(5) * 0.2


@pytest.fixture
def replay(tmp_path):
    def write_and_replay(events, **settings):
        folder = tmp_path / f"bag{len(list(tmp_path.iterdir()))}"
        return Replayed(rec.write_bag(folder, events), **settings)

    return write_and_replay


def delayed(events, topic, delay_s):
    return [each._replace(time_s=each.time_s + delay_s * (each.topic == topic)) for each in events]


def poses_on(topic, pose_at=rec.map_from_base, **options):
    times_s = rec.pose_times(0.8)
    return [
        Event(each, topic, rec.pose_message(each, pose_at(each), **options)) for each in times_s
    ]


@pytest.mark.parametrize(
    ("topic", "delay_s"),
    [("/tf", 8), ("/tf_static", 500), (rec.INFO, 500), (rec.DEPTH, 8), (rec.IMAGE, 3)],
)
def test_no_frame_is_dropped_when_a_topic_is_recorded_late(replay, topic, delay_s):
    replayed = replay(delayed(drive(), topic, delay_s))
    assert (len(replayed.frames), replayed.drops) == (5, {})
    assert surface_error_m(replayed.frames) < 1e-4


def test_frames_from_before_the_localiser_started_are_placed_by_its_first_answer(replay):
    events = rec.mount() + rec.tf(rec.pose_times(0.8), "odom") + rec.pictures(TIMES_S)
    frames = replay(events + rec.tf([300], "map", "odom", lambda _: rec.shift(5))).frames
    assert [(frame.map_frame, frame.map_from_odom[0, 3]) for frame in frames] == [("map", 5)] * 5


@pytest.mark.parametrize("last_poses_s", [3.0, 2.1])
def test_a_bag_that_loops_jumps_once(replay, last_poses_s):
    lap = [each for each in drive(12) if each.topic != "/tf" or each.time_s < last_poses_s]
    replayed = replay(lap + [each._replace(time_s=each.time_s + 3) for each in lap])
    assert [job.kind for job in replayed.jobs].count("jump") == 1
    assert len(replayed.frames) == (23 if last_poses_s > 2.2 else 21)
    assert surface_error_m(replayed.frames) < 1e-4


def test_two_cameras_are_listed_with_the_option_that_picks_one(replay):
    rear = [each._replace(topic=each.topic.replace("camera/", "rear/")) for each in drive()]
    events = drive() + rec.without(rear, "/tf", "/tf_static")
    with pytest.raises(UserError, match=f"{rec.IMAGE}, /rear/color/.* --set input.image_topic="):
        replay(events)
    chosen = replay(events, image_topic="rear/color/image_raw").survey.settings
    assert (chosen.info_topic, chosen.depth_topic) == (
        "/rear/color/camera_info",
        "/rear/depth/image",
    )


@pytest.mark.parametrize("topic", ["/camera/color/instances", "/camera/depth/mask", "/things"])
def test_sixteen_bit_masks_are_not_taken_for_depth(replay, topic):
    numbers = np.ones((48, 64), np.uint16)
    masks = [Event(each + 9, topic, image_message(ns(each), "", numbers)) for each in TIMES_S]
    replayed = replay(drive(depth=False) + masks)
    assert [frame.depth_m for frame in replayed.frames] == [None] * 5
    assert len(of_type(replay(drive() + masks, masks_topic=topic).items, Masks)) == 5


def test_a_mask_topic_that_the_bag_lacks_is_named(replay):
    replayed = replay(drive(), masks_topic="/masks")
    assert len(replayed.frames) == 5
    assert "/masks" in replayed.survey.warnings[0]


def test_a_corrected_path_is_found_and_a_plan_is_not(replay):
    plans = [
        Event(0.8, "/plan", rec.path_message(0.8, TIMES_S)),
        Event(0.8, "/route", rec.path_message(0.8, [0.8] * 4)),
        Event(0.8, "/trail", rec.path_message(0.8, TIMES_S, frame="odom")),
    ]
    assert not replay(drive() + plans).survey.settings.path_topic
    growing = [Event(t, "/slam/path", rec.path_message(t, TIMES_S[t >= TIMES_S])) for t in TIMES_S]
    replayed = replay(drive() + plans + growing)
    assert len(of_type(replayed.items, Route)[-1].stamps_ns) == 5


def test_tf_is_preferred_and_otherwise_the_one_pose_topic_is_found(replay):
    others = poses_on("/goal_pose") + poses_on("/odom", kind="Odometry")
    assert not replay(drive() + others).survey.settings.pose_topic
    events = rec.without(drive(), "/tf") + others
    assert surface_error_m(replay(events).frames) < 1e-4
    with pytest.raises(UserError, match=r"/mocap, /odom.* --set input\.pose_topic="):
        replay(events + poses_on("/mocap"))


def test_without_any_tf_poses_are_the_cameras(replay):
    replayed = replay(rec.pictures(TIMES_S) + poses_on("/pose", rec.map_from_camera))
    assert replayed.survey.choices()["poses are of"] == rec.OPTICAL
    assert surface_error_m(replayed.frames) < 1e-4


def test_a_named_topic_that_is_absent_is_refused_with_the_candidates(replay):
    with pytest.raises(UserError, match=f"on /typo.*{rec.IMAGE}"):
        replay(drive(), image_topic="/typo")


@pytest.mark.parametrize(
    ("names", "image", "depth"),
    [
        (
            "c/color/image_raw c/color/image_raw/compressed c/color/image_raw/compressedDepth "
            "c/color/camera_info c/infra1/image_rect_raw c/infra1/camera_info "
            "c/depth/image_rect_raw c/depth/camera_info c/aligned_depth_to_color/image_raw",
            "/c/color/image_raw",
            "/c/aligned_depth_to_color/image_raw",
        ),
        ("image_raw image_mono image_rect_color camera_info yolo/image", "/image_rect_color", ""),
        (
            "depth_camera/image_raw depth_camera/camera_info depth_camera/depth/image_raw",
            "/depth_camera/image_raw",
            "/depth_camera/depth/image_raw",
        ),
        (
            "c/rgb/image/compressed c/rgb/camera_info c/depth/image/compressedDepth",
            "/c/rgb/image/compressed",
            "/c/depth/image/compressedDepth",
        ),
    ],
)
def test_common_drivers_topics_are_told_apart_by_name(names, image, depth):
    def kind(name):
        compressed = "Compressed" * ("compressed" in name)
        return "sensor_msgs/msg/" + ("CameraInfo" if "info" in name else f"{compressed}Image")

    types = {f"/{name}": kind(name) for name in names.split()}
    chosen = choose_camera_topics(types, InputSettings(), {})
    assert (chosen.image_topic, chosen.depth_topic) == (image, depth)
