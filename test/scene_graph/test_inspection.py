"""Looking at a result and mending it: by command, and on its page in a real browser."""

import json
import shutil

import cv2
import numpy as np
import pytest
from support import home
from support.browser import LOADED, chromium, share

from objectsplat_ros.cli import main
from objectsplat_ros.objectgs.colors import id_colors
from objectsplat_ros.results.folder import write_results

HOSTILE = '</script><img src=x onerror="window.ran=1"> $script <!--'


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder, scene = tmp_path_factory.mktemp("home") / "<b id=bold>", home.mapped_home().map
    scene.rename_object(home.object_of(scene, home.BOOK).id, HOSTILE)
    folder.mkdir()
    write_results(folder, scene, {"map_frame": "map", "warnings": []})
    return folder


@pytest.fixture
def run(capsys):
    return lambda *arguments: (main([str(each) for each in arguments]), *capsys.readouterr())


def listed(folder, name):
    objects = json.loads((folder / "objects.json").read_text())["objects"]
    return sorted((each for each in objects if each["name"] == name), key=lambda o: o["center"])


def largest(folder, name):
    return max(listed(folder, name), key=lambda each: each["points"])


def test_query_tells_the_place_and_writes_pictures(result, run, tmp_path):
    (table,), (mug, _) = listed(result, "table"), listed(result, "mug")
    (found,) = json.loads(run("query", result, "mug on table", "--json", "--pictures", tmp_path)[1])
    assert found == mug | {"match": 1, "picture": str(tmp_path / f"object_{mug['id']}.jpg")}
    assert min(cv2.imread(found["picture"]).shape[:2]) > 24
    line = run("query", result, "mug in the kitchen")[1].splitlines()[1]
    assert line.endswith(f"mug, on table {table['id']}, in kitchen {table['room']}")
    rooms = json.loads((result / "objects.json").read_text())["rooms"]
    assert json.loads(run("query", result, "--rooms", "--json")[1]) == rooms
    assert "bedroom" in run("query", result, "--rooms")[1]


def test_edit_merges_and_renames_and_leaves_no_outdated_page(result, run, tmp_path):
    folder = shutil.copytree(result, tmp_path / "copy")
    assert run("view", folder)[0] == 0 and (folder / "view.html").exists()
    (table,), (mug, _) = listed(folder, "table"), listed(folder, "mug")
    edits = "--merge", table["id"], mug["id"], "--rename", mug["id"], "../lectern"
    assert run("edit", folder, "--out", folder, *edits)[0] == 0
    (merged,) = listed(folder, "../lectern")
    assert (merged["id"], merged["points"]) == (table["id"], table["points"] + mug["points"])
    assert not (folder / "view.html").exists()


def test_render_writes_a_label_on_each_large_object(result, run, tmp_path):
    def text(*options):
        run("render", result, "--out", tmp_path, "--look", -1, 0, 1.3, -3, 0, 1, *options)
        ids = cv2.imread(str(tmp_path / "ids.tiff"), cv2.IMREAD_UNCHANGED)
        return ids[(cv2.imread(str(tmp_path / "ids.png"))[..., ::-1] != id_colors(ids)).any(axis=2)]

    written = text()
    for name in ("table", "poster", "mug"):
        assert np.sum(written == listed(result, name)[0]["id"]) > 50
    assert not len(text("--no-labels"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["view", "--out", "notes.html"], "would be overwritten"),
        (["view", "--out", "page"], "ends in .html"),
        (["view", "--triangles", 0], "out of range"),
        (["edit", "--out", "out", "--merge", 1], "at least two"),
        (["edit", "--out", "out", "--rename", "mug", 1], "an id and then a name"),
        (["query", "mug", "--rooms"], "no text"),
    ],
)
def test_a_bad_request_is_one_line(result, run, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.html").write_text("mine")
    status, _, error = run(arguments[0], result, *arguments[1:])
    assert status == 1 and cause in error and error.count("\n") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.fixture(scope="module")
def opened(result, tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("no chromium on PATH")
    path = tmp_path_factory.mktemp("page") / "alone.html"
    assert main(["view", str(result), "--out", str(path), "--triangles", "20000"]) == 0
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser, path


@pytest.fixture
def page(opened):
    browser, path = opened
    browser.open(path, 1000, 640)
    browser.evaluate(LOADED)
    yield browser
    urls = [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [path.as_uri()]
    assert not browser.errors()


def search(page, text):
    page.evaluate("one('#search').select()")
    page.call("Input.insertText", text=text)
    return page.evaluate("all('#list button').map(row => +row.value)")


def test_a_click_on_an_object_shows_its_name_picture_and_id(page, result):
    page.drag("[value=object]")
    picture = page.picture("canvas")
    for name in ("bed", "table", "poster"):
        wanted = largest(result, name)
        pixels, own = picture + 1e-3, id_colors(wanted["id"])
        alike = pixels @ own / np.linalg.norm(pixels, axis=2) / np.linalg.norm(own) > 0.9995
        depth = cv2.distanceTransform(alike.view(np.uint8), cv2.DIST_L2, 3)
        y, x = np.unravel_index(depth.argmax(), depth.shape)
        page.drag("canvas", at=(int(x), int(y)))
        lines = page.evaluate("one('#chosen').innerText").split("\n")
        assert lines[:3] == [name, "Id", str(wanted["id"])]
        assert page.evaluate("(img => img.decode().then(() => img.naturalWidth))(one('img'))") > 30
    page.drag("canvas", 40, 0)
    assert not page.evaluate("one('#chosen').hidden")
    page.drag("canvas", at=(5, 80))
    assert page.evaluate("one('#chosen').hidden")


def test_a_search_lists_by_name_place_or_id_and_dims_the_rest(page, result):
    mugs, bed = [each["id"] for each in listed(result, "mug")], largest(result, "bed")
    page.drag("[value=object]")
    assert share(page.picture("canvas"), id_colors(bed["id"])) > 0.005
    assert sorted(search(page, "Mu")) == sorted(mugs)
    assert share(page.picture("canvas"), id_colors(bed["id"])) < 0.001
    assert search(page, "the mug on the table") == search(page, "mug in kitchen") == mugs[:1]
    assert search(page, "elephant constructor") == []
    assert search(page, str(bed["id"])) == [bed["id"]]
    page.drag("#list button")
    assert share(page.picture("canvas"), id_colors(bed["id"])) > 0.03


def test_the_grid_the_route_and_the_rooms_can_be_switched(page):
    page.picture("canvas")
    tags = page.evaluate("all('#tags span').map(tag => tag.textContent.slice(0, -2))")
    assert sorted(tags) == ["bedroom", "kitchen"]
    for switch in ("#grid", "#route", "#rooms"):
        before = page.picture("canvas")
        page.drag(switch)
        changed = np.mean((page.picture("canvas") != before)[80:-60].any(axis=2))
        assert 0.0005 < changed < 0.3
    assert not page.evaluate("one('#tags').innerText")


def test_names_stay_text(page):
    assert len(search(page, "onerror")) == 1
    page.drag("#list button")
    page.picture("canvas")
    assert page.evaluate("document.body.innerText").count(HOSTILE) == 3
    assert page.evaluate("all('script, #bold, [onerror]').length") == 2
    assert page.evaluate("window.ran") is None and page.evaluate("document.title") == "<b id=bold>"
