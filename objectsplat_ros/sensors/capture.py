"""An accepted image with all that belongs to it, and the costly step that makes it a Frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Frame
from objectsplat_ros.errors import UserError
from objectsplat_ros.sensors import images
from objectsplat_ros.sensors.calibration import Calibration
from objectsplat_ros.sensors.messages import Message, Unusable
from objectsplat_ros.sensors.registration import coincide, register, resize_nearest
from objectsplat_ros.settings.input import InputSettings

UNALIGNED_ADVICE = (
    "Set input.depth_info_topic to its own CameraInfo, use depth that is aligned to the colour "
    "image, or set input.use_depth to false."
)


@contextmanager
def blaming(topic: str) -> Iterator[None]:
    """Put the topic's name before the text of a fault."""
    try:
        yield
    except Unusable as error:
        raise Unusable(error.reason, f"{topic}: {error}" if topic else str(error)) from None


def read_ignore_mask(path: str) -> np.ndarray:
    """uint8, 1 where the file is not black, or not transparent if it has transparent parts."""
    file = Path(path).expanduser()
    pixels = cv2.imread(str(file), cv2.IMREAD_UNCHANGED) if file.is_file() else None
    if pixels is None:
        raise UserError(f"input.ignore_mask: {path} is not an image file. Give a PNG.")
    pixels = np.atleast_3d(pixels)
    transparent = pixels.shape[2] == 4 and not pixels[..., 3].all()
    mask = pixels[..., 3] > 0 if transparent else pixels[..., :3].any(axis=2)
    if mask.all():
        raise UserError(f"input.ignore_mask: {path} hides every pixel. Make the scene black in it.")
    return np.asarray(mask, np.uint8)


@dataclass(frozen=True)
class DepthCapture:
    message: Message
    calibration: Calibration | None  # None where depth is aligned to the colour image
    odom_from_camera: np.ndarray  # at the depth's own stamp


@dataclass(frozen=True)
class Capture:
    stamp_ns: int
    map_frame: str
    image: Message
    calibration: Calibration
    odom_from_camera: np.ndarray
    map_from_odom: np.ndarray
    depth: DepthCapture | None
    ignore: Message | None
    base_from_camera: np.ndarray | None
    skipped_poses: tuple[tuple[int, np.ndarray], ...] = ()

    def to_frame(self, settings: InputSettings, fixed_ignore: np.ndarray | None) -> Frame:
        with blaming(settings.image_topic):
            color = images.decode_color(self.image)
            calibration = self.calibration.fitted_to(color)
        masks = [] if fixed_ignore is None else [fixed_ignore]
        if self.ignore is not None:
            with blaming(settings.ignore_topic):
                masks.append((images.decode_numbers(self.ignore) > 0).astype(np.uint8))
        ignore = calibration.blind_pixels()
        for mask in masks:
            hidden = calibration.rectify(resize_nearest(mask, calibration.camera)) > 0
            ignore = hidden if ignore is None else ignore | hidden
        depth_m = None
        if self.depth is not None:
            with blaming(settings.depth_topic):
                depth_m = self._depth(self.depth, calibration, settings.depth_scale)
            if ignore is not None:
                depth_m[ignore] = 0
        return Frame(
            self.stamp_ns,
            self.map_frame,
            calibration.camera,
            calibration.rectify(color, smooth=True),
            self.odom_from_camera,
            self.map_from_odom,
            depth_m,
            ignore,
            self.base_from_camera,
            self.skipped_poses,
        )

    def _depth(self, depth: DepthCapture, color: Calibration, scale: float) -> np.ndarray:
        depth_m = images.decode_depth(depth.message, scale)
        height, width = depth_m.shape
        if depth.calibration is None and not color.explains(width, height):
            raise Unusable(
                "unaligned_depth",
                f"Depth is {width}x{height} and colour is {color.camera.width}x"
                f"{color.camera.height}, so they are not aligned. {UNALIGNED_ADVICE}",
            )
        source = (depth.calibration or color).fitted_to(depth_m)
        color_from_depth = rigid.invert(self.odom_from_camera) @ depth.odom_from_camera
        same_view = source.camera.resized(color.camera.width, color.camera.height).matrix
        if coincide(color_from_depth) and np.allclose(same_view, color.camera.matrix, atol=0.5):
            return source.rectify(resize_nearest(depth_m, color.camera))
        return register(source.rectify(depth_m), source.camera, color.camera, color_from_depth)
