"""Find objects in a saved result by free text, best first, or list them all.

Nothing is listed when nothing fits.
"""

import argparse
import json
import sys

from objectsplat_ros.saved import add_result_arguments, open_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result_arguments(parser)
    parser.add_argument("text", nargs="*", help="what to look for, such as: potted plant")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")


def run(args: argparse.Namespace) -> None:
    from objectsplat_ros.results.folder import describe_object

    scene, text = open_result(args), " ".join(args.text)
    objects = {found.id: describe_object(found) for found in scene.objects()}
    if args.text:
        rows: list[dict] = [
            objects[i] | {"match": round(score, 4)} for i, score in scene.find(text)
        ]
    else:
        rows = list(objects.values())
    if args.json:
        print(json.dumps(rows, indent=2))
    elif not rows:
        print(f"Nothing fits {text!r}." if args.text else "No objects.", file=sys.stderr)
    else:
        print(f"{'id':>6}  score  {'kind':9}  {'centre (m)':23}  {'size (m)':17}  name")
        for row in rows:
            centre = " ".join(f"{value:7.2f}" for value in row["center"])
            size = " ".join(f"{value:5.2f}" for value in row["size_m"])
            # Names come from other nodes, and must not steer the terminal.
            name = row["name"] if row["name"].isprintable() else repr(row["name"])
            score = row.get("match", row["score"])
            print(f"{row['id']:6}  {score:5.2f}  {row['kind']:9}  {centre}  {size}  {name}")
