"""Opens a saved result for the commands that read or edit one."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.flags import add_settings_arguments, settings_from
from objectsplat_ros.settings.load import find
from objectsplat_ros.settings.tree import Settings

if TYPE_CHECKING:
    from objectsplat_ros.core.snapshot import MapObject
    from objectsplat_ros.scene_map import SceneMap

_ROBOT_FLAGS = {
    "radius": "planning.radius_m",
    "height": "planning.band_high_m",
    "step": "planning.band_low_m",
    "slope": "planning.slope_deg",
}


def add_result_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", type=Path, help="folder that `map` wrote, or an .osplat file")
    add_settings_arguments(parser)


def add_robot_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the robot (default: the one that the result was made for)")
    for flag, name in _ROBOT_FLAGS.items():
        unit = name.rpartition("_")[2].upper()
        group.add_argument(f"--{flag}", metavar=unit, help=find(name).description)


def map_path(args: argparse.Namespace) -> Path:
    from objectsplat_ros.results.folder import MAP_FILE

    return args.result / MAP_FILE if args.result.is_dir() else args.result


def open_result(args: argparse.Namespace) -> "SceneMap":
    return _open(map_path(args), settings_from(args))


def open_for_robot(args: argparse.Namespace) -> "SceneMap":
    """For the robot in the result's report, as changed by the settings and the robot's flags."""
    from objectsplat_ros.results.reports import read_report, robot_of

    given = {name: getattr(args, flag) for flag, name in _ROBOT_FLAGS.items()}
    flags = {name: value for name, value in given.items() if value is not None}
    path = map_path(args)
    return _open(path, settings_from(args, flags, base=robot_of(read_report(path))))


def _open(path: Path, settings: Settings) -> "SceneMap":
    if not path.is_file():
        raise UserError(f"There is no {path}. Name a folder that `objectsplat map` wrote.")

    from objectsplat_ros.saving import load

    return load(path, settings)


def objects_by_id(scene: "SceneMap", ids: list[int]) -> list["MapObject"]:
    """An id that was merged gives the object that it is now part of."""
    objects = {found.id: found for found in scene.objects()}
    current = [scene.labels.current(object_id) for object_id in ids]
    for given, object_id in zip(ids, current, strict=True):
        if object_id not in objects:
            raise UserError(f"The map has no object {given}. `objectsplat query` lists the ids.")
    return [objects[object_id] for object_id in dict.fromkeys(current)]
