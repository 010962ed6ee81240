"""Of our segmenter's masks, things stand, fragments go, and planes keep their shape."""

import numpy as np
import pytest
from support import scenes
from support.mapping import feed, frames, id_of, in_box, settings, slide, whole
from support.scenes import CAMERA, Box, Scene, look_at

from objectsplat_ros.core.frames import Detection, Masks
from objectsplat_ros.evaluation.image_metrics import mean_ious
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.objectgs.association import commonest
from objectsplat_ros.objectgs.vocabulary import Vocabulary
from objectsplat_ros.settings.objects import ObjectSettings
from objectsplat_ros.synthetic.masks import flawed

CABINET = Box((0.51, -1.01, 0.01), (1.21, -0.01, 0.61), 7)
CUP = Box((0.61, -0.65, 0.61), (0.73, -0.53, 0.75), 8)
CRATE = Box((0.71, 0.45, 0.01), (1.11, 0.87, 0.41), 9)
SCENE, POSES, PATCH = Scene(boxes=(CABINET, CUP, CRATE)), slide(6), 60
BOXED = {CABINET.id: "cabinet", CUP.id: "mug"}
TEXTS = Vocabulary(ObjectSettings()).boxes


def detection(name):
    """Odds of 1 to 2 for the name or for each of several, or what a point prompt gets."""
    if name is None:
        return Detection(0.0, np.append(np.zeros_like(TEXTS.embed("mug")), -9))
    if name.startswith("perhaps "):
        return Detection(1 / 6, np.append(40 * TEXTS.embed(name.removeprefix("perhaps ")), -41.6))
    texts = np.array([TEXTS.embed(each) for each in name.split(" or ")])
    direction = np.linalg.lstsq(texts, np.full(len(texts), 40), rcond=None)[0]
    return Detection(1 / 3, np.append(direction, -40.7))


def show(mapper, poses, change=lambda ids: ids, boxed=BOXED, scene=SCENE):
    """True masks as `change` leaves them, as if our segmenter had made them."""
    for frame in frames(poses, scene, first=mapper.map.keyframes.next_number):
        feed(mapper, [frame]).mask_request()
        numbers = change(scenes.true_ids(scene, CAMERA, frame.map_from_camera)).astype(np.int32)
        found = {n: detection(boxed.get(n)) for n in np.unique(numbers).tolist()}
        mapper.add_masks(Masks(frame.stamp_ns, numbers, detections=found))
    return mapper


def new_mapper():
    return Mapper(settings(objects__naming=True, objects__views=20))


def things(mapper):
    return {found.id: found.name for found in mapper.map.objects() if found.kind == "object"}


def with_patch(ids):
    rows, columns = np.nonzero(ids == CABINET.id)
    row, column = int(np.quantile(rows, 0.7)), int(np.median(columns))
    ids[row - 3 : row + 3, column - 3 : column + 3] = PATCH
    return ids


def test_a_patch_is_never_listed_and_joins_its_whole_and_a_thing_without_a_name_stands(tmp_path):
    mapper = show(new_mapper(), POSES[2:3] * 3, with_patch)
    named = {id_of(mapper, CABINET): "cabinet", id_of(mapper, CUP): "mug"}
    assert things(mapper) == named
    labels = set(whole(mapper).cloud["label"].tolist())
    (patch,) = labels - {0, id_of(mapper, CRATE), *(o.id for o in mapper.map.objects())}

    mapper.save(tmp_path / "map.osplat")
    mapper = Mapper.load(tmp_path / "map.osplat", mapper.settings)
    assert things(mapper) == named
    mapper.finish()
    assert things(mapper) == named | {id_of(mapper, CRATE): "unknown"}
    assert mapper.map.labels.current(patch) == id_of(mapper, CABINET)
    assert mapper.map.find("toilet") == mapper.map.find("ceiling light") == []


def without_cup(ids):
    return np.where(ids == CUP.id, CABINET.id, ids)


def test_a_cup_that_the_detector_finds_late_and_then_misses_stays_off_its_support():
    mapper = show(new_mapper(), POSES, without_cup)
    assert sorted(things(mapper).values()) == ["cabinet"]
    show(mapper, POSES)
    show(mapper, POSES[1:4], without_cup).finish()
    assert sorted(things(mapper).values()) == ["cabinet", "mug", "unknown"]


def test_an_id_stays_in_one_place():
    mapper = show(new_mapper(), POSES, lambda ids: np.where(ids == CRATE.id, CABINET.id, ids))
    mapper.finish()
    cloud = whole(mapper).cloud
    assert cloud["position"][cloud["label"] == id_of(mapper, CABINET), 1].max() < 0.1


def test_a_name_that_is_absurd_for_the_size_is_not_given():
    mapper = show(new_mapper(), POSES, boxed={CABINET.id: "cabinet", CUP.id: "bathtub"})
    mapper.finish()
    assert "bathtub" not in things(mapper).values() and not mapper.map.find("bathtub")


def test_a_counter_seen_from_close_by_does_not_stay_a_floor():
    counter = Box((0.31, -0.81, 0.01), (1.71, 0.81, 0.81), 7)
    scene, above = Scene(boxes=(counter,)), look_at((0.9, 0, 1.75), (1.0, 0, 0))

    def floors(mapper):
        return [o.map_from_box[2, 3] for o in mapper.map.objects() if o.name == "floor"]

    mapper = show(new_mapper(), [above] * 2, boxed={}, scene=scene)
    assert floors(mapper) == [pytest.approx(0.81, abs=0.05)]
    show(mapper, [look_at((0.2, 0, 1.6), (-1.2, 0, 0))], boxed={}, scene=scene).finish()
    assert floors(mapper) == [pytest.approx(0, abs=0.05)]


def finished(boxed, *boxes, poses=POSES, change=lambda ids: ids):
    mapper = show(new_mapper(), poses, change, boxed, Scene(boxes=boxes))
    mapper.finish()
    return mapper


def names(mapper):
    return sorted(things(mapper).values())


def test_a_table_top_over_closed_sides_is_a_cabinet():
    top = Box((0.51, -1.01, 0.57), (1.21, -0.01, 0.61), 7)
    assert names(finished({7: "table"}, top)) == ["table"]
    mapper = finished({7: "table"}, Box((0.91, -0.61, 0.01), (1.29, 0.41, 0.97), 7))
    assert names(mapper) == ["cabinet"] and not mapper.map.find("table")


@pytest.mark.parametrize(("height_m", "name"), [(0.002, "unknown"), (0.12, "shoe")])
def test_a_print_is_not_the_thing_that_it_shows(height_m, name):
    thing = Box((0.69, -0.69, 0.61), (1.01, -0.37, 0.61 + height_m), 8)
    mapper = finished({7: "cabinet", 8: "perhaps shoe"}, CABINET, thing)
    assert names(mapper) == ["cabinet", name]


def test_a_general_name_is_given_where_its_kinds_cannot_be_told_apart():
    for boxed, name in {
        "backpack": "backpack",
        "backpack or handbag or suitcase or pillow": "bag",
    }.items():
        mapper = show(new_mapper(), POSES, boxed={9: boxed}, scene=Scene(boxes=(CRATE,)))
        assert names(mapper) == [name]
        assert len(mapper.map.find("bag")) == 1 and not mapper.map.find("pillow")


@pytest.mark.parametrize(("y_m", "found"), [(0.0, []), (0.43, ["bucket"])], ids=["under", "beside"])
def test_a_pot_joins_the_plant_over_it(y_m, found):
    leaves = Box((0.71, -0.31, 0.41), (1.21, 0.31, 1.21), 7)
    pot = Box((0.71, y_m - 0.15, 0.01), (1.05, y_m + 0.15, 0.41 + y_m / 2), 8)
    assert names(finished({7: "potted plant", 8: "bucket"}, leaves, pot)) == [
        *found,
        "potted plant",
    ]


def test_what_a_mask_spills_on_goes_back_to_the_object_that_other_views_voted_for():
    rows = np.arange(CAMERA.height)[:, None]

    def spilt(ids):
        is_high = (ids == CRATE.id) & (rows < np.median(np.nonzero(ids == CRATE.id)[0]))
        return np.where(is_high, CABINET.id, ids)

    boxed = BOXED | {CRATE.id: "cardboard box"}
    mapper = show(show(new_mapper(), POSES[3:4], boxed=boxed), POSES[3:4] * 4, spilt, boxed)
    cloud = whole(mapper).cloud
    assert id_of(mapper, CABINET) in cloud["label"][in_box(cloud["position"], CRATE)]
    mapper.finish()
    cloud = whole(mapper).cloud
    assert np.mean(cloud["label"][in_box(cloud["position"], CRATE)] == id_of(mapper, CRATE)) > 0.9


@pytest.mark.parametrize(("drop_m", "ceilings"), [(0.08, 1), (0.4, 2)], ids=["beam", "lintel"])
def test_a_ceiling_ends_at_the_wall_over_a_doorway(drop_m, ceilings):
    across = Box((0.01, -1.51, 2.41 - drop_m), (0.09, 1.51, 2.41), 7)
    poses = [
        look_at((x, y, 0.3), (x + 0.01, y, 2.4)) for x in (-1, -0.4, 0.4, 1) for y in (-0.5, 0.5)
    ]
    mapper = finished({}, across, poses=poses)
    assert sum(found.name == "ceiling" for found in mapper.map.objects()) == ceilings


def test_a_wall_goes_on_beyond_a_window():
    window = Box((1.99, -0.61, 0.01), (2.01, 0.61, 2.41), 7)
    poses = [look_at((0.2, y, 1.2), (2, y, 1.2)) for y in (-1.2, -1.1, -1.0, 0.4, 0.5)]
    mapper = finished({7: "window"}, window, poses=poses)
    cloud = whole(mapper).cloud
    x, y, _ = cloud["position"].T
    left, right = (commonest(cloud["label"][(x > 1.9) & (side * y > 0.7)]) for side in (1, -1))
    assert left == right != 0 and names(mapper) == ["window"]


def test_the_id_loss_at_its_shipped_weight_sharpens_outlines_from_flawed_masks():
    def boundary_iou(**overrides):
        mapper, rng = Mapper(settings(**overrides)), np.random.default_rng(0)
        for frame in frames(slide(12), SCENE, camera=camera):
            truth = scenes.true_ids(SCENE, camera, frame.map_from_camera)
            feed(mapper, [frame]).add_masks(Masks(frame.stamp_ns, flawed(truth, rng)))
        views = [
            (mapper.map.render(camera, p)[2], scenes.true_ids(SCENE, camera, p)) for p in POSES
        ]
        return mean_ious(views)[1]

    camera = CAMERA.resized(256, 192)
    assert boundary_iou() > boundary_iou(objects__id_weight=0) + 0.01
