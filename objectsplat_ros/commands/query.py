"""Find objects in a saved result by free text, best first, or list them all.

The text may say where they are: "the mug on the table", "chair in the kitchen". Nothing is listed
when nothing fits.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from objectsplat_ros.errors import UserError
from objectsplat_ros.saved import add_result_arguments, open_result

if TYPE_CHECKING:
    from objectsplat_ros.scene_map import SceneMap


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result_arguments(parser)
    parser.add_argument("text", nargs="*", help="what to look for, such as: potted plant")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    parser.add_argument(
        "--pictures",
        type=Path,
        metavar="DIR",
        help="write the best picture of each listed object, as DIR/object_ID.jpg",
    )
    parser.add_argument("--rooms", action="store_true", help="list the rooms in place of objects")


def run(args: argparse.Namespace) -> None:
    if args.rooms and (args.text or args.pictures):
        raise UserError("--rooms lists every room. Give it no text and no --pictures.")

    from objectsplat_ros.results.folder import describe_object, describe_room

    scene, text = open_result(args), " ".join(args.text)
    objects = {found.id: describe_object(found) for found in scene.objects()}
    if args.rooms:
        rows: list[dict] = [describe_room(room) for room in scene.rooms()]
    elif args.text:
        rows = [objects[i] | {"match": round(score, 4)} for i, score in scene.find(text)]
    else:
        rows = list(objects.values())
    if args.pictures and rows:
        _write_pictures(scene, rows, args.pictures)
    if args.json:
        print(json.dumps(rows, indent=2))
    elif not rows:
        nothing = "No rooms." if args.rooms else "No objects."
        print(f"Nothing fits {text!r}." if args.text else nothing, file=sys.stderr)
    elif args.rooms:
        _print_rooms(rows)
    else:
        _print_objects(rows, objects)


def _write_pictures(scene: "SceneMap", rows: list[dict], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for row, picture in zip(rows, scene.pictures(row["id"] for row in rows), strict=True):
        path = folder / f"object_{row['id']}.jpg"
        row["picture"] = picture and str(path)
        if picture:
            path.write_bytes(picture.jpeg())


def _print_objects(rows: list[dict], objects: dict[int, dict]) -> None:
    print(
        f"{'id':>6}  score  views  {'kind':9}  {'centre (m)':23}  {'size (m)':17}  name and place"
    )
    for row in rows:
        size = " ".join(f"{value:5.2f}" for value in row["size_m"])
        words = [_printable(row["name"])]
        if holder := objects.get(row["inside"] or row["rests_on"]):
            relation = "in" if row["inside"] else "on"
            words.append(f"{relation} {_printable(holder['name'])} {holder['id']}")
        if row["room"]:
            words.append(f"in {row['room_name']} {row['room']}")
        figures = f"{row['id']:6}  {row.get('match', row['score']):5.2f}  {row['views']:5}"
        print(f"{figures}  {row['kind']:9}  {_centre(row)}  {size}  {', '.join(words)}")


def _print_rooms(rows: list[dict]) -> None:
    print(f"{'id':>6}  score  {'centre (m)':23}  area (m2)  {'name':12}  opens into")
    for row in rows:
        figures = f"{row['id']:6}  {row['score']:5.2f}  {_centre(row)}  {row['area_m2']:9.1f}"
        print(f"{figures}  {row['name']:12} ", *row["neighbors"])


def _centre(row: dict) -> str:
    return " ".join(f"{value:7.2f}" for value in row["center"])


def _printable(name: str) -> str:
    """Names come from other nodes, and must not steer the terminal."""
    return name if name.isprintable() else repr(name)
