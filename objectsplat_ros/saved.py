"""Opens a saved result for the commands that read or edit one."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.flags import add_settings_arguments, settings_from

if TYPE_CHECKING:
    from objectsplat_ros.mapper import Mapper
    from objectsplat_ros.snapshot import MapObject


def add_result_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", type=Path, help="folder that `map` wrote, or an .osplat file")
    add_settings_arguments(parser)


def open_result(args: argparse.Namespace) -> "Mapper":
    from objectsplat_ros.storage.results import MAP_FILE

    settings = settings_from(args)
    path = args.result / MAP_FILE if args.result.is_dir() else args.result
    if not path.is_file():
        raise UserError(f"There is no {path}. Name a folder that `objectsplat map` wrote.")

    from objectsplat_ros.mapper import Mapper

    return Mapper.load(path, settings)


def objects_by_id(mapper: "Mapper", ids: list[int]) -> list["MapObject"]:
    """An id that was merged gives the object that it is now part of."""
    objects = {found.id: found for found in mapper.objects()}
    current = [mapper.labels.current(object_id) for object_id in ids]
    for given, object_id in zip(ids, current, strict=True):
        if object_id not in objects:
            raise UserError(f"The map has no object {given}. `objectsplat query` lists the ids.")
    return [objects[object_id] for object_id in dict.fromkeys(current)]
