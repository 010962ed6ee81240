"""The folder of files that mapping a bag leaves."""

import json
import os
import resource
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.scratch import scratch_folder, sweep
from objectsplat_ros.core.snapshot import EMPTY_CHUNK, Chunk, Grid, MapObject, Mesh, Room
from objectsplat_ros.errors import UserError
from objectsplat_ros.results import ply
from objectsplat_ros.results.occupancy_files import write_grid
from objectsplat_ros.results.ownership import check_replaceable, is_ours

if TYPE_CHECKING:
    from objectsplat_ros.scene_map import SceneMap

MAP_FILE = "map.osplat"
FILES = ("mesh.ply", "cloud.ply", "splats.ply", "objects.json", "map.pgm", "map.yaml", MAP_FILE)
REPORT = "report.json"
VIEW = "view.html"  # written on request

_STAGING = ".writing-"

_UNKNOWN_GRID = Grid(np.full((1, 1), -1, np.int8), 0.05, np.zeros(3))


def prepare_folder(folder: Path) -> None:
    """Fail now, and not after the mapping, if results cannot be written there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise UserError(f"Cannot write to {folder}: {cause}. Name another folder.") from None
    for path in (folder / name for name in reversed((REPORT, *FILES))):
        if path.exists() and not (folder / MAP_FILE).exists():
            raise UserError(
                f"{path} is not part of an earlier result and would be overwritten. "
                "Name another folder."
            )
        check_replaceable(path)
    sweep(_STAGING, folder)


def join_chunks(chunks: Iterable[Chunk]) -> Chunk:
    """One mesh and one cloud. Vertices that neighbouring chunks share become one."""
    parts = [EMPTY_CHUNK, *chunks]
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
        "views": int(found.views),
        "last_seen_ns": int(found.last_seen_ns),
        "rests_on": int(found.rests_on),
        "inside": int(found.inside),
        "room": int(found.room),
        "room_name": found.room_name,
    }


def describe_room(room: Room) -> dict[str, Any]:
    return {
        "id": room.id,
        "name": room.name,
        "score": round(float(room.score), 4),
        "center": room.center.round(3).tolist(),
        "area_m2": round(room.area_m2, 2),
        "outline": room.outline.round(3).tolist(),
        "neighbors": list(room.neighbors),
    }


def write_results(folder: Path, scene: "SceneMap", report: dict[str, Any]) -> dict[str, Any]:
    """Write every file, and give the report with what the map holds added to it.

    The map goes first, as the rest can be made from it. A file that fails costs no other, and the
    UserError at the end names it.
    """
    from objectsplat_ros.saving import save  # with torch, which checking a folder does without

    has_earlier = (folder / MAP_FILE).exists()
    if has_earlier and not scene.has_surface:
        raise UserError(
            f"The new map holds no surface, so the earlier result in {folder} is left as it was. "
            "To have the empty files, name another folder."
        )
    with _staged(folder) as staging:
        with staging.attempt(MAP_FILE):
            save(scene, staging.path / MAP_FILE)
            staging.remove_earlier()
        if staging.failed and has_earlier:
            raise UserError(f"{staging.failures()} The earlier result is left as it was.")
        report = _export(staging, scene, report)
    if staging.failed:
        raise UserError(f"{staging.failures()} The other files are written.")
    return report


def _export(staging: "_Staging", scene: "SceneMap", report: dict[str, Any]) -> dict[str, Any]:
    counts: dict[str, int] = {}
    warnings = list(report["warnings"])
    with staging.noting_failure("mesh.ply", "cloud.ply"):
        chunks = scene.snapshot().chunks
        whole = join_chunks(chunks[key] for key in sorted(chunks))
        counts |= {"triangles": len(whole.mesh.triangles), "points": len(whole.cloud)}
        with staging.attempt("mesh.ply"):
            ply.write_mesh(staging.path / "mesh.ply", whole.mesh)
        with staging.attempt("cloud.ply"):
            ply.write_cloud(staging.path / "cloud.ply", whole.cloud)
    with staging.attempt("splats.ply"):
        ply.write_splats(staging.path / "splats.ply", scene.anchors())
    with staging.attempt("objects.json"):
        objects = [describe_object(found) for found in scene.objects()]
        counts["objects"] = len(objects)
        rooms = [describe_room(room) for room in scene.rooms()]
        if problem := scene.graph.rooms.plan.problem:
            warnings.append(problem)
        content = {"frame": report["map_frame"], "objects": objects, "rooms": rooms}
        _write_json(staging.path / "objects.json", content)
    with staging.attempt("map.pgm", "map.yaml"):
        grid = scene.grid()
        if (problem := scene.grid_problem()) and counts.get("points"):
            warnings.append(problem)
        write_grid(staging.path, grid or _UNKNOWN_GRID)
    report = report | {"map": counts, "warnings": warnings, "failed": dict(staging.failed)}
    if "peak_memory_mb" in report:
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        report["peak_memory_mb"] = max(report["peak_memory_mb"], peak_mb)
    with staging.attempt(REPORT):
        _write_json(staging.path / REPORT, report)
    return report


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


class _Staging:
    """Files are written under `path`, and move into the result's folder once they are whole."""

    def __init__(self, path: Path, folder: Path) -> None:
        self.path, self._folder = path, folder
        self.failed: dict[str, str] = {}  # the cause, by file

    @contextmanager
    def noting_failure(self, *names: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a fault of our own must not cost the other files either
            self.failed |= dict.fromkeys(names, _cause(error))
            for name in names:
                (self.path / name).unlink(missing_ok=True)  # the next file may need the room

    @contextmanager
    def attempt(self, *names: str) -> Iterator[None]:
        """The body writes these files."""
        with self.noting_failure(*names):
            yield
            for name in names:
                check_replaceable(self._folder / name)  # it may have come during the mapping
                with (self.path / name).open("rb") as file:
                    os.fsync(file.fileno())
            for name in names:
                (self.path / name).replace(self._folder / name)

    def remove_earlier(self) -> None:
        """All but the map, so that whatever happens next, no old file lies beside a new map."""
        paths = [self._folder / name for name in (REPORT, VIEW, *FILES) if name != MAP_FILE]
        for path in list(filter(is_ours, paths)):
            path.unlink()

    def failures(self) -> str:
        by_cause: dict[str, list[str]] = {}
        for name, cause in self.failed.items():
            by_cause.setdefault(cause, []).append(name)
        return " ".join(
            f"Cannot write {', '.join(names)} in {self._folder}: {cause}."
            for cause, names in by_cause.items()
        )


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split()).rstrip(".:")


@contextmanager
def _staged(folder: Path) -> Iterator[_Staging]:
    try:
        with scratch_folder(_STAGING, folder) as path:
            yield _Staging(path, folder)
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {error.strerror}. Make room or name another folder."
        ) from None
