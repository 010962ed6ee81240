"""Damage in the middle of a bag costs what it touches, and the loss is reported."""

import re
import sqlite3
from collections import Counter

import cv2
import numpy as np
import pytest
from support import recordings as rec
from test_bag_formats import record

from objectsplat_ros.recordings.bag_writer import compressed_message, image_message
from objectsplat_ros.recordings.bags import Bag
from objectsplat_ros.sensors.images import decode_color
from objectsplat_ros.sensors.messages import Unusable

COUNT = 30
HOLE_BYTES = 128 << 10
CAMERA = rec.scenes.CAMERA.resized(128, 96)  # so that an MCAP file has several chunks


@pytest.fixture(scope="module")
def events():
    return sorted(rec.drive(COUNT, 0.05, camera=CAMERA), key=lambda event: event.time_s)


def read(path):
    with Bag(path) as bag:
        records = [(each.topic, each.recorded_ns, each.data) for each in bag.records(bag.types)]
        assert Counter(topic for topic, *_ in records) == bag.counts
        return records, " ".join(bag.damage)


def spoil(file, data, at, filling):
    file.write_bytes(data[:at] + filling + data[at + len(filling) :])


@pytest.mark.parametrize("form", ["mcap", "mcap storage", "sqlite3", "ros1", "ros1 lz4"])
def test_what_is_read_is_unharmed_and_what_is_lost_is_counted(tmp_path, events, form):
    file = record(tmp_path / "bag", events, form)
    data, (whole, _), rng = file.read_bytes(), read(file), np.random.default_rng(1)
    for trial in range(8):
        at = int(len(data) * rng.uniform(0.2, 0.5)) // 4096 * 4096
        spoil(file, data, at, rng.bytes(HOLE_BYTES) if trial % 2 else bytes(HOLE_BYTES))
        left, damage = read(file)
        assert set(left) < set(whole) and len(set(left)) == len(left)
        assert left[-1] == whole[-1]
        assert re.search(rf"unreadable from [\d.]+ s .* lost: {len(whole) - len(left)}\b", damage)
        images = COUNT - sum(topic == rec.IMAGE for topic, *_ in left)
        assert form == "sqlite3" or f"{images} of {COUNT} on {rec.IMAGE}" in damage
        # The hole is as large as 1.5 frames, but a database's page has the heads of several rows.
        assert " " in form or images <= (6 if form == "sqlite3" else 3)


def test_the_frames_on_both_sides_of_the_damage_are_right(tmp_path, events):
    file = record(tmp_path / "bag", events, "mcap")
    spoil(file, file.read_bytes(), file.stat().st_size // 2, bytes(HOLE_BYTES))
    replayed = rec.Replayed(file)
    assert COUNT - 4 <= len(replayed.frames) < COUNT and "is damaged" in replayed.damage[0]
    assert rec.surface_error_m(each for each in replayed.frames if each.depth_m is not None) < 5e-3


@pytest.mark.parametrize("form", ["mcap", "ros1"])
def test_a_damaged_file_that_is_also_cut_off_says_both(tmp_path, events, form):
    file = record(tmp_path / "bag", events, form)
    data = file.read_bytes()
    spoil(file, data[: len(data) * 3 // 4], len(data) // 4, bytes(HOLE_BYTES))
    left, damage = read(file)
    assert "unreadable from 0.4" in damage and "What is readable ends after 1." in damage
    assert sum(topic == rec.IMAGE for topic, *_ in left) >= COUNT * 3 // 4 - 4


def test_damage_to_a_databases_index_loses_nothing(tmp_path, events):
    file = record(tmp_path / "bag", events, "sqlite3")
    whole = read(file)
    database = sqlite3.connect(file)
    query = "SELECT rootpage FROM sqlite_master WHERE name = 'timestamp_idx'"
    ((page,),) = database.execute(query)
    database.close()
    spoil(file, file.read_bytes(), (page - 1) * 4096, bytes(4096))
    assert read(file) == whole


def test_corrupt_messages_on_other_topics_than_the_images_are_reported(tmp_path, events):
    file = record(tmp_path / "bag", events, "sqlite3")
    with sqlite3.connect(file) as database:
        database.execute(
            "UPDATE messages SET data = substr(data, 1, 40) WHERE timestamp = ? AND topic_id = "
            "(SELECT id FROM topics WHERE name = ?)",
            (rec.ns(0.5), rec.DEPTH),
        )
    database.close()
    (damage,) = rec.Replayed(file).damage
    assert f"1 of {COUNT} messages on {rec.DEPTH} are corrupt" in damage


def test_a_hole_inside_one_image_drops_it_and_a_black_band_in_the_scene_does_not():
    pixels = np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
    jpeg = cv2.imencode(".jpg", pixels)[1].tobytes()
    padded = compressed_message(0, "", "jpeg", jpeg + bytes(8192))
    for message in (image_message(0, "", pixels), padded):
        assert decode_color(message).shape == pixels.shape
        message.data = message.data.copy()
        message.data[20_000:40_000] = 0
        with pytest.raises(Unusable, match="are zeroed"):
            decode_color(message)
    rows, columns = np.indices(pixels.shape[:2])
    for slope, border in ((0, 0), (0, 20), (0.02, 0), (-0.1, 20)):
        black = (abs(rows - 120 + slope * (columns - 160)) < 40) | (
            abs(columns - 160) > 160 - border
        )
        banded = pixels * ~black[..., None]
        np.testing.assert_array_equal(decode_color(image_message(0, "", banded)), banded)
