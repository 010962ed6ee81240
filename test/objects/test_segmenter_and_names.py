"""The real OWL-ViT, SAM and SigLIP, on a drawn picture and on any photographs at hand."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from support import scenes
from support.mapping import SCENE, feed, frames, settings, slide

from objectsplat_ros.cli import main
from objectsplat_ros.core.frames import MaskRequest
from objectsplat_ros.errors import UserError
from objectsplat_ros.evaluation.image_metrics import instance_ious
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.objectgs import traits
from objectsplat_ros.objectgs.appearance import Appearances, DetectionSums
from objectsplat_ros.objectgs.naming import Namer
from objectsplat_ros.objectgs.segmenter import Segmenter
from objectsplat_ros.objectgs.shapes import Form
from objectsplat_ros.objectgs.siglip import ImageTower, crop
from objectsplat_ros.objectgs.visibility import resize_ids
from objectsplat_ros.objectgs.vocabulary import BUILT_IN, Vocabulary, read_names
from objectsplat_ros.settings.objects import ObjectSettings

ROOM = Path(__file__).parents[2].parent / "shared/scenes/hololens_room/rgb"
CPU, SIGLIP = torch.device("cpu"), ObjectSettings().name_model


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter(ObjectSettings(prompts=16, crops=1), CPU)


def test_sam_finds_the_boxes_and_embeds_what_the_map_asks_for(segmenter):
    camera = scenes.CAMERA.resized(320, 240)
    mapper = feed(Mapper(settings()), frames(slide(3)[1:2], camera=camera))
    masks = segmenter.segment(request := mapper.mask_request())
    mapper.add_masks(masks)
    truth = scenes.true_ids(SCENE, camera, slide(3)[1])
    ids = mapper.map.render(camera, slide(3)[1])[2]
    assert (instance_ious(ids, truth * np.isin(truth, (2, 5, 7, 8)))[0] > 0.8).all()

    masks = segmenter.segment(MaskRequest(5, request.color, truth, (8,), (0.0, 0.2, 0.6, 0.8)))
    assert not masks.numbers[:, -len(masks.numbers) // 3 :].any()
    ((number, embedding),) = masks.embeddings.items()
    assert (resize_ids(masks.numbers, 320, 240)[truth == 8] == number).mean() > 0.8
    assert masks.stamp_ns == 5 and np.linalg.norm(embedding) == pytest.approx(1, abs=1e-3)


@pytest.fixture(scope="module")
def photographed():
    """What the segmenter makes of a plant (1) and a sofa (2), as a map would keep it."""
    if not ROOM.is_dir():
        pytest.skip("needs the photographs in ../shared/scenes")
    segmenter, tower = Segmenter(ObjectSettings(naming=False), CPU), ImageTower(SIGLIP, CPU)
    detected, cropped = Appearances(), Appearances()
    for object_id, (frame, row, column) in {1: (111, 200, 120), 2: (36, 200, 370)}.items():
        color = cv2.imread(str(ROOM / f"{frame:06d}.jpg"))[..., ::-1].copy()
        masks = segmenter.segment(MaskRequest(0, color, np.zeros((1, 1), np.uint32)))
        numbers = resize_ids(masks.numbers, *color.shape[1::-1])
        found = masks.detections[numbers[row, column]]
        detected.add_detections(object_id, DetectionSums(1, found.score, 1, found.descriptor))
        (embedding,) = tower.embed([crop(color, numbers == numbers[row, column])])
        for appearances in (detected, cropped):
            appearances.add_view(object_id, 1.0, embedding)
    return {"detected": detected, "cropped": cropped}


def namer_of(appearances, length_m=1.8, **settings):
    form = Form(length_m, closed=0.0, is_sheet=False)
    return Namer(Vocabulary(ObjectSettings(**settings)), appearances, lambda _: form, 0.04)


@pytest.mark.parametrize("seen", ["detected", "cropped"])
def test_things_in_photographs_are_named_and_found_and_an_elephant_is_not(
    photographed, seen, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    namer, ids = namer_of(photographed[seen]), (1, 2)
    assert namer.describe(1)[1] == "potted plant" and namer.describe(2)[1] in ("sofa", "armchair")
    assert [found for found, _ in namer.find("green houseplant", ids)] == [1]
    assert [found for found, _ in namer.find("couch", ids)] == [2]
    assert namer.find("elephant", ids) == namer.find("toilet", ids) == []

    (tmp_path / "names.txt").write_text("couch\nelephant\n")
    namer = namer_of(photographed[seen], vocabulary=str(tmp_path / "names.txt"))
    assert [namer.describe(i)[1] for i in ids] == ["unknown", "couch"]


def test_a_size_that_is_absurd_for_a_name_counts_against_it(photographed):
    for length_m in (0.1, 2.2, 12.0):
        namer = namer_of(photographed["detected"], length_m)
        found = namer.describe(2)[1] == "sofa", bool(namer.find("couch", [2]))
        assert found == (length_m == 2.2,) * 2


def test_the_shipped_tables_are_the_text_towers(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    vocabulary = Vocabulary(ObjectSettings())
    assert not list(tmp_path.iterdir()), f"copy the cache's tables to {BUILT_IN.parent}"
    assert len(list(BUILT_IN.parent.glob("*.safetensors"))) == 2
    for space in (vocabulary.crops, vocabulary.boxes):
        assert len(space.table) == len(read_names(BUILT_IN))
        assert space.embed("mug") @ space.embed("mug ") > 0.999


def test_traits_are_of_built_in_names_and_nearly_all_have_a_size():
    names = read_names(BUILT_IN)
    lists = traits.DEPICTING, traits.THIN, traits.OPENINGS, traits.POTS, *traits.KINDS.values()
    assert {traits.PLANT, *traits.UPHOLSTERED}.union(*lists) <= set(names)
    unsized = np.compress(traits.length_spans(names)[:, 1] > 100, names).tolist()
    assert unsized == ["wall", "floor", "ceiling", "pipe", "cable"]


@pytest.mark.parametrize(
    "content",
    [
        b"mug\npotted plant\n",
        b"\xef\xbb\xbfmug\r\n\r\n  potted   plant \r\nmug",
        b"# mine, all of them\rmug\rpotted plant",
        b'"mug";"potted plant";;\n',
        b"mug, potted plant",
    ],
)
def test_a_vocabulary_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "names").write_bytes(content)
    assert read_names(tmp_path / "names") == ["mug", "potted plant"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        (b"\n", "0 names"),
        ("mug".encode("utf-16"), "UTF-8"),
        ("mug".encode("utf-16-le"), "UTF-8"),
        (b"mug\n" * 300_000, "1 MB"),
    ],
    ids=["missing", "empty", "utf-16", "utf-16 without a mark", "huge"],
)
def test_a_bad_vocabulary_is_refused_with_its_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "names").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        Mapper(settings(objects__vocabulary=str(tmp_path / "names")))


def test_fetched_models_work_offline_and_missing_ones_say_how_to_fetch(tmp_path, capsys):
    assert main(["fetch"]) == 0
    folders = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    script = f"""
import torch
from objectsplat_ros.objectgs.sam import Sam
Sam({folders["objects.mask_model"]!r}, 256, torch.device("cpu"))
print("loaded")
Sam({ObjectSettings().mask_model!r}, 256, torch.device("cpu"))
"""
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=offline, capture_output=True, text=True
    )
    assert done.stdout == "loaded\n"
    assert "objectsplat fetch" in done.stderr.splitlines()[-1]
