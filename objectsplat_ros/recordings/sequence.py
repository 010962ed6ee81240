"""A data set's posed image files, and the bag that is made of them."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from objectsplat_ros.errors import UserError
from objectsplat_ros.recordings.bag_writer import BagWriter, compressed_message
from objectsplat_ros.sensors.calibration import Calibration
from objectsplat_ros.sensors.images import decode_color, decode_depth
from objectsplat_ros.sensors.messages import Message, Unusable

OPTICAL_FRAME = "camera_color_optical_frame"
IMAGE_TOPIC = "/camera/color/image_raw/compressed"
INFO_TOPIC = "/camera/color/camera_info"
DEPTH_TOPIC = "/camera/aligned_depth_to_color/image_raw"
MAX_LINE_BYTES = 64 << 20  # COLMAP puts all of an image's keypoints on one line


@dataclass(frozen=True)
class Picture:
    stamp_ns: int
    path: Path
    lens: Calibration | None = None  # None for a depth image


@dataclass(frozen=True)
class Sequence:
    poses: list[tuple[int, np.ndarray]]  # stamp and map_from_camera, in order
    pictures: list[Picture]  # in order
    depth_units_per_m: float = 1000.0
    notes: list[str] = field(default_factory=list)  # what was assumed, for the user to check


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered lines that are not comments, blank ones included."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), ""), 1):
                if "\0" in line or len(line) == MAX_LINE_BYTES:
                    raise UserError(f"{path} is not lines of UTF-8 text. Save it as UTF-8.")
                if not line.lstrip().startswith("#"):
                    yield number, line.strip()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def read_picture(path: Path, stamp_ns: int = 0) -> tuple[Message, np.ndarray]:
    """An image file as a message and as RGB. JPEG and PNG go into the message unchanged."""
    data = path.read_bytes()
    form = "jpeg" if data.startswith(b"\xff\xd8") else "png"
    message = compressed_message(stamp_ns, OPTICAL_FRAME, form, data)
    try:
        color = decode_color(message)
    except Unusable:
        raise UserError(f"{path} is not a whole image. Replace it.") from None
    if form == "png" and not data.startswith(b"\x89PNG"):
        data = cv2.imencode(".png", color[..., ::-1])[1].tobytes()
        message = compressed_message(stamp_ns, OPTICAL_FRAME, form, data)
    return message, color


def write_sequence(sequence: Sequence, folder: Path) -> None:
    missing = [picture.path for picture in sequence.pictures if not picture.path.is_file()]
    if missing:
        raise UserError(
            f"{len(missing)} of {len(sequence.pictures)} image files are missing, such as "
            f"{missing[0]}. Check the image folder (--images, for COLMAP)."
        )
    pictures = ((picture.stamp_ns, picture) for picture in sequence.pictures)
    events = heapq.merge(sequence.poses, pictures, key=lambda event: event[0])
    total = len(sequence.poses) + len(sequence.pictures)
    with BagWriter(folder) as bag:
        for stamp_ns, event in tqdm(events, total=total, leave=False, disable=None):
            if not isinstance(event, Picture):
                bag.transforms(stamp_ns, [("map", OPTICAL_FRAME, event)])
            elif event.lens is None:
                depth_m = _read_depth(event.path, sequence.depth_units_per_m)
                millimetres = np.where(depth_m < 65.5, np.rint(depth_m * 1000), 0)
                bag.image(DEPTH_TOPIC, stamp_ns, OPTICAL_FRAME, millimetres.astype(np.uint16))
            else:
                _write_color(bag, event.path, stamp_ns, event.lens)


def _write_color(bag: BagWriter, path: Path, stamp_ns: int, lens: Calibration) -> None:
    message, color = read_picture(path, stamp_ns)
    height, width = color.shape[:2]
    if not lens.explains(width, height):
        raise UserError(
            f"{path} is {width}x{height}, but its camera is {lens.camera.width}x"
            f"{lens.camera.height}. Give the images that the calibration was made for."
        )
    camera = lens.resized(width, height).camera
    model = lens.model or "plumb_bob"
    bag.camera_info(INFO_TOPIC, stamp_ns, OPTICAL_FRAME, camera, lens.distortion, model)
    bag.write(IMAGE_TOPIC, stamp_ns, message)


def _read_depth(path: Path, units_per_m: float) -> np.ndarray:
    try:
        return decode_depth(compressed_message(0, "", "png", path.read_bytes()), 1000 / units_per_m)
    except Unusable:
        raise UserError(f"{path} is not a whole 16-bit depth image. Replace it.") from None
