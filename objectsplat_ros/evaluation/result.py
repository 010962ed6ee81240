"""A folder of results, from `objectsplat map` or from another program."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from objectsplat_ros.errors import UserError
from objectsplat_ros.evaluation.grid_safety import SavedGrid, read_grid
from objectsplat_ros.evaluation.model import Model, read_model
from objectsplat_ros.results.folder import MAP_FILE

COSTS = ("seconds", "cpu_seconds", "latency_median_s", "latency_p95_s", "peak_memory_mb")


@dataclass(frozen=True)
class Record:
    """What report.json and objects.json say. Another program's result has neither."""

    map_frame: str
    device: str
    keyframes: int
    images: int
    bag_seconds: float
    held_out_ns: frozenset[int]
    costs: dict[str, float]
    stage_seconds: dict[str, float]
    warnings: list[str]
    settings: dict[str, Any]
    objects: list[tuple[int, str, str, int]]  # id, name, kind, points


@dataclass(frozen=True)
class Result:
    mesh: Model
    cloud: Model | None
    grid: SavedGrid | None
    map_file: Path | None
    record: Record


def read_result(folder: Path) -> Result:
    """Only mesh.ply has to be there."""
    mesh, cloud, grid, map_file = (
        folder / name for name in ("mesh.ply", "cloud.ply", "map.yaml", MAP_FILE)
    )
    if not mesh.is_file():
        raise UserError(f"There is no {mesh}. Give --result a folder that holds a mesh.ply.")
    return Result(
        read_model(mesh),
        read_model(cloud) if cloud.exists() else None,
        read_grid(grid) if grid.exists() else None,
        map_file if map_file.exists() else None,
        _read_record(folder),
    )


def _read_json(path: Path) -> Any:
    # int refuses NaN and Infinity, which eval.json could not hold.
    return json.loads(path.read_bytes(), parse_constant=int) if path.exists() else {}


def _read_record(folder: Path) -> Record:
    try:
        report, listing = _read_json(folder / "report.json"), _read_json(folder / "objects.json")
        return Record(
            str(report.get("map_frame", "")),
            str(report.get("device", "")),
            int(report.get("frames", {}).get("keyframes", 0)),
            int(report.get("frames", {}).get("images", 0)),
            float(report.get("bag_seconds", 0)),
            frozenset(map(int, report.get("held_out_stamps_ns", ()))),
            {name: float(report[name]) for name in COSTS if name in report},
            {name: float(seconds) for name, seconds in report.get("stage_seconds", {}).items()},
            [str(text) for text in report.get("warnings", ())],
            dict(report.get("settings", {})),
            [
                (int(each["id"]), str(each["name"]), str(each["kind"]), int(each["points"]))
                for each in listing.get("objects", ())
            ],
        )
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        raise UserError(
            f"report.json or objects.json in {folder} is not as `objectsplat map` writes it. "
            "Map again, or remove the file."
        ) from None
