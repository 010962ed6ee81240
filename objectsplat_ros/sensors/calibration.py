"""CameraInfo as a lens model, and the resampling that turns its images into a pinhole camera's."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.sensors.messages import Message, Unusable, frame_id

_COEFFICIENTS = {
    "plumb_bob": (4, 5, 8, 12, 14),
    "rational_polynomial": (4, 5, 8, 12, 14),
    "equidistant": (4,),
}
_ALIASES = {"radtan": "plumb_bob", "fisheye": "equidistant"}
_RECTIFIED_TOPIC = re.compile(r"(?<![a-z])(rect|rectified|undistorted)(?![a-z])")
_OWN_STEREO_FRAME = re.compile("right|infra2")


def is_rectified(topic: str, image_kind: str) -> bool:
    """CameraInfo does not say which image it accompanies, so the topic's name has to."""
    if image_kind == "auto":
        return _RECTIFIED_TOPIC.search(topic.lower()) is not None
    return image_kind == "rectified"


@dataclass(frozen=True)
class Calibration:
    camera: Pinhole  # both of the image as it comes and of the rectified image
    model: str = ""  # empty for no distortion
    distortion: tuple[float, ...] = ()
    offset: tuple[float, ...] = tuple(np.eye(4).ravel())  # frame_from_camera, hashable

    @classmethod
    def from_info(cls, info: Message, rectified: bool) -> "Calibration":
        k, p, r, d = (_field(info, name) for name in "kprd")
        k, p, r = k.reshape(3, 3), p.reshape(3, 4), r.reshape(3, 3)
        matrix = p if rectified and p[0, 0] else k
        numbers = np.concatenate([matrix.ravel(), d])
        if not np.isfinite(numbers).all() or min(matrix[0, 0], matrix[1, 1]) <= 0:
            raise Unusable(
                "uncalibrated",
                "The camera is uncalibrated: its focal length is zero or not a number. "
                "Calibrate it with camera_calibration and give the file to its driver.",
            )
        roi, bin_x, bin_y = info.roi, info.binning_x or 1, info.binning_y or 1
        width, height = (roi.width or info.width) // bin_x, (roi.height or info.height) // bin_y
        if not width or not height:
            raise Unusable(
                "uncalibrated",
                "The camera is uncalibrated: its width or height is zero. Fill them in.",
            )
        camera = Pinhole(
            int(width),
            int(height),
            float(matrix[0, 0] / bin_x),
            float(matrix[1, 1] / bin_y),
            float((matrix[0, 2] - roi.x_offset) / bin_x),
            float((matrix[1, 2] - roi.y_offset) / bin_y),
        )
        model, distortion = ("", ()) if rectified else _lens(info.distortion_model, d)
        return cls(camera, model, distortion, tuple(_offset(info, p, r, rectified).ravel()))

    @property
    def frame_from_camera(self) -> np.ndarray:
        return np.reshape(self.offset, (4, 4))

    def explains(self, width: int, height: int) -> bool:
        """Whether an image of this size has the calibrated shape, to within rounding."""
        full = self.camera
        return abs(width * full.height - height * full.width) <= max(full.width, full.height)

    def resized(self, width: int, height: int) -> "Calibration":
        if (width, height) == (self.camera.width, self.camera.height):
            return self
        return replace(self, camera=self.camera.resized(width, height))

    def fitted_to(self, image: np.ndarray) -> "Calibration":
        """The calibration of an image that may have been resized since."""
        height, width = image.shape[:2]
        if not self.explains(width, height):
            raise Unusable(
                "image_size",
                f"Images are {width}x{height}, but their CameraInfo describes "
                f"{self.camera.width}x{self.camera.height}, which has another shape. "
                "Calibrate at this resolution, or fill in its binning and roi.",
            )
        return self.resized(width, height)

    def rectify(self, image: np.ndarray, smooth: bool = False) -> np.ndarray:
        """Undistort an image of this view at any resolution. Pixels without a source are 0."""
        if not self.model:
            return image
        columns, rows = _source_pixels(self.resized(image.shape[1], image.shape[0]))
        if smooth:
            return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        return cv2.remap(image, columns, rows, cv2.INTER_NEAREST)

    def blind_pixels(self) -> np.ndarray | None:
        """Rectified pixels that the sensor does not cover, if there are any."""
        if not self.model:
            return None
        blind = self.rectify(np.ones((self.camera.height, self.camera.width), np.uint8)) == 0
        return blind if blind.any() else None


def _field(info: Message, name: str) -> np.ndarray:
    """ROS 1 spells the matrices in upper case."""
    return np.asarray(getattr(info, name if hasattr(info, name) else name.upper()), np.float64)


def _lens(name: str, coefficients: np.ndarray) -> tuple[str, tuple[float, ...]]:
    model = _ALIASES.get(name.lower(), name.lower())
    # An equidistant lens bends straight lines even when all of its coefficients are zero.
    if not coefficients.any() and not (model == "equidistant" and len(coefficients)):
        return "", ()
    if model not in _COEFFICIENTS:
        raise Unusable(
            "distortion_model",
            f"The distortion model {name!r:.60} is not supported. Use plumb_bob, "
            "rational_polynomial or equidistant, or map the rectified images.",
        )
    if model == "equidistant" and not coefficients[4:].any():
        coefficients = coefficients[:4]  # RealSense pads them to five
    if len(coefficients) not in _COEFFICIENTS[model]:
        raise Unusable(
            "distortion_model",
            f"{len(coefficients)} coefficients do not suit the distortion model {name}. "
            "Calibrate the camera again.",
        )
    return model, tuple(coefficients.tolist())


def _offset(info: Message, p: np.ndarray, r: np.ndarray, rectified: bool) -> np.ndarray:
    """Where a stereo pair's camera is in the frame that its images are stamped with."""
    frame_from_camera = np.eye(4)
    rotation = r if np.allclose(r @ r.T, np.eye(3), atol=1e-3) else np.eye(3)
    has_baseline = np.isfinite(p).all() and min(p[0, 0], p[1, 1]) > 0 and p[:2, 3].any()
    if has_baseline and not _OWN_STEREO_FRAME.search(frame_id(info)):
        # The second camera, stamped with the first one's rectified frame.
        frame_from_camera[:2, 3] = -p[:2, 3] / np.diag(p)[:2]
        frame_from_camera[:3, :3] = np.eye(3) if rectified else rotation
    elif rectified:
        frame_from_camera[:3, :3] = rotation.T
    return frame_from_camera


@lru_cache(maxsize=6)
def _source_pixels(calibration: Calibration) -> tuple[np.ndarray, np.ndarray]:
    camera = calibration.camera
    module = cv2.fisheye if calibration.model == "equidistant" else cv2
    size, distortion = (camera.width, camera.height), np.array(calibration.distortion)
    return module.initUndistortRectifyMap(
        camera.matrix, distortion, np.eye(3), camera.matrix, size, cv2.CV_32FC1
    )
