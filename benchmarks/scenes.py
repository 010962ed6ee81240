"""Map the evaluation scenes, and score each result with their folder's tools/score.py.

    python benchmarks/scenes.py FOLDER [ROW ...] [--out DIR] [--again] [--map-flags="..."]

A row that is already in DIR, made with the same flags, is not run again; it is marked * if the
package has changed since. Exits with 1 if a row fails or is short of a floor.
"""

import argparse
import hashlib
import json
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from scene_tools import REPOSITORY, SceneFolder, print_table, warm_up

from objectsplat_ros.evaluation.hardware import hardware


class Row(NamedTuple):
    scene: str
    bag_flags: tuple = ()
    map_flags: tuple = ()
    floors: dict = {}  # noqa: RUF012


RGB_GRID = {"false_free": 0.01, "false_occupied": 0.03, "free_found": 0.60}
DEPTH_GRID = RGB_GRID | {"false_occupied": 0.02}
WALKED, DRIVEN = {"route_open": 0.60}, {"route_open": 0.95}
TIDY, TARGETS = {"scraps": 1}, {"pieces": 1.7, "phantoms": 0}
COURSE_RGB = ("--no-objects", "--set", "input.use_depth=false")
TABLETOP = ("--config", str(REPOSITORY / "config/tabletop.yaml"))
ROWS = {
    "hololens_rgb": Row(
        "hololens_room",
        floors={"fscore": 0.76, "precision": 0.67, "peak_mb": 4096, "named": 0.65}
        | (TIDY | TARGETS | RGB_GRID | WALKED),
    ),
    "kitchen_rgb": Row(
        "7scenes_redkitchen", floors={"fscore": 0.55, "named": 0.40} | TIDY | TARGETS
    ),
    "replica_rgb": Row(
        "replica_apt0_upper",
        floors={"fscore": 0.78, "miou": 0.25, "pq": 0.22, "cloud_precision": 0.70}
        | TIDY
        | RGB_GRID,
    ),
    "office_rgb": Row("replica_office0", floors={"fscore": 0.95, "pq": 0.42} | TIDY),
    "gazebo_rgb": Row("gazebo_office", floors={"fscore": 0.80} | TIDY | RGB_GRID | DRIVEN),
    "cabinet_rgb": Row("tum_fr3_cabinet", floors={"fscore": 0.87} | TIDY),
    "painted_rgb": Row("painted", (), COURSE_RGB, {"fscore": 0.88}),
    "late_rgb": Row("late", (), COURSE_RGB, {"fscore": 0.85}),
    "late_depth": Row("late", (), ("--no-objects",), {"fscore": 0.97}),
    "bin_rgb": Row("princeton_bin", map_flags=TABLETOP),
    "hololens_depth": Row(
        "hololens_room", ("--depth",), floors={"fscore": 0.95} | DEPTH_GRID | WALKED
    ),
    "hololens_drift": Row("hololens_room", ("--depth", "--drift"), floors={"drift_loss": 0.05}),
    "replica_depth": Row(
        "replica_apt0_upper", ("--depth",), floors={"miou": 0.42, "pq": 0.48} | DEPTH_GRID
    ),
    "replica_masks": Row(
        "replica_apt0_upper",
        ("--depth", "--masks"),
        ("--masks", "/camera/color/instances"),
        {"miou": 0.90, "pq": 0.85, "cloud_precision": 0.90},
    ),
    "gazebo_depth": Row("gazebo_office", ("--depth",), floors=DEPTH_GRID | DRIVEN),
    "cabinet_depth": Row("tum_fr3_cabinet", ("--depth",), floors={"miou": 0.80}),
    "bin_depth": Row("princeton_bin", ("--depth",), TABLETOP),
}
UPPER_BOUNDS = ("false_free", "false_occupied", "peak_mb", "drift_loss", "scraps", *TARGETS)
TABLES = (
    "fscore precision recall chamfer_m abs_err_m acc_2cm acc_5cm acc_10cm coverage scraps",
    "whole named pieces phantoms miou pq cloud_precision cpu_s wall_s peak_mb device",
    "false_free false_occupied free_found route_open",
)


def fingerprint():
    """Of the code and weights that a map depends on."""
    digest = hashlib.sha256()
    for path in sorted((REPOSITORY / "objectsplat_ros").rglob("*")):
        if path.suffix in (".py", ".safetensors", ".txt"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def measure(args):
    """Each row's figures; None for one that failed."""
    folder, results, warm = SceneFolder(args.folder, args.out), {}, False
    for name in args.rows or ROWS:
        row, cache = ROWS[name], args.out / f"{name}.json"
        flags = [*row.map_flags, *shlex.split(args.map_flags)]
        results[name] = json.loads(cache.read_text()) if cache.exists() else {}
        if args.again or results[name].get("flags") != flags:
            print(f"mapping {name}", file=sys.stderr)
            cache.unlink(missing_ok=True)
            made = {"flags": flags, "package": fingerprint(), "hardware": hardware()}
            try:
                if not warm:
                    warm_up(args.out)
                    warm = True
                results[name] = made | folder.map_and_score(name, row.scene, row.bag_flags, flags)
                cache.write_text(json.dumps(results[name], indent=2))
            except ChildProcessError as error:
                print(f"{name} failed with {error}", file=sys.stderr)
                results[name] = None
    if (drift := results.get("hololens_drift")) and (plain := results.get("hololens_depth")):
        drift["drift_loss"] = abs(plain["fscore"] - drift["fscore"])
    return results


def cell(key, value):
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:.0f}" if key.endswith(("_s", "_mb")) else f"{value:.4f}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="holds scenes/ and tools/")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: {', '.join(ROWS)}")
    parser.add_argument("--out", type=Path, default=Path("out/scenes"), metavar="DIR")
    parser.add_argument("--again", action="store_true", help="run rows that are already in DIR")
    parser.add_argument("--map-flags", default="", help="for `objectsplat map`, in every row")
    args = parser.parse_intermixed_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}; choose from {', '.join(ROWS)}")
    if "hololens_drift" in args.rows:  # which is judged against the same bag without drift
        args.rows = list(dict.fromkeys([*args.rows, "hololens_depth"]))

    results, package = measure(args), fingerprint()
    done = {name: figures for name, figures in results.items() if figures}
    titles = {name: name + " *" * (each["package"] != package) for name, each in done.items()}
    print(*{each["hardware"] for each in done.values()}, args.map_flags, sep="\n")
    for keys in map(str.split, TABLES):
        rows = [
            [titles[name], *(cell(k, each.get(k)) for k in keys)] for name, each in done.items()
        ]
        print_table([["row", *keys], *rows])
        print()
    verdicts = []
    for name, figures in done.items():
        for key, bound in ROWS[name].floors.items():
            value, upper = figures.get(key), key in UPPER_BOUNDS
            met = value is not None and (value <= bound if upper else value >= bound)
            floor = f"{'<=' if upper else '>='} {bound}"
            verdicts.append([titles[name], key, cell(key, value), floor, "yes" if met else "NO"])
    print_table([["row", "figure", "value", "floor", "met"], *verdicts])
    if any(title.endswith("*") for title in titles.values()):
        print("\n* Made before the package last changed. Run it with --again.")
    return int(len(done) < len(results) or any(each[-1] == "NO" for each in verdicts))


if __name__ == "__main__":
    sys.exit(main())
