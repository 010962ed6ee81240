"""Cells, and tiles: the cubes of TILE cells in which every layer is stored, paged and rebuilt.

A voxel's cell is floor(position / voxel_m).
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.transfer import upload

TILE = 32

FINEST_M = 0.04
KEY_BITS = 21
MAX_CELL = 2 ** (KEY_BITS - 1) - 1

Tile = tuple[int, int, int]
Values = TypeVar("Values", np.ndarray, torch.Tensor)

AROUND = np.array(list(itertools.product((-1, 0, 1), repeat=3)))


def cell_keys(cells: Values) -> Values:
    """An int64 for each cell [..., 3] within MAX_CELL of the origin. They sort by x, y, then z."""
    wide: Any = cells.long() if isinstance(cells, torch.Tensor) else cells.astype(np.int64)
    wide = wide + MAX_CELL
    return wide[..., 0] << 2 * KEY_BITS | wide[..., 1] << KEY_BITS | wide[..., 2]


def in_cells(length: float, voxel_m: float) -> float:
    """A length in cells of up to FINEST_M, in this map's cells."""
    return length * min(FINEST_M / voxel_m, 1)


def tile_array(tiles: Iterable[Tile]) -> np.ndarray:
    return np.array(list(tiles), np.int64).reshape(-1, 3)


def as_tiles(indices: np.ndarray) -> list[Tile]:
    return [(i, j, k) for i, j, k in indices.tolist()]


def tiles_around(tiles: Iterable[Tile]) -> list[Tile]:
    """These and their neighbours, in order."""
    return sorted(set(as_tiles((tile_array(tiles)[:, None] + AROUND).reshape(-1, 3))))


def tiles_between(low: np.ndarray, high: np.ndarray) -> list[Tile]:
    """The tiles with indices from `low` to `high`, both included."""
    x, y, z = (range(int(a), int(b) + 1) for a, b in zip(low, high, strict=True))
    return list(itertools.product(x, y, z))


def group_by_tile(indices: np.ndarray) -> Iterator[tuple[Tile, np.ndarray]]:
    """Each distinct tile among `indices` [N, 3], with the rows that name it."""
    if len(indices):
        keys = cell_keys(indices)
        order = np.argsort(keys, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            i, j, k = indices[rows[0]].tolist()
            yield (i, j, k), rows


def in_frustum(
    points: Values,
    camera: Pinhole,
    world_from_camera: np.ndarray,
    far_m: float,
    pad_m: float | Values,
) -> Values:
    """Which world points [N, 3] lie in view, or within `pad_m` of each of its bounding planes."""
    sides = np.array(
        [
            [camera.fx, 0, camera.cx + 0.5],
            [-camera.fx, 0, camera.width - 0.5 - camera.cx],
            [0, camera.fy, camera.cy + 0.5],
            [0, -camera.fy, camera.height - 0.5 - camera.cy],
            [0, 0, 1],
            [0, 0, -1],
        ]
    )
    inward = sides / np.linalg.norm(sides, axis=1, keepdims=True) @ world_from_camera[:3, :3].T
    planes: Any = np.column_stack([inward, -inward @ world_from_camera[:3, 3]])
    planes[5, 3] += far_m
    if isinstance(points, torch.Tensor):
        planes = upload(planes, points.device, np.float32)
    return (planes[:, :3] @ points.T + planes[:, 3:] > -pad_m).all(0)


def box_of_view(
    camera: Pinhole, world_from_camera: np.ndarray, far_m: float, side_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """The first and last indices of the cubes around a view, up to a depth of `far_m`."""
    x = ((edge - camera.cx) / camera.fx for edge in (-0.5, camera.width - 0.5))
    y = ((edge - camera.cy) / camera.fy for edge in (-0.5, camera.height - 0.5))
    corners = np.array([(0, 0, 0), *itertools.product(x, y, [1])]) * far_m
    corners = corners @ world_from_camera[:3, :3].T + world_from_camera[:3, 3]
    low, high = np.floor(np.array([corners.min(axis=0), corners.max(axis=0)]) / side_m).astype(int)
    return low, high


def tiles_in_view(
    camera: Pinhole, world_from_camera: np.ndarray, far_m: float, tile_m: float
) -> list[Tile]:
    """Every tile that the view may touch, up to a depth of `far_m`, in order."""
    low, high = box_of_view(camera, world_from_camera, far_m, tile_m)
    indices = np.indices(high - low + 1).reshape(3, -1).T + low
    seen = in_frustum((indices + 0.5) * tile_m, camera, world_from_camera, far_m, 0.87 * tile_m)
    return as_tiles(indices[seen])
