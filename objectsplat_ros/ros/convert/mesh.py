"""Mesh chunks as our own message of flat arrays."""

import numpy as np

from objectsplat_ros.core.snapshot import ChunkKey, Mesh
from objectsplat_ros.msg import MeshChunk
from objectsplat_ros.ros.convert.common import fill


def localised(mesh: Mesh) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A nearby origin, float32 vertices relative to it, and the triangles that have an area."""
    origin = np.floor(mesh.vertices[0]) if len(mesh.vertices) else np.zeros(3)
    vertices = (mesh.vertices - origin).astype(np.float32)
    a, b, c = (vertices[corner] for corner in mesh.triangles.T)
    return origin, vertices, mesh.triangles[np.cross(b - a, c - a).any(axis=1)]


def chunk_message(key: ChunkKey, mesh: Mesh) -> MeshChunk:
    origin, vertices, triangles = localised(mesh)
    chunk = MeshChunk(key=np.array(key, np.int32), origin=origin)
    fill(chunk.vertices, vertices)
    fill(chunk.triangles, triangles)
    fill(chunk.colors, mesh.colors)
    fill(chunk.labels, mesh.labels)
    fill(chunk.completed, mesh.completed)
    return chunk


def read_chunk(chunk: MeshChunk) -> tuple[ChunkKey, Mesh]:
    i, j, k = chunk.key.tolist()
    return (i, j, k), Mesh(
        vertices=np.reshape(chunk.vertices, (-1, 3)) + chunk.origin,
        triangles=np.reshape(chunk.triangles, (-1, 3)),
        colors=np.reshape(chunk.colors, (-1, 3)),
        labels=np.asarray(chunk.labels),
        completed=np.asarray(chunk.completed, bool),
    )
