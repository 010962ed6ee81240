"""What the calibrator finds of a flawed camera in the box room, and how it corrects the frames."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from support import mapping, scenes
from support import recordings as rec
from support import wandering as w

from objectsplat_ros.calibration.calibrator import Calibrator
from objectsplat_ros.calibration.check import KeyframeCheck
from objectsplat_ros.calibration.trajectory import Trajectory
from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Frame, Masks, Route
from objectsplat_ros.intake import Intake
from objectsplat_ros.mapper import Mapper

CAMERA = scenes.CAMERA.resized(256, 192)
TIMES_S = np.arange(32) * 0.2
PIXELS = np.dstack(np.meshgrid(*(np.arange(n, dtype=np.float32) for n in (256, 192))))
with_and_without_depth = pytest.mark.parametrize("depth", [True, False], ids=["depth", "colour"])


def hand_held(time_s):
    eye = -1 + 0.3 * np.sin(1.1 * time_s), 0.6 * np.sin(0.8 * time_s), 1.2 + 0.2 * np.sin(time_s)
    target = 1, 0.9 * np.sin(1.9 * time_s), 0.8 + 0.5 * np.sin(1.4 * time_s + 1)
    return scenes.look_at(eye, target)


@cache
def picture(time_s):
    return scenes.render(mapping.SCENE, CAMERA, hand_held(time_s))


def frames(depth=False, pose_at=hand_held):
    return [
        Frame(
            *(rec.ns(t), "map", CAMERA, picture(t)[0], pose_at(t), np.eye(4)),
            depth_m=picture(t)[1] if depth else None,
        )
        for t in TIMES_S
    ]


def late(time_s):
    return hand_held(time_s + 0.03)


class FlawedLens:
    """Any image as another pinhole, with radial distortion and a rolling shutter, would show it."""

    def __init__(self, camera=CAMERA, k1=0.0, readout_s=0.0):
        self._readout_s = readout_s
        ideal = cv2.undistortPoints(
            PIXELS.reshape(-1, 1, 2), camera.matrix, np.array([k1, 0, 0, 0])
        )
        self._rays = np.dstack([ideal.reshape(PIXELS.shape), np.ones(PIXELS.shape[:2])])

    def shows(self, image, time_s, interpolation=cv2.INTER_LINEAR):
        rows_s = time_s + self._readout_s * np.linspace(-0.5, 0.5, CAMERA.height)
        ends = [hand_held(time_s)[:3, :3].T @ hand_held(t)[:3, :3] for t in rows_s[[0, -1]]]
        turns = np.linspace(*ends, CAMERA.height)
        seen = self._rays @ turns.transpose(0, 2, 1) @ CAMERA.matrix.T
        where = (seen[..., :2] / seen[..., 2:]).astype(np.float32)
        return cv2.remap(image, where, None, interpolation, borderMode=cv2.BORDER_REPLICATE)

    def frames(self):
        pairs = zip(frames(), TIMES_S, strict=True)
        return [replace(frame, color=self.shows(frame.color, time_s)) for frame, time_s in pairs]


def calibrated(some, **overrides):
    settings = mapping.settings(**overrides)
    check, calibrator = KeyframeCheck(settings), Calibrator(settings.input)
    shots = [shot for frame in some for shot in calibrator.add(check.add(frame))]
    shots += calibrator.add(check.end_run()) + calibrator.end_run()
    found = {name: figure["value"] for name, figure in calibrator.summary.items()}
    return [shot.frame for shot in shots], found


def errors_deg(some):
    pairs = zip(some, TIMES_S, strict=True)
    return np.degrees([rigid.separation(f.odom_from_camera, hand_held(t))[1] for f, t in pairs])


def untouched(given, passed):
    return all(before is after for before, after in zip(given, passed, strict=True))


@with_and_without_depth
def test_a_right_camera_is_left_exactly_alone(depth):
    passed, found = calibrated(given := frames(depth))
    assert untouched(given, passed) and (found["time_offset_s"], found["focal_scale"]) == (0, 1)


@pytest.mark.parametrize("seed", range(3))
def test_jitter_is_measured_and_not_taken_for_a_fault_of_the_camera(seed):
    noise = np.random.default_rng(seed).normal
    given = frames(pose_at=lambda t: hand_held(t) @ w.turn(*noise(0, 0.3, 3)))
    passed, found = calibrated(given)
    assert untouched(given, passed) and found["pose_jitter_deg"] == pytest.approx(0.3, rel=0.25)


@with_and_without_depth
@pytest.mark.parametrize("offset_s", [-0.03, 0.06])
def test_a_time_offset_is_corrected_from_the_first_keyframe_on(depth, offset_s):
    given = frames(depth, lambda t: hand_held(t - offset_s))
    passed, found = calibrated(given)
    assert found["time_offset_s"] == pytest.approx(offset_s, abs=0.002)
    assert errors_deg(passed).max() < 0.25 < 1 < errors_deg(given).max()


def rough(time_s):
    return hand_held(time_s) @ w.turn(*np.random.default_rng(rec.ns(time_s)).normal(0, 0.4, 3))


@pytest.mark.parametrize(
    ("pose_at", "least", "most"), [(hand_held, 0, 0), (late, 1, 1), (rough, 8, 16)]
)
def test_keyframes_wait_only_for_a_reason_and_never_through_a_pause(pose_at, least, most):
    mapped = []
    intake = Intake(Recorder(), mapped.append, print)
    for frame in frames(pose_at=pose_at)[:16]:
        intake.add_frame(frame)
    assert least <= 16 - len(mapped) <= most
    intake.pause()
    assert [frame.stamp_ns for frame in mapped] == [rec.ns(t) for t in TIMES_S[:16]]


def test_the_reported_offset_is_the_one_to_set():
    _, found = calibrated(frames(pose_at=late), input__time_offset_s=-0.2)
    assert found["time_offset_s"] == pytest.approx(-0.23, abs=0.002)


def test_calibration_can_be_switched_off():
    passed, found = calibrated(given := frames(pose_at=late), input__calibrate=False)
    assert untouched(given, passed) and not found


def test_depth_that_is_on_time_keeps_its_poses_though_colour_is_late():
    on_time = (scenes.render(mapping.SCENE, CAMERA, late(t))[1] for t in TIMES_S)
    given = [replace(f, depth_m=d) for f, d in zip(frames(pose_at=late), on_time, strict=True)]
    passed, found = calibrated(given)
    assert untouched(given, passed) and found["time_offset_s"] < -0.025


@with_and_without_depth
def test_a_turned_mount_is_corrected(depth):
    passed, found = calibrated(frames(depth, lambda t: hand_held(t) @ w.turn(-4, 3, -2)))
    angles_deg = [found[f"mount_{axis}_deg"] for axis in ("pitch", "yaw", "roll")]
    assert angles_deg == pytest.approx([4, -3, 2], abs=0.4)
    assert errors_deg(passed)[12:].max() < 0.7


def test_a_flawed_lens_is_measured_and_its_images_are_corrected():
    real = replace(CAMERA, fx=1.04 * CAMERA.fx, fy=1.04 * CAMERA.fy)
    given = FlawedLens(real, k1=0.08, readout_s=0.04).frames()
    passed, found = calibrated(given)
    assert found["focal_scale"] == pytest.approx(1.04, abs=0.006)
    assert found["k1"] == pytest.approx(0.08, abs=0.02)
    assert found["readout_s"] == pytest.approx(0.04, abs=0.008)
    true, usable = picture(TIMES_S[-1])[0], ~passed[-1].ignore
    before, after = (cv2.absdiff(f[-1].color, true)[usable].mean() for f in (given, passed))
    assert after < before / 4 and 0.8 < usable.mean() < 0.95


def test_a_shifted_principal_point_is_told_from_a_turned_mount():
    _, found = calibrated(FlawedLens(replace(CAMERA, cx=CAMERA.cx + 9, cy=CAMERA.cy - 9)).frames())
    assert [found["cx_shift_px"], found["cy_shift_px"]] == pytest.approx([9, -9], abs=2)
    assert [found["mount_pitch_deg"], found["mount_yaw_deg"]] == pytest.approx([0, 0], abs=0.7)


def test_the_estimate_outlasts_a_jump_but_not_a_change_of_camera():
    jump = rec.shift(3, yaw=0.5)
    passed, found = calibrated(w.moved(frames(pose_at=late), jump, slice(15, None)))
    assert found["time_offset_s"] == pytest.approx(-0.03, abs=0.002)
    assert errors_deg(w.moved(passed, rigid.invert(jump), slice(15, None))).max() < 0.3

    smaller = CAMERA.resized(192, 144)
    later = [scenes.frame(mapping.SCENE, smaller, hand_held(t), rec.ns(t)) for t in TIMES_S[20:]]
    passed, found = calibrated(frames(pose_at=late)[:20] + later)
    assert untouched(later, passed[20:]) and found["time_offset_s"] == 0


def test_the_poses_of_skipped_images_fill_in_between_keyframes():
    trajectory = Trajectory()
    for time_s in (0, 2, 4):
        skipped = tuple((rec.ns(t), hand_held(t)) for t in time_s - np.arange(59, 0, -1) / 30)
        keyframe = replace(frames()[0], stamp_ns=rec.ns(time_s), odom_from_camera=hand_held(time_s))
        trajectory.add(replace(keyframe, skipped_poses=skipped))
    pose, velocity = trajectory.at(rec.ns(1.95))
    assert np.abs(pose - hand_held(1.95)).max() < 1e-5
    speed = (hand_held(1.951) - hand_held(1.949))[:3, 3] / 0.002
    assert velocity[3:] == pytest.approx(speed, abs=1e-3)


class Recorder(Mapper):
    def __init__(self):
        super().__init__(mapping.settings(map__keyframe_pixels=64 * 48, map__voxel_m=0.16))
        self.masks = []

    def add_masks(self, masks):
        self.masks.append(masks)


def test_masks_from_another_node_get_their_images_correction():
    lens, mapper = FlawedLens(k1=0.15, readout_s=0.05), Recorder()
    intake = Intake(mapper, lambda _: None, print)
    for frame, time_s in zip(lens.frames(), TIMES_S, strict=True):
        true = picture(time_s)[2].astype(np.int32)
        given = lens.shows(true, time_s, cv2.INTER_NEAREST)
        intake.add_frame(frame)
        intake.add_masks(Masks(frame.stamp_ns, given))
    intake.end_run()
    inner = np.s_[20:-20, 20:-20]
    assert len(mapper.masks) == len(TIMES_S)
    assert (mapper.masks[-1].numbers != true)[inner].sum() < (given != true)[inner].sum() / 2


def test_a_corrected_route_keeps_the_time_offset():
    mapper, loop = Recorder(), rec.shift(0.3)
    intake = Intake(mapper, lambda _: None, print)
    for frame in frames(True, late):
        intake.add_frame(frame)
    poses = np.array([loop @ late(t) for t in TIMES_S])
    intake.correct_route(Route(np.array([rec.ns(t) for t in TIMES_S]), poses))
    intake.end_run()
    placed = {
        entry.stamp_ns: entry.world_from_camera for entry in mapper.map.keyframes.entries.values()
    }
    true = {rec.ns(t): mapper.map.placement.to_world(loop @ hand_held(t)) for t in TIMES_S}
    gaps = np.array([rigid.separation(pose, true[stamp]) for stamp, pose in placed.items()])
    assert (gaps.max(axis=0) < (0.01, np.radians(0.3))).all()


def test_a_still_camera_blank_images_and_utm_coordinates_show_no_fault():
    first = frames(depth=True)[0]
    still = [replace(first, stamp_ns=rec.ns(2.0 * k)) for k in range(30)]
    blank = [replace(each, color=each.color * 0) for each in frames()]
    for given in (still, blank, w.moved(frames(), rec.shift(412e3, 5612e3, 300, yaw=2))):
        passed, found = calibrated(given)
        assert untouched(given, passed) and np.isfinite(list(found.values())).all()
