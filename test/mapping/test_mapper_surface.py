"""Mapping with depth: the surface is right, and stays right as the scene changes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import mapping
from support.mapping import (
    SCENE,
    cell_at,
    covered,
    feed,
    frames,
    in_box,
    mapped,
    on_surface,
    slide,
    whole,
)
from support.scenes import CAMERA, Box, Scene, look_at, render

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.transfer import indices
from objectsplat_ros.errors import UserError
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.quicksplat import loop
from objectsplat_ros.quicksplat.loop import QuickSplat
from objectsplat_ros.splat.anchors import Anchors
from objectsplat_ros.subscriber import Subscriber

LOW_BOX, TALL_BOX = SCENE.boxes


@pytest.fixture(scope="module")
def reference():
    return whole(mapped(frames(slide())))


@pytest.mark.parametrize("profile", ["realtime", "quality"])
def test_surface_is_accurate_complete_and_coloured(profile):
    mapper = mapped(frames(slide()), profile=profile, learned=True)
    mapper.finish()
    chunk = whole(mapper)
    for points in (chunk.mesh.vertices, chunk.cloud["position"]):
        assert on_surface(points) > 0.97
        assert covered(mapping.seen_points(slide()), points) > 0.97

    pose = slide()[4]
    color, depth_m, _ = render(SCENE, CAMERA, pose)
    local = rigid.apply(rigid.invert(pose), chunk.mesh.vertices)
    row, column, seen = CAMERA.project(local)
    seen &= np.abs(depth_m[row, column] - local[:, 2]) < 0.05
    assert np.median(np.abs(chunk.mesh.colors - color[row, column].astype(int))[seen]) < 6
    shown_color, shown_m, _ = mapper.map.render(CAMERA, pose)
    assert np.median(np.abs(shown_m - depth_m)) < 0.01
    assert np.median(np.abs(shown_color - color.astype(int))) < 12


def test_results_repeat_exactly(reference):
    again = whole(mapped(frames(slide())))
    assert np.array_equal(again.cloud, reference.cloud)
    assert np.array_equal(again.mesh.vertices, reference.mesh.vertices)


def test_poses_kilometres_from_the_origin(reference):
    offset = np.array([431_000.3, 5_402_000.7, 310.1])
    far = [mapping.misplaced(f, mapping.motion(*offset)) for f in frames(slide())]
    chunk = whole(mapped(far))
    assert covered(chunk.mesh.vertices - offset, reference.mesh.vertices, 1e-3) > 0.99
    assert covered(reference.cloud["position"], chunk.cloud["position"] - offset, 1e-3) > 0.99


@pytest.mark.parametrize(
    ("x", "message"), [(1e6, "1000001 m from the first"), (np.nan, "not finite")]
)
def test_a_pose_out_of_reach_is_refused_and_mapping_goes_on(reference, x, message):
    good = frames(slide())
    mapper = mapped(good[:3])
    with pytest.raises(UserError, match=message):
        mapper.add_frame(mapping.misplaced(good[3], mapping.motion(x + 1)))
    assert np.array_equal(whole(feed(mapper, good[3:])).cloud, reference.cloud)


def test_a_grazing_floor_and_thin_things_survive():
    pole, shelf = Box((0.5, 0.2, 0), (0.53, 0.23, 1.5)), Box((0, -0.9, 0.1), (0.6, -0.3, 0.115))
    scene = Scene(boxes=(pole, shelf))
    poses = [look_at((-1.5, y, 0.4), (2, y, 0.3)) for y in np.linspace(-0.4, 0.4, 12)]
    camera = Pinhole(320, 240, 250.0, 250.0, 159.5, 119.5)
    vertices = whole(mapped(frames(poses, scene, camera=camera))).mesh.vertices
    along = np.linspace(0, 1, 20)[:, None]
    for start, end in [
        ((0.5, 0.21, 0.1), (0.5, 0.21, 1.2)),
        ((0.05, -0.6, 0.115), (0.25, -0.6, 0.115)),
        ((0, 0, 0.01), (1.4, 0, 0.01)),
    ]:
        assert covered(start + along * np.subtract(end, start), vertices) > 0.9
    assert on_surface(vertices, scene, 0.04) > 0.97


def test_a_box_that_is_taken_away_leaves_every_output_however_long_it_stood():
    mapper = mapped(frames(slide() * 4), SCENE, learned=True)
    reader = Subscriber()
    gone_id, held = mapping.id_of(mapper, TALL_BOX), reader.snapshot(mapper.map).chunks
    assert 100 in [cell_at(mapper.map.grid(), x, 0.55) for x in (0.87, 0.91, 0.95)]

    feed(mapper, frames(slide(6), Scene(boxes=(LOW_BOX,)), first=100))
    held |= reader.snapshot(mapper.map).chunks
    for chunk in held.values():
        assert not in_box(chunk.cloud["position"], TALL_BOX).any()
        assert not in_box(chunk.mesh.vertices, TALL_BOX).any()
    assert 100 not in [cell_at(mapper.map.grid(), x, 0.55) for x in (0.87, 0.91, 0.95)]
    assert all(found.size_m[2] < 0.15 for found in mapper.map.objects() if found.id == gone_id)

    mapper.finish()
    vertices = whole(mapper).mesh.vertices
    assert not in_box(vertices, TALL_BOX).any()
    assert in_box(vertices, LOW_BOX).sum() > 200


def test_an_orbit_with_slightly_wrong_poses_carves_no_holes():
    cabinet = Box((-0.41, -0.25, 0.01), (0.41, 0.25, 0.71))
    scene, rng = Scene(boxes=(cabinet,)), np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 30)
    poses = [look_at((1.3 * np.cos(a), 1.3 * np.sin(a), 1.3), (0, 0, 0.4)) for a in angles]
    errors = [mapping.motion(*rng.normal(0, 0.01, 3)) for _ in poses]
    some = frames(poses, scene, camera=CAMERA.resized(256, 192))
    vertices = whole(mapped(map(mapping.misplaced, some, errors))).mesh.vertices
    true = mapping.seen_points(poses, scene)
    assert covered(true[in_box(true, cabinet)], vertices) > 0.99
    assert on_surface(vertices[in_box(vertices, cabinet)], scene) > 0.95


def test_a_box_that_is_only_hidden_stays(reference):
    screen = Box((0.01, -1.2, 0.01), (0.21, 1.2, 2.0))
    mapper = mapped(frames(slide()) + frames(slide(), Scene(boxes=(screen,)), first=20))
    chunk = whole(mapper)
    assert in_box(chunk.mesh.vertices, screen).sum() > 200
    before = reference.mesh.vertices[in_box(reference.mesh.vertices, TALL_BOX)]
    assert covered(before, chunk.mesh.vertices, 0.01) > 0.99


@pytest.mark.parametrize("false_depth_m", [0.4, 7.0])
def test_ignored_pixels_add_nothing_and_clear_nothing(reference, false_depth_m):
    ignore = np.zeros((CAMERA.height, CAMERA.width), bool)
    ignore[30:, 10:70] = True
    masked = [replace(frame, ignore=ignore) for frame in frames(slide(), first=20)]
    spoiled = [replace(f, depth_m=np.where(ignore, false_depth_m, f.depth_m)) for f in masked]
    mapper = mapped(frames(slide()) + spoiled)
    vertices = whole(mapper).mesh.vertices
    assert np.array_equal(vertices, whole(mapped(frames(slide()) + masked)).mesh.vertices)
    assert covered(reference.mesh.vertices, vertices) > 0.999
    assert not mapper.distances(np.array([[2.6, 0.5, 0.5]]))[2].any()


def test_missing_depth_is_no_surface_and_clears_nothing(reference):
    blind = [
        replace(f, depth_m=np.full_like(f.depth_m, value))
        for f, value in zip(frames(slide(4), first=20), [0, np.nan, np.inf, -np.inf], strict=True)
    ]
    assert not len(mapped(blind).map.anchors())
    assert np.array_equal(whole(mapped(frames(slide()) + blind)).cloud, reference.cloud)


def test_a_region_solved_in_pieces_has_no_seams(reference, monkeypatch):
    monkeypatch.setattr(loop, "MAX_POINTS", 2000)
    monkeypatch.setattr(loop, "refine", lambda anchors, *_: (anchors, {}))
    cloud = whole(mapped(frames(slide()), splat__refine_iterations=1)).cloud
    assert np.array_equal(
        np.unique(cloud["position"], axis=0), np.unique(reference.cloud["position"], axis=0)
    )
    assert len(cloud) == len(reference.cloud)


def test_completed_surface_is_marked_and_never_hangs_in_free_space(monkeypatch):
    def with_guesses(anchors, views, iterations):
        x, _, z = anchors.positions(np.zeros(3)).T
        anchors.completed = x > 2.9
        wall = anchors[indices((x > 2.9) & (z > 0))]
        wall.cell[:, 0] -= 20
        return Anchors.joined([anchors, wall]), {}

    monkeypatch.setattr(loop, "refine", with_guesses)
    chunk = whole(mapped(frames([slide()[4]] * 3, Scene(boxes=())), splat__refine_iterations=1))
    assert on_surface(chunk.cloud["position"]) > 0.995
    assert chunk.mesh.completed[chunk.mesh.vertices[:, 0] > 1.99].all()
    assert not chunk.mesh.completed[chunk.mesh.vertices[:, 0] < 1.8].any()


def test_the_map_survives_when_the_gpu_runs_out_of_memory(reference, monkeypatch):
    def exhausted(*_):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    some = frames(slide())
    mapper = mapped(some[:3])
    before = whole(mapper)
    with monkeypatch.context() as patch:
        patch.setattr(QuickSplat, "improve", exhausted)
        mapper.add_frame(some[3])
        mapper.add_frame(some[4])
        with pytest.raises(UserError, match="GPU ran out of memory"):
            mapper.add_frame(some[5])
    assert np.array_equal(whole(mapper).cloud, before.cloud)
    assert covered(reference.mesh.vertices, whole(feed(mapper, some[6:])).mesh.vertices) > 0.999


def test_warming_up_leaves_no_trace(reference):
    mapper = Mapper(mapping.settings())
    mapper.warm_up(stereo=False)
    assert mapper.stats()["keyframes"] == 0
    assert np.array_equal(whole(feed(mapper, frames(slide()))).cloud, reference.cloud)
