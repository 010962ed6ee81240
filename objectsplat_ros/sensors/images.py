"""Image and CompressedImage messages as arrays: colour, depth in metres, or instance numbers."""

import re
import struct

import cv2
import numpy as np

from objectsplat_ros.sensors.messages import Message, Unusable
from objectsplat_ros.sensors.rvl import decode_rvl

MAX_PIXELS = 64_000_000

# OpenCV names a Bayer pattern by its second row, ROS by its first.
_BAYER = {
    "rggb": cv2.COLOR_BayerBG2RGB,
    "bggr": cv2.COLOR_BayerRG2RGB,
    "gbrg": cv2.COLOR_BayerGR2RGB,
    "grbg": cv2.COLOR_BayerGB2RGB,
}
_ORDERS: dict[str, tuple[int, int | None]] = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
} | {f"bayer_{pattern}": (1, code) for pattern, code in _BAYER.items()}
# Encoding: element type, channels, and OpenCV's conversion to RGB.
COLOR_ENCODINGS: dict[str, tuple[str, int, int | None]] = {
    f"{order}{bits}": (f"u{bits // 8}", *layout)
    for order, layout in _ORDERS.items()
    for bits in (8, 16)
} | {
    "8uc1": ("u1", *_ORDERS["mono"]),
    "8uc3": ("u1", *_ORDERS["bgr"]),
    "8uc4": ("u1", *_ORDERS["bgra"]),
    "yuv422": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
    "nv12": ("u1", 1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": ("u1", 1, cv2.COLOR_YUV2RGB_NV21),
}
DEPTH_ENCODINGS = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4", "64fc1": "f8"}
_NUMBER_ENCODINGS = {"mono8": "u1", "8uc1": "u1", "mono16": "u2", "16uc1": "u2", "16sc1": "i2"}
_NUMBER_ENCODINGS |= {"32sc1": "i4"}
_PAGE = bytes(4096)
_DEPTH_HEADER = struct.Struct("<iff")


class BitDepth:
    """Cameras put 10, 12 or 14 bits in the low end of 16, and do not say so. The brightest pixel
    so far tells, so that a dark image later on is not brightened."""

    def __init__(self) -> None:
        self._bits = 8

    def to_bytes(self, pixels: np.ndarray) -> np.ndarray:
        colors = pixels[..., :3] if pixels.ndim == 3 else pixels  # alpha is full whatever the bits
        used = int(colors.max()).bit_length()
        self._bits = max(self._bits, used + used % 2)
        return (pixels >> (self._bits - 8)).astype(np.uint8)


def is_compressed(message: Message) -> bool:
    return hasattr(message, "format")


def encoding_of(message: Message) -> str:
    """In lower case. For a compressed image, the encoding it had before, if it says."""
    text = message.format.partition(";")[0] if is_compressed(message) else message.encoding
    return text.strip().lower()


def decode_color(message: Message) -> np.ndarray:
    """[H, W, 3] uint8 RGB."""
    encoding = encoding_of(message)
    if is_compressed(message):
        pixels = _decompress(bytes(message.data), message.format)
        if pixels.ndim == 3:
            order = "rgb" if "compressed rgb" in message.format else "bgr"
            conversion = _ORDERS[order + "a" * (pixels.shape[2] == 4)][1]
        else:
            bayer = re.match("bayer_(rggb|bggr|gbrg|grbg)", encoding)
            conversion = _BAYER[bayer[1]] if bayer else cv2.COLOR_GRAY2RGB
    elif encoding in COLOR_ENCODINGS:
        element, channels, conversion = COLOR_ENCODINGS[encoding]
        rows = message.height * 3 // 2 if encoding.startswith("nv") else message.height
        pixels = _unpack(message, element, channels, rows)
        _check_for_hole(pixels.reshape(rows, -1))
    else:
        raise _unsupported(message.encoding, "rgb8, bgr8, mono8, YUV or Bayer")
    if pixels.dtype == np.uint16:
        pixels = getattr(message, "bit_depth", BitDepth()).to_bytes(pixels)
    if pixels.dtype != np.uint8:
        raise _unsupported(message.format, "8-bit or 16-bit colour")
    try:
        return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error:
        raise _corrupt(f"its size does not suit {encoding}") from None


def decode_depth(message: Message, scale: float = 1.0) -> np.ndarray:
    """[H, W] float32 metres along z, and 0 where nothing was measured."""
    if is_compressed(message):
        values = _decompress_depth(message)
    elif element := DEPTH_ENCODINGS.get(encoding_of(message)):
        values = _unpack(message, element)
    else:
        raise _unsupported(message.encoding, "16UC1 or 32FC1")
    if values.dtype == np.uint16:
        saturated = values == np.iinfo(np.uint16).max
        return np.where(saturated, 0, values * np.float32(scale / 1000)).astype(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        depth_m = (values * scale).astype(np.float32)
    return np.where((depth_m > 0) & (depth_m < np.inf), depth_m, np.float32(0))


def decode_numbers(message: Message) -> np.ndarray:
    """[H, W] int32 instance numbers, 0 for none. In a colour image each colour is a number."""
    if is_compressed(message) and bytes(message.data[:2]) == b"\xff\xd8":
        raise _unsupported("jpeg", "a raw or PNG image, as JPEG changes the numbers")
    if is_compressed(message):
        values = _decompress(bytes(message.data), message.format)
    elif element := _NUMBER_ENCODINGS.get(encoding_of(message)):
        values = _unpack(message, element)
    elif encoding_of(message) in ("rgb8", "bgr8", "rgba8", "bgra8"):
        values = decode_color(message)
    else:
        raise _unsupported(message.encoding, "mono8, 16UC1 or 32SC1")
    numbers = values.astype(np.int32)
    if numbers.ndim == 3:
        numbers = numbers[..., 0] << 16 | numbers[..., 1] << 8 | numbers[..., 2]
    return np.maximum(numbers, 0)


def _unpack(message: Message, element: str, channels: int = 1, rows: int = 0) -> np.ndarray:
    dtype = np.dtype((">" if message.is_bigendian else "<") + element)
    rows, row_bytes = rows or message.height, message.width * channels * dtype.itemsize
    _check_size(message.width, message.height)
    data = np.frombuffer(message.data, np.uint8)
    step = message.step or row_bytes  # hand-made messages often leave it unset
    if step < row_bytes or len(data) < rows * step:
        raise _corrupt(
            f"{len(data)} bytes in rows of {step} are too few for "
            f"{message.width}x{message.height} {message.encoding}"
        )
    packed = np.ascontiguousarray(data[: rows * step].reshape(rows, step)[:, :row_bytes])
    pixels = packed.view(dtype).astype(dtype.newbyteorder("="))
    return pixels.reshape(rows, -1, channels) if channels > 1 else pixels


def _check_for_hole(rows: np.ndarray) -> None:
    """A damaged file has runs of zeros that start and end in the middle of a row. What is black in
    a scene or on a border goes on in the rows beside it."""
    blank = np.flatnonzero(~rows.any(axis=1))
    if not len(blank) or blank[0] == 0 or blank[-1] == len(rows) - 1:
        return
    first, last = blank[0], blank[-1]
    for outwards in (rows[first - 1 :: -1, ::-1], rows[last + 1 :]):
        zeros = np.argmax(outwards[0] > 0)
        beside = outwards[1:2, :zeros]
        if zeros < 8 or np.count_nonzero(beside) < 0.9 * beside.size:
            return
    raise _zeroed(f"its rows {first} to {last}")


def _decompress(data: bytes, form: str) -> np.ndarray:
    # The decoders would fill a cut-off image with grey, or print to stderr.
    if data.startswith(b"\xff\xd8") and data.rfind(b"\xff\xd9") <= data.rfind(b"\xff\xda"):
        raise _corrupt("its JPEG data is cut off")
    # Even the best tables would need a whole megapixel of one colour for this.
    if (
        data.startswith(b"\xff\xd8")
        and _PAGE in data[data.rfind(b"\xff\xda") : data.rfind(b"\xff\xd9")]
    ):
        raise _zeroed("parts of its JPEG data")
    if data.startswith(b"\x89PNG"):
        if b"IEND" not in data[24:]:
            raise _corrupt("its PNG data is cut off")
        _check_size(*struct.unpack_from(">II", data, 16))
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise _corrupt(f"its data, of format {form!r:.60}, is not a JPEG, PNG or TIFF")
    _check_size(pixels.shape[1], pixels.shape[0])
    return pixels


def _decompress_depth(message: Message) -> np.ndarray:
    data, form = bytes(message.data), message.format
    if "compresseddepth" not in form.lower():
        values = _decompress(data, form)
        if values.ndim != 2 or values.dtype == np.uint8:
            raise _unsupported(form, "compressedDepth or 16-bit PNG")
        return values
    payload = data[_DEPTH_HEADER.size :]
    if len(payload) < 8:
        raise _corrupt("its compressedDepth data is cut off")
    if "rvl" in form:
        width, height = struct.unpack_from("<II", payload)
        _check_size(width, height)
        try:
            values = decode_rvl(payload[8:], width, height)
        except ValueError as error:
            raise _corrupt(str(error)) from None
    else:
        values = _decompress(payload, form)
    if values.ndim != 2 or values.dtype != np.uint16:
        raise _corrupt("its compressedDepth data is not one 16-bit channel")
    if encoding_of(message) != "32fc1":
        return values
    _, quantum, offset = _DEPTH_HEADER.unpack_from(data)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(values > 0, quantum / (values - np.float64(offset)), 0)


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS or max(width, height) >= 2**15 - 1:
        raise Unusable(
            "image_size",
            f"An image is {width}x{height}. Publish images of up to "
            f"{MAX_PIXELS // 10**6} megapixels that are not empty.",
        )


def _corrupt(cause: str) -> Unusable:
    return Unusable("corrupt_image", f"An image is corrupt: {cause}. Check its publisher.")


def _zeroed(what: str) -> Unusable:
    return Unusable(
        "corrupt_image",
        f"An image is corrupt: {what} are zeroed. The recording is damaged there, or the driver "
        "lost part of a frame.",
    )


def _unsupported(encoding: str, wanted: str) -> Unusable:
    return Unusable(
        "encoding", f"The encoding {encoding!r:.60} is not supported. Publish {wanted}."
    )
