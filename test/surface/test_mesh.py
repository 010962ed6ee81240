"""The mesh of surfels with a known shape."""

from collections import Counter

import numpy as np
import pytest
from support import parts
from support.parts import VOXEL_M

from objectsplat_ros.core.transfer import CPU
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.results.folder import join_chunks
from objectsplat_ros.settings.mapping import MapSettings
from objectsplat_ros.surface import chunks

both_details = pytest.mark.parametrize("detail", [1, 2])


def meshed(positions, normals, detail):
    """Positions are in voxels."""
    layers = Layers(MapSettings(voxel_m=VOXEL_M), CPU)
    parts.put(layers.anchors, parts.seeds(positions * VOXEL_M, normals))
    return [
        c for _, c in chunks.build_chunks(layers.edits, layers.anchors.tiles(), np.zeros(3), detail)
    ]


def corners_of(some_chunks):
    return np.concatenate([c.mesh.vertices[c.mesh.triangles] for c in some_chunks]) / VOXEL_M


@both_details
@pytest.mark.parametrize("seed", range(3))
def test_a_ball_across_eight_tiles_is_closed_and_faces_outwards(seed, detail, monkeypatch):
    monkeypatch.setattr(chunks, "TILES_AT_ONCE", 3)
    rng, radius = np.random.default_rng(seed), 9.5
    centre = np.array([32, 0, -64]) + rng.uniform(-2, 2, 3) * (seed > 0)
    rays = np.mgrid[-14:14, -14:14, -14:14].reshape(3, -1).T + 0.5 + np.round(centre) - centre
    rays = rays[np.abs(np.linalg.norm(rays, axis=1) - radius) < 0.5]
    normals = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    found = meshed(centre + radius * normals, normals, detail)
    assert len(found) == 8

    a, b, c = (corners_of(found) - centre).transpose(1, 0, 2)
    assert np.abs(np.linalg.norm(a, axis=1) - radius).max() < 0.1
    assert (np.sum(np.cross(b - a, c - a) * a, axis=1) > 1e-4).all()
    starts, ends = (map(tuple, np.concatenate(part)) for part in ([a, b, c], [b, c, a]))
    edges = Counter(zip(starts, ends, strict=True))
    assert all(count == edges[end, start] == 1 for (start, end), count in edges.items())
    welded = join_chunks(found).mesh
    assert len(welded.vertices) - len(welded.triangles) / 2 == 2  # Euler's formula


@both_details
def test_noise_gives_no_degenerate_face(detail):
    rng, cells = np.random.default_rng(0), np.mgrid[24:40, :16, :16].reshape(3, -1).T
    normals = np.vstack([np.eye(3), -np.eye(3)])[rng.integers(6, size=len(cells))]
    a, b, c = corners_of(meshed(cells + 0.5, normals, detail)).transpose(1, 0, 2)
    assert len(a) > 1000 and np.linalg.norm(np.cross(b - a, c - a), axis=1).min() > 1e-5
