"""Depth, instance masks, ignore masks and corrected Paths, each joined to its images."""

import cv2
import numpy as np
import pytest
from support import recordings as rec
from support import scenes
from support.recordings import DEPTH, Event, Live, drive, ns, of_type, shift, surface_error_m

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Masks, Route
from objectsplat_ros.errors import UserError
from objectsplat_ros.recordings.bag_writer import (
    build,
    header,
    image_message,
    info_message,
    tf_message,
)

TIMES_S = np.arange(5) * 0.2
FINE = scenes.CAMERA.resized(192, 144)


def depth_images(times_s, camera=rec.CAMERA, frame=rec.OPTICAL, offset=None, units_per_m=1000):
    events = []
    for each in times_s:
        pose = rec.map_from_camera(each) @ (np.eye(4) if offset is None else offset)
        values = np.rint(scenes.render(rec.SCENE, camera, pose)[1] * units_per_m).astype(np.uint16)
        events.append(Event(each, DEPTH, image_message(ns(each), frame, values)))
    return events


def test_depth_in_tenths_of_a_millimetre_is_noticed_and_a_scale_corrects_it():
    events = drive(depth=False) + depth_images(TIMES_S, units_per_m=10_000)
    (warning,) = Live(events).assembler.warnings()
    assert all(word in warning for word in (DEPTH, "out of range", "input.depth_scale"))
    corrected = Live(events, depth_scale=0.1)
    assert surface_error_m(corrected.frames) < 1e-3
    assert not corrected.assembler.warnings()


def test_aligned_depth_may_be_smaller_than_colour():
    events = drive(2, depth=False, camera=FINE) + depth_images([0, 0.2], FINE.resized(96, 72))
    assert surface_error_m(Live(events).frames) < 0.01


def test_depth_of_another_shape_is_refused_with_the_cause():
    live = Live(drive(depth=False) + depth_images(TIMES_S, rec.CAMERA.resized(64, 36)))
    assert live.assembler.drops == {"unaligned_depth": 5}
    assert "input.depth_info_topic" in live.assembler.problem()


def test_unregistered_depth_goes_through_its_own_calibration_and_frame():
    camera, frame = Pinhole(140, 100, 85, 85, 71, 48), "depth_optical_frame"
    offset = rigid.from_parts([0.06, 0.01, 0], [0.01, 0.02, 0, 1])
    events = drive(2, depth=False, camera=FINE) + depth_images([0, 0.2], camera, frame, offset)
    events.append(Event(0, "/depth_info", info_message(ns(0), frame, camera)))
    events.append(Event(0, "/tf_static", tf_message(0, [(rec.OPTICAL, frame, offset)])))
    frames = Live(events, depth_info_topic="/depth_info").frames
    assert surface_error_m(frames) < 0.015
    assert (frames[0].depth_m > 0).mean() > 0.98
    assert frame in Live(events).assembler.problem()


def test_depth_with_stamps_of_its_own_is_moved_to_the_images_pose():
    frames = (
        Live(drive(2, depth=False, camera=FINE) + depth_images([0.03, 0.23], FINE)).wait().frames
    )
    assert len(frames) == 2
    assert surface_error_m(frames) < 0.008


def test_keyframes_fall_on_the_images_that_slower_depth_belongs_to():
    live = Live(drive(depth=False) + depth_images(TIMES_S[::2]))
    assert [frame.stamp_ns for frame in live.frames] == [ns(each) for each in TIMES_S[::2]]
    assert live.assembler.drops == {"no_depth": 2}


def test_depth_much_slower_than_colour_is_no_problem():
    live = Live(drive(7, 0.1, depth=False) + depth_images([0]))
    live.feed(depth_images([0.7]))
    assert (len(live.frames), live.assembler.problem()) == (1, None)


def test_silent_depth_is_named_and_stops_holding_frames_up():
    live = Live(drive(12, depth=False))
    assert [frame.depth_m for frame in live.frames] == [None] * 12
    assert f"{DEPTH} is silent" in live.assembler.warnings()[0]


def masks(times_s, delay_s=0.0, topic="/masks"):
    return [
        Event(each + delay_s, topic, image_message(ns(each), "", np.full((6, 8), at, np.uint16)))
        for at, each in enumerate(times_s)
    ]


@pytest.mark.parametrize("delay_s", [-0.1, 0.0, 20.0])
def test_each_keyframe_gets_its_own_mask_whenever_it_comes(delay_s):
    times_s = np.arange(9) / 30
    events = drive(9, 1 / 30) + masks(times_s, delay_s)
    keyframes = [ns(each) for each in times_s[2::3]]
    live = Live(events, lambda stamp_ns, *_: stamp_ns in keyframes, masks_topic="/masks")
    found = [(each.stamp_ns, each.numbers[0, 0]) for each in of_type(live.items, Masks)]
    assert found == list(zip(keyframes, (2, 5, 8), strict=True))


@pytest.mark.parametrize(("speed", "matches"), [(0, 1), (1, 0)])
def test_the_mask_of_a_later_image_serves_only_while_the_camera_is_still(speed, matches):
    poses = rec.tf(rec.pose_times(0.8), pose_at=lambda time_s: rec.map_from_base(speed * time_s))
    events = rec.without(drive(), "/tf") + poses + masks([0.6], 1)
    live = Live(events, lambda stamp_ns, *_: stamp_ns == ns(0), masks_topic="/masks")
    assert [each.stamp_ns for each in of_type(live.items, Masks)] == [ns(0)] * matches


def test_a_silent_mask_topic_is_named_and_geometry_goes_on():
    live = Live(drive(20), masks_topic="/masks")
    assert len(live.frames) == 20
    assert "/masks is silent" in live.assembler.warnings()[0]


def test_masks_carry_class_names():
    mug = build("vision_msgs/VisionClass", class_id=1, class_name="mug")
    names = build("vision_msgs/LabelInfo", header=header(0, ""), class_map=[mug], threshold=0.0)
    events = [*drive(), *masks(TIMES_S), Event(-1, "/names", names)]
    live = Live(events, masks_topic="/masks", mask_names_topic="/names")
    assert of_type(live.items, Masks)[1].names == {1: "mug"}


@pytest.mark.parametrize("transparent", [False, True])
def test_an_ignore_mask_file_of_any_size_hides_colour_and_depth(tmp_path, transparent):
    pixels = np.zeros((12, 16, 4 if transparent else 1), np.uint8)
    pixels[9:, :, -1] = 255
    cv2.imwrite(str(tmp_path / "gripper.png"), pixels)
    frame = Live(drive(1), ignore_mask=str(tmp_path / "gripper.png")).frames[0]
    assert frame.ignore[36:].all() and not frame.ignore[:36].any()
    assert ((frame.depth_m == 0) == frame.ignore).all()


def test_a_missing_ignore_mask_file_is_refused(tmp_path):
    with pytest.raises(UserError, match="not an image file"):
        Live(ignore_mask=str(tmp_path / "absent.png"))


def test_no_frame_passes_without_its_ignore_mask():
    live = Live(drive(20) + masks(TIMES_S[:2], 0.3, "/people"), ignore_topic="/people").wait()
    assert [frame.ignore.mean() for frame in live.frames] == [0, 1]
    assert live.assembler.drops == {"no_ignore": 18}
    assert "/people" in live.assembler.problem()


def corrected(time_s):
    return shift(0.3, yaw=0.05) @ rec.map_from_base(time_s)


def test_a_path_becomes_a_route_of_camera_poses():
    path = Event(1, "/path", rec.path_message(1, TIMES_S, corrected))
    (route,) = of_type(Live([*drive(), path], path_topic="/path").items, Route)
    assert route.stamps_ns.tolist() == [ns(each) for each in TIMES_S]
    assert np.allclose(route.map_from_camera[3], corrected(0.6) @ rec.BASE_FROM_OPTICAL)


def test_a_route_follows_a_camera_that_pans_on_the_robot():
    def panned(time_s):
        return shift(yaw=time_s) @ rec.BASE_FROM_OPTICAL

    events = rec.without(drive(), "/tf_static")
    events += rec.tf(rec.pose_times(0.8), "base_link", rec.OPTICAL, panned)
    events.append(Event(1, "/path", rec.path_message(1, [-0.1, 0.5, 0.9], corrected)))
    (route,) = of_type(Live(events, path_topic="/path").items, Route)
    assert np.allclose(route.map_from_camera[3], corrected(0.6) @ panned(0.6), atol=1e-4)


@pytest.mark.parametrize(
    "path",
    [
        rec.path_message(0.8, [0.8] * 5),
        rec.path_message(0.8, 0.8 + np.arange(5) * 1e-6),
        rec.path_message(0.8, [0.8, 1.8, 2.8]),
        rec.path_message(0.8, TIMES_S, frame="odom"),
        rec.path_message(0.8, TIMES_S, rec.map_from_camera),
    ],
    ids=["one stamp", "stamped as planned", "future", "in odom", "of another frame"],
)
def test_plans_and_foreign_paths_never_move_the_map(path):
    live = Live([*drive(), Event(1, "/path", path)], path_topic="/path")
    assert not of_type(live.items, Route)
    assert live.assembler.warnings()[0].startswith("/path: The Path")
