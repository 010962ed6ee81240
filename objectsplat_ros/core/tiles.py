"""Tiles: the cubes of TILE voxels in which every layer of the map is stored, paged and rebuilt."""

import itertools
from collections.abc import Iterator

import numpy as np

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.splat.records import cell_keys

TILE = 32

Tile = tuple[int, int, int]


def as_tiles(indices: np.ndarray) -> list[Tile]:
    return [(i, j, k) for i, j, k in indices.tolist()]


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
    points: np.ndarray, camera: Pinhole, world_from_camera: np.ndarray, far_m: float, pad_m: float
) -> np.ndarray:
    """Which world points [N, 3] lie in view, or within `pad_m` of each of its bounding planes."""
    sides = np.array(
        [
            [camera.fx, 0, camera.cx + 0.5],
            [-camera.fx, 0, camera.width - 0.5 - camera.cx],
            [0, camera.fy, camera.cy + 0.5],
            [0, -camera.fy, camera.height - 0.5 - camera.cy],
            [0, 0, 1],
        ]
    )
    inward = sides / np.linalg.norm(sides, axis=1, keepdims=True) @ world_from_camera[:3, :3].T
    distances = inward @ (points - world_from_camera[:3, 3]).T
    return (distances.min(axis=0) > -pad_m) & (distances[4] < far_m + pad_m)


def tiles_in_view(
    camera: Pinhole, world_from_camera: np.ndarray, far_m: float, tile_m: float
) -> list[Tile]:
    """Every tile that the view may touch, up to a depth of `far_m`."""
    x = (np.array([-0.5, camera.width - 0.5]) - camera.cx) / camera.fx
    y = (np.array([-0.5, camera.height - 0.5]) - camera.cy) / camera.fy
    corners = np.array([(0, 0, 0), *itertools.product(x, y, [1])]) * far_m
    corners = corners @ world_from_camera[:3, :3].T + world_from_camera[:3, 3]
    low, high = np.floor(np.array([corners.min(axis=0), corners.max(axis=0)]) / tile_m).astype(int)
    indices = np.indices(high - low + 1).reshape(3, -1).T + low
    seen = in_frustum((indices + 0.5) * tile_m, camera, world_from_camera, far_m, 0.87 * tile_m)
    return as_tiles(indices[seen])
