"""Tells the files of a result from other tools' files of the same names, by their content."""

import re
from pathlib import Path

from objectsplat_ros.errors import UserError
from objectsplat_ros.map.file import MAGIC
from objectsplat_ros.results.occupancy_files import is_our_description

_HEAD_BYTES = 4096
_PLY = rb"ply\nformat binary_little_endian 1.0\nelement vertex \d+\n(property .*\n)*"
_LABELLED = _PLY + rb"property uint label\nproperty uchar completed\n"
_HEADS = {
    "mesh.ply": _LABELLED,
    "cloud.ply": _LABELLED,
    "splats.ply": _PLY + rb"property float f_dc_2\nproperty float opacity\n",
    "objects.json": rb'\{\s*"frame": .*\s*"objects": \[',
    "report.json": rb'(?s)\{.*"map_frame": ',
    "map.pgm": rb"P5\n\d+ \d+\n255\n",  # an image editor adds a comment
    "map.osplat": re.escape(MAGIC),
    ".html": rb'(?s)<!DOCTYPE html>.*<meta name="generator" content="objectsplat view">',
}


def is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if path.name == "map.yaml":
        return is_our_description(head)
    if path.name == "map.pgm" and not is_ours(path.with_suffix(".yaml")):
        return False  # map_saver's image looks just like ours
    return re.match(_HEADS.get(path.name) or _HEADS[path.suffix], head) is not None


def check_replaceable(path: Path) -> None:
    if path.exists() and not is_ours(path):
        raise UserError(
            f"{path} is not as an earlier result left it, and would be overwritten. "
            "Move it away, or write somewhere else."
        )
