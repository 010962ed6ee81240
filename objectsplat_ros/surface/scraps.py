"""Which pieces of a tile's mesh are scraps: small, and neither an object nor a measured obstacle.

Only the mesh loses them. Their surfels stay in the cloud, the grid and the distances.
"""

import numpy as np

from objectsplat_ros.core.groups import components
from objectsplat_ros.core.tiles import AROUND, TILE, cell_keys

SMALL_FACES = 32.0  # an area, in voxel faces
NEAR_VOXELS = 2


def without_scraps(
    triangles: np.ndarray,
    vertices: np.ndarray,
    tiles: np.ndarray,
    labels: np.ndarray,
    completed: np.ndarray,
) -> np.ndarray:
    """For each vertex: voxels from its tile's corner, that tile's number, and its marks.

    A tile is judged alone, so a piece that reaches its border counts as large.
    """
    piece = components(np.vstack([triangles[:, :2], triangles[:, 1:]]), len(vertices))
    first, second, third = (vertices[corner] for corner in triangles.T)
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1) / 2
    area = np.bincount(piece[triangles[:, 0]], areas, len(vertices))
    at_border = ((vertices < 0.25) | (vertices > TILE - 0.5)).any(axis=1)
    is_large = (area >= SMALL_FACES) | (np.bincount(piece, at_border, len(vertices)) > 0)
    large, small = np.flatnonzero(is_large[piece]), np.flatnonzero(~is_large[piece])

    cells = (vertices // NEAR_VOXELS).astype(np.int64)
    cells[:, 0] += TILE * tiles
    beside = np.isin(cell_keys(cells[small, None] + AROUND), cell_keys(cells[large]))
    ids = tiles.astype(np.int64) << 32 | labels
    own_object = (labels[small] > 0) & ~np.isin(ids[small], ids[large])

    def any_vertex(marks: np.ndarray) -> np.ndarray:
        return np.bincount(piece[small], marks, len(vertices)) > 0

    obstacle = any_vertex(completed[small] == 0) & ~any_vertex(beside.sum(axis=1))
    return triangles[(is_large | obstacle | any_vertex(own_object))[piece[triangles[:, 0]]]]
