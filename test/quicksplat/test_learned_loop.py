"""The shipped networks, on a box room with exact geometry."""

from dataclasses import replace

import numpy as np
import pytest
from support import mapping, parts
from support.mapping import covered, feed, frames, on_surface, slide, whole

from objectsplat_ros.core import rigid
from objectsplat_ros.core.transfer import CPU
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.map.region import Region
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.quicksplat.loop import QuickSplat
from objectsplat_ros.settings.mapping import MapSettings
from objectsplat_ros.settings.reconstruction import SplatSettings
from objectsplat_ros.splat.anchors import seed


def mapped(some_frames):
    return feed(Mapper(mapping.settings("quality", learned=True, splat__steps=2)), some_frames)


@pytest.mark.parametrize("steps", [0, 5])
def test_a_hole_in_a_wall_is_completed_and_marked(steps):
    centre, layers, views = np.array([2.01, 0.0, 1.3]), Layers(MapSettings(), CPU), []
    for frame in frames(slide(8)):
        camera, pose = frame.camera, frame.map_from_camera
        seen = rigid.apply(pose, camera.rays() * frame.depth_m[..., None])
        sigma_m = np.where(np.abs(seen - centre).max(2) < 0.18, 0.5, 0.02)
        views.append(
            parts.keyframe_of(camera, pose, frame.color, frame.depth_m, sigma_m, sensor=False)
        )
        layers.tsdf.integrate(views[-1])
    region = Region(views, layers, 8.0)
    assert np.abs(parts.records_of(seed(region.points))["position"] - centre).max(1).min() > 0.12

    loop = QuickSplat(SplatSettings(steps=steps, refine_iterations=0), CPU)
    anchors = parts.records_of(loop.improve(region, views, older=0)[0])
    in_hole = anchors[np.abs(anchors["position"] - centre).max(1) < 0.09]
    assert len(in_hole) > 5 and in_hole["completed"].all()
    assert on_surface(in_hole["position"], within_m=0.05) > 0.9
    assert anchors["completed"].mean() < 0.2


@pytest.fixture(scope="module")
def images():
    return frames(slide(8, x=-0.6), depth=False, camera=mapping.CAMERA.resized(192, 144))


def test_a_region_that_is_revisited_neither_grows_nor_drifts(images):
    mapper = mapped(images)
    first = whole(mapper).cloud["position"]
    for visit in range(1, 4):
        there = enumerate(images[:: (-1) ** visit], visit * len(images))
        feed(mapper, [replace(frame, stamp_ns=k * mapping.STEP_NS) for k, frame in there])
    last = whole(mapper).cloud["position"]
    assert len(last) < 1.3 * len(first)
    assert on_surface(last, within_m=0.05) > on_surface(first, within_m=0.05) - 0.05


def test_a_region_solved_in_pieces_has_no_seams(images, monkeypatch):
    at_once = whole(mapped(images)).mesh.vertices
    monkeypatch.setattr("objectsplat_ros.quicksplat.loop.MAX_POINTS", 4000)
    in_pieces = whole(mapped(images)).mesh.vertices
    assert covered(at_once, in_pieces) > 0.95 and covered(in_pieces, at_once) > 0.95
