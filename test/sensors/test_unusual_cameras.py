"""Depth under other names, fewer bits than the encoding has, and robots in namespaces."""

import cv2
import numpy as np
import pytest
from support import recordings as rec

from objectsplat_ros.errors import UserError
from objectsplat_ros.recordings.bag_writer import compressed_message, image_message
from objectsplat_ros.sensors.images import decode_color, decode_depth

OAK = "/oak/stereo/image_raw"
RNG = np.random.default_rng(0)


def changed(events, topic, new_topic, change):
    """With other pixels on a topic."""
    result = rec.without(events, topic)
    for index, event in enumerate(each for each in events if each.topic == topic):
        message = change(event.message, index)
        message.header = event.message.header
        result.append(rec.Event(event.time_s, new_topic, message))
    return result


def replay(tmp_path, events, **settings):
    folder = tmp_path / str(len(list(tmp_path.iterdir())))
    return rec.Replayed(rec.write_bag(folder, events), **settings)


@pytest.mark.parametrize("topic", [OAK, "/range/image"])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_depth_is_known_by_its_frame_and_content_whatever_its_name(tmp_path, topic, dtype):
    def depth(message, _):
        scaled = decode_depth(message) * (1000 if dtype is np.uint16 else 1)
        return image_message(0, "", scaled.astype(dtype))

    replayed = replay(tmp_path, changed(rec.drive(), rec.DEPTH, topic, depth))
    assert (replayed.survey.settings.depth_topic, replayed.survey.warnings) == (topic, [])
    assert rec.surface_error_m(replayed.frames) < 2e-3


@pytest.mark.parametrize(
    "pixels",
    [
        np.repeat(np.arange(1000, 1008), 8) * np.ones((48, 1)),
        29_300 + RNG.integers(200, size=(48, 64)),
        RNG.integers(200, 1024, size=(48, 64)),
        np.zeros((48, 64)),
    ],
    ids=["instances", "thermal", "speckle", "blank"],
)
def test_other_16_bit_images_are_not_taken_for_depth_but_are_named(tmp_path, pixels):
    events = changed(
        rec.drive(), rec.DEPTH, OAK, lambda *_: image_message(0, "", pixels.astype(np.uint16))
    )
    replayed = replay(tmp_path, events)
    assert all(frame.depth_m is None for frame in replayed.frames)
    assert f"input.depth_topic={OAK}" in replayed.survey.warnings[0]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("form", ["mono16", "png"])
def test_any_bit_depth_gives_the_same_picture_and_a_dark_one_stays_dark(tmp_path, bits, form):
    greys = []

    def deep(message, index):
        grey = cv2.normalize(decode_color(message)[..., 1], None, 0, 250, cv2.NORM_MINMAX)
        greys.append(grey // 8 if index == 3 else grey)
        pixels = greys[-1].astype(np.uint16) << (bits - 8)
        if form == "png":
            return compressed_message(0, "", form, cv2.imencode(".png", pixels)[1].tobytes())
        message = image_message(0, "", pixels)
        message.encoding = form
        return message

    frames = replay(tmp_path, changed(rec.drive(), rec.IMAGE, rec.IMAGE, deep)).frames
    np.testing.assert_array_equal([frame.color[..., 0] for frame in frames], greys)


def test_of_two_robots_the_cameras_is_followed_or_the_choice_is_asked_for(tmp_path):
    def within(namespace, events):
        return [event._replace(topic=namespace + event.topic) for event in events]

    drive = rec.drive()
    transforms = [event for event in drive if event.topic.startswith("/tf")]
    camera = rec.without(drive, "/tf", "/tf_static")
    other = within("/r0", rec.tf(rec.pose_times(0.8), pose_at=lambda _: rec.shift(3)))
    both = other + within("/r1", transforms)
    assert rec.surface_error_m(replay(tmp_path, both + within("/r1", camera)).frames) < 1e-4
    assert rec.surface_error_m(replay(tmp_path, both + camera, tf_namespace="r1").frames) < 1e-4
    with pytest.raises(UserError, match=r"/r0/tf and /r1/tf move 'base_link'.*tf_namespace=/r0"):
        replay(tmp_path, both + camera)
    with pytest.raises(UserError, match=r"no /r2/tf\. .* /r0/tf, /r1/tf"):
        replay(tmp_path, both + camera, tf_namespace="/r2")
