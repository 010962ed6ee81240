"""The localiser jitters, creeps and jumps; the map keeps one wall and one of each box."""

from dataclasses import replace

import numpy as np
import pytest
from support import mapping
from support.mapping import (
    SCENE,
    circuit,
    covered,
    feed,
    frames,
    mapped,
    misplaced,
    motion,
    on_surface,
    slide,
    whole,
)

from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Route
from objectsplat_ros.core.poses import along_route, gap_m, spread
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.subscriber import Subscriber

POSES = circuit(48, laps=1.2)
FRAMES = frames(POSES)
CLOSES = 44  # the boxes have been seen a second time by then


def drift(index):
    """The odometry's error, which grows evenly until the loop closes."""
    share = min(index / CLOSES, 1)
    return motion(0.28 * share, 0.1 * share, yaw=0.02 * share)


def drifting(mapper, indices):
    for index in indices:
        correction = rigid.invert(drift(index)) if index >= CLOSES else None
        mapper.add_frame(misplaced(FRAMES[index], drift(index), correction))
        mapper.add_masks(mapping.masks_of(FRAMES[index]))
    return mapper


def assert_one_of_everything(mapper, within_m):
    chunk = whole(mapper)
    for points in (chunk.mesh.vertices, chunk.cloud["position"]):
        assert on_surface(points, within_m=within_m) > 0.98
        assert covered(mapping.seen_points(POSES), points, within_m + 0.02) > 0.97


def assert_each_box_has_one_id(mapper):
    cloud = whole(mapper).cloud
    for box in SCENE.boxes:
        labels = cloud["label"][mapping.in_box(cloud["position"], box)]
        assert np.mean(labels == mapping.id_of(mapper, box)) > 0.9
    assert len({0, *(mapping.id_of(mapper, box) for box in SCENE.boxes)}) == 3
    assert sum(found.kind == "object" for found in mapper.map.objects()) == 2


def test_a_jump_is_spread_back_along_the_route():
    mapper = feed(drifting(Mapper(mapping.settings()), range(6)), [])
    ids = [mapping.id_of(mapper, box) for box in SCENE.boxes]
    drifting(mapper, range(6, CLOSES)).flush()
    reader = Subscriber()
    held = reader.snapshot(mapper.map).chunks
    assert on_surface(whole(mapper).cloud["position"], within_m=0.05) < 0.8

    drifting(mapper, range(CLOSES, len(FRAMES))).flush()
    held |= reader.snapshot(mapper.map).chunks
    assert on_surface(np.vstack([c.mesh.vertices for c in held.values()]), within_m=0.05) > 0.98
    assert_one_of_everything(mapper, 0.05)
    assert_each_box_has_one_id(mapper)
    assert [mapping.id_of(mapper, box) for box in SCENE.boxes] == ids
    assert not mapper.distances(np.array([[2.2, 0.0, 1.2]]))[2].any()  # behind the wall


@pytest.mark.parametrize(("arrives", "every"), [(CLOSES, 1), (CLOSES + 2, 5)])
def test_a_corrected_route_overrides_the_spread(arrives, every):
    def error(index):  # all of it early on, which no even spread can undo
        return motion(0.3 * min(index / 10, 1))

    mapper = Mapper(mapping.settings())
    for index, frame in enumerate(FRAMES):
        if index == arrives:
            stamps_ns = np.array([frame.stamp_ns for frame in FRAMES[:index]])
            mapper.correct_route(Route(stamps_ns[::every], np.stack(POSES[:index:every])))
        correction = rigid.invert(error(index)) if index >= CLOSES else None
        mapper.add_frame(misplaced(frame, error(index), correction))
    mapper.flush()
    assert_one_of_everything(mapper, 0.03)


@pytest.mark.parametrize("cause", ["the map frame shifts", "odometry slips"])
def test_a_jump_that_is_not_drift_leaves_one_wall(cause):
    shift = motion(-0.3)
    if cause == "the map frame shifts":
        late = [misplaced(frame, np.eye(4), shift) for frame in FRAMES[CLOSES:]]
    else:
        late = [misplaced(frame, rigid.invert(shift), shift) for frame in FRAMES[CLOSES:]]
    vertices = whole(mapped(FRAMES[:CLOSES] + late)).mesh.vertices
    assert on_surface(vertices - shift[:3, 3] * (cause == "the map frame shifts")) > 0.98


def test_jitter_changes_nothing():
    rng = np.random.default_rng(1)
    jitters = rng.uniform(-1, 1, (12, 4)) * (0.03, 0.03, 0, 0.005)
    jitters[0, :2] = 0.04  # the worst comes first, and must not set the map's place
    jitters -= jitters.mean(axis=0)
    mapper = mapped(
        [misplaced(f, np.eye(4), motion(*jitters[i // 4])) for i, f in enumerate(FRAMES)]
    )
    mapper.finish()
    assert mapper.stats()["loop_closures"] == 0
    assert on_surface(whole(mapper).mesh.vertices, within_m=0.012) > 0.93
    assert_one_of_everything(mapper, 0.03)


def test_small_corrections_are_followed_without_closing_a_loop():
    mapper = Mapper(mapping.settings())
    frame = FRAMES[0]
    for index in range(400):
        error = motion(0.001 * index)
        moved = replace(misplaced(frame, error, rigid.invert(error)), stamp_ns=index)
        keyframe = mapper.map.placement.admit(moved)
    assert mapper.stats()["loop_closures"] == 0
    assert np.linalg.norm(keyframe.world_from_camera[:3, 3]) < 0.05


@pytest.mark.parametrize("first", [0, 20], ids=["the clock too", "odometry alone"])
def test_a_restart_does_not_move_or_double_the_map(first):
    once = whole(mapped(frames(slide())))
    restarted = motion(5, 1, yaw=1)
    again = [
        misplaced(frame, restarted, rigid.invert(restarted))
        for frame in frames(slide()[::-1], first=first)
    ]
    mapper = mapped(frames(slide()) + again)
    assert mapper.stats()["loop_closures"] == 0
    assert covered(whole(mapper).cloud["position"], once.cloud["position"]) > 0.999


def test_spreading_undoes_a_steady_heading_drift():
    true = np.stack([motion(0.1 * index) for index in range(200)])
    drifted = [true[0]]
    for _ in true[1:]:
        drifted.append(drifted[-1] @ motion(yaw=0.002) @ motion(0.1))
    assert gap_m(spread(np.stack(drifted), np.linspace(0, 1, 200), true[-1]), true, 2).max() < 1e-6


@pytest.mark.parametrize("route_step_s", [0.02, 0.7, 3.1])
def test_routes_denser_or_sparser_than_the_keyframes(route_step_s):
    def true(t):
        return motion(np.sin(t) + 300, np.cos(0.7 * t), yaw=np.sin(1.3 * t))

    ours, theirs = np.arange(0.05, 18, 0.21), np.arange(0, 22, route_step_s)
    poses = np.stack([motion(0.02 * t, yaw=1e-4 * t) @ true(t) for t in ours])
    route = Route((theirs * 1e9).astype(np.int64), np.stack([true(t) for t in theirs]))
    corrected = along_route((ours * 1e9).astype(np.int64), poses, route)
    assert np.median(gap_m(corrected, np.stack([true(t) for t in ours]), 2)) < 0.02
