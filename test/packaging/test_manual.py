"""The manual's example runs, and its links lead somewhere."""

import re
from pathlib import Path

import cv2
import pytest

from objectsplat_ros.results.ply_reader import read_ply

DOCS = Path(__file__).parents[2] / "docs"


def test_the_python_example_makes_a_mesh_and_finds_the_sofa(tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    vertices, triangles = read_ply(tmp_path / "mesh.ply")
    assert len(triangles) > 30_000 and 5 < vertices["x"].max() - vertices["x"].min() < 5.6
    assert cv2.imread(str(next(tmp_path.glob("sofa_*.jpg")))).shape[1] > 40


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(DOCS.glob("*.md")), ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), link
