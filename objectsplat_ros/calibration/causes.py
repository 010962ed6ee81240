"""The likeliest reason why images disagree with their poses.

Each known fault is fitted to the recent steps, and the one that leaves the least error is named.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy
from scipy.spatial.transform import Rotation

from objectsplat_ros.calibration.steps import CLEAR_DEG, SAMPLE, Steps, clearly_worse, typical_deg
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.sensors.poses import BODY_FROM_OPTICAL
from objectsplat_ros.settings.input import InputSettings

MIN_SUPPORT = 3  # steps that must clearly favour a fault
GAIN = 0.7  # the share of the error that a fault may leave unexplained
PER_UNKNOWN = 1.05  # more unknowns fit anything a little better
# Smaller faults blur a map, and stereo's adjustment takes up some of them. Larger ones falsify it.
MIN_TRAVEL, MIN_ZOOM, MIN_TURN_DEG, MIN_OFFSET_S = 1.25, 1.15, 10.0, 0.1
MAX_OFFSET_S = 3.0

_TO_OPTICAL = Rotation.from_matrix(BODY_FROM_OPTICAL[:3, :3])


@dataclass(frozen=True)
class Cause:
    subject: str  # of the doctor's line
    text: str
    errors_deg: Callable[[Steps], np.ndarray] | None = None  # with the fault put right
    serious: bool = True
    unknowns: int = 1


UNEXPLAINED = Cause(
    "poses",
    "Images do not move as their poses say, and no one fault explains it. Check that the poses "
    "are this camera's, and its mount, its calibration and the clocks.",
)
FROZEN = Cause(
    "poses",
    "The images move while their poses stand still. Check that the source of the poses is running.",
)
WRONG_DEPTH = Cause(
    "scale",
    "The images move as their poses say, but not as their depth does. Check that "
    "input.depth_topic holds this camera's depth, and not disparity.",
    Steps.if_depth_is_wrong,
)


def diagnose(steps: Steps, settings: InputSettings) -> Cause | None:
    """None if the steps are as they should be, or no known fault explains them."""
    needed = max(min(MIN_SUPPORT, len(steps)), 2)
    if (np.median(steps.as_given, axis=1) > CLEAR_DEG).sum() < needed:
        return None
    fits = [(cause, cause.errors_deg(steps)) for cause in _fit(steps, settings) if cause.errors_deg]
    cause, errors_deg = min(fits, key=lambda f: typical_deg(f[1]) * PER_UNKNOWN ** f[0].unknowns)
    explains = typical_deg(errors_deg) < GAIN * typical_deg(steps.as_given)
    # What is left must be small too, or this is merely the least bad of the guesses.
    left_deg = np.median(errors_deg, axis=1)
    favour = clearly_worse(steps.as_given, errors_deg) & (left_deg < 3 * CLEAR_DEG)
    if explains and favour.sum() >= needed and not steps.overlap(favour):
        return cause if cause.serious else None
    # Free depths take up much of any error, so this comes last and needs a large one.
    wrong = np.median(steps.as_given, axis=1) > 4 * CLEAR_DEG
    wrong &= np.median(steps.if_depth_is_wrong(), axis=1) < CLEAR_DEG
    lasting = wrong.sum() >= max(MIN_SUPPORT, len(steps) / 2) and not steps.overlap(wrong)
    return WRONG_DEPTH if lasting else None


def other_resolution(camera: Pinhole) -> Cause | None:
    """A suspicion from the calibration alone: its centre is that of a smaller or larger image."""
    across, down = (2 * camera.cx + 1) / camera.width, (2 * camera.cy + 1) / camera.height
    if min(across, down) > 0 and _beyond(across, 1.25) and not _beyond(across / down, 1.15):
        return _resolution(camera, 2 / (across + down))
    return None


def out_of_range(steps: Steps, max_range_m: float) -> Cause | None:
    """All that images without depth can say of the poses' units."""
    distances_m = steps.distances_m()
    if steps.have_depth or len(distances_m) < SAMPLE or np.quantile(distances_m, 0.1) < max_range_m:
        return None
    return Cause(
        "scale",
        f"By the poses, what the camera sees is about {np.median(distances_m):.0f} m away, beyond "
        "map.max_range_m. If it is nearer, the poses are not in metres.",
    )


def _fit(steps: Steps, settings: InputSettings) -> Iterator[Cause]:
    zooms = np.geomspace(1 / 4, 4, 17)
    yield _focal(steps.camera, _best(steps.if_focal_times, zooms))
    if suspected := other_resolution(steps.camera):
        yield suspected
    if steps.have_depth:
        yield _scale(_best(steps.if_travel_times, np.geomspace(1e-3, 1e3, 37)), settings)
    offsets_s = np.geomspace(0.02, MAX_OFFSET_S, 20)
    yield _clock(_best(steps.if_stamps_plus, np.append(-offsets_s[::-1], offsets_s)), settings)
    yield _inverted()
    # Driving straight leaves the roll open, so ties go to the usual mistakes and the least turn.
    for turn in (_TO_OPTICAL, _TO_OPTICAL.inv()):
        yield _axes(turn, settings)
    square = Rotation.create_group("O").as_rotvec()

    def cost(turn: np.ndarray) -> float:
        return typical_deg(steps.if_camera_turned(turn)) * (1 + 0.02 * float(np.linalg.norm(turn)))

    start = min(square, key=cost)
    options = {"initial_simplex": start + 0.3 * np.eye(4, 3, -1), "maxfev": 90}
    yield _mount(
        scipy.optimize.minimize(cost, start, method="Nelder-Mead", options=options).x, len(steps)
    )


def _best(errors_deg: Callable[[float], np.ndarray], grid: np.ndarray) -> float:
    def cost(value: float) -> float:
        return typical_deg(errors_deg(value))

    at = int(np.argmin([cost(value) for value in grid]))
    low, high = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
    return float(
        scipy.optimize.minimize_scalar(
            cost, bounds=(low, high), options={"xatol": (high - low) / 100}
        ).x
    )


def _beyond(factor: float, limit: float) -> bool:
    return max(factor, 1 / factor) > limit


def _focal(camera: Pinhole, zoom: float) -> Cause:
    return Cause(
        "calibration",
        f"The calibration is wrong: images move as if the focal length were {zoom:.2f} times "
        "that in CameraInfo. Calibrate the camera, and check input.image_kind.",
        partial(Steps.if_focal_times, factor=zoom),
        _beyond(zoom, MIN_ZOOM),
    )


def _resolution(camera: Pinhole, zoom: float) -> Cause:
    return Cause(
        "calibration",
        f"The calibration's centre is at {camera.cx / camera.width:.0%} of the image's width and "
        f"{camera.cy / camera.height:.0%} of its height, which suits another size: an image "
        f"{1 / zoom:.2g} times as wide. Calibrate at this resolution, or multiply K and P by "
        f"{zoom:.2g}.",
        partial(Steps.if_matrix_times, factor=zoom),
        unknowns=0,
    )


def _scale(travel: float, settings: InputSettings) -> Cause:
    """Images give only the ratio of the two scales."""
    decades = np.log10(travel)
    if round(decades) and abs(decades - round(decades)) < 0.05:
        travel = 10.0 ** round(decades)  # a mistaken unit
    return Cause(
        "scale",
        f"Depth and poses differ in scale: by its depth, the camera travels {travel:.3g} times as "
        f"far as by its poses. If depth is in other units, set input.depth_scale to "
        f"{settings.depth_scale / travel:.3g}. If not, the poses are not in metres or wheels slip.",
        partial(Steps.if_travel_times, factor=travel),
        _beyond(travel, MIN_TRAVEL),
    )


def _clock(offset_s: float, settings: InputSettings) -> Cause:
    return Cause(
        "timing",
        f"The camera's clock is off: images fit the poses from {abs(offset_s):.2f} s "
        f"{'before' if offset_s < 0 else 'after'} their stamps. Synchronise the clocks, or set "
        f"input.time_offset_s to {settings.time_offset_s + offset_s:.2f}.",
        partial(Steps.if_stamps_plus, offset_s=offset_s),
        abs(offset_s) > MIN_OFFSET_S,
    )


def _inverted() -> Cause:
    return Cause(
        "poses",
        "The poses are inverted: they give the world in the robot's frame, and not the robot in "
        "the world. Invert them where they are published.",
        Steps.if_inverted,
        unknowns=0,
    )


def _axes(turn: Rotation, settings: InputSettings) -> Cause:
    if turn is _TO_OPTICAL and settings.camera_axes != "body":
        advice = "Its frame has x forward: set input.camera_axes to body."
    elif settings.camera_axes == "body" and turn is not _TO_OPTICAL:
        advice = "Its frame is optical already: set input.camera_axes to optical."
    else:
        advice = "The turn from body to optical axes is wrong in TF, or is made twice."
    return Cause(
        "mount",
        f"The camera's axes are wrong. {advice}",
        partial(Steps.if_camera_turned, turn=turn.as_rotvec()),
        unknowns=0,
    )


def _mount(turn: np.ndarray, steps: int) -> Cause:
    turn = Rotation.from_rotvec(turn).as_rotvec()
    angle_deg = np.degrees(np.linalg.norm(turn))
    return Cause(
        "mount",
        f"The camera's mount is wrong: images move as if it were turned {angle_deg:.0f} degrees "
        f"from where TF has it, mostly in {('pitch', 'yaw', 'roll')[np.abs(turn).argmax()]}. "
        "Correct the static transform to the camera.",
        partial(Steps.if_camera_turned, turn=turn),
        # Three unknowns can be bent to fit a few rough steps.
        angle_deg > MIN_TURN_DEG * (1.5 if steps < 2 * MIN_SUPPORT else 1),
        unknowns=3,
    )
