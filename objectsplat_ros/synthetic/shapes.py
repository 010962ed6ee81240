"""Pieces of furniture as lists of simple meshes."""

import functools
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from objectsplat_ros.synthetic.materials import Material


@functools.cache
def _grid_faces(rows: int, columns: int) -> np.ndarray:
    corner = (np.arange(rows - 1)[:, None] * columns + np.arange(columns - 1)).reshape(-1, 1)
    return (corner + np.array([0, 1, columns + 1, 0, columns + 1, columns])).reshape(-1, 3)


# Each side has corners of its own, so that its edges are shaded sharp.
_CUBE = np.array(
    [np.roll((a, b, c), k) for k in range(3) for a in (0, 1) for b in (0, 1) for c in (0, 1)]
)
_CUBE_FACES = np.vstack([_grid_faces(2, 2) + 4 * side for side in range(6)])
_AROUND = np.linspace(0, 2 * np.pi, 17)
_RING = np.stack([np.cos(_AROUND), np.sin(_AROUND), 0 * _AROUND], axis=1)


def turn(angle: float, axis: int = 2) -> np.ndarray:
    rotation, (i, j) = np.eye(3), ((axis + 1) % 3, (axis + 2) % 3)
    rotation[i, i] = rotation[j, j] = np.cos(angle)
    rotation[j, i], rotation[i, j] = np.sin(angle), -np.sin(angle)
    return rotation


@dataclass
class Piece:
    """Stands on z = 0, about centred in x and y, and faces -y."""

    name: str
    parts: list[tuple[np.ndarray, np.ndarray, Material]] = field(default_factory=list)
    # Where things can be put: half width, half depth, height, and the headroom there.
    tops: list[tuple[float, float, float, float]] = field(default_factory=list)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        vertices = np.vstack([part[0] for part in self.parts])
        return vertices.min(axis=0), vertices.max(axis=0)

    def box(self, low: ArrayLike, high: ArrayLike, material: Material) -> "Piece":
        self.parts.append((np.where(_CUBE, high, low).astype(float), _CUBE_FACES, material))
        return self

    def block(
        self, width: float, depth: float, z0: float, z1: float, material: Material
    ) -> "Piece":
        return self.box((-width / 2, -depth / 2, z0), (width / 2, depth / 2, z1), material)

    def sheet(self, grid: np.ndarray, material: Material) -> "Piece":
        self.parts.append((grid.reshape(-1, 3), _grid_faces(*grid.shape[:2]), material))
        return self

    def lathe(self, profile: ArrayLike, material: Material) -> "Piece":
        """(radius, z) pairs, turned about the z axis."""
        radius, z = np.asarray(profile, float).T[:, :, None, None]
        return self.sheet(radius * _RING + z * np.array([0, 0, 1]), material)

    def drum(self, radius: float, z0: float, z1: float, material: Material) -> "Piece":
        for profile in (
            ((0, z0), (radius, z0)),
            ((radius, z0), (radius, z1)),
            ((radius, z1), (0, z1)),
        ):
            self.lathe(profile, material)
        return self

    def rod(self, start: ArrayLike, end: ArrayLike, radius: float, material: Material) -> "Piece":
        ends = np.array([start, end], float)
        across = np.linalg.svd(ends[1:] - ends[:1])[2][[1, 2, 0]]
        return self.sheet(ends[:, None] + radius * _RING[::2] @ across, material)

    def cushion(
        self, low: ArrayLike, high: ArrayLike, material: Material, roundness: float = 0.3
    ) -> "Piece":
        """A superellipsoid: a box at roundness 0, an ellipsoid at 1."""
        latitude = np.linspace(-np.pi / 2, np.pi / 2, 9)[:, None, None]
        ball = np.cos(latitude) * _RING + np.sin(latitude) * np.array([0, 0, 1])
        ball = np.sign(ball.round(9)) * np.abs(ball) ** roundness
        return self.sheet(low + (ball + 1) / 2 * np.subtract(high, low), material)

    def move_last(self, rotation: np.ndarray, offset: ArrayLike) -> "Piece":
        vertices, faces, material = self.parts[-1]
        self.parts[-1] = (vertices @ rotation.T + offset, faces, material)
        return self
