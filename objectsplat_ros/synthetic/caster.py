"""First hits of rays on any triangle mesh."""

from typing import NamedTuple

import numpy as np
from numba import njit, prange

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.synthetic import bvh
from objectsplat_ros.synthetic.vectors import F, load


class Hits(NamedTuple):
    distance: np.ndarray  # [...] float32 in lengths of the direction; 0 = nothing
    face: np.ndarray  # [...] index into the mesh's faces; -1 = nothing
    weights: np.ndarray  # [..., 3] of the face's corners


class RayCaster:
    """Both sides of a face count. Meshes far from the origin keep their precision."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self._centre = np.asarray(vertices[0] if len(vertices) else (0, 0, 0), np.float64)
        self._tree, order = bvh.build((vertices - self._centre)[faces])
        self._face_of = np.append(order, -1)

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> Hits:
        """Origins and directions [..., 3] broadcast against each other."""
        hits = cast(self._tree, origins - self._centre, directions)
        return hits._replace(face=self._face_of[hits.face])

    def view(self, camera: Pinhole, world_from_camera: np.ndarray) -> Hits:
        """[H, W] hits whose distance is depth along z."""
        return self.cast(world_from_camera[:3, 3], camera.rays() @ world_from_camera[:3, :3].T)


def cast(tree: bvh.Bvh, origins: np.ndarray, directions: np.ndarray) -> Hits:
    """Hits whose faces are in the tree's order."""
    rays = np.concatenate(np.broadcast_arrays(origins, directions), axis=-1)
    found, values = _cast(tree, np.ascontiguousarray(rays.reshape(-1, 6), np.float32))
    values = values.reshape(*rays.shape[:-1], 4)
    return Hits(values[..., 0], found.reshape(rays.shape[:-1]), values[..., 1:])


@njit(cache=True, nogil=True, parallel=True, fastmath=True, error_model="numpy")
def _cast(tree: bvh.Bvh, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found, values = np.empty(len(rays), np.int64), np.empty((len(rays), 4), np.float32)
    for i in prange(len(rays)):
        hit, t, u, v = bvh.trace(tree, load(rays, i, 0), load(rays, i, 3), F(1e9), False)
        found[i], values[i, 0] = hit, t if hit >= 0 else F(0)
        values[i, 1], values[i, 2], values[i, 3] = 1 - u - v, u, v
    return found, values
