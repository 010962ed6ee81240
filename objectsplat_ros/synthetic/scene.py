"""A scene as it is put together, and as the tracer takes it."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from objectsplat_ros.synthetic import bvh
from objectsplat_ros.synthetic.materials import Material
from objectsplat_ros.synthetic.shading import World
from objectsplat_ros.synthetic.shapes import Piece, turn

CELL_M = 0.05
TALL_M = 9.0


class Plan:
    """The floor from above, on a grid indexed [y, x] from the origin."""

    def __init__(self, size_m: ArrayLike) -> None:
        shape = np.ceil(np.divide(size_m, CELL_M)).astype(int)[::-1] + 1
        self.top_m = np.full(shape, TALL_M, np.float32)  # how high each cell is filled
        self.aisles = np.zeros(shape, np.uint8)  # kept clear, so that every room can be reached

    def cells(self, outline: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.top_m.shape, np.uint8)
        cv2.fillConvexPoly(mask, np.rint(outline[:, :2] / CELL_M).astype(np.int32), (1,))
        return mask > 0

    def is_free(self, outline: np.ndarray) -> bool:
        cells = self.cells(outline)
        return bool(cells.any() and not self.top_m[cells].any() and not self.aisles[cells].any())

    def fill(self, outline: np.ndarray, top_m: float) -> None:
        cells = self.cells(outline)
        self.top_m[cells] = np.maximum(self.top_m[cells], top_m)

    def keep_clear(self, start: np.ndarray, end: np.ndarray, width_m: float = 0.8) -> None:
        first, last = (np.rint(point[:2] / CELL_M).astype(int).tolist() for point in (start, end))
        cv2.line(self.aisles, first, last, (1,), round(width_m / CELL_M))


def outline(
    low: ArrayLike, high: ArrayLike, at: ArrayLike = (0, 0, 0), yaw: float = 0
) -> np.ndarray:
    """The four corners under a box, after it is placed."""
    corners = np.where([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)], high, low)
    return corners @ turn(yaw).T + at


@dataclass(frozen=True)
class Scene:
    tree: bvh.Bvh
    world: World
    instance_of: np.ndarray  # [T] int32 for each of the tree's triangles
    names: tuple[str, ...]  # by instance id; id 0 is nothing
    kinds: tuple[str, ...]  # "wall", "floor", "ceiling" or "object"
    plan: Plan
    hubs: np.ndarray  # [rooms, 2] a free spot in each room
    exhibits: np.ndarray  # [K, 4] top centre and radius of things worth walking round
    tables: np.ndarray  # [K, 4] the same for table tops


class Builder:
    def __init__(self, size_m: ArrayLike) -> None:
        self.plan = Plan(size_m)
        self.hubs: list[np.ndarray] = []
        self.exhibits: list[np.ndarray] = []
        self.tables: list[np.ndarray] = []
        self.face_count = 0
        self._names, self._kinds = ["nothing"], ["nothing"]
        self._parts: list[tuple[np.ndarray, np.ndarray, Material, int]] = []
        self._lights: list[np.ndarray] = []

    def add(self, piece: Piece, at: ArrayLike = (0, 0, 0), yaw: float = 0) -> None:
        """Place a piece as a new instance."""
        rotation = turn(yaw).T
        for vertices, faces, material in piece.parts:
            self._parts.append((vertices @ rotation + at, faces, material, len(self._names)))
            self.face_count += len(faces)
        self._names.append(piece.name)
        self._kinds.append(piece.name if piece.name in ("wall", "floor", "ceiling") else "object")

    def light(
        self, at: ArrayLike, half_u: ArrayLike, half_v: ArrayLike, facing: ArrayLike, rgb: ArrayLike
    ) -> None:
        self._lights.append(np.concatenate([at, half_u, half_v, facing, rgb]))

    def finish(self, texels: np.ndarray) -> Scene:
        points, triples, materials, instances = zip(*self._parts, strict=True)
        part_of = np.repeat(np.arange(len(triples), dtype=np.int32), [len(f) for f in triples])
        starts = np.cumsum([0, *map(len, points)])
        vertices, faces = np.vstack(points).astype(np.float32), np.vstack(triples)
        faces = faces + starts[part_of, None]
        tree, order = bvh.build(vertices[faces])
        normals = _corner_normals(tree.triangles, faces[order])
        tables = (np.array(rows, np.float32) for rows in (materials, self._lights))
        return Scene(
            tree,
            World(normals, part_of[order], next(tables), next(tables), texels),
            np.array(instances, np.int32)[part_of[order]],
            tuple(self._names),
            tuple(self._kinds),
            self.plan,
            np.array(self.hubs)[:, :2],
            np.reshape(self.exhibits, (-1, 4)),
            np.reshape(self.tables, (-1, 4)),
        )


def _corner_normals(triangles: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Smooth across shared vertices, except over creases."""
    flat = np.cross(triangles[:, 3:6], triangles[:, 6:9])
    shared = np.stack([np.bincount(faces.ravel(), np.repeat(axis, 3)) for axis in flat.T], axis=1)
    shared = shared / (np.linalg.norm(shared, axis=1, keepdims=True) + 1e-20)
    flat /= np.linalg.norm(flat, axis=1, keepdims=True) + 1e-20
    corners = shared.astype(np.float32)[faces]
    gentle = np.einsum("tck,tk->tc", corners, flat) > 0.85
    return np.ascontiguousarray(np.where(gentle[..., None], corners, flat[:, None]).reshape(-1, 9))
