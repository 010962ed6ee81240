"""A mesh, its errors and the camera's route, packed small for a page's 3D view."""

import zlib
from typing import Any

import numpy as np

from objectsplat_ros.evaluation.document import as_base64
from objectsplat_ros.evaluation.geometry import MATCH_M, Fit
from objectsplat_ros.evaluation.model import Model
from objectsplat_ros.evaluation.pictures import NOT_JUDGED, error_colors
from objectsplat_ros.evaluation.thinning import CELL_M, cell_keys, first_of_each
from objectsplat_ros.evaluation.truth import Truth, build_tree
from objectsplat_ros.objectgs.colors import id_colors

MAX_ROUTE = 2000
_STEPS = 65535  # positions are 16-bit within the scene's cube


def pack_scene(
    mesh: Model, route: np.ndarray, truth: Truth | None, fit: Fit | None, most_triangles: int
) -> dict[str, Any]:
    """For the report."""
    mesh = simplify(mesh, most_triangles)
    error = np.full((len(mesh.points), 3), NOT_JUDGED, np.uint8)
    missed = np.zeros((0, 3))
    if truth and fit:
        near = build_tree(fit.shown).query(mesh.points, distance_upper_bound=MATCH_M)[0]
        judged = np.isfinite(near)
        error[judged] = error_colors(truth.tree.query(mesh.points[judged], workers=-1)[0])
        missed = _thin(fit.missed, most_triangles // 8)
    return pack(mesh, missed, route, error=error)


def pack(mesh: Model, missed: np.ndarray, route: np.ndarray, **more: np.ndarray) -> dict[str, Any]:
    """As viewer.js takes it, with more arrays of the page's own."""
    route = route[:: -(-len(route) // MAX_ROUTE)]
    points = np.concatenate([mesh.points, missed, route])
    low, side_m = points.min(axis=0), max(float(np.ptp(points, axis=0).max()), 1e-3)
    unit = (points - low) / side_m
    # Stray surface far away must not decide where the view starts.
    body = unit[-len(route) :]
    if len(mesh.points):
        body = np.vstack([body, np.percentile(unit[: len(mesh.points)], (2, 98), axis=0)])
    corners = np.array([body.min(axis=0), body.max(axis=0)])
    arrays = {
        "positions": np.rint(unit * _STEPS).astype("<u2"),
        "triangles": mesh.triangles.astype("<u4"),
        "color": mesh.colors,
        "object": id_colors(mesh.labels),
        **more,
    }
    return {
        "counts": {"vertices": len(mesh.points), "missed": len(missed), "route": len(route)},
        "low": low.tolist(),
        "side_m": side_m,
        "centre": corners.mean(axis=0).tolist(),
        "radius": max(float(np.linalg.norm(corners[1] - corners[0])) / 2, 0.05),
        "arrays": {
            name: as_base64(zlib.compress(array.tobytes())) for name, array in arrays.items()
        },
    }


def simplify(mesh: Model, most: int) -> Model:
    """Merge the vertices in ever larger cells until at most `most` triangles are left."""
    triangles, group = mesh.triangles, np.arange(len(mesh.points))
    if len(triangles) > most:
        sides = np.diff(mesh.points[triangles[:: len(triangles) // most, :2]], axis=1)
        cell_m = max(float(np.median(np.linalg.norm(sides, axis=2))), 1e-4)
    while len(triangles) > most:
        cell_m *= max(1.1, (len(triangles) / most) ** 0.4)
        group = np.unique(cell_keys(mesh.points, cell_m), return_inverse=True)[1]
        triangles = group[mesh.triangles]
        triangles = triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
        rows = np.ascontiguousarray(triangles, np.int64).view("V24").ravel()
        triangles = triangles[np.sort(np.unique(rows, return_index=True)[1])]
    used, corners = np.unique(triangles.ravel(), return_inverse=True)
    sizes = np.bincount(group)[used, None]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(group, each)[used] for each in values.T]) / sizes

    labels = mesh.labels[first_of_each(group)[used]]
    colors = mean(mesh.colors).round().astype(np.uint8)
    return Model(mean(mesh.points), corners.reshape(-1, 3), colors, labels)


def _thin(points: np.ndarray, most: int) -> np.ndarray:
    cell_m = 2 * CELL_M
    while len(points := points[first_of_each(cell_keys(points, cell_m))]) > most:
        cell_m *= 1.3
    return points
