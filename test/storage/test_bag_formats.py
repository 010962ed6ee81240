"""Bags of every format, whole or damaged, give the same frames."""

import shutil
import sqlite3
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from support import recordings as rec
from support.recordings import Replayed, ns, surface_error_m

from objectsplat_ros.errors import UserError
from objectsplat_ros.recordings.bags import Bag
from objectsplat_ros.recordings.message_types import typestore
from objectsplat_ros.sensors.calibration import Calibration
from objectsplat_ros.sensors.images import decode_color, decode_depth
from objectsplat_ros.sensors.messages import stamp_ns
from objectsplat_ros.sensors.poses import PoseSource
from objectsplat_ros.settings.input import InputSettings

SAMPLES = Path(__file__).parents[3] / "shared/bags"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample bags are absent")
FORMATS = ["mcap", "mcap storage", "mcap file", "mcap message", "sqlite3", "sqlite3 file"]
FORMATS += ["sqlite3 message", "ros1", "ros1 bz2", "ros1 lz4"]
COUNT = 16


@pytest.fixture(scope="module")
def events():
    return sorted(rec.drive(COUNT, 0.1), key=lambda event: event.time_s)


def as_ros1(message):
    if isinstance(message, list):
        return [as_ros1(each) for each in message]
    if not is_dataclass(message):
        return message
    kind = typestore(ros1=True).types[message.__msgtype__]
    names = [each.name for each in fields(kind) if each.name.isidentifier()]
    return kind(**{name: as_ros1(getattr(message, name.lower(), 0)) for name in names})


def record(folder, events, form):
    """Gives the file that holds the messages."""
    storage, _, compression = form.upper().partition(" ")
    store = typestore(ros1=storage == "ROS1")
    if storage == "ROS1":
        folder.mkdir()
        writer = rosbag1.Writer(folder / "run.bag")
        writer.chunk_threshold = 50_000
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(folder, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
        if compression:
            writer.set_compression(
                rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD
            )
    with writer:
        connections = {}
        for time_s, topic, message in events:
            kind = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            if storage == "ROS1":
                data = store.serialize_ros1(as_ros1(message), kind)
            else:
                data = store.serialize_cdr(message, kind)
            writer.write(connections[topic], ns(time_s), data)
    return max(folder.iterdir(), key=lambda file: file.stat().st_size)


def assert_whole(path):
    replayed = Replayed(path)
    assert (len(replayed.frames), replayed.damage, replayed.drops) == (COUNT, [], {})
    assert surface_error_m(replayed.frames) < 1e-4


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_opens_as_a_folder_and_as_a_lone_file(tmp_path, events, form):
    file = record(tmp_path / "bag", events, form)
    assert_whole(file.parent)
    assert_whole(file.rename(tmp_path / f"odd name #1? {file.name}"))


@pytest.mark.parametrize("form", ["mcap", "sqlite3 file", "ros1"])
def test_split_files_without_metadata_are_read_in_order(tmp_path, events, form):
    (tmp_path / "bag").mkdir()
    for part, rows in enumerate(np.array_split(np.arange(len(events)), 3), 9):
        file = record(tmp_path / f"part_{part}", [events[row] for row in rows], form)
        file.rename(tmp_path / "bag" / f"run_{part}{''.join(file.suffixes)}")
    assert_whole(tmp_path / "bag")


def test_a_bag_without_type_definitions_opens(tmp_path, events):
    file = record(tmp_path / "bag", events, "sqlite3")
    database = sqlite3.connect(file)
    database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3")
    database.close()
    assert_whole(file)


def test_messages_left_in_a_write_ahead_log_are_read(tmp_path, events):
    file = record(tmp_path / "bag", events, "sqlite3")
    database = sqlite3.connect(file)
    database.executescript(
        "CREATE TEMP TABLE kept AS SELECT * FROM messages; DELETE FROM messages;"
        "PRAGMA journal_mode = WAL; INSERT INTO messages SELECT * FROM kept;"
    )
    shutil.copytree(file.parent, tmp_path / "after power loss")
    database.close()
    assert_whole(tmp_path / "after power loss")


@pytest.mark.parametrize("zero_filled", [False, True])
@pytest.mark.parametrize("form", FORMATS)
def test_a_bag_cut_off_by_a_power_loss_gives_its_start(tmp_path, events, form, zero_filled):
    file = record(tmp_path / "bag", events, form)
    data = file.read_bytes()
    kept = data[: len(data) * 7 // 10]
    file.write_bytes(kept.ljust(len(data) * zero_filled, b"\0"))
    replayed = Replayed(file.parent)
    assert COUNT // 4 <= len(replayed.frames) < COUNT
    assert surface_error_m(replayed.frames[:-1]) < 1e-4
    assert "What is readable ends after" in replayed.damage[0]


@pytest.mark.parametrize("form", ["mcap storage", "sqlite3", "ros1"])
def test_random_damage_never_crashes_the_reader(tmp_path, events, form):
    file = record(tmp_path / "bag", events[:24], form)
    data, rng, readable = np.fromfile(file, np.uint8), np.random.default_rng(0), 0
    for _ in range(15):
        spoilt = data[: rng.choice([len(data), rng.integers(1, len(data))])].copy()
        spoilt[rng.integers(len(spoilt), size=rng.integers(20))] = rng.integers(256)
        spoilt.tofile(file)
        try:
            readable += len(Replayed(file).frames)
        except UserError as error:
            assert "\n" not in str(error)
    assert readable or form == "mcap storage"  # its one compressed chunk is easily lost whole


@pytest.mark.parametrize("content", [None, b"", b"not a bag"])
def test_what_is_not_a_bag_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "run.mcap").write_bytes(content)
    for path in (tmp_path, tmp_path / "run.mcap"):
        with pytest.raises(UserError, match="Give a rosbag2 folder"):
            Bag(path)


def test_static_transforms_are_recorded_as_transient_local(tmp_path, events):
    with rosbag2.Reader(rec.write_bag(tmp_path / "bag", events)) as reader:
        (profile,) = reader.topics["/tf_static"].connections[0].ext.offered_qos_profiles
    assert profile.durability.name == "TRANSIENT_LOCAL"


@needs_samples
@pytest.mark.parametrize(
    ("name", "lack"),
    [
        ("fiducials_ros1/aruco_images.bag", "no poses"),
        ("cras_ros1/raw.bag", "no CameraInfo"),
        ("cras_ros1/compressed.bag", "no CameraInfo"),
        ("cras_ros1/compressedDepth.bag", "colour or grey images"),
        ("evo_ros2_mcap", "colour or grey images"),
        ("evo_ros2_db3", "colour or grey images"),
    ],
)
def test_sample_bags_are_refused_for_what_they_lack(name, lack):
    with pytest.raises(UserError, match=lack):
        Replayed(SAMPLES / name)


@needs_samples
def test_real_compressed_images_match_their_raw_originals():
    with Bag(SAMPLES / "cras_ros1") as bag:
        for topic in (topic for topic in bag.types if "compressed" in topic):
            decode = decode_depth if "/depth/" in topic else decode_color
            original = decode(next(bag.messages(topic.rpartition("/")[0])))
            difference = decode(next(bag.messages(topic))).astype(float) - original
            assert np.abs(difference).mean() <= (0 if "/depth/" in topic else 6), topic  # JPEG's
            assert np.abs(difference.mean(axis=(0, 1))).max() < 1, topic
        assert len(bag.types) == 9


@needs_samples
def test_a_real_ros1_camera_is_rectified():
    with Bag(SAMPLES / "fiducials_ros1") as bag:
        color = decode_color(next(bag.messages("/raspicam_node/image/compressed")))
        lens = Calibration.from_info(next(bag.messages("/raspicam_node/camera_info")), False)
    assert lens.model == "plumb_bob"
    assert lens.fitted_to(color).rectify(color, smooth=True).shape == (960, 1280, 3)


@needs_samples
def test_a_real_localisers_corrections_stay_out_of_the_odom_pose():
    poses = PoseSource(InputSettings(camera_axes="optical"))
    with Bag(SAMPLES / "evo_ros2_mcap") as bag:
        for each in bag.records({"/tf", "/tf_static"}):
            poses.tree.add(each.message(), static=each.topic == "/tf_static")
        odometry = list(bag.messages("/odom"))[200:-200:50]
    corrections = []
    for message in odometry:
        odom_from_base, map_from_odom = poses.locate("base_link", stamp_ns(message), overdue=True)
        position = message.pose.pose.position
        assert odom_from_base[:2, 3] == pytest.approx([position.x, position.y], abs=1e-3)
        corrections.append(map_from_odom[0, 3])
    assert poses.map_frame == "map"
    assert len(set(corrections)) > 10
