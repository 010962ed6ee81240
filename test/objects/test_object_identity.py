"""Ids through the real mapper, from masks that are numbered afresh in every frame."""

from dataclasses import replace

import numpy as np
import pytest
from support import scenes
from support.mapping import circuit, feed, frames, id_of, mapped, masks_of, settings, slide, whole
from support.scenes import CAMERA, Box, Scene, look_at

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Masks
from objectsplat_ros.core.snapshot import IdChange
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.subscriber import Subscriber

TABLE = Box((0.51, -1.01, 0.01), (1.21, -0.21, 0.61), 7)
CUP = Box((0.61, -0.65, 0.61), (0.73, -0.53, 0.75), 8)
LEFT = Box((0.71, 0.11, 0.01), (1.11, 0.53, 0.81), 9)
RIGHT = Box((0.71, 0.53, 0.01), (1.11, 0.95, 0.81), 10)
DINING = Scene(boxes=(TABLE, CUP, LEFT, RIGHT))
POSES = slide(6)


def shown_ids(mapper, scene=DINING, pose=POSES[3]):
    """The id that most pixels of each true instance are rendered with."""
    truth, ids = scenes.true_ids(scene, CAMERA, pose), mapper.map.render(CAMERA, pose)[2]
    return {int(i): int(np.bincount(ids[truth == i]).argmax()) for i in np.unique(truth)}


def show(mapper, poses, change=lambda ids: ids, scene=DINING, names=None, ask=False):
    """Frames with their true masks, as `change` leaves them. `ask` makes them our segmenter's."""
    for frame in frames(poses, scene, first=mapper.map.keyframes.next_number):
        feed(mapper, [frame])
        if ask:
            mapper.mask_request()
        numbers = change(scenes.true_ids(scene, CAMERA, frame.map_from_camera)).astype(np.int32)
        mapper.add_masks(Masks(frame.stamp_ns, numbers, names or {}))
    return mapper


def id_changes(mapper):
    return Subscriber().snapshot(mapper.map).id_changes


def join_chairs(ids):
    return np.where(ids == RIGHT.id, LEFT.id, ids)


def halve_table(ids):
    middle = np.median(np.nonzero(ids == TABLE.id)[1])
    return np.where((ids == TABLE.id) & (np.arange(CAMERA.width) > middle), 60, ids)


@pytest.mark.parametrize("voting", ["majority", "probability", "correspondence"])
def test_a_cup_on_a_table_and_two_touching_chairs_keep_four_ids(voting):
    mapper, history = Mapper(settings(objects__voting=voting)), []
    for frame in frames(POSES, DINING):
        ids = shown_ids(feed(mapper, [frame], DINING))
        history.append([ids[box.id] for box in DINING.boxes])
    assert all(ids == history[0] for ids in history)
    assert sorted(history[0]) == [
        found.id for found in mapper.map.objects() if found.kind == "object"
    ]
    assert not id_changes(mapper)


@pytest.mark.parametrize("fault", [join_chairs, halve_table])
@pytest.mark.parametrize("good_frames", [1, 4])
def test_one_frame_that_joins_or_splits_changes_no_id(fault, good_frames):
    mapper = show(Mapper(settings()), POSES[2 : 2 + good_frames])
    before, listed = shown_ids(mapper), [found.id for found in mapper.map.objects()]
    show(mapper, POSES[2:3], fault)
    assert shown_ids(mapper) == before
    assert [found.id for found in mapper.map.objects()] == listed
    assert not id_changes(mapper)


def test_a_wrong_merge_splits_and_is_announced():
    mapper = show(Mapper(settings()), POSES[:2], join_chairs)
    joint = shown_ids(mapper)[LEFT.id]
    assert shown_ids(mapper)[RIGHT.id] == joint
    ids = shown_ids(show(mapper, POSES[2:]))
    (new,) = {ids[LEFT.id], ids[RIGHT.id]} - {joint}
    assert id_changes(mapper) == (IdChange("split", joint, new),)


def test_fragments_merge_and_their_id_is_never_used_again():
    mapper = show(Mapper(settings()), POSES[:1], halve_table)
    before = {found.id for found in mapper.map.objects()}
    (change,) = id_changes(show(mapper, POSES[1:]))
    assert (change.kind, change.target) == ("merged", shown_ids(mapper)[TABLE.id])
    assert mapper.map.labels.resolve([change.source]) == change.target
    assert change.source not in whole(mapper).cloud["label"]

    show(mapper, [look_at((0, 0, 1.2), (-2, 0, 1.2))])
    new = {found.id for found in mapper.map.objects()} - before
    assert new and min(new) > max(before)


def test_the_list_kept_frame_by_frame_is_that_of_a_map_loaded_afresh(tmp_path):
    def listed(mapper):
        return [
            (o.id, o.kind, o.name, o.points, *o.size_m, *o.map_from_box.ravel())
            for o in mapper.map.objects()
        ]

    mapper = show(Mapper(settings()), POSES[:1], halve_table)
    first = listed(mapper)
    for pose in POSES[1:]:
        kept = listed(show(mapper, [pose]))
    mapper.save(tmp_path / "map.osplat")
    assert first != kept == listed(Mapper.load(tmp_path / "map.osplat", settings()))


def test_leaving_and_coming_back_gives_the_same_ids_after_a_restart_too(tmp_path):
    mapper = mapped(frames(POSES[::2], DINING), DINING)
    before = shown_ids(mapper)
    mapper.save(tmp_path / "map.osplat")
    mapper = Mapper.load(tmp_path / "map.osplat", settings())
    feed(mapper, frames(circuit(14) + POSES[::2], DINING, first=10), DINING)
    assert shown_ids(mapper) == before
    assert (
        sum(
            0.5 < found.map_from_box[0, 3] < 1.3 and found.size_m[0] < 1
            for found in mapper.map.objects()
        )
        == 4
    )


def test_a_thousand_objects_get_a_thousand_ids():
    camera = Pinhole(320, 208, 200.0, 200.0, 159.5, 103.5)
    hall = Scene(Box((-3.01, -4.01, 0.01), (2.01, 4.01, 5.01)), (), textured=False)
    mapper = Mapper(settings())
    for frame in frames([look_at((-2.0, 0, 2.5), (2, 0, 2.5))] * 2, hall, camera=camera):
        numbers = np.random.default_rng(frame.stamp_ns).permutation(1040).reshape(26, 40) + 70_000
        feed(mapper, [frame]).add_masks(Masks(frame.stamp_ns, numbers.astype(np.int32)))
    assert [found.id for found in mapper.map.objects()] == list(range(1, 1041))
    rendered = mapper.map.render(camera, frame.map_from_camera)[2][4::8, 4::8]
    assert len(np.unique(rendered)) == 1040


def test_a_hidden_surface_gets_no_vote_from_what_hides_it():
    behind = look_at((1.7, 0.55, 1.5), (1.9, 0.55, 0))
    mapper = show(Mapper(settings()), [behind, *POSES])
    cloud = whole(mapper).cloud
    hidden = cloud["label"][cloud["position"][:, 0] > 1.4]
    assert np.isin(hidden, [id_of(mapper, LEFT), id_of(mapper, RIGHT)]).mean() < 0.002


def test_a_detector_of_few_classes_gives_names_and_geometry_gives_the_structure():
    names = {LEFT.id: "dining chair", RIGHT.id: "dining chair", CUP.id: "<script>"}
    mapper = show(Mapper(settings()), POSES, lambda ids: ids * (ids > 6), names=names)
    ids, objects = shown_ids(mapper), {found.id: found for found in mapper.map.objects()}
    described = {true: (objects[ids[true]].kind, objects[ids[true]].name) for true in (2, 5, 7, 8)}
    assert described == {
        2: ("structure", "wall"),
        5: ("structure", "floor"),
        7: ("object", "unknown"),
        8: ("object", "<script>"),
    }
    assert {i for i, _ in mapper.map.find("The Chair")} == {ids[LEFT.id], ids[RIGHT.id]}
    assert mapper.map.find("elephant") == mapper.map.find("") == []


def test_our_segmenters_mask_across_blank_corners_is_cut_and_a_picture_stays():
    scene = Scene(boxes=(Box((2.0, 0.21, 1.01), (2.01, 0.81, 1.51), 7),))
    pose = look_at((-1.5, -0.5, 1.2), (2, 0.7, 1.2))

    def one_backdrop(ids):
        return np.where(ids == 7, 2, 1)

    mapper = show(Mapper(settings()), [pose], one_backdrop, scene, ask=True)
    ids, names = shown_ids(mapper, scene, pose), {o.id: o.name for o in mapper.map.objects()}
    assert len({ids[true] for true in (2, 4, 5, 6, 7)}) == 5
    assert [names[ids[t]] for t in (2, 4, 5, 6, 7)] == [
        "wall",
        "wall",
        "floor",
        "ceiling",
        "unknown",
    ]

    outside = shown_ids(show(Mapper(settings()), [pose], one_backdrop, scene), scene, pose)
    assert outside[2] == outside[4]


def test_a_floor_that_our_segmenter_parts_is_one_instance():
    def part_floor(ids):
        return np.where((ids == scenes.FLOOR) & (np.arange(CAMERA.width) > 60), 60, ids)

    pose = look_at((-1.5, 0, 1.2), (0.5, 0, 0))
    mapper = show(Mapper(settings()), [pose], part_floor, ask=True)
    truth = scenes.true_ids(DINING, CAMERA, pose)
    floor = mapper.map.render(CAMERA, pose)[2][truth == scenes.FLOOR]
    assert np.bincount(floor).max() > 0.9 * len(floor)


def test_an_object_that_is_taken_away_leaves_no_id_and_is_not_merged():
    mapper = show(Mapper(settings()), POSES)
    gone = shown_ids(mapper)[RIGHT.id]
    show(mapper, POSES + POSES[2:4], scene=replace(DINING, boxes=(TABLE, CUP, LEFT)))
    assert gone not in [found.id for found in mapper.map.objects()]
    assert mapper.map.labels.current(gone) == gone


def test_well_known_views_are_not_sent_to_the_segmenter():
    mapper, asked = Mapper(settings(objects__views=2)), []
    for frame in frames([POSES[2]] * 7, DINING):
        if request := feed(mapper, [frame]).mask_request():
            mapper.add_masks(masks_of(frame, DINING))
            asked.append(request)
    assert 2 <= len(asked) <= 4
    assert not asked[0].known_ids.any() and (asked[1].known_ids > 0).mean() > 0.9
    assert shown_ids(mapper)[TABLE.id] in asked[1].wanted_embeddings


def test_once_the_foreground_is_known_a_distant_part_gets_a_close_up():
    near_wall = Box((-0.9, -0.1, 0.01), (-0.8, 1.5, 2.4), 11)
    scene = Scene(Box((-2.01, -1.51, 0.01), (4.01, 1.51, 2.41)), (near_wall,))
    mapper, windows = Mapper(settings(objects__views=4)), []
    for frame in frames([look_at((-1.7, 0, 1.2), (2, 0, 1.2))] * 4, scene):
        if request := feed(mapper, [frame]).mask_request():
            mapper.add_masks(masks_of(frame, scene))
            windows.append(request.window)
    assert any(left >= 0.4 and right - left < 0.5 for left, _, right, _ in windows)


def test_empty_masks_and_masks_of_nothing_change_nothing():
    mapper = show(Mapper(settings()), POSES[:2])
    before = shown_ids(mapper)
    show(mapper, POSES[2:3], lambda ids: np.zeros((1, 1)))
    show(mapper, POSES[3:4], lambda ids: np.full((3, 500), -1))
    blind = replace(frames(POSES[:1], first=50)[0], depth_m=np.zeros((96, 128), np.float32))
    assert not mapped([blind], DINING).map.objects()
    assert shown_ids(mapper) == before
