"""The folder of files that mapping a bag leaves."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import TYPE_CHECKING, Any

import numpy as np

from objectsplat_ros import rigid
from objectsplat_ros.errors import UserError
from objectsplat_ros.snapshot import CLOUD, Chunk, Grid, MapObject, Mesh
from objectsplat_ros.storage import ply
from objectsplat_ros.storage.occupancy_files import write_grid

if TYPE_CHECKING:
    from objectsplat_ros.mapper import Mapper

MAP_FILE = "map.osplat"
FILES = ("mesh.ply", "cloud.ply", "splats.ply", "objects.json", "map.pgm", "map.yaml", MAP_FILE)

_NO_MESH = Mesh(
    np.zeros((0, 3)),
    np.zeros((0, 3), np.uint32),
    np.zeros((0, 3), np.uint8),
    np.zeros(0, np.uint32),
    np.zeros(0, bool),
)
_UNKNOWN_GRID = Grid(np.full((1, 1), -1, np.int8), 0.05, np.zeros(3))


def prepare_folder(folder: Path) -> None:
    """Fail now, and not after the mapping, if results cannot be written there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise UserError(f"Cannot write to {folder}: {cause}. Name another folder.") from None
    ours = (folder / MAP_FILE).exists()
    for path in (folder / name for name in (*FILES, "report.json")):
        if path.is_dir() or (path.exists() and not ours):
            raise UserError(
                f"{path} is not part of an earlier result and would be overwritten. "
                "Name another folder."
            )


def join_chunks(chunks: Iterable[Chunk]) -> Chunk:
    """One mesh and one cloud. Vertices that neighbouring chunks share become one."""
    parts = [Chunk(_NO_MESH, np.zeros(0, CLOUD)), *chunks]
    joined = {
        member.name: np.concatenate([getattr(part.mesh, member.name) for part in parts])
        for member in fields(Mesh)
    }
    sizes = np.array([(len(part.mesh.vertices), len(part.mesh.triangles)) for part in parts])
    starts = np.repeat(np.cumsum(sizes[:, 0]) - sizes[:, 0], sizes[:, 1])
    micrometres = np.rint(joined["vertices"] * 1e6).astype(np.int64).view("V24").ravel()
    _, kept, renumbered = np.unique(micrometres, return_index=True, return_inverse=True)
    triangles = renumbered[joined.pop("triangles") + starts[:, None]].astype(np.uint32)
    triangles = triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
    mesh = Mesh(triangles=triangles, **{name: values[kept] for name, values in joined.items()})
    return Chunk(mesh, np.concatenate([part.cloud for part in parts]))


def describe_object(found: MapObject) -> dict[str, Any]:
    return {
        "id": int(found.id),
        "kind": found.kind,
        "name": found.name,
        "score": round(float(found.score), 4),
        "center": found.map_from_box[:3, 3].round(4).tolist(),
        "orientation_xyzw": rigid.quaternion_xyzw(found.map_from_box).round(6).tolist(),
        "size_m": np.round(found.size_m.astype(float), 4).tolist(),
        "points": int(found.points),
    }


def write_results(folder: Path, mapper: "Mapper", report: dict[str, Any]) -> dict[str, Any]:
    """Write every file, and give the report with what the map holds added to it."""
    snapshot = mapper.snapshot(everything=True)
    whole = join_chunks(snapshot.chunks[key] for key in sorted(snapshot.chunks))
    grid = mapper.grid()
    warnings = list(report["warnings"])
    if grid is None and len(whole.cloud):
        warnings.append("No floor was seen, so the occupancy grid is all unknown.")
    counts = {
        "triangles": len(whole.mesh.triangles),
        "points": len(whole.cloud),
        "objects": len(snapshot.objects),
    }
    report = report | {"map": counts, "warnings": warnings}
    objects = [describe_object(found) for found in snapshot.objects]
    with _staged(folder) as staging:
        ply.write_mesh(staging / "mesh.ply", whole.mesh)
        ply.write_cloud(staging / "cloud.ply", whole.cloud)
        ply.write_splats(staging / "splats.ply", mapper.anchors())
        _write_json(staging / "objects.json", {"frame": report["map_frame"], "objects": objects})
        write_grid(staging, grid or _UNKNOWN_GRID)
        mapper.save(staging / MAP_FILE)
        _write_json(staging / "report.json", report)
    return report


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """Files written to the folder given replace an earlier result only once all are whole."""
    try:
        with TemporaryDirectory(prefix=".writing-", dir=folder) as name:
            yield Path(name)
            files = sorted(Path(name).iterdir(), key=lambda path: path.name != MAP_FILE)
            for path in files:
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            for path in files:
                path.replace(folder / path.name)
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {error.strerror}. Make room or name another folder."
        ) from None
