"""Snapshots, masks and edits."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import cKDTree
from support import mapping
from support.mapping import SCENE, feed, frames, id_of, in_box, mapped, masks_of, slide, whole
from support.scenes import CAMERA, Box, Scene, look_at

from objectsplat_ros.core.frames import Masks, Route
from objectsplat_ros.errors import UserError
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.objectgs import mask_queue
from objectsplat_ros.subscriber import Subscriber

LOW_BOX, TALL_BOX = SCENE.boxes


def test_everything_is_empty_before_the_first_frame(tmp_path):
    mapper = Mapper(mapping.settings())
    mapper.correct_route(Route(np.array([1, 2]), np.stack(slide(2))))
    mapper.finish()
    mapper.save(tmp_path / "empty.osplat")
    for empty in (mapper, Mapper.load(tmp_path / "empty.osplat", mapper.settings)):
        snapshot = empty.map.snapshot()
        assert not snapshot.chunks and not snapshot.objects and not len(empty.map.anchors())
        assert empty.map.grid() is None and empty.mask_request() is None
        assert not empty.distances(np.zeros((2, 3)))[2].any()
        assert not any(image.any() for image in empty.map.render(CAMERA, np.eye(4)))


def assert_adds_up(held, everything):
    assert {key for key, chunk in held.items() if len(chunk.cloud)} <= everything.keys()
    for key, chunk in everything.items():
        assert np.array_equal(chunk.cloud, held[key].cloud)
        assert all(map(np.array_equal, vars(chunk.mesh).values(), vars(held[key].mesh).values()))


def test_each_subscriber_gets_only_changes_and_they_add_up_to_the_whole_map():
    mapper, eager, lazy = Mapper(mapping.settings()), Subscriber(), Subscriber()
    held = {eager: {}, lazy: {}}
    for count, frame in enumerate(frames(mapping.circuit(24)), 1):
        mapper.add_frame(frame)
        mapper.add_masks(masks_of(frame))
        for reader in (eager,) if count % 8 else held:
            held[reader] |= reader.snapshot(mapper.map).chunks
            assert not reader.snapshot(mapper.map).chunks
    everything = mapper.map.snapshot().chunks
    for chunks in (*held.values(), eager.snapshot(mapper.map, everything=True).chunks):
        assert_adds_up(chunks, everything)

    feed(mapper, frames([look_at((1.5, 1.0, 1.6), (2, 1.0, 1.6))], first=50))
    for reader in held:
        assert 0 < len(reader.snapshot(mapper.map).chunks) < len(everything) / 4


def test_a_subscriber_that_is_handed_another_map_announces_the_last_one_as_emptied():
    first, second = mapped(frames(slide(3))).map, mapped(frames(mapping.circuit(8)[3:5])).map
    reader = Subscriber()
    held = reader.snapshot(first).chunks
    gone = held.keys() - second.snapshot().chunks.keys()
    held |= reader.snapshot(second).chunks
    assert gone and all(len(held[k].cloud) == len(held[k].mesh.triangles) == 0 for k in gone)
    assert_adds_up(held, second.snapshot().chunks)
    assert not reader.snapshot(second).chunks


def test_an_emptied_chunk_is_announced_once():
    balloon = Box((0.5, 0.3, 1.5), (0.8, 0.6, 1.8))
    poses = [look_at((-1, y, 1.2), (1, 0.4, 1.7)) for y in np.linspace(0, 0.5, 6)]
    hall = Box((-2.01, -3.01, -1.51), (3.01, 3.01, 4.01))
    mapper = mapped(frames(poses, Scene(hall, (balloon,))))
    reader = Subscriber()
    before = reader.snapshot(mapper.map).chunks
    keys = {key for key, chunk in before.items() if in_box(chunk.cloud["position"], balloon).any()}
    after = reader.snapshot(feed(mapper, frames(poses, Scene(hall, ()), first=10)).map).chunks
    assert keys and all(len(after[k].cloud) == len(after[k].mesh.triangles) == 0 for k in keys)
    assert not keys & reader.snapshot(mapper.map, everything=True).chunks.keys()


def test_reset_empties_every_chunk_and_frees_every_page():
    mapper = mapped(frames(slide()), SCENE, map__memory_mb=1)
    reader = Subscriber()
    before = reader.snapshot(mapper.map)
    mapper.reset()
    after = reader.snapshot(mapper.map)
    assert after.chunks.keys() == before.chunks.keys() and not after.objects
    assert not any(len(chunk.cloud) or len(chunk.mesh.vertices) for chunk in after.chunks.values())
    assert mapper.map.layers.memory.resident_bytes == mapper.map.layers.memory.pages.disk_bytes == 0
    elsewhere = [replace(frame, map_frame="other") for frame in frames(slide())]
    assert reader.snapshot(feed(mapper, elsewhere).map).chunks.keys() == before.chunks.keys()


@pytest.mark.parametrize("delay", [-2, 0, 9])
def test_masks_may_come_early_or_late(delay):
    mapper, some = Mapper(mapping.settings()), frames(slide())
    events = [(i, mapper.add_frame, frame) for i, frame in enumerate(some)]
    events += [(i + delay + 0.5, mapper.add_masks, masks_of(frame)) for i, frame in enumerate(some)]
    for _, give, item in sorted(events, key=lambda event: event[0]):
        give(item)
    assert all(entry.has_ids for entry in mapper.map.keyframes.entries.values())
    assert len({0, id_of(mapper, LOW_BOX), id_of(mapper, TALL_BOX)}) == 3
    assert mapper.mask_request() is None


def test_masks_of_other_frames_give_way_to_those_of_keyframes():
    queue, frame = mask_queue.MaskQueue(), frames(slide(1))[0]
    queue.offer(frame)
    for stamp_ns in range(1000):
        queue.hold(Masks(stamp_ns, np.ones((1, 1), np.int32)))
    kept = [stamp_ns for stamp_ns in range(1000) if queue.release(stamp_ns)]
    assert kept[0] == frame.stamp_ns and len(kept) == mask_queue.CAPACITY


def test_the_segmenter_is_asked_about_the_newest_surface_first():
    mapper, some = Mapper(mapping.settings()), frames(slide(4))
    mapper.add_frame(some[0])
    assert mapper.mask_request() is None
    request = feed(mapper, some[1:]).mask_request()
    assert request.stamp_ns == some[-1].stamp_ns and np.array_equal(request.color, some[-1].color)


def test_an_object_chunk_is_that_object_alone():
    mapper = mapped(frames(slide()), SCENE)
    object_id, everything = id_of(mapper, TALL_BOX), whole(mapper)
    chunk = mapper.map.object_chunk(object_id)
    assert len(chunk.cloud) == np.sum(everything.cloud["label"] == object_id)
    assert in_box(chunk.mesh.vertices[chunk.mesh.triangles.ravel()], TALL_BOX, -1).mean() > 0.97
    assert cKDTree(chunk.mesh.vertices).query(chunk.cloud["position"])[0].mean() < 0.03
    for unknown in (0, -1, 999, 2**40):
        with pytest.raises(UserError, match="no object"):
            mapper.map.object_chunk(unknown)


def test_edits_last_through_revisits_rebuilds_and_saving(tmp_path):
    mapper = mapped(frames(slide()), SCENE)
    removed, painted = id_of(mapper, TALL_BOX), id_of(mapper, LOW_BOX)
    reader = Subscriber()
    reader.snapshot(mapper.map)
    mapper.map.remove_object(removed)
    mapper.map.recolor_object(painted, (255, 0, 9))
    assert reader.snapshot(mapper.map).chunks

    def check(mapper):
        chunk = whole(mapper)
        assert in_box(chunk.cloud["position"], TALL_BOX).sum() < 10
        assert in_box(chunk.mesh.vertices, TALL_BOX).sum() < 10
        assert removed not in mapper.map.anchors()["label"]
        assert removed not in mapper.map.render(CAMERA, slide()[4])[2]
        assert {found.id for found in mapper.map.objects()} & {removed, painted} == {painted}
        colors = chunk.mesh.colors[in_box(chunk.mesh.vertices, LOW_BOX)]
        assert (colors == (255, 0, 9)).all(axis=1).mean() > 0.95

    check(mapper)
    check(feed(mapper, frames(slide(), first=9), SCENE))
    nudged = np.stack([mapping.motion(0.02) @ pose for pose in slide() * 2])
    mapper.correct_route(Route(np.arange(18) * mapping.STEP_NS, nudged))
    assert "loop_closure" in mapper.stats()["seconds"]
    check(mapper)
    mapper.save(tmp_path / "map.osplat")
    check(feed(Mapper.load(tmp_path / "map.osplat", mapper.settings), frames(slide())))
