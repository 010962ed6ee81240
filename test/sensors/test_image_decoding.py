"""Every encoding and transport gives the same picture, and the same depth."""

import array
import contextlib
import struct
from itertools import groupby

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from support import recordings as rec

from objectsplat_ros.recordings.bag_writer import compressed_message, image_message
from objectsplat_ros.sensors.images import (
    COLOR_ENCODINGS,
    DEPTH_ENCODINGS,
    decode_color,
    decode_depth,
    decode_numbers,
)
from objectsplat_ros.sensors.messages import Unusable

ROWS, COLUMNS = np.mgrid[:32, :48]
RGB = np.dstack([200 - COLUMNS, 90 + ROWS, 40 + ROWS + COLUMNS]).astype(np.uint8)
GREY = RGB[..., 1]
quick = settings(max_examples=60, derandomize=True, deadline=None)


def raw(pixels, encoding, padding=0, big_endian=False):
    stored = pixels.astype(pixels.dtype.newbyteorder(">" if big_endian else "<"), order="C")
    rows = np.pad(stored.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    message = image_message(0, "", np.zeros(pixels.shape[:2], np.uint8))
    message.encoding, message.is_bigendian, message.step = encoding, big_endian, rows.shape[1]
    message.data = array.array("B", rows.tobytes())  # as rclpy has it
    return message


def packed(form, suffix, pixels, prefix=b""):
    return compressed_message(0, "", form, prefix + cv2.imencode(suffix, pixels)[1].tobytes())


def mosaic(pattern):
    channels = np.array(["rgb".index(letter) for letter in pattern]).reshape(2, 2)
    return RGB[ROWS, COLUMNS, channels[ROWS % 2, COLUMNS % 2]]


def yuv():
    """BT.601 with studio swing."""
    matrix = [[0.257, 0.504, 0.098], [-0.148, -0.291, 0.439], [0.439, -0.368, -0.071]]
    return np.rint(RGB @ np.transpose(matrix) + [16, 128, 128]).astype(np.uint8).transpose(2, 0, 1)


def yuv422(luma_first):
    y, u, v = yuv()
    return np.dstack([y, np.where(COLUMNS % 2, v, u)][:: 1 if luma_first else -1])


def wide(pixels):
    return pixels.astype(np.uint16) * 256 + 7


def with_alpha(pixels):
    return np.dstack([pixels, np.full_like(GREY, 9)])


COLORED = {
    "rgb8": RGB,
    "bgr8": RGB[..., ::-1],
    "8UC3": RGB[..., ::-1],
    "rgba8": with_alpha(RGB),
    "bgra8": with_alpha(RGB[..., ::-1]),
    "bgr16": wide(RGB[..., ::-1]),
    "yuv422": yuv422(False),
    "uyvy": yuv422(False),
    "yuv422_yuy2": yuv422(True),
    "yuyv": yuv422(True),
    "bayer_grbg16": wide(mosaic("grbg")),
} | {f"bayer_{pattern}8": mosaic(pattern) for pattern in ("rggb", "bggr", "gbrg", "grbg")}


def difference(picture, expected=RGB):
    assert picture.dtype == np.uint8
    return np.abs(picture.astype(int) - expected).max()


@pytest.mark.parametrize("layout", [(0, False), (5, True)])
@pytest.mark.parametrize("encoding", COLORED)
def test_raw_colour(encoding, layout):
    assert difference(decode_color(raw(COLORED[encoding], encoding, *layout))) <= 3


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize(("encoding", "pixels"), [("mono8", GREY), ("mono16", wide(GREY))])
def test_raw_grey(encoding, pixels, big_endian):
    assert difference(decode_color(raw(pixels, encoding, 3, big_endian)), GREY[..., None]) == 0


def test_nv21():
    y, u, v = yuv()
    message = raw(np.vstack([y, np.where(COLUMNS % 2, u, v)[::2]]), "nv21")
    message.height = len(y)
    assert difference(decode_color(message)) <= 4


@pytest.mark.parametrize(
    ("form", "suffix", "pixels"),
    [
        ("", ".jpg", RGB[..., ::-1]),
        ("jpg", ".jpg", RGB[..., ::-1]),
        ("jpeg", ".jpg", RGB[..., ::-1]),
        ("png", ".png", with_alpha(RGB[..., ::-1])),
        ("rgb8; jpeg compressed bgr8", ".jpg", RGB[..., ::-1]),
        ("bgr8; png compressed bgr8", ".png", RGB[..., ::-1]),
        ("rgb8; png compressed rgb8", ".png", RGB),
        ("rgb16; png compressed bgr16", ".png", wide(RGB[..., ::-1])),
        ("rgb8; tiff compressed bgr8", ".tiff", RGB[..., ::-1]),
        ("bayer_rggb8; png compressed ", ".png", mosaic("rggb")),
    ],
)
def test_compressed_colour(form, suffix, pixels):
    assert difference(decode_color(packed(form, suffix, pixels))) <= 5


def test_an_unknown_encoding_is_refused_by_name():
    with pytest.raises(Unusable, match="nv24"):
        decode_color(raw(GREY, "nv24"))


def rvl(values):
    numbers, previous = [], 0
    runs = [list(run) for _, run in groupby(values.ravel().tolist(), bool)]
    runs = [[]] * bool(runs[0][0]) + runs + [[]]
    for zeros, measured in zip(runs[::2], runs[1::2], strict=False):
        numbers += [len(zeros), len(measured)]
        for value in measured:
            numbers.append(
                2 * (value - previous) if value >= previous else 2 * (previous - value) - 1
            )
            previous = value
    digits = ""
    for number in numbers:
        octal = [int(digit) for digit in f"{number:o}"[::-1]]
        digits += "".join(f"{digit + 8:x}" for digit in octal[:-1]) + str(octal[-1])
    words = [int(digits[at : at + 8].ljust(8, "0"), 16) for at in range(0, len(digits), 8)]
    return struct.pack(f"<II{len(words)}I", *values.shape[::-1], *words)


MILLIMETRES = np.array([[2500, 0, 65535, 0]], np.uint16)
METRES = np.array([[2.5, np.nan, np.inf, -np.inf]], np.float32)
QUANTISER = struct.pack("<iff", 0, 10100.0, -1009.0)
INVERSE = np.array([[10100 / 2.5 - 1009, 0, 0, 0]], np.uint16)


@pytest.mark.parametrize(
    "message",
    [
        raw(MILLIMETRES, "16UC1"),
        raw(MILLIMETRES, "mono16", 2, True),
        raw(METRES, "32FC1"),
        raw(METRES, "32FC1", 3, True),
        packed("16UC1; png compressed ", ".png", MILLIMETRES),
        packed("16UC1; compressedDepth", ".png", MILLIMETRES, bytes(12)),
        packed("32FC1; compressedDepth png", ".png", INVERSE, QUANTISER),
        compressed_message(0, "", "16UC1; compressedDepth rvl", bytes(12) + rvl(MILLIMETRES)),
        compressed_message(0, "", "32FC1; compressedDepth rvl", QUANTISER + rvl(INVERSE)),
    ],
)
def test_depth_of_two_and_a_half_metres_and_no_surface(message):
    depth_m = decode_depth(message)
    assert depth_m.dtype == np.float32
    assert depth_m[0].tolist() == pytest.approx([2.5, 0, 0, 0])


@quick
@given(arrays(np.uint16, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 65534)))
def test_rvl_round_trips(values):
    message = compressed_message(0, "", "16UC1; compressedDepth rvl", bytes(12) + rvl(values))
    assert np.array_equal(np.rint(decode_depth(message) * 1000), values)


@pytest.mark.parametrize("suffix", [None, ".jpg", ".png"])
def test_one_truncated_image_is_dropped_and_mapping_goes_on(suffix, capfd):
    events = rec.drive()
    at = [index for index, event in enumerate(events) if event.topic == rec.IMAGE][2]
    image = events[at].message
    if suffix:
        image = packed(suffix[1:], suffix, decode_color(image))
        image.header = events[at].message.header
    image.data = image.data[: len(image.data) * 3 // 4]
    events[at] = events[at]._replace(message=image)
    live = rec.Live(events)
    assert (len(live.frames), live.assembler.drops) == (4, {"corrupt_image": 1})
    assert live.assembler.problem() is None
    assert not capfd.readouterr().err


def test_instance_numbers_are_kept_and_never_read_from_jpeg():
    numbers = np.array([[0, 70000, -1]], np.int32)
    assert decode_numbers(raw(numbers, "32SC1")).tolist() == [[0, 70000, 0]]
    assert decode_numbers(packed("png", ".png", MILLIMETRES)).tolist() == MILLIMETRES.tolist()
    assert len(np.unique(decode_numbers(raw(RGB, "rgb8")))) == GREY.size
    with pytest.raises(Unusable, match="JPEG"):
        decode_numbers(packed("jpeg", ".jpg", GREY))


@settings(quick, max_examples=300)
@given(
    st.sampled_from([*COLOR_ENCODINGS, *DEPTH_ENCODINGS, "32SC1", ""]),
    st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 24)),
    st.binary(max_size=100) | st.binary(min_size=100, max_size=100),
)
def test_any_raw_image_decodes_to_its_size_or_is_refused(encoding, shape, data):
    message = raw(GREY, encoding)
    (message.height, message.width, message.step), message.data = shape, array.array("B", data)
    for decode in (decode_color, decode_depth, decode_numbers):
        with contextlib.suppress(Unusable):
            pixels = decode(message)
            assert pixels.shape[:2] == shape[:2]
            assert np.isfinite(pixels).all()


@quick
@given(st.binary(max_size=40))
def test_any_rvl_stream_decodes_or_is_refused(stream):
    data = bytes(12) + struct.pack("<II", 3, 2) + stream
    with contextlib.suppress(Unusable):
        message = compressed_message(0, "", "16UC1; compressedDepth rvl", data)
        assert decode_depth(message).shape == (2, 3)
