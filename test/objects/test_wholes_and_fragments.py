"""Of our segmenter's masks, things stand, fragments go, and planes keep their shape."""

import numpy as np
import pytest
from support import scenes
from support.mapping import feed, frames, id_of, settings, slide, whole
from support.scenes import CAMERA, Box, Scene, look_at

from objectsplat_ros.core.frames import Detection, Masks
from objectsplat_ros.evaluation.image_metrics import mean_ious
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.objectgs.vocabulary import Vocabulary
from objectsplat_ros.settings.objects import ObjectSettings
from objectsplat_ros.synthetic.masks import flawed

TABLE = Box((0.51, -1.01, 0.01), (1.21, -0.01, 0.61), 7)
CUP = Box((0.61, -0.65, 0.61), (0.73, -0.53, 0.75), 8)
CRATE = Box((0.71, 0.45, 0.01), (1.11, 0.87, 0.41), 9)
SCENE, POSES, PATCH = Scene(boxes=(TABLE, CUP, CRATE)), slide(6), 60
BOXED = {TABLE.id: "table", CUP.id: "mug"}
TEXTS = Vocabulary(ObjectSettings()).boxes


def detection(name):
    """Odds of 1 to 2 for the name, or what a point prompt gets."""
    if name is None:
        return Detection(0.0, np.append(np.zeros_like(TEXTS.embed("mug")), -9))
    return Detection(1 / 3, np.append(40 * TEXTS.embed(name), -40.7))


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
    rows, columns = np.nonzero(ids == TABLE.id)
    row, column = int(np.quantile(rows, 0.7)), int(np.median(columns))
    ids[row - 3 : row + 3, column - 3 : column + 3] = PATCH
    return ids


def test_a_patch_is_never_listed_and_joins_its_whole_and_a_thing_without_a_name_stands(tmp_path):
    mapper = show(new_mapper(), POSES[2:3] * 3, with_patch)
    named = {id_of(mapper, TABLE): "table", id_of(mapper, CUP): "mug"}
    assert things(mapper) == named
    labels = set(whole(mapper).cloud["label"].tolist())
    (patch,) = labels - {0, id_of(mapper, CRATE), *(o.id for o in mapper.map.objects())}

    mapper.save(tmp_path / "map.osplat")
    mapper = Mapper.load(tmp_path / "map.osplat", mapper.settings)
    assert things(mapper) == named
    mapper.finish()
    assert things(mapper) == named | {id_of(mapper, CRATE): "unknown"}
    assert mapper.map.labels.current(patch) == id_of(mapper, TABLE)
    assert mapper.map.find("toilet") == mapper.map.find("ceiling light") == []


def without_cup(ids):
    return np.where(ids == CUP.id, TABLE.id, ids)


def test_a_cup_that_the_detector_finds_late_and_then_misses_stays_off_the_table():
    mapper = show(new_mapper(), POSES, without_cup)
    assert sorted(things(mapper).values()) == ["table"]
    show(mapper, POSES)
    show(mapper, POSES[1:4], without_cup).finish()
    assert sorted(things(mapper).values()) == ["mug", "table", "unknown"]


def test_an_id_stays_in_one_place():
    mapper = show(new_mapper(), POSES, lambda ids: np.where(ids == CRATE.id, TABLE.id, ids))
    mapper.finish()
    cloud = whole(mapper).cloud
    assert cloud["position"][cloud["label"] == id_of(mapper, TABLE), 1].max() < 0.1


def test_a_name_that_is_absurd_for_the_size_is_not_given():
    mapper = show(new_mapper(), POSES, boxed={TABLE.id: "table", CUP.id: "bathtub"})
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
