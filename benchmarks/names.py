"""What objects cost, and whether things that are not there are found.

    python benchmarks/names.py FOLDER [SCENE ...] [--out DIR] [--against CHECKOUT] [--live RESULT]

Each scene of FOLDER/scenes needs a targets.json, and is mapped from RGB and poses at the default
settings. --against maps the first scene with and without objects, here and in a checkout of
another commit, and compares the CPU time that objects add. --live scores the folder that
benchmarks/live.py wrote for the first scene, beside its offline result.
"""

import argparse
import json
import os
from pathlib import Path

from scene_tools import SceneFolder, print_table, run_python, warm_up

from objectsplat_ros import saving
from objectsplat_ros.results.folder import MAP_FILE
from objectsplat_ros.settings.tree import Settings

SCENES = ("hololens_room", "7scenes_redkitchen")
FIGURES = ("whole", "named", "pieces", "phantoms")


def absent_but_found(scene, result):
    names = json.loads((scene / "targets.json").read_text())["absent"]
    mapped = saving.load(result / MAP_FILE, Settings())
    return [name for name in names if mapped.find(name)]


def cpu_s(folder, scene, out, objects):
    """With the package of the working directory."""
    flags = ["--out", out, f"--set=objects.enabled={str(objects).lower()}"]
    command = ["-m", "objectsplat_ros", "map", folder.bag(scene), *flags]
    return run_python(command, out.with_suffix(".log"))["cpu_s"]


def compare_cost(folder, scene, args, ours_s):
    plain_s = cpu_s(folder, scene, args.out / "plain", objects=False)
    os.chdir(args.against)
    warm_up(args.out)
    theirs = [cpu_s(folder, scene, args.out / f"against_{on}", on) for on in (True, False)]
    rows = [["CPU s", "With objects", "Without", "Added"]]
    for title, (on_s, off_s) in {"here": (ours_s, plain_s), args.against.name: theirs}.items():
        rows.append([title, *(f"{each:.0f}" for each in (on_s, off_s, on_s - off_s))])
    print_table(rows)
    print(f"Objects add {(ours_s - plain_s) / (theirs[0] - theirs[1]):.2f} of what they did.")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    absolute = {"type": lambda text: Path(text).resolve()}
    parser.add_argument("folder", **absolute, help="holds scenes/ and tools/")
    parser.add_argument("scenes", nargs="*", default=SCENES, metavar="SCENE")
    parser.add_argument("--out", **absolute, default="out/names", metavar="DIR")
    parser.add_argument("--against", **absolute, metavar="CHECKOUT")
    parser.add_argument("--live", **absolute, metavar="RESULT")
    args = parser.parse_intermixed_args()
    folder, first = SceneFolder(args.folder, args.out), args.scenes[0]
    warm_up(args.out)
    results = {scene: folder.map_and_score(scene, scene, (), ()) for scene in args.scenes}
    rows = [["Scene", *FIGURES, "Absent names that are found"]]
    for scene, figures in results.items():
        found = absent_but_found(folder.scenes / scene, args.out / scene)
        rows.append([scene, *(f"{figures[key]:.2f}" for key in FIGURES), ", ".join(found) or "-"])
    print_table(rows)
    if args.live:
        log = args.live / "score.log"
        run_python([folder.tools / "score.py", folder.scenes / first, args.live], log)
        named = json.loads(log.read_text().splitlines()[-1])["named"]
        print(f"Live, named is {named:.2f}: {named / results[first]['named']:.2f} of offline.")
    if args.against:
        compare_cost(folder, first, args, results[first]["cpu_s"])


if __name__ == "__main__":
    main()
