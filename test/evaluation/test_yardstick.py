"""Our figures against an independent scorer's, which casts its rays with Open3D."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from objectsplat_ros.cli import main

SHARED = Path(__file__).parents[3] / "shared"
SCENE = SHARED / "scenes/tum_fr3_cabinet"
FRAMES = 12

pytestmark = [
    pytest.mark.skipif(not SCENE.is_dir(), reason="the evaluation scenes are not in ../shared"),
    pytest.mark.skipif(not importlib.util.find_spec("open3d"), reason="Open3D is not installed"),
]


def tool(name, *arguments):
    command = [sys.executable, SHARED / "tools" / name, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_every_figure_agrees(tmp_path):
    scene, bag, result, out = (tmp_path / name for name in ("scene", "bag", "result", "out"))
    scene.mkdir()
    for name in ("camera.json", "rgb", "depth", "instance"):
        (scene / name).symlink_to(SCENE / name)
    poses = [line for line in (SCENE / "poses.txt").read_text().splitlines() if line[0] != "#"]
    (scene / "poses.txt").write_text("\n".join(poses[:FRAMES]))
    tool("scene_to_bag.py", scene, bag, "--depth", "--masks")
    flags = ["--masks=/camera/color/instances", "--profile=realtime", "--set=objects.naming=false"]
    assert main(["map", str(bag), "--out", str(result), *flags]) == 0
    assert main(["eval", str(bag), "--result", str(result), "--out", str(out)]) == 0

    theirs = json.loads(tool("score.py", scene, result))
    ours = json.loads((out / "eval.json").read_text())["runs"][0]["metrics"]
    del theirs["scraps"]
    assert {"fscore", "miou", "false_free", "false_occupied", "route_open"} <= theirs.keys()
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=0.001)
