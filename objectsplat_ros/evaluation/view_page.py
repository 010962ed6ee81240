"""The page of `objectsplat view`: a map with its objects, in the report's 3D view."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from objectsplat_ros.core.snapshot import Grid, MapObject
from objectsplat_ros.evaluation.document import as_base64, as_css, as_json, assemble
from objectsplat_ros.evaluation.model import Model
from objectsplat_ros.evaluation.scene import pack, simplify
from objectsplat_ros.objectgs.colors import id_colors
from objectsplat_ros.results.folder import describe_object, describe_room, join_chunks
from objectsplat_ros.scene_map import SceneMap

MAX_PICTURES, PICTURE_PX = 2000, 256
GRID_LIFT_M = 0.05  # so that the floor does not hide it


def view_page(scene: SceneMap, title: str, most_triangles: int) -> str:
    whole = join_chunks(scene.snapshot().chunks.values()).mesh
    mesh = Model(whole.vertices, whole.triangles, whole.colors, whole.labels)
    mesh = simplify(mesh, most_triangles)
    route = np.array([entry.world_from_camera[:3, 3] for entry in scene.keyframes.entries.values()])
    grid, cells = _known_part(scene.grid())
    arrays = {"labels": mesh.labels.astype("<u4"), "grid": cells}
    objects, rooms = scene.objects(), scene.rooms()
    content = {
        "scene": pack(mesh, np.zeros((0, 3)), route + scene.placement.origin, **arrays),
        "grid": grid,
        "rooms": [describe_room(room) for room in rooms],
        "objects": _objects(scene, objects),
    }
    counts = {"object": len(objects), "room": len(rooms), "keyframe": len(route)}
    summary = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
    summary += f", in the frame {scene.map_frame}"
    return assemble("view", title=escape(title), summary=escape(summary), content=as_json(content))


def _objects(scene: SceneMap, objects: Sequence[MapObject]) -> list[dict[str, Any]]:
    """Named things first, by name."""
    largest = [each.id for each in sorted(objects, key=lambda each: -each.points)[:MAX_PICTURES]]
    pictured = zip(sorted(largest), scene.pictures(sorted(largest)), strict=True)
    pictures = {i: as_base64(picture.jpeg(PICTURE_PX)) for i, picture in pictured if picture}
    return [
        describe_object(each)
        | {
            "color": as_css(id_colors(each.id)),
            "picture": pictures.get(each.id),
            "last_seen": _when(each, scene.stamp_ns),
        }
        for each in sorted(objects, key=lambda o: (o.kind, not o.score, o.name.lower(), o.id))
    ]


def _when(item: MapObject, end_ns: int) -> str:
    if not item.views:
        return ""
    before_s = (end_ns - item.last_seen_ns) / 1e9  # negative after a restart of the clock
    return f"{before_s:.0f} s before the end" if before_s >= 0 else "in an earlier run"


def _known_part(grid: Grid | None) -> tuple[dict[str, Any] | None, np.ndarray]:
    if grid is None or not (known := grid.cells >= 0).any():
        return None, np.zeros(0, np.int8)
    rows, columns = (np.flatnonzero(known.any(axis=axis)) for axis in (1, 0))
    cells = grid.cells[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    origin = grid.origin + np.append(
        np.array([columns[0], rows[0]]) * grid.resolution_m, GRID_LIFT_M
    )
    return {"origin": origin.tolist(), "cell_m": grid.resolution_m, "width": cells.shape[1]}, cells
