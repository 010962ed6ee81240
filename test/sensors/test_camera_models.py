"""CameraInfo: whatever the lens, binning or size, depth lands on the same surface."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest
from support import recordings as rec
from support import scenes
from support.recordings import Event, Live, drive, ns, surface_error_m

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.recordings.bag_writer import image_message, info_message

FULL = scenes.CAMERA.resized(256, 192)
LENSES = [
    ("plumb_bob", [-0.25, 0.08, 0.002, -0.003, 0.0]),
    ("plumb_bob", [0.2, 0.0, 0.0, 0.0, 0.0]),
    ("rational_polynomial", [0.4, -0.1, 0.001, 0.002, 0.01, 0.7, -0.05, 0.02]),
    ("equidistant", [-0.02, 0.03, -0.01, 0.002]),
    ("equidistant", [0.0, 0.0, 0.0, 0.0, 0.0]),
]


@dataclass
class Lens:
    """Renders as a distorting camera does, by the inverse of the mapping under test."""

    model: str
    distortion: list

    def rays(self):
        pixels = np.mgrid[: FULL.height, : FULL.width][::-1].reshape(2, -1).T[:, None].astype(float)
        pixels, coefficients = pixels.copy(), np.array(self.distortion)
        if self.model == "equidistant":
            points = cv2.fisheye.undistortPoints(pixels, FULL.matrix, coefficients[:4])
        else:
            points = cv2.undistortPoints(pixels, FULL.matrix, coefficients)
        points = points.reshape(FULL.height, FULL.width, 2)
        return np.dstack([points, np.ones(points.shape[:2])])


def shoot(camera, info, topic=rec.IMAGE, pose=None, **settings):
    pose = rec.map_from_camera(0) if pose is None else pose
    color, depth_m, _ = scenes.render(rec.SCENE, camera, pose)
    events = [
        Event(0, rec.INFO, info),
        Event(0, topic, image_message(ns(0), rec.OPTICAL, color)),
        Event(0, rec.DEPTH, image_message(ns(0), rec.OPTICAL, depth_m)),
    ]
    events += rec.mount() + rec.tf(rec.pose_times(0))
    return Live(events, image_topic=topic, **settings).wait()


def info_of(*lens):
    return info_message(ns(0), rec.OPTICAL, FULL, *lens)


def test_an_uncalibrated_camera_is_named_and_maps_once_it_is_valid():
    events = drive(12)
    for info in rec.on(events, rec.INFO)[:10]:
        info.k = np.zeros(9)
    live = Live([event for event in events if event.time_s < 1.9])
    assert not live.frames
    assert "uncalibrated" in live.assembler.problem()
    assert rec.INFO in live.assembler.problem()
    live.feed([event for event in events if event.time_s >= 1.9])
    assert surface_error_m(live.frames) < 1e-4
    assert live.assembler.problem() is None


@pytest.mark.parametrize(("model", "distortion"), LENSES)
def test_each_lens_gives_the_pinhole_picture_and_surface(model, distortion):
    (frame,) = shoot(Lens(model, distortion), info_of(distortion, model)).frames
    assert surface_error_m([frame]) < 0.008
    ideal = scenes.render(rec.SCENE, frame.camera, frame.map_from_camera)[0]
    seen = frame.depth_m > 0
    assert np.abs(frame.color.astype(int) - ideal)[seen].mean() < 2
    assert seen.all() if frame.ignore is None else (frame.ignore == ~seen).all()
    assert surface_error_m(shoot(Lens(model, distortion), info_of()).frames) > 0.02


@pytest.mark.parametrize(
    ("topic", "kind"), [("/camera/image_rect_color", "auto"), ("/direct/image", "rectified")]
)
def test_a_rectified_image_uses_p_and_is_not_undistorted_again(topic, kind):
    rectified = replace(FULL, fx=170.0, fy=175.0, cx=131.0)
    info = info_of(LENSES[0][1])
    info.p = np.column_stack([rectified.matrix, np.zeros(3)]).ravel()
    assert surface_error_m(shoot(rectified, info, topic, image_kind=kind).frames) < 1e-4


def test_the_second_camera_of_a_stereo_pair_sits_at_its_baseline():
    info = info_of()
    info.p[3] = -FULL.fx * 0.12
    right = rec.map_from_camera(0) @ rigid.from_parts([0.12, 0, 0], [0, 0, 0, 1])
    assert surface_error_m(shoot(FULL, info, "/right/image_rect", right).frames) < 1e-4


def test_an_unknown_model_is_refused_by_name():
    live = shoot(FULL, info_of([0.1, 0.5], "double_sphere"))
    assert live.assembler.drops == {"distortion_model": 1}
    assert "double_sphere" in live.assembler.problem()


@pytest.mark.parametrize(
    ("binning", "roi"), [(2, (0, 0, 0, 0)), (0, (40, 30, 160, 100)), (2, (40, 30, 160, 100))]
)
def test_binning_and_a_region_of_interest(binning, roi):
    info, step = info_of(), binning or 1
    info.binning_x = info.binning_y = binning
    info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height = x, y, width, height = (
        roi
    )

    class Cropped:
        def rays(self):
            return FULL.rays()[y : y + (height or 192) : step, x : x + (width or 256) : step]

    assert surface_error_m(shoot(Cropped(), info).frames) < 1e-4


def test_a_resized_stream_is_explained_and_another_shape_is_refused():
    assert surface_error_m(shoot(FULL.resized(100, 75), info_of()).frames) < 1e-4
    refused = shoot(FULL.resized(128, 72), info_of())
    assert refused.assembler.drops == {"image_size": 1}
    assert all(word in refused.assembler.problem() for word in ("128x72", "256x192", rec.IMAGE))


def test_a_principal_point_far_from_the_centre_and_unequal_focal_lengths():
    camera = Pinhole(64, 48, 45.0, 70.0, 12.0, 39.0)
    assert surface_error_m(Live(drive(camera=camera)).frames) < 1e-4


def test_a_change_of_resolution_takes_its_own_calibration():
    events = rec.mount() + rec.tf(rec.pose_times(0.2), delay_s=0.5)
    events += rec.pictures([0]) + rec.pictures([0.2], camera=Pinhole(80, 40, 60, 60, 40, 20))
    frames = Live(events).frames
    assert [frame.camera.width for frame in frames] == [64, 80]
    assert surface_error_m(frames) < 1e-4
