"""A tile's mesh and cloud, made when they are asked for."""

import zlib
from collections.abc import Iterable

import numpy as np
from scipy.spatial import cKDTree

from objectsplat_ros.atlas.anchor_store import AnchorStore, select
from objectsplat_ros.atlas.edits import Edits
from objectsplat_ros.atlas.tiles import TILE, Tile
from objectsplat_ros.snapshot import CLOUD, Chunk, Mesh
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
        shown = self._edits.shown(near["label"]) if only_id is None else near["label"] == only_id

        volume = self._surface.volume
        vertices, triangles = np.empty((0, 6)), np.empty((0, 3), np.int32)
        nearest = np.empty(0, int)
        if shown.any() and tile in volume:
            vertices, triangles = surface_nets(volume.window(tile), volume.voxel_m)
            vertices[:, :3] = corner * voxel_m + vertices[:, :3] * volume.voxel_m
            tree = cKDTree(near["position"], balanced_tree=False, compact_nodes=False)
            nearest = tree.query(vertices[:, :3], distance_upper_bound=REACH_VOXELS * voxel_m)[1]
            triangles = triangles[np.append(shown, False)[nearest][triangles].all(axis=1)]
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

        own = select(near, shown & (near["cell"] // TILE == tile).all(axis=1))
        cloud = np.empty(len(own), CLOUD)
        cloud["position"] = own["position"] + origin
        cloud["color"] = _bytes(self._edits.colors(own["label"], own["color"]))
        cloud["label"], cloud["completed"] = own["label"], own["completed"]
        return Chunk(mesh, cloud)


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
