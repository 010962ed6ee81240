"""Merge, rename, recolour or remove objects of a saved result, and write the result again.

The edit is kept in map.osplat, so it also holds when mapping resumes from that file. Edits are
made in the order of the options below.
"""

import argparse
from pathlib import Path

from objectsplat_ros.errors import UserError
from objectsplat_ros.saved import (
    add_result_arguments,
    add_robot_arguments,
    map_path,
    open_for_robot,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result_arguments(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="may be the result's own folder"
    )
    parser.add_argument(
        "--merge",
        type=int,
        nargs="+",
        action="append",
        default=[],
        metavar="ID",
        help="the others become part of the first; may be repeated",
    )
    parser.add_argument(
        "--rename",
        nargs=2,
        action="append",
        default=[],
        metavar=("ID", "NAME"),
        help="an empty name gives the naming back to the models; may be repeated",
    )
    parser.add_argument(
        "--recolor",
        type=int,
        nargs=4,
        action="append",
        default=[],
        metavar=("ID", "R", "G", "B"),
        help="channels from 0 to 255; may be repeated",
    )
    parser.add_argument("--remove", type=int, nargs="+", action="extend", default=[], metavar="ID")
    add_robot_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if not (args.merge or args.rename or args.recolor or args.remove):
        raise UserError("There is no edit to make. Give --merge, --rename, --recolor or --remove.")
    try:
        renames = [(int(object_id), name) for object_id, name in args.rename]
    except ValueError:
        raise UserError("--rename takes an id and then a name, as in: --rename 12 mug") from None

    from objectsplat_ros.results.folder import prepare_folder, write_results
    from objectsplat_ros.results.reports import read_report, with_robot

    scene = open_for_robot(args)
    for ids in args.merge:
        scene.merge_objects(ids)
    for object_id, name in renames:
        scene.rename_object(object_id, name)
    for object_id, *rgb in args.recolor:
        scene.recolor_object(object_id, rgb)
    for object_id in dict.fromkeys(args.remove):
        scene.remove_object(object_id)
    prepare_folder(args.out)
    report = with_robot(read_report(map_path(args)), scene.settings)
    report = {"map_frame": "", "warnings": []} | report | {"map_frame": scene.map_frame}
    report = write_results(args.out, scene, report)
    print(f"Wrote the edited map, with {report['map']['objects']} objects, to {args.out}")
