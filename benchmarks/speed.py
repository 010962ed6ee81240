"""Time geometry from colour and poses against COLMAP's sparse stage, in one run.

    pip install pycolmap && python benchmarks/speed.py FOLDER [--scene NAME] [--out DIR]

Ours is `objectsplat map --no-objects` in each profile. Its CPU time is the whole process's, with
start-up and writing; the baseline's is what FOLDER's tools/triangulate.py prints, which is without.
On hololens_room, exits with 1 if a profile is short of its floor.
"""

import argparse
import json
import os
import re
import sys
from pathlib import Path

from scene_tools import SceneFolder, print_table, run_python, warm_up

from objectsplat_ros.evaluation.hardware import hardware

FLOOR_SCENE, MIN_FSCORE = "hololens_room", 0.62
MAX_RATIOS = {"realtime": 0.6, "quality": 3.0}


def measure(args):
    folder, log = SceneFolder(args.folder, args.out), args.out / "triangulate.log"
    print("triangulating", file=sys.stderr)
    baseline = run_python([folder.tools / "triangulate.py", folder.scenes / args.scene], log)
    baseline["cpu_s"] = float(re.findall(r"points; CPU s ([\d.]+)", log.read_text())[-1])
    warm_up(args.out)
    ours = {}
    for profile in MAX_RATIOS:
        print(f"mapping in {profile}", file=sys.stderr)
        flags = ["--no-objects", "--profile", profile, "--set", "device=cpu"]
        ours[profile] = folder.map_and_score(profile, args.scene, (), flags)
    return baseline, ours


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="holds scenes/ and tools/")
    parser.add_argument("--scene", default=FLOOR_SCENE)
    parser.add_argument("--cores", type=int, default=2, help="that every process is kept to")
    parser.add_argument("--out", type=Path, default=Path("out/speed"), metavar="DIR")
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.cores])
    try:
        baseline, ours = measure(args)
    except ChildProcessError as error:
        sys.exit(f"A step failed with {error}")
    figures = {"hardware": hardware(), "scene": args.scene, "triangulate": baseline, **ours}
    (args.out / "speed.json").write_text(json.dumps(figures, indent=2))

    rows, short = [], False
    for name, each in {"triangulate.py": baseline, **ours}.items():
        ratio, floor = each["cpu_s"] / baseline["cpu_s"], "-"
        if name in ours and args.scene == FLOOR_SCENE:
            met = ratio <= MAX_RATIOS[name] and each["fscore"] >= MIN_FSCORE
            floor = f"{MAX_RATIOS[name]} times at F {MIN_FSCORE}: {'met' if met else 'NOT met'}"
            short |= not met
        fscore = f"{each['fscore']:.3f}" if name in ours else "-"
        times_s = each["cpu_s"], each.get("cpu_seconds", each["cpu_s"]), each["wall_s"]
        costs = [*(f"{seconds:.1f}" for seconds in times_s), str(each["peak_mb"])]
        rows.append([name, fscore, f"{ratio:.2f}", *costs, floor])
    print(f"{args.scene} on {hardware()}\n")
    costs = ["CPU s", "without start-up and writing", "wall s", "peak MB"]
    print_table([["", "F", "CPU ratio", *costs, "floor"], *rows])
    print()
    seconds = [each["stage_seconds"] for each in ours.values()]
    stages = dict.fromkeys(stage for each in seconds for stage in each)
    rows = [[stage, *(f"{each.get(stage, 0):.1f}" for each in seconds)] for stage in stages]
    print_table([["wall s per stage", *ours], *rows])
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
