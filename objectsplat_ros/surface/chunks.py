"""A tile's mesh and cloud, made when they are asked for."""

import zlib
from collections.abc import Iterable

import numpy as np
from numba import njit

from objectsplat_ros.core.snapshot import CLOUD, Chunk, Mesh
from objectsplat_ros.core.tiles import TILE, Tile
from objectsplat_ros.map.edits import Edits
from objectsplat_ros.map.surfel_store import AnchorStore, select
from objectsplat_ros.surface.meshing import surface_nets
from objectsplat_ros.surface.rendered import Surface

REACH_VOXELS = 1.5  # surface further than this from every anchor is left over from older surfels
MARGIN_CELLS = 3  # the reach, for anchors that have drifted out of their cells


class Chunks:
    def __init__(self, surface: Surface, anchors: AnchorStore, edits: Edits) -> None:
        self.published: dict[Tile, int] = {}  # a checksum of each chunk that readers hold
        self._surface, self._anchors, self._edits = surface, anchors, edits
        self._anchors_changed = anchors.watch(MARGIN_CELLS)

    def outdated(self, everything: bool) -> list[Tile]:
        tiles = self._anchors_changed | self._surface.changed
        if everything:
            tiles.update(self.published, self._anchors.tiles(), self._surface.volume.tiles())
        return sorted(tiles)

    def publish(self, tile: Tile, origin: np.ndarray, always: bool) -> Chunk | None:
        """The tile's chunk, unless readers have it as it is. An emptied one is given once."""
        self._anchors_changed.discard(tile)
        self._surface.changed.discard(tile)
        if not any(
            tile in layer for layer in (self.published, self._surface.volume, self._anchors)
        ):
            return None
        chunk, held = self.build(tile, origin), self.published.pop(tile, None)
        if not len(chunk.cloud) and not len(chunk.mesh.triangles):
            return None if held is None else chunk
        arrays = chunk.cloud, *vars(chunk.mesh).values()
        self.published[tile] = zlib.crc32(b"".join(array.tobytes() for array in arrays))
        return chunk if always or self.published[tile] != held else None

    def take_over(self, earlier: "Chunks") -> None:
        """Succeed a map that was reset: its chunks are announced as emptied."""
        self.published = earlier.published
        self._surface.changed.update(self.published)

    def build(self, tile: Tile, origin: np.ndarray, only_id: int | None = None) -> Chunk:
        """In the map frame, with the user's edits applied."""
        corner, voxel_m = np.array(tile) * TILE, self._anchors.voxel_m
        near = self._anchors.in_box(corner - MARGIN_CELLS, corner + TILE - 1 + MARGIN_CELLS)
        shown = self._wanted(near, only_id)

        volume = self._surface.volume
        vertices, triangles = np.empty((0, 6)), np.empty((0, 3), np.int32)
        nearest = np.empty(0, int)
        if shown.any() and tile in volume:
            vertices, triangles = surface_nets(volume.window(tile), volume.voxel_m)
            vertices[:, :3] = corner * voxel_m + vertices[:, :3] * volume.voxel_m
            nearest = _nearest(near["position"].copy(), vertices, REACH_VOXELS * voxel_m)
            a, b, c = np.append(shown, False)[nearest][triangles.T]
            triangles = triangles[a & b & c]
        used = np.bincount(triangles.ravel(), minlength=len(vertices)) > 0
        vertices, nearest = vertices[used], nearest[used]
        labels = near["label"][nearest]
        mesh = Mesh(
            vertices[:, :3] + origin,
            (np.cumsum(used) - 1)[triangles].astype(np.uint32),
            _bytes(self._edits.colors(labels, vertices[:, 3:])),
            labels,
            near["completed"][nearest],
        )

        own = self._anchors.tile(tile)
        own = select(own, self._wanted(own, only_id))
        cloud = np.empty(len(own), CLOUD)
        cloud["position"] = own["position"] + origin
        cloud["color"] = _bytes(self._edits.colors(own["label"], own["color"]))
        cloud["label"], cloud["completed"] = own["label"], own["completed"]
        return Chunk(mesh, cloud)

    def _wanted(self, anchors: np.ndarray, only_id: int | None) -> np.ndarray:
        labels = anchors["label"]
        return self._edits.shown(labels) if only_id is None else labels == only_id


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


@njit(cache=True, nogil=True)
def _nearest(points: np.ndarray, vertices: np.ndarray, reach_m: float) -> np.ndarray:
    """For each of one chunk's vertices, the nearest point within reach, or -1."""
    nearest = np.full(len(vertices), -1)
    if not len(vertices):
        return nearest
    size = int((TILE + 2) / REACH_VOXELS) + 4
    x0, y0, z0 = [vertices[:, axis].min() - 1.01 * reach_m for axis in range(3)]
    first, following = np.full((size, size, size), -1, np.int32), np.empty(len(points), np.int32)
    for n in range(len(points)):
        x, y, z = (
            (points[n, 0] - x0) / reach_m,
            (points[n, 1] - y0) / reach_m,
            (points[n, 2] - z0) / reach_m,
        )
        if 0 <= x < size and 0 <= y < size and 0 <= z < size:
            following[n] = first[int(x), int(y), int(z)]
            first[int(x), int(y), int(z)] = n
    for v in range(len(vertices)):
        x, y, z, least = vertices[v, 0], vertices[v, 1], vertices[v, 2], reach_m**2
        i, j, k = int((x - x0) / reach_m), int((y - y0) / reach_m), int((z - z0) / reach_m)
        for a, b, c in np.ndindex(3, 3, 3):
            n = first[i + a - 1, j + b - 1, k + c - 1]
            while n >= 0:
                square = (points[n, 0] - x) ** 2 + (points[n, 1] - y) ** 2 + (points[n, 2] - z) ** 2
                if square < least:
                    nearest[v], least = n, square
                n = following[n]
    return nearest


def _bytes(colors: np.ndarray) -> np.ndarray:
    return np.rint(255 * colors.clip(0, 1)).astype(np.uint8)
