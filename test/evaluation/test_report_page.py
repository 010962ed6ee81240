"""The report, in a real browser."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import recordings as rec
from support.browser import LOADED, chromium, share
from support.true_maps import drive, masks, true_mesh, write_result

from objectsplat_ros.cli import main
from objectsplat_ros.evaluation import pictures
from objectsplat_ros.objectgs.colors import id_colors

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")

NAMES = ["<script>window.ran=1</script>", '"><img src=x onerror="window.ran=1">', "../x $script"]
FOLDER = "<b id=bold> & 'ü'"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder, mesh = tmp_path_factory.mktemp("report"), true_mesh(steps=12)
    bag = rec.write_bag(folder / "bag", drive() + masks())
    right = write_result(folder / FOLDER, mesh)
    wrong = write_result(folder / "wrong", replace(mesh, vertices=mesh.vertices + 0.15))
    objects = [{"id": 7, "name": name, "kind": name, "points": 1} for name in NAMES]
    (right / "objects.json").write_text(json.dumps({"objects": objects}))
    texts = {"warnings": NAMES, "device": NAMES[0], "settings": {NAMES[0]: NAMES[1]}}
    (right / "report.json").write_text(json.dumps(texts | {"stage_seconds": {NAMES[0]: 1}}))
    results = [f"--result={right}", f"--result={wrong}"]
    assert main(["eval", str(bag), *results, "--out", str(folder / "out")]) == 0
    return shutil.move(folder / "out/report.html", folder / "alone.html")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as page:
        yield page


@pytest.fixture
def page(browser, report):
    browser.open(report, 1000, 760)
    browser.evaluate(LOADED)
    yield browser
    assert not browser.errors()


def test_it_needs_nothing_but_itself(page, report):
    urls = [each["request"]["url"] for each in page.seen("Network.requestWillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [report.as_uri()]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 2 * 4 * 4 and min(widths) > 0


def test_names_stay_text(page):
    text = page.evaluate("document.body.innerText")
    assert all(text.count(name) >= 2 for name in NAMES) and FOLDER in text
    assert page.evaluate("document.querySelectorAll('script, #bold, [onerror]').length") == 2
    assert page.evaluate("window.ran") is None


def test_the_map_is_drawn_by_object_and_by_error(page):
    floor, exact, far_off = id_colors(5), pictures.ERROR_RAMP[0], pictures.ERROR_RAMP[-1]
    assert share(page.picture("canvas"), floor) < 0.001
    page.drag("[value=object]")
    assert share(page.picture("canvas"), floor) > 0.03  # seen through the ceiling
    page.drag("[value=error]")
    right = page.picture("canvas")
    assert share(right, far_off) == share(right, pictures.MISSED) == 0 < share(right, exact)
    page.drag("#runs button:last-child")
    page.evaluate(LOADED)
    wrong = page.picture("canvas")
    assert share(wrong, far_off) > 0.01 and share(wrong, pictures.MISSED) > 0.001
    hidden = page.evaluate("[...document.querySelectorAll('article')].map(each => each.hidden)")
    assert hidden == [True, False]


def test_it_orbits_pans_and_resets(page):
    def changed(before):
        return np.mean((page.picture("canvas") != before)[80:-60].any(axis=2))

    start = page.picture("canvas")
    for button in ("left", "right"):
        page.drag("canvas", 90, 20, button)
        assert changed(start) > 0.1
        page.drag("#home")
        assert changed(start) == 0
    page.drag("#route")
    assert 0 < changed(start) < 0.01
