"""Time each feature through each interface, on saved results of different sizes.

    test/ros/run python benchmarks/interfaces.py RESULT [RESULT ...] [--text WORDS]

A command's time is that of its whole process. Services and topics are timed at a subscriber,
against a mapper node that has resumed the result's map.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from geometry_msgs.msg import Point
from nav_msgs.msg import OccupancyGrid
from objectsplat_ros.msg import MeshChunks, Objects
from scene_tools import print_table, run_python
from sensor_msgs.msg import PointCloud2
from visualization_msgs.msg import MarkerArray

from objectsplat_ros import saving, srv
from objectsplat_ros.evaluation.hardware import hardware
from objectsplat_ros.results.folder import MAP_FILE
from objectsplat_ros.settings.tree import Settings
from objectsplat_ros.surface.distance import box_points

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
from support.launching import launch
from support.peer import LATCHED, Peer

TOPICS = {
    "objects": Objects,
    "grid": OccupancyGrid,
    "cloud": PointCloud2,
    "mesh": MeshChunks,
    "mesh_markers": MarkerArray,
}


def seconds(work):
    started_s = time.perf_counter()
    work()
    return time.perf_counter() - started_s


def commands(result, target, other, text, scratch):
    out, number = ["--out", scratch / "out"], target["id"]
    lines = {
        "query": ["query", result],
        "query TEXT": ["query", result, text],
        "query TEXT on the floor --pictures": [
            *("query", result, f"{text} on the floor", "--pictures", scratch / "out")
        ],
        "view": ["view", result, "--out", scratch / "out/view.html"],
        "approach": ["approach", result, "--id", number],
        "grid": ["grid", result, *out],
        "render": ["render", result, "--keyframe", 5, *out],
        "export --id": ["export", result, "--id", number, *out],
        "export": ["export", result, *out],
        "edit": ["edit", result, "--merge", number, other["id"], "--rename", number, "x", *out],
    }
    for name, line in lines.items():
        shutil.rmtree(scratch / "out", ignore_errors=True)
        yield f"`{name}`", seconds(lambda line=line: _answer(line, scratch / "log"))


def _answer(line, log):
    try:
        run_python(["-m", "objectsplat_ros", *line], log)
    except ChildProcessError as refusal:  # such as an object out of reach, which takes as long
        print(refusal, file=sys.stderr)


def python(result, target, box, scratch):
    opened = []
    yield "Python: load", seconds(lambda: opened.append(saving.load(result / MAP_FILE, Settings())))
    scene, entry = opened[0], next(iter(opened[0].keyframes.entries.values()))
    pose = entry.world_from_camera.copy()
    pose[:3, 3] += scene.placement.origin
    calls = {
        "objects": scene.objects,
        "find, with two places": lambda: scene.find("things on things near things"),
        "picture": lambda: next(scene.pictures([target["id"]])),
        "snapshot": scene.snapshot,
        "grid": scene.grid,
        "render": lambda: scene.render(entry.camera, pose),
        "distances": lambda: scene.distances(box_points(*box, 0.05)[0]),
        "save": lambda: saving.save(scene, scratch / "python.osplat"),
    }
    for name, call in calls.items():
        yield f"Python: {name}", seconds(call)


def node(result, target, other, text, box, scratch):
    shutil.copy(result / MAP_FILE, scratch / MAP_FILE)
    low, high = (Point(**dict(zip("xyz", corner.tolist(), strict=True))) for corner in box)
    services = {
        "find_objects": (srv.FindObjects, {"text": text}),
        "get_object": (srv.GetObject, {"id": target["id"]}),
        "approach_object": (srv.ApproachObject, {"id": target["id"]}),
        "get_distances": (srv.GetDistances, {"box_min": low, "box_max": high, "box_step_m": 0.05}),
        "save": (srv.MapFile, {"path": str(scratch / "node.osplat")}),
        "rename_object": (srv.RenameObject, {"id": target["id"], "name": "x"}),
        "merge_objects": (srv.MergeObjects, {"ids": [target["id"], other["id"]]}),
        "remove_object": (srv.RemoveObject, {"id": target["id"]}),
    }
    arguments = {"image": "image", "masks": "masks", "map_path": scratch / MAP_FILE}
    log = scratch / "nodes.log"
    with Peer("objectsplat") as peer, launch("objectsplat.launch.xml", log, **arguments) as nodes:
        peer.watch(nodes, "mapper")
        ready = {"points": [0.0, 0.0, 0.0]}
        yield (
            "Node: start",
            seconds(lambda: peer.call(srv.GetDistances, "mapper/get_distances", **ready)),
        )
        for name, kind in TOPICS.items():
            messages = []  # left as bytes, since Python takes far longer to read a mesh's markers
            peer.create_subscription(kind, name, messages.append, LATCHED, raw=True)
            yield (
                f"Topic: first `{name}`",
                seconds(lambda got=messages: peer.until(lambda: got)),
            )
        for name, (kind, fields) in services.items():
            call = kind, f"mapper/{name}"
            yield f"Service: `{name}`", seconds(lambda c=call, f=fields: peer.call(*c, **f))


def measure(result, text):
    objects = json.loads((result / "objects.json").read_text())["objects"]
    things = sorted(
        (each for each in objects if each["kind"] == "object"), key=lambda o: o["points"]
    )
    target, other = things[len(things) * 3 // 4], things[len(things) // 2]
    box = np.subtract(target["center"], 1.0), np.add(target["center"], 1.0)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        timed = [
            *commands(result, target, other, text, scratch),
            *python(result, target, box, scratch),
        ]
        timed += node(result, target, other, text, box, scratch)
    size = {"Objects": len(objects), "Surfels": sum(each["points"] for each in objects)}
    return {name: f"{count:,}" for name, count in size.items()} | {n: f"{s:.2f}" for n, s in timed}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path, nargs="+", metavar="RESULT", help="with labels")
    parser.add_argument("--text", default="chair")
    args = parser.parse_args()
    columns = [measure(result, args.text) for result in args.results]
    print(f"Seconds on {hardware()}\n")
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print_table([["", *(result.name for result in args.results)], *rows])


if __name__ == "__main__":
    main()
