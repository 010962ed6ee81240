"""Video topics give each picture at its own stamp, and never one that a loss has spoilt."""

import sys

import cv2
import numpy as np
import pytest
from support import recordings as rec
from support.video import KEY_INTERVAL, encode, packet_message

from objectsplat_ros.cli import main
from objectsplat_ros.sensors.health import Health
from objectsplat_ros.sensors.image_feed import ImageFeed
from objectsplat_ros.sensors.images import decode_color
from objectsplat_ros.sensors.messages import stamp_ns

COUNT = 4 * KEY_INTERVAL
VIDEO = f"{rec.IMAGE}/ffmpeg"
NOISE = cv2.GaussianBlur(np.random.default_rng(0).random((64, 200, 3)), (0, 0), 2.5)
WALL = cv2.normalize(NOISE, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
PICTURES = [np.ascontiguousarray(WALL[:, 4 * at : 4 * at + 96]) for at in range(COUNT)]
STREAMS = [("libx264", 0, ""), ("libx264", 2, ":cqm=jvt"), ("libx265", 0, ""), ("libx265", 2, "")]


def decoded(packets, encoding):
    """Pictures by their index, which is their stamp, and the count of those dropped."""
    health = Health(lambda: 0.0)
    feed = ImageFeed(VIDEO, health)
    messages = (packet_message("FFMPEGPacket", at, "", encoding, data) for at, data in packets)
    images = [image for message in messages for image in feed.images(message)] + [*feed.finish()]
    return {stamp_ns(image): decode_color(image) for image in images}, health.drops.total()


def bag_of(folder, kind, encoding, packets, topic=VIDEO):
    events = rec.without(rec.drive(COUNT, 0.05, camera=rec.CAMERA.resized(96, 64)), rec.IMAGE)
    for order, (index, data) in enumerate(packets):
        message = packet_message(kind, rec.ns(index * 0.05), rec.OPTICAL, encoding, data)
        events.append(rec.Event(order * 0.05 + 0.1, topic, message))
    return rec.write_bag(folder, events)


@pytest.mark.parametrize(
    ("kind", "transport", "encoding", "stream"),
    [
        ("FFMPEGPacket", "ffmpeg", "libx264", STREAMS[1]),
        ("FFMPEGPacket", "compressed", "hevc;yuv420p;bgr8;rgb8", STREAMS[3]),
        ("CompressedVideo", "foxglove", "h265", STREAMS[2]),
        ("CompressedImage", "compressed", "h264", STREAMS[0]),
    ],
)
def test_a_bag_of_video_gives_every_frame_at_its_pose(tmp_path, kind, transport, encoding, stream):
    packets = encode(PICTURES, *stream)
    bag = bag_of(tmp_path / "bag", kind, encoding, packets, f"{rec.IMAGE}/{transport}")
    replayed = rec.Replayed(bag)
    assert [frame.stamp_ns for frame in replayed.frames] == [rec.ns(at / 20) for at in range(COUNT)]
    assert not replayed.drops and rec.surface_error_m(replayed.frames) < 1e-4
    for frame, picture in zip(replayed.frames, PICTURES, strict=True):
        assert np.abs(frame.color.astype(int) - picture).mean() < 6  # a neighbour differs by 20
    assert len(rec.Replayed(bag, image_topic=rec.IMAGE).frames) == COUNT


@pytest.mark.parametrize("stream", STREAMS)
def test_a_lost_or_cut_packet_spoils_no_picture_and_decoding_resumes(stream):
    packets = encode(PICTURES, *stream)
    whole, _ = decoded(packets, stream[0])
    for at in range(2 * KEY_INTERVAL):
        for instead in ([], [(packets[at][0], b"")], [(packets[at][0], packets[at][1][:6])]):
            given = packets[:at] + instead + packets[at + 1 :]
            pictures, dropped = decoded(given, stream[0])
            assert [i for i in pictures if not np.array_equal(pictures[i], whole[i])] == []
            assert len(pictures) >= COUNT - KEY_INTERVAL and list(pictures) == sorted(pictures)
            assert COUNT - 1 <= len(pictures) + dropped <= len(given)


@pytest.mark.parametrize("encoder", ["libx264", "libx265"])
def test_random_bytes_never_crash_the_decoder(encoder):
    rng, packets = np.random.default_rng(0), encode(PICTURES, encoder)
    for _ in range(10):
        spoilt = [(at, bytearray(data)) for at, data in packets]
        for _, data in spoilt[:KEY_INTERVAL]:
            data[rng.integers(min(len(data), 60))] = rng.integers(256)
        assert COUNT - 1 in decoded(spoilt, encoder)[0]


def test_parameter_sets_in_a_message_of_their_own_are_no_dropped_image():
    (_, first), *rest = encode(PICTURES)
    cut = first.index(b"\0\0\1\x65")
    pictures, dropped = decoded([(0, first[:cut]), (0, first[cut:]), *rest], "h264")
    assert (len(pictures), dropped) == (COUNT, 0)


def test_a_mosaic_that_travels_as_luma_gets_its_colours_back():
    planes = np.full((96, 96), 128, np.uint8)
    planes[:64] = np.tile([[200, 100], [100, 30]], (32, 48))
    pictures, _ = decoded(encode([planes]), "h264;nv12;bayer_rggb8;bayer_rggb8")
    assert pictures[0].mean(axis=(0, 1)) == pytest.approx([200, 100, 30], abs=3)


@pytest.mark.parametrize(
    ("encoding", "installed", "advice"),
    [("h264", True, "key frame"), ("vp9", True, "'vp9' is not"), ("h264", False, "pip install av")],
)
def test_video_that_cannot_be_decoded_is_refused_with_its_topic(
    tmp_path, capsys, monkeypatch, encoding, installed, advice
):
    bag = bag_of(tmp_path / "bag", "FFMPEGPacket", encoding, enumerate([bytes(64)] * COUNT))
    if not installed:
        monkeypatch.setitem(sys.modules, "av", None)
    assert main(["map", str(bag), "--out", str(tmp_path / "out"), "--no-objects"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert VIDEO in line and advice in line and "image_transport republish" in line
