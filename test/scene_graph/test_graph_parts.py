"""The rules for rooms, boxes and queries, on made-up input with a known answer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import parts
from support.mapping import frames, id_of, mapped, motion
from support.scenes import Box, Scene, look_at

from objectsplat_ros.core import rigid
from objectsplat_ros.core.snapshot import MapObject, Room
from objectsplat_ros.errors import UserError
from objectsplat_ros.scene_graph import floor_plan, queries, room_names, small_boxes
from objectsplat_ros.scene_graph.floor_plan import OPEN, WALL, Storey
from objectsplat_ros.scene_graph.partition import borders, partition
from objectsplat_ros.scene_graph.words import fit_of_name

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
CELL_M = 0.08


def thing(number, name, centre=(0, 0, 0), size_m=(0.1, 0.1, 0.1), score=1.0, **facts):
    return MapObject(number, "object", name, score, motion(*centre), np.array(size_m), 9, **facts)


@settings(max_examples=30)
@given(generators)
def test_a_row_of_rooms_is_parted_at_its_doors_at_any_angle_despite_pillars(rng):
    walls_m = np.cumsum([0, *rng.uniform(2.6, 5, rng.integers(1, 5))])
    depth_m, back = rng.uniform(2.6, 5), motion(yaw=rng.uniform(0, np.pi))[:2, :2]
    x, y = np.moveaxis((np.indices((540, 540)).T.swapaxes(0, 1) - 270) * CELL_M @ back, 2, 0)
    within = (x > -0.12) & (x < walls_m[-1] + 0.12) & (y > -0.12) & (y < depth_m + 0.12)
    is_open = (x > 0) & (x < walls_m[-1]) & (y > 0) & (y < depth_m)
    for wall_m in walls_m[1:-1]:
        door = abs(y - rng.uniform(0.6, depth_m - 0.6)) < rng.uniform(0.35, 0.55)
        is_open &= (abs(x - wall_m) > 0.08) | door
    is_open &= np.hypot(x - walls_m[1] / 2, y - depth_m / 2) > 0.15
    middles = np.column_stack([walls_m[1:] - 0.8, np.full(len(walls_m) - 1, depth_m / 2)])
    cells = np.where(is_open, OPEN, WALL * within).astype(np.uint8)
    storey = Storey(0.0, np.full(2, -270.5 * CELL_M), CELL_M, cells, middles @ back.T)
    rooms, _ = partition(storey)
    found = rooms[storey.cells_at(storey.cameras)]
    assert (
        sorted(found) == list(range(1, len(walls_m))) and len(borders(rooms)[0]) == len(found) - 1
    )
    true = found[np.searchsorted(walls_m, x[is_open]) - 1]
    assert np.mean(rooms[is_open] == true) > 0.9


def two_storeys():
    levels = (Box((-2.01, -1.51, z), (2.01, 1.51, z + 2.4)) for z in (0.01, 2.71))
    shown = []
    for room in levels:
        poses = [look_at((-1, y, room.low[2] + 1.3), (1, y, room.low[2])) for y in (-0.5, 0, 0.5)]
        shown += frames(poses, Scene(room, ()), first=len(shown))
    return mapped(shown).map


def test_each_storey_has_rooms_of_its_own():
    scene = two_storeys()
    assert [room.center[2] for room in scene.rooms()] == pytest.approx([0.01, 2.71], abs=0.04)
    probes = np.array([[(1, 0, z)] for z in (0.5, 2.3, 3.0, -2)]) - scene.placement.origin
    assert scene.graph.rooms.holding(probes).tolist() == [1, 1, 2, 0]


def test_a_map_too_wide_for_rooms_says_so():
    scene = two_storeys()
    side_m = np.sqrt(floor_plan.MAX_CELLS) * CELL_M
    parts.put(scene.layers.anchors, parts.seeds(np.array([[side_m, side_m, 0]])))
    assert not scene.rooms() and "not divided into rooms" in scene.graph.rooms.plan.problem


@pytest.mark.parametrize(
    ("contents", "name"),
    [
        ({"Double Bed": 0.9, "towel": 0.9}, "bedroom"),
        ({"bed lamp": 1.0, "chair": 1.0}, "room"),
        ({"toilet": 0.45}, "room"),
        ({"toilet": 0.6, "oven": 0.7, "microwave": 0.7, "sink": 0.9}, "kitchen"),
        ({"desk": 0.7, "computer monitor": 0.7}, "office"),
    ],
)
def test_a_room_takes_the_name_that_its_objects_support_best(contents, name):
    room = room_names.by_shape(Room(1, "", 0, np.zeros(3), 12, np.zeros((4, 2)), (2, 3)), 3.0)
    objects = [thing(1, each, score=score) for each, score in contents.items()] * 5
    assert room_names.by_contents(room, objects).name == name
    assert room_names.by_shape(room, 1.2).name == "hallway"


@settings(max_examples=40)
@given(generators, st.booleans())
def test_a_box_is_fitted_to_its_tangent_planes_despite_wrong_ones(rng, is_round):
    size_m, pose = rng.uniform(0.05, 0.15, 3), motion(*rng.normal(size=3), rng.uniform(0, np.pi))
    angles = np.linspace(0, 2 * np.pi, 64 if is_round else 4, endpoint=False) + np.pi / 4
    size_m[1] = size_m[0] if is_round else size_m[1]
    rim = (
        np.column_stack([np.cos(angles), np.sin(angles)]) * size_m[:2] / (2 if is_round else 2**0.5)
    )
    local = [(*xy, z * size_m[2]) for xy in rim for z in (-0.5, 0.5)]
    points, normals = rigid.apply(pose, np.array(local)), rng.normal(size=(100, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    offsets_m = (points @ normals.T).max(axis=0) + rng.normal(0, 0.002, 100)
    offsets_m[:8] += 0.05
    planes = np.column_stack([normals, offsets_m, np.full(100, 0.003)])
    rough = thing(1, "mug", pose[:3, 3] + rng.uniform(-0.03, 0.03, 3), size_m + 0.04)
    box = small_boxes.fitted(rough, planes, points[:, 2].min(), 0.04)
    inside = rigid.apply(rigid.invert(box.map_from_box), points)
    assert abs(abs(np.array([inside.min(0), inside.max(0)])) - box.size_m / 2).max() < 0.008
    assert box.size_m[0] >= box.size_m[1]
    planes[:, 3] += rng.normal(0, 0.05, 100)
    assert small_boxes.fitted(rough, planes, points[:, 2].min(), 0.04) is None


STUDY = [
    thing(1, "desk", (0, 0, 0.35), (1.4, 0.7, 0.7), room=3, room_name="office"),
    thing(2, "tray", (0.4, 0, 0.71), (0.3, 0.3, 0.02), rests_on=1, room=3, room_name="office"),
    thing(3, "mug", (0.4, 0, 0.77), rests_on=2, room=3, room_name="office"),
    thing(4, "mug", (-0.5, 0, 0.75), rests_on=1, room=3, room_name="office"),
    thing(5, "box", (0, 0, 0.15), (0.3, 0.3, 0.3), room=3, room_name="office"),
    thing(6, "box", (0, 0.8, 0.15), (0.3, 0.3, 0.3), room=4, room_name="room"),
    thing(7, "tall man in a coat", (5, 0, 0.9), (0.5, 0.3, 1.8)),
    thing(8, "big walk-in box", (9, 0, 1), (2, 2, 2)),
    thing(9, "oven", (-3, 0, 0.4), (0.6, 0.6, 0.8), room=3, room_name="office"),
]


def find(text):
    def named(phrase):
        return {each.id: fit for each in STUDY if (fit := fit_of_name(phrase, each.name))}

    return [object_id for object_id, _ in queries.find(text, STUDY, named)]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("mug on the desk", [4, 3]),
        ("mug on top of the tray on the desk", [3]),
        ("mug on the desk next to the tray", [4, 3]),
        ("box under the desk", [5]),
        ("mug under the desk", []),
        ("box by the desk", [5]),
        ("box in the study", [5]),
        ("box in room 4", [6]),
        ("box in the kitchen", [5]),
        ("box in the bedroom", []),
        ("everything on the tray", [3]),
        ("a man in a coat", [7]),
        ("man in the office", []),
        ("on", []),
        ("mug on piano", []),
        ("the walk-in box", [8]),
    ],
)
def test_places_chain_and_a_name_may_hold_a_preposition(text, ids):
    assert find(text) == ids


WORDS = "on in the a of top next to under by mug desk box room 4 ٣ ² office what is , ?"


@settings(max_examples=300)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=9).map(" ".join) | st.text(max_size=40))
def test_any_text_is_a_query(text):
    found = find(text)
    assert len(set(found)) == len(found) and find(f"The {text}!") == found


@pytest.mark.parametrize(("text", "cause"), [("x" * 501, "500"), ("a b" + " on b" * 5, "4 places")])
def test_an_endless_query_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        find(text)


def test_a_chairs_back_that_shows_behind_a_table_is_not_on_it():
    table = Box((0.21, -0.61, 0.01), (0.91, 0.61, 0.73), 7)
    back, mug = (
        Box((0.95, -0.41, 0.01), (0.99, 0.01, 1.01), 8),
        Box((0.77, 0.21, 0.73), (0.87, 0.31, 0.85), 9),
    )
    scene = Scene(boxes=(table, back, mug))
    mapper = mapped(
        frames([look_at((-0.5, y, 1.3), (0.8, 0, 0.7)) for y in (-0.1, 0, 0.1)], scene), scene
    )
    rests_on = {each.id: each.rests_on for each in mapper.map.objects()}
    table_id, back_id, mug_id = (id_of(mapper, box) for box in scene.boxes)
    assert rests_on[mug_id] == table_id != rests_on[back_id]
