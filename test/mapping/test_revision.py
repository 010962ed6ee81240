"""Keyframes that disagree on their depth are brought together, and the map follows."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import mapping, scenes
from support.scenes import CAMERA, look_at

from objectsplat_ros import revision
from objectsplat_ros.core.keyframe import Depth, from_sensor, with_guidance
from objectsplat_ros.core.transfer import CPU
from objectsplat_ros.depth.agreement import Agreement, Glance, leant
from objectsplat_ros.mapper import Mapper

SHARE = 0.02
POSES = [
    look_at((-1.4 + 0.5 * np.cos(a), 1.1 * np.sin(a), 1.2), (1, 0, 0.5))
    for a in np.linspace(-1.4, 1.4, 16)
]


class Leaning:
    """In stereo's place: the true depth, which each keyframe misses by its own lean."""

    waiting_for_motion = False

    def __init__(self, leans):
        self.leans = leans

    def add(self, image):
        true_m = true_depth(image.number)
        keyframe = from_sensor(replace(image, depth_m=true_m.numpy()), 0.003, CPU)
        depth_m = true_m * float(np.exp(SHARE * self.leans[image.number]))
        return [with_guidance(keyframe, Depth(depth_m, SHARE * depth_m))]

    def flush(self):
        return []


def true_depth(number):
    return torch.from_numpy(scenes.render(mapping.SCENE, CAMERA, POSES[number % len(POSES)])[1])


def leans_of(seed, count=16):
    leans = 1.25 * np.random.default_rng(seed).normal(size=count)
    return leans - leans.mean()


def unflushed(leans, with_masks=False):
    mapper = Mapper(mapping.settings(stereo__prior_every=1))
    mapper._stereo = Leaning(leans)
    for frame in mapping.frames((POSES * 2)[: len(leans)], depth=False):
        mapper.add_frame(frame)
        if with_masks:
            mapper.add_masks(mapping.masks_of(frame))
    return mapper


def left_of(keyframes):
    """The lean that each still has."""
    return np.array([(k.depth_m / true_depth(k.number)).log().median() / SHARE for k in keyframes])


@pytest.mark.parametrize("seed", range(3))
def test_leans_are_found_and_a_second_solve_changes_little(seed):
    leans = leans_of(seed)
    keyframes = list(unflushed(leans).map.keyframes)
    first = Agreement([Glance.of(each, 0.04) for each in keyframes], len(leans), 0.04)
    changes = first.changes(np.zeros(len(leans)))
    keyframes = [replace(k, depth_m=leant(k, x)) for k, x in zip(keyframes, changes, strict=True)]
    second = Agreement([Glance.of(each, 0.04) for each in keyframes], len(leans), 0.04)
    assert np.abs(left_of(keyframes)).max() < 0.25
    assert first.discord > 4 * second.discord
    assert np.abs(second.changes(changes)).max() < 0.1


def test_a_pause_mends_the_surface_and_keeps_ids_and_free_space(tmp_path):
    mapper, points = (
        unflushed(leans_of(0), True),
        np.random.default_rng(0).uniform(-3, 3, (9999, 3)),
    )
    before, free = mapping.whole(mapper).cloud, mapper.map.layers.free.at(points)
    ids = [mapping.id_of(mapper, box) for box in mapping.SCENE.boxes]
    mapper.flush()
    after = mapping.whole(mapper).cloud
    errors_m = [
        scenes.distance_m(mapping.SCENE, each["position"]).mean() for each in (before, after)
    ]
    assert errors_m[1] < 0.6 * errors_m[0]
    assert mapping.covered(before["position"], after["position"], 0.15) > 0.98
    assert all(ids) and ids == [mapping.id_of(mapper, box) for box in mapping.SCENE.boxes]
    assert free.any() and np.array_equal(free, mapper.map.layers.free.at(points))
    assert not mapper.map.placement.stale

    mapper.save(tmp_path / "map.osplat")
    keyframes = list(Mapper.load(tmp_path / "map.osplat", mapper.settings).map.keyframes)
    assert np.abs(left_of(keyframes)).max() < 0.25
    assert np.abs(left_of(each.as_measured() for each in keyframes)).max() < 0.01


def test_keyframes_that_agree_stay_as_they_are():
    leans = 0.1 * leans_of(0)
    mapper = unflushed(leans)
    mapper.flush()
    assert 0 < mapper.stats()["depth_discord"] < revision.DISCORD
    assert left_of(mapper.map.keyframes) == pytest.approx(leans, abs=0.01)


def test_a_camera_that_never_pauses_is_revised_and_old_keyframes_hold_the_new(monkeypatch):
    monkeypatch.setattr(revision, "MOVING", 15)
    monkeypatch.setattr(revision, "OPEN", 15)
    leans = np.append(np.zeros(15), np.full(15, 2.0))  # alone, the second lap agrees with itself
    mapper = unflushed(leans)
    kept = list(mapper.map.keyframes)
    old = [each for each in kept if each.number < 15]
    assert np.abs(left_of(old)).max() < 0.01 and np.abs(left_of(kept)).max() < 0.5


def test_a_revision_that_fails_part_way_leaves_its_tiles_to_be_rebuilt(monkeypatch):
    mapper = unflushed(leans_of(0))
    store, stored = mapper.map.keyframes, []
    store_depth = store.store_depth

    def fills_the_disk(entry, depth_m):
        if len(stored) == 3:
            raise OSError("No space left on device")
        stored.append(entry)
        store_depth(entry, depth_m)

    monkeypatch.setattr(store, "store_depth", fills_the_disk)
    with pytest.raises(OSError, match="No space"):
        mapper.flush()
    assert mapper.map.placement.stale >= {tile for entry in stored for tile in store.tiles(entry)}
    mapper.flush()
    assert not mapper.map.placement.stale and len(mapping.whole(mapper).cloud)
