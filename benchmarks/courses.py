"""Map the robot courses of a folder's tools/course.py, and score each grid with its score.py.

    python benchmarks/courses.py FOLDER [--seeds 0 1 2 3] [--profiles realtime quality] [--out DIR]

Objects are off, as the grid does not depend on them. Exits with 1 if a run is short of a floor.
"""

import argparse
import importlib
import json
import sys
import tempfile
from itertools import product
from pathlib import Path

from scene_tools import SceneFolder, print_table

from objectsplat_ros.offline import map_bag
from objectsplat_ros.results.occupancy_files import write_grid
from objectsplat_ros.settings.load import load_settings
from objectsplat_ros.settings.tree import PROFILES

FLOORS = {"depth": (0.01, 0.90, 0.95), "rgb": (0.05, 0.70, 0.95)}  # the first is an upper bound
FIGURES = ("unsafe_m2", "lane_free", "route_open")


def measure(score, scene, bag, profile, source):
    overrides = {"objects.enabled": False, "input.use_depth": source == "depth"}
    run = map_bag(bag, load_settings(profile, overrides=overrides), log=lambda _: None)
    if (grid := run.mapper.map.grid()) is None:
        return 0.0, 0.0, 0.0
    with tempfile.TemporaryDirectory() as folder:
        write_grid(Path(folder), grid)
        read = score.Grid(Path(folder) / "map.yaml")
    route = score.spaced(score.world_from_camera(scene)[:, :2, 3])
    scores = score.course_scores(json.loads((scene / "course.json").read_text()), route, read)
    return tuple(scores[name] for name in FIGURES)


def row(title, source, unsafe, lane, route):
    most, least_lane, least_route = FLOORS[source]
    met = unsafe <= most and lane >= least_lane and route >= least_route
    return [title, source, *(f"{v:.3f}" for v in (unsafe, lane, route)), "yes" if met else "NO"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="holds tools/")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(4))
    parser.add_argument("--profiles", nargs="+", choices=PROFILES, default=PROFILES)
    parser.add_argument("--out", type=Path, default=Path("out/courses"), metavar="DIR")
    args = parser.parse_args()
    folder = SceneFolder(args.folder, args.out)
    sys.path.append(str(folder.tools))
    score, names = importlib.import_module("score"), importlib.import_module("course").COURSES

    rows = []
    for profile, source in product(args.profiles, FLOORS):
        runs = []
        for seed, name in product(args.seeds, names):
            runs.append(measure(score, *folder.course(name, seed), profile, source))
            print(*row(f"{name} {seed} {profile}", source, *runs[-1]), file=sys.stderr)
        unsafe, lane, route = zip(*runs, strict=True)
        rows.append(row(profile, source, max(unsafe), min(lane), min(route)))
    print_table([["worst of", "input", *FIGURES, "met"], *rows])
    return int(any(each[-1] == "NO" for each in rows))


if __name__ == "__main__":
    sys.exit(main())
