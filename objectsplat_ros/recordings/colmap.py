"""A COLMAP sparse model, in text or binary, with its images."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.errors import UserError
from objectsplat_ros.recordings.bags import natural_order
from objectsplat_ros.recordings.sequence import Picture, Sequence, text_lines
from objectsplat_ros.sensors.calibration import Calibration
from objectsplat_ros.sensors.messages import SECOND_NS

MAX_IMAGES = 1_000_000
START_NS = 1_000_000_000 * SECOND_NS
_LEVEL_RAD = np.radians(5)


class _Model(NamedTuple):
    number: int
    focal_lengths: int
    coefficients: int
    ros_model: str


_MODELS = {
    "SIMPLE_PINHOLE": _Model(0, 1, 0, "plumb_bob"),
    "PINHOLE": _Model(1, 2, 0, "plumb_bob"),
    "SIMPLE_RADIAL": _Model(2, 1, 1, "plumb_bob"),
    "RADIAL": _Model(3, 1, 2, "plumb_bob"),
    "OPENCV": _Model(4, 2, 4, "plumb_bob"),
    "OPENCV_FISHEYE": _Model(5, 2, 4, "equidistant"),
    "FULL_OPENCV": _Model(6, 2, 8, "rational_polynomial"),
    "SIMPLE_RADIAL_FISHEYE": _Model(8, 1, 1, "equidistant"),
    "RADIAL_FISHEYE": _Model(9, 1, 2, "equidistant"),
}
_ROS_COEFFICIENTS = {"plumb_bob": 5, "equidistant": 4, "rational_polynomial": 8}


class _Image(NamedTuple):
    name: str
    camera: int
    world_from_camera: np.ndarray


def find_model(folder: Path) -> Path | None:
    """The model's cameras file, in the folder or where a COLMAP workspace has it."""
    for place in (folder, folder / "sparse", folder / "sparse/0", folder / "0"):
        for cameras in (place / "cameras.bin", place / "cameras.txt"):
            if cameras.is_file():
                return cameras
    return None


def read_colmap(
    cameras_file: Path, image_folder: Path, scale: float, level: bool, rate_hz: float
) -> Sequence:
    """Images follow the order of their names. `scale` is metres for one unit of the model."""
    images_file = cameras_file.with_stem("images")
    if cameras_file.suffix == ".bin":
        lenses, images = _read_binary(cameras_file, images_file)
    else:
        lenses, images = _text_cameras(cameras_file), list(_text_images(images_file))
    if not 0 < len(images) <= MAX_IMAGES:
        raise UserError(f"{images_file} has {len(images)} images. Give from 1 to {MAX_IMAGES}.")
    if lacking := {image.camera for image in images} - lenses.keys():
        raise UserError(f"{cameras_file} lacks camera {min(lacking)}. Export the model again.")
    images.sort(key=lambda image: natural_order(image.name))
    poses = np.array([image.world_from_camera for image in images])
    poses[:, :3, 3] *= scale
    turn = _levelling(poses) if level else Rotation.identity()
    poses = rigid.from_parts([0, 0, 0], turn.as_quat()) @ poses
    stamps_ns = [START_NS + round(at / rate_hz * SECOND_NS) for at in range(len(images))]
    pictures = [
        Picture(stamp_ns, image_folder / image.name.replace("\\", "/"), lenses[image.camera])
        for stamp_ns, image in zip(stamps_ns, images, strict=True)
    ]
    notes = [
        f"A COLMAP model has no scale. At {scale:g} m a unit, the cameras span "
        "{:.2f} x {:.2f} x {:.2f} m; if that is wrong, give --scale.".format(
            *np.ptp(poses[:, :3, 3], axis=0)
        ),
        f"The model is turned by {np.degrees(turn.magnitude()):.0f} degrees, so that z points to "
        "the top of the images; --keep-axes leaves it alone."
        if turn.magnitude()
        else "The model's axes are kept, with z as up.",
    ]
    return Sequence(list(zip(stamps_ns, poses, strict=True)), pictures, notes=notes)


def _levelling(poses: np.ndarray) -> Rotation:
    """People pitch a camera but seldom roll it, so up is square to the images' rows."""
    rows, tops = poses[:, :3, 0], -poses[:, :3, 1].mean(axis=0)
    up = np.linalg.solve(rows.T @ rows / len(rows) + 1e-3 * np.eye(3), tops)
    if up[2] >= np.cos(_LEVEL_RAD) * np.linalg.norm(up):
        return Rotation.identity()
    return Rotation.align_vectors([[0, 0, 1]], [up])[0]


def _lens(name: str, width: int, height: int, parameters: list[float]) -> Calibration:
    model = _MODELS.get(name.upper())
    if model is None:
        raise UserError(
            f"The COLMAP camera model {name!r:.40} has no counterpart in ROS. "
            "Run `colmap image_undistorter` and convert its output."
        )
    focals, (cx, cy, *distortion) = (
        parameters[: model.focal_lengths],
        parameters[model.focal_lengths :],
    )
    valid = np.isfinite(parameters).all() and min(width, height, *focals) > 0
    if len(distortion) != model.coefficients or not valid:
        raise ValueError("wrong parameters")
    distortion += [0.0] * (_ROS_COEFFICIENTS[model.ros_model] - len(distortion))
    # COLMAP has the first pixel's centre at 0.5, and ROS at 0.
    camera = Pinhole(width, height, focals[0], focals[-1], cx - 0.5, cy - 0.5)
    return Calibration(camera, model.ros_model, tuple(distortion))


def _image(name: str, camera: int, pose: list[float]) -> _Image:
    """`pose` is camera_from_world, as qw qx qy qz tx ty tz."""
    if not np.isfinite(pose).all() or abs(np.linalg.norm(pose[:4]) - 1) > 0.05:
        raise ValueError("wrong pose")
    return _Image(name, camera, rigid.invert(rigid.from_parts(pose[4:], [*pose[1:4], pose[0]])))


def _bad_line(path: Path, number: int, columns: str) -> UserError:
    return UserError(
        f"{path}, line {number} is not `{columns}` with valid numbers and spaces between them. "
        "Correct it, or export the model again."
    )


def _text_cameras(path: Path) -> dict[int, Calibration]:
    lenses = {}
    for number, line in text_lines(path):
        try:
            if line:
                camera, name, width, height, *parameters = line.split()
                lenses[int(camera)] = _lens(
                    name, int(width), int(height), [*map(float, parameters)]
                )
        except ValueError:
            raise _bad_line(path, number, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS") from None
    return lenses


def _text_images(path: Path) -> Iterator[_Image]:
    """A line of keypoints may follow each image's. Editors drop it where it is empty."""
    keypoints_may_follow = False
    for number, line in text_lines(path):
        words = line.split(maxsplit=9)
        if not words:
            continue
        if keypoints_may_follow and line.rsplit(maxsplit=1)[-1].lstrip("-").isdigit():
            keypoints_may_follow = False
            continue
        try:
            yield _image(words[9], int(words[8]), [*map(float, words[1:8])])
        except (ValueError, IndexError):
            raise _bad_line(path, number, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME") from None
        keypoints_may_follow = True


def _unpack(file: BinaryIO, layout: str) -> tuple:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _read_binary(
    cameras_file: Path, images_file: Path
) -> tuple[dict[int, Calibration], list[_Image]]:
    names = {model.number: name for name, model in _MODELS.items()}
    lenses, images, path = {}, [], cameras_file
    try:
        with cameras_file.open("rb") as file:
            for _ in range(*_unpack(file, "<Q")):
                camera, number, width, height = _unpack(file, "<IiQQ")
                name = names.get(number, f"number {number}")
                model = _MODELS.get(name)
                count = model.focal_lengths + 2 + model.coefficients if model else 0
                lenses[camera] = _lens(name, width, height, [*_unpack(file, f"<{count}d")])
        with (path := images_file).open("rb") as file:
            for _ in range(*_unpack(file, "<Q")):
                _, *pose, camera = _unpack(file, "<I7dI")
                name_bytes = b"".join(iter(lambda: file.read(1) or b"\0", b"\0"))
                images.append(_image(name_bytes.decode(errors="surrogateescape"), camera, pose))
                file.seek(24 * _unpack(file, "<Q")[0], 1)  # keypoints
    except (struct.error, ValueError, OverflowError):
        raise UserError(f"{path} is cut off or is not COLMAP's. Export the model again.") from None
    return lenses, images
