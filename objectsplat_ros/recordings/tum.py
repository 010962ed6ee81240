"""A sequence in the layout of the TUM RGB-D benchmark."""

import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.errors import UserError
from objectsplat_ros.recordings.sequence import Picture, Sequence, read_picture, text_lines
from objectsplat_ros.sensors.calibration import Calibration
from objectsplat_ros.sensors.messages import SECOND_NS

T = TypeVar("T")

MAX_ROWS = 5_000_000
# The benchmark's published fx, fy, cx, cy and distortion, at 640x480.
_CAMERAS = {
    "freiburg1": [517.3, 516.5, 318.6, 255.3, 0.2624, -0.9531, -0.0054, 0.0026, 1.1633],
    "freiburg2": [520.9, 521.0, 325.1, 249.7, 0.2312, -0.7849, -0.0033, -0.0001, 0.9172],
    "freiburg3": [535.4, 539.2, 320.1, 247.6],
}
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")


def read_tum(
    folder: Path, intrinsics: list[float] | None, poses_file: Path | None, depth_units_per_m: float
) -> Sequence:
    def image(text: str) -> Path:
        if not text:
            raise ValueError("no file name")
        return folder / text.replace("\\", "/")

    poses = _rows(poses_file or folder / "groundtruth.txt", _pose, "tx ty tz qx qy qz qw")
    colors = _rows(folder / "rgb.txt", image, "file")
    depths = _rows(folder / "depth.txt", image, "file") if (folder / "depth.txt").exists() else []
    if colors[-1][0] < poses[0][0] or colors[0][0] > poses[-1][0]:
        raise UserError("The poses' stamps do not overlap the images'. Give this sequence's poses.")
    lens, note = _lens(folder, colors[0][1], intrinsics)
    pictures = [Picture(*row, lens) for row in colors] + [Picture(*row) for row in depths]
    pictures.sort(key=lambda picture: picture.stamp_ns)
    notes = [note, "Poses are kept as they are: in metres, and the map expects z to point up."]
    return Sequence(poses, pictures, depth_units_per_m, notes)


def _lens(folder: Path, sample: Path, intrinsics: list[float] | None) -> tuple[Calibration, str]:
    if intrinsics is None:
        name = next((name for name in _CAMERAS if name in folder.resolve().name), None)
        if name is None:
            raise UserError(
                f"The name of {folder} does not say which freiburg camera took it. "
                "Give --intrinsics FX FY CX CY."
            )
        intrinsics, size, source = _CAMERAS[name], (640, 480), f"the benchmark's for {name}"
    else:
        size, source = read_picture(sample)[1].shape[1::-1], "as given"
    if len(intrinsics) not in (4, 8, 9) or not np.isfinite(intrinsics).all():
        raise UserError("--intrinsics takes FX FY CX CY, and optionally K1 K2 P1 P2 and K3.")
    if min(intrinsics[:2]) <= 0:
        raise UserError("--intrinsics has a focal length that is not positive. Give it in pixels.")
    distortion = tuple([*intrinsics[4:], 0, 0, 0, 0, 0][:5])
    lens = Calibration(Pinhole(*size, *intrinsics[:4]), "plumb_bob", distortion)
    return lens, f"Intrinsics are {source}: {' '.join(map(str, intrinsics))}."


def _pose(text: str) -> np.ndarray:
    numbers = np.array(_SEPARATOR.split(text.partition("#")[0].strip()), float)
    if len(numbers) != 7 or not np.isfinite(numbers).all():
        raise ValueError("not seven numbers")
    if abs(np.linalg.norm(numbers[3:]) - 1) > 0.05:
        raise ValueError("not a unit quaternion")
    return rigid.from_parts(numbers[:3], numbers[3:])


def _rows(path: Path, parse: Callable[[str], T], columns: str) -> list[tuple[int, T]]:
    """Stamp and value of each line, in the order of the stamps."""
    rows: dict[int, T] = {}
    for number, line in text_lines(path):
        if not line:
            continue
        stamp, *rest = _SEPARATOR.split(line, maxsplit=1)
        try:
            if not 0 <= Decimal(stamp) < 2**31:
                raise ValueError("not seconds")
            rows[int(Decimal(stamp) * SECOND_NS)] = parse("".join(rest))
        except (ValueError, ArithmeticError):
            unit = " and a unit quaternion" if "qw" in columns else ""
            raise UserError(
                f"{path}, line {number}: {line!r:.60} is not `seconds {columns}` with decimal "
                f"points{unit}. Correct it, or start it with # if it is a comment."
            ) from None
        if len(rows) > MAX_ROWS:
            raise UserError(f"{path} has over {MAX_ROWS} rows. Split the sequence.")
    if not rows:
        raise UserError(f"{path} has no rows. Each line should be `seconds {columns}`.")
    return sorted(rows.items(), key=lambda row: row[0])
