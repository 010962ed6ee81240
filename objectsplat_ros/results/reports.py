"""The robot that a result was made for, as its report.json records it."""

import json
from pathlib import Path
from typing import Any

from objectsplat_ros.errors import UserError
from objectsplat_ros.results.folder import MAP_FILE, REPORT
from objectsplat_ros.settings.load import find, flatten
from objectsplat_ros.settings.tree import Settings

_ROBOT = "planning."
# Reports without a radius have this default in band_low_m. It was a margin for noise there, and
# not a step that anyone's robot could take.
_FORMER_BAND_LOW_M = 0.15


def read_report(map_file: Path) -> dict[str, Any]:
    """The report that belongs to a map file; empty if there is none."""
    path = map_file.with_name(REPORT) if map_file.name == MAP_FILE else None
    if path is None or not path.is_file():
        return {}
    try:
        report = json.loads(path.read_bytes())
        robot_of(report)
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{path} is not a report of ours. Move it away.") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return dict(report)


def robot_of(report: dict[str, Any]) -> dict[str, Any]:
    """Its planning.* settings, by their dotted names."""
    known = _robot(Settings())
    recorded = {name: value for name, value in report.get("settings", {}).items() if name in known}
    robot = {name: find(name).parse(value) for name, value in recorded.items()}
    if "planning.radius_m" not in robot and robot.get("planning.band_low_m") == _FORMER_BAND_LOW_M:
        del robot["planning.band_low_m"]
    return robot


def with_robot(report: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """The report of a result whose grid is now for the robot in these settings."""
    return report | {"settings": report.get("settings", {}) | _robot(settings)}


def _robot(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in flatten(settings).items() if name.startswith(_ROBOT)}
