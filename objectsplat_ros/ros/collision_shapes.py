"""Simple shapes that stand in for a surface in collision checks, within a triangle budget."""

from itertools import product

import numpy as np
from scipy.spatial import ConvexHull

Shape = tuple[np.ndarray, np.ndarray]  # vertices [V, 3] and triangles [T, 3]

THINNEST_M = 0.001  # gives a flat patch a hull
_CUBE = np.array(list(product((-1.0, 1.0), repeat=3)))


def _solid(points: np.ndarray) -> Shape:
    """The convex hull, with its triangles facing out."""
    found = ConvexHull(points)
    triangles = found.simplices
    a, b, c = (points[corner] for corner in triangles.T)
    inward = np.einsum("ij,ij->i", np.cross(b - a, c - a), found.equations[:, :3]) < 0
    triangles[inward] = triangles[inward, ::-1]
    return _compact(points, triangles)


def _compact(vertices: np.ndarray, triangles: np.ndarray) -> Shape:
    used, corners = np.unique(triangles, return_inverse=True)
    return vertices[used], corners.reshape(-1, 3)


def _cubes_around(centres: np.ndarray, reach_m: float) -> np.ndarray:
    return (centres[:, None] + reach_m * _CUBE).reshape(-1, 3)


def hull(points: np.ndarray, padding_m: float, budget: int) -> Shape:
    """Holds every point. Over the budget, it becomes the hull of ever larger cubes around them."""
    corners, triangles = _solid(_cubes_around(points, max(padding_m, THINNEST_M)))
    vertices, cell_m = corners, np.ptp(corners, axis=0).max() / 64
    low = corners.min(axis=0)
    while len(triangles) > budget:
        cells = np.unique(np.floor((corners - low) / cell_m), axis=0)
        vertices, triangles = _solid(_cubes_around(low + (cells + 0.5) * cell_m, cell_m / 2))
        cell_m *= 1.5
    return vertices, triangles


def decimated(vertices: np.ndarray, triangles: np.ndarray, padding_m: float, budget: int) -> Shape:
    """Moves the surface out by the padding, then merges vertices by ever larger cells."""
    a, b, c = (vertices[corner] for corner in triangles.T)
    normals = np.zeros_like(vertices)
    np.add.at(normals, triangles, np.cross(b - a, c - a)[:, None])
    area_m2 = np.linalg.norm(normals, axis=1).sum() / 6
    vertices = vertices + padding_m * normals / np.linalg.norm(normals, axis=1)[:, None].clip(1e-20)
    shape = vertices, triangles
    cell_m = max(float(np.sqrt(area_m2 / budget)), THINNEST_M)
    while len(shape[1]) > budget:
        shape = _clustered(vertices, triangles, cell_m)
        cell_m *= 1.25
    return _compact(*shape)


def _clustered(vertices: np.ndarray, triangles: np.ndarray, cell_m: float) -> Shape:
    cells = ((vertices - vertices.min(axis=0)) / cell_m).astype(np.int64)
    cluster = np.unique(np.ravel_multi_index(cells.T, cells.max(0) + 1), return_inverse=True)[1]
    sums = np.stack([np.bincount(cluster, axis) for axis in vertices.T], axis=1)
    centres = sums / np.bincount(cluster)[:, None]
    merged = cluster[triangles]
    merged = merged[(merged != np.roll(merged, 1, axis=1)).all(axis=1)]
    merged = merged[np.unique(np.sort(merged, axis=1), axis=0, return_index=True)[1]]
    # What is thinner than a cell, such as a table's leg, collapses to nothing: it gets boxes.
    low, high = np.full(centres.shape, np.inf), np.full(centres.shape, -np.inf)
    np.minimum.at(low, cluster, vertices - THINNEST_M)
    np.maximum.at(high, cluster, vertices + THINNEST_M)
    lost = np.setdiff1d(np.arange(len(centres)), merged)
    corners, faces = _solid(_CUBE)
    boxes = np.where(corners > 0, high[lost, None], low[lost, None]).reshape(-1, 3)
    box_faces = faces + (len(centres) + 8 * np.arange(len(lost)))[:, None, None]
    return np.concatenate([centres, boxes]), np.concatenate([merged, box_faces.reshape(-1, 3)])


def joined(shapes: list[Shape]) -> Shape:
    starts = np.cumsum([0] + [len(vertices) for vertices, _ in shapes[:-1]])
    triangles = [faces + start for (_, faces), start in zip(shapes, starts, strict=True)]
    return np.concatenate([vertices for vertices, _ in shapes]), np.concatenate(triangles)


def by_label(vertices: np.ndarray, triangles: np.ndarray, labels: np.ndarray) -> dict[int, Shape]:
    """Each triangle goes to the label that most of its corners have."""
    a, b, c = labels[triangles].T
    owners = np.where(b == c, b, a)
    return {int(i): _compact(vertices, triangles[owners == i]) for i in np.unique(owners)}
