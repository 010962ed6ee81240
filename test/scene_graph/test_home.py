"""What the map says of a home with two rooms, and how that follows further mapping and edits."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import home, scenes
from support.home import HOME, object_of, turn, visit
from support.mapping import settings
from support.scenes import look_at

from objectsplat_ros.errors import UserError
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.results.folder import describe_object, describe_room
from objectsplat_ros.subscriber import Subscriber

AT_THE_TABLE = [look_at((-1.5, y, 1.25), (-2.5, 0, 0.6)) for y in (-0.2, 0, 0.2)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("home") / "map.osplat"
    home.mapped_home().save(path)
    return path


@pytest.fixture
def mapper(saved):
    return Mapper.load(saved, settings())


@pytest.fixture(scope="module")
def scene(saved):
    return Mapper.load(saved, settings()).map


def described(scene):
    return [*map(describe_object, scene.objects()), *map(describe_room, scene.rooms())]


def reopened(mapper, folder):
    mapper.save(folder / "again.osplat")
    return Mapper.load(folder / "again.osplat", settings())


def test_rooms_end_at_the_doorway_and_are_named_by_what_they_hold(scene):
    kitchen, bedroom = sorted(scene.rooms(), key=lambda room: room.center[0])
    assert (kitchen.name, bedroom.name) == ("kitchen", "bedroom")
    assert (kitchen.neighbors, bedroom.neighbors) == ((bedroom.id,), (kitchen.id,))
    for room, x in ((kitchen, -1.5), (bedroom, 1.5)):
        assert room.area_m2 == pytest.approx(8.5, abs=1.2)
        assert room.center == pytest.approx([x, 0, 0.01], abs=0.3)
        assert abs(room.outline - (x, 0)).max() < 1.7
        assert cv2.contourArea(room.outline.astype(np.float32), oriented=True) > 6
    for box in home.BOXES[2:]:
        assert object_of(scene, box.id).room == (kitchen if box.high[0] < 0 else bedroom).id


def test_each_thing_rests_on_its_support_and_only_the_book_is_inside(scene):
    names = {each.id: each.name for each in scene.objects()}
    things = [each for each in scene.objects() if each.kind == "object"]
    assert {(each.name, names[each.rests_on]) for each in things} == {
        *((name, "floor") for name in ("table", "oven", "chair", "bed", "shelves")),
        *(("mug", "table"), ("mug", "bed"), ("book", "shelves"), ("poster", "wall")),
    }
    assert [(o.name, names[o.inside]) for o in things if o.inside] == [("book", "shelves")]


def test_a_small_thing_has_a_box_far_finer_than_a_voxel(scene):
    mug, true = object_of(scene, home.MUG), home.BOXES[3]
    half_m = abs(mug.map_from_box[:3, :3]) @ mug.size_m / 2
    corners = mug.map_from_box[:3, 3] + [-half_m, half_m]
    assert abs(corners - (true.low, true.high)).max() < 0.012


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("mug", [home.MUG, home.OTHER_MUG]),
        ("The mug on the table", [home.MUG]),
        ("the mug that is on the bed, in the bedroom", [home.OTHER_MUG]),
        ("chair in the kitchen", [home.CHAIR]),
        ("chair near the table", [home.CHAIR]),
        ("what is inside the shelves?", [home.BOOK]),
        ("poster on the wall above the table", [home.POSTER]),
        ("table under the poster", [home.TABLE]),
        ("mug on the floor", []),
        ("mug on the piano", []),
        ("chair in the bathroom", []),
    ],
)
def test_a_query_may_say_where(scene, text, wanted):
    assert {i for i, _ in scene.find(text)} == {object_of(scene, each).id for each in wanted}


def test_the_best_picture_is_cut_from_a_frame_that_shows_the_whole_object(scene):
    poses = turn(-1.5) + turn(1.5)
    for true_id in (home.MUG, home.OTHER_CHAIR, home.BOOK, home.POSTER):
        (picture,) = scene.pictures([object_of(scene, true_id).id])
        color, _, ids = scenes.render(HOME, home.CAMERA, poses[picture.stamp_ns // 200_000_000 - 1])
        misfit = cv2.matchTemplate(color, picture.color, cv2.TM_SQDIFF_NORMED)
        (y, x), size = np.unravel_index(misfit.argmin(), misfit.shape), picture.color.shape
        shown = ids[y : y + size[0], x : x + size[1]] == true_id
        assert misfit.min() < 0.01 and shown.sum() == np.sum(ids == true_id)
        assert shown.mean() > 0.03


def test_views_count_masks_and_any_keyframe_that_shows_it_moves_last_seen(mapper):
    def facts(true_id):
        found = object_of(mapper.map, true_id)
        return found.views, found.last_seen_ns

    (views, _), bed = facts(home.TABLE), facts(home.BED)
    shown = visit(mapper, AT_THE_TABLE)
    assert facts(home.TABLE) == (views + 3, shown[-1].stamp_ns)
    shown = visit(mapper, AT_THE_TABLE, segmented=False)
    assert facts(home.TABLE) == (views + 3, shown[-1].stamp_ns)
    poster_ns, without = facts(home.POSTER)[1], replace(HOME, boxes=home.BOXES[:2])
    visit(mapper, [look_at((-1.5, 0, 1.25), (-2, 0, 0))], without, segmented=False)
    assert facts(home.BED) == bed and facts(home.POSTER)[1] == poster_ns


def test_rooms_keep_their_ids_while_they_grow_and_lagging_updates_catch_up(tmp_path):
    mapper, subscriber = Mapper(settings()), Subscriber()
    visit(mapper, turn(1.5))
    bedroom = object_of(mapper.map, home.BED).room
    for pose in turn(-1.5):
        visit(mapper, [pose])
        listed = {each.id: each for each in subscriber.snapshot(mapper.map).objects}
        assert all(each.rests_on in (0, *listed) for each in listed.values())
    assert object_of(mapper.map, home.BED).room == bedroom != object_of(mapper.map, home.OVEN).room
    assert not mapper.map.graph.lags
    assert described(mapper.map) == described(reopened(mapper, tmp_path).map)


def test_what_rested_on_a_removed_object_no_longer_does(mapper):
    table = object_of(mapper.map, home.TABLE)
    mapper.map.remove_object(table.id)
    assert table.id not in [each.rests_on for each in Subscriber().snapshot(mapper.map).objects]
    assert not mapper.map.find("mug on the table")


def test_a_name_outlasts_saving_and_masks_that_say_otherwise(mapper, tmp_path):
    oven, name = object_of(mapper.map, home.OVEN).id, "Anna's box on wheels"
    mapper.map.rename_object(oven, f" {name}\n")
    mapper = reopened(mapper, tmp_path)
    visit(mapper, turn(-1.5, 6))
    found = {each.id: each for each in mapper.map.objects()}[oven]
    assert (found.name, found.score, found.room_name) == (name, 1, "room")
    assert mapper.map.find(name.upper()) == [(oven, 1)] and not mapper.map.find("oven")
    assert [i for i, _ in mapper.map.find("Anna's box")] == [oven]
    mapper.map.rename_object(oven, "")
    assert object_of(mapper.map, home.OVEN).room_name == "kitchen"


def test_a_merge_outlasts_saving_and_masks_that_part_the_two(mapper, tmp_path):
    table, mug = (object_of(mapper.map, each) for each in (home.TABLE, home.MUG))
    mapper.map.rename_object(mug.id, "lectern")
    assert mapper.map.merge_objects([table.id, mug.id]) == table.id
    (change,) = Subscriber().snapshot(mapper.map).id_changes
    assert (change.kind, change.source, change.target) == ("merged", mug.id, table.id)
    mapper = reopened(mapper, tmp_path)
    visit(mapper, AT_THE_TABLE * 3)
    listed = {each.id: each for each in mapper.map.objects()}
    assert (listed[table.id].name, listed[table.id].views) == ("lectern", table.views + 9)
    assert [each.room_name for each in listed.values() if each.name == "mug"] == ["bedroom"]
    truth = scenes.true_ids(HOME, home.CAMERA, AT_THE_TABLE[1])
    ids = mapper.map.render(home.CAMERA, AT_THE_TABLE[1])[2]
    assert np.mean(ids[truth == home.MUG] == table.id) > 0.9


def test_a_refused_edit_changes_nothing(mapper):
    before, first, second = described(mapper.map), *(o.id for o in mapper.map.objects()[:2])
    for ids, cause in (([], "two"), ([first] * 2, "two"), ([first, second, 999], "no object 999")):
        with pytest.raises(UserError, match=cause):
            mapper.map.merge_objects(ids)
    for name, cause in (("x" * 101, "100 at most"), ("\x1b[2J", "shown"), ("\ud800", "shown")):
        with pytest.raises(UserError, match=cause):
            mapper.map.rename_object(first, name)
    assert described(mapper.map) == before
