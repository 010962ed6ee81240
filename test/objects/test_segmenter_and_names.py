"""The real SAM and SigLIP, on a drawn picture and on photographs where they are at hand."""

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
from objectsplat_ros.objectgs.appearance import Appearances
from objectsplat_ros.objectgs.naming import Namer
from objectsplat_ros.objectgs.segmenter import Segmenter
from objectsplat_ros.objectgs.siglip import ImageTower, crop
from objectsplat_ros.objectgs.visibility import resize_ids
from objectsplat_ros.objectgs.vocabulary import BUILT_IN, Vocabulary, read_names
from objectsplat_ros.settings.objects import ObjectSettings

ROOM = Path(__file__).parents[2].parent / "shared/scenes/hololens_room/rgb"
CPU = torch.device("cpu")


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


@pytest.mark.skipif(not ROOM.is_dir(), reason="needs the photographs in ../shared/scenes")
def test_things_in_photographs_are_named_and_found_and_an_elephant_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tower, appearances = ImageTower(ObjectSettings().name_model, CPU), Appearances()
    places = {1: (111, np.s_[80:330, 20:220]), 2: (36, np.s_[110:250, 280:460])}
    for object_id, (frame, place) in places.items():
        color = cv2.imread(str(ROOM / f"{frame:06d}.jpg"))[..., ::-1]
        mask = np.zeros(color.shape[:2], bool)
        mask[place] = True
        appearances.add_view(object_id, 1.0, tower.embed([crop(color, mask)])[0])
    namer = Namer(Vocabulary(ObjectSettings()), appearances)
    assert namer.describe(1)[1] == "potted plant" and namer.describe(2)[1] in ("sofa", "armchair")
    assert [found for found, _ in namer.find("green houseplant", places)] == [1]
    assert [found for found, _ in namer.find("couch", places)] == [2]
    assert namer.find("elephant", places) == []

    (tmp_path / "names.txt").write_text("couch\nelephant\n")
    namer = Namer(Vocabulary(ObjectSettings(vocabulary=str(tmp_path / "names.txt"))), appearances)
    assert [namer.describe(i)[1] for i in places] == ["unknown", "couch"]


def test_the_shipped_table_is_the_text_towers(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    vocabulary = Vocabulary(ObjectSettings())
    (shipped,) = BUILT_IN.parent.glob("*.safetensors")
    assert len(vocabulary.embeddings) == len(read_names(BUILT_IN))
    assert not list(tmp_path.iterdir()), f"replace {shipped} with the table that is in the cache"
    assert vocabulary.embed("mug") @ vocabulary.embed("mug ") > 0.999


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
