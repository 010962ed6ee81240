"""Tiles' meshes and clouds, made when they are asked for."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from objectsplat_ros.core.snapshot import CLOUD, Chunk, Mesh
from objectsplat_ros.core.tiles import TILE, Tile, tiles_around
from objectsplat_ros.core.transfer import download
from objectsplat_ros.map.cell_index import CellIndex, TileIndex
from objectsplat_ros.map.edits import Edits
from objectsplat_ros.surface.meshing import surface_nets
from objectsplat_ros.surface.scraps import without_scraps

TILES_AT_ONCE = 16


def build_chunks(
    edits: Edits, tiles: list[Tile], origin: np.ndarray, detail: int
) -> Iterator[tuple[Tile, Chunk]]:
    """Of those of the tiles that hold anything: in the map frame, with the user's edits applied."""
    store = edits.store
    tiles = [tile for tile in tiles if any(near in store for near in tiles_around([tile]))]
    for first in range(0, len(tiles), TILES_AT_ONCE):
        batch = tiles[first : first + TILES_AT_ONCE]
        for tile, mesh in zip(batch, _meshes(edits, batch, origin, detail), strict=True):
            own = edits.records([tile])
            cloud = np.empty(len(own), CLOUD)
            cloud["position"], cloud["color"] = own["position"] + origin, _bytes(own["color"])
            cloud["label"], cloud["completed"] = own["label"], own["completed"]
            if len(cloud) or len(mesh.triangles):
                yield tile, Chunk(mesh, cloud)


def _meshes(edits: Edits, tiles: list[Tile], origin: np.ndarray, detail: int) -> Iterator[Mesh]:
    """Removed objects shape the surface as before, so that their neighbours' stays as it was."""
    store = edits.store
    held = [tile for tile in tiles_around(tiles) if tile in store]
    anchors = store.gather(held)
    found = surface_nets(CellIndex(anchors, held, TileIndex(tiles, store.device)), detail)
    nearest = found.anchors.clamp(min=0)
    marks = torch.stack([anchors.label[nearest], anchors.completed[nearest], found.tiles.int()])
    vertices, triangles = download(found.vertices), download(found.triangles)
    labels, completed, places = download(marks)
    labels = labels.astype(np.uint32)
    triangles = without_scraps(triangles, vertices[:, :3], places, labels, completed)
    if edits.removed:
        triangles = triangles[edits.shown(labels)[triangles].all(axis=1)]

    used, triangles = _renumbered(triangles, len(vertices))
    vertices, labels, completed, places = (v[used] for v in (vertices, labels, completed, places))
    colors = _bytes(edits.colors(labels, vertices[:, 3:]))
    starts = places.searchsorted(np.arange(len(tiles) + 1))
    faces = np.split(triangles, places[triangles[:, 0]].searchsorted(np.arange(1, len(tiles))))
    for tile, start, end, own in zip(tiles, starts, starts[1:], faces, strict=False):
        yield Mesh(
            (vertices[start:end, :3] + np.multiply(tile, float(TILE))) * store.voxel_m + origin,
            (own - start).astype(np.uint32),
            colors[start:end].copy(),
            labels[start:end].copy(),
            completed[start:end] > 0,
        )


def _renumbered(triangles: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Which of so many vertices the triangles use, and the triangles among those alone."""
    used = np.zeros(count, bool)
    used[triangles] = True
    return used, (np.cumsum(used, dtype=np.int32) - 1)[triangles]


def part_of(chunk: Chunk, object_id: int) -> Chunk:
    mesh, cloud = chunk.mesh, chunk.cloud[chunk.cloud["label"] == object_id]
    own = mesh.labels == object_id
    triangles = mesh.triangles[np.flatnonzero(own[mesh.triangles[:, 0]] if own.any() else [])]
    used, triangles = _renumbered(triangles[own[triangles].all(axis=1)], len(own))
    kept = np.flatnonzero(used)
    marks = mesh.colors[kept], mesh.labels[kept], mesh.completed[kept]
    return Chunk(Mesh(mesh.vertices[kept], triangles.astype(np.uint32), *marks), cloud)


def concatenate(chunks: Iterable[Chunk]) -> Chunk:
    """One chunk from one or more."""
    chunks = list(chunks)
    meshes = [vars(chunk.mesh).copy() for chunk in chunks]
    offset = 0
    for mesh in meshes:
        mesh["triangles"] = mesh["triangles"] + np.uint32(offset)
        offset += len(mesh["vertices"])
    joined = {name: np.concatenate([mesh[name] for mesh in meshes]) for name in meshes[0]}
    return Chunk(Mesh(**joined), np.concatenate([chunk.cloud for chunk in chunks]))


def _bytes(colors: np.ndarray) -> np.ndarray:
    return np.rint(255 * colors.clip(0, 1)).astype(np.uint8)
