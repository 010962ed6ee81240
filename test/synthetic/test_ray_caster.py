import numpy as np
import pytest
from support import scenes

from objectsplat_ros.synthetic.caster import RayCaster
from objectsplat_ros.synthetic.materials import Material
from objectsplat_ros.synthetic.shapes import Piece


def every_triangle(corners, origin, direction):
    """The distance to each triangle, from a linear solve."""
    edges = np.moveaxis(corners[:, 1:] - corners[:, :1], 1, 2)
    system = np.concatenate([edges, np.tile(-direction[:, None], (len(corners), 1, 1))], axis=2)
    u, v, t = np.linalg.solve(system, (origin - corners[:, 0])[..., None])[..., 0].T
    return np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0), t, np.inf)


@pytest.mark.parametrize("count", [1, 4, 500])
@pytest.mark.parametrize("offset", [0, 5e6])
def test_finds_the_nearest_of_all_triangles(count, offset):
    rng = np.random.default_rng(count)
    corners = offset + rng.uniform(-1, 1, (count, 1, 3)) + rng.normal(0, 0.2, (count, 3, 3))
    origins = offset + rng.uniform(-2, 2, (200, 3))
    directions = corners[rng.integers(count, size=200)].mean(axis=1) - origins
    directions[::2] = rng.normal(size=(100, 3))
    directions[::10] = (0, 0, -1)
    caster = RayCaster(corners.reshape(-1, 3), np.arange(3 * count).reshape(-1, 3))

    hits = caster.cast(origins, directions)

    distances = np.array(
        [every_triangle(corners, *ray) for ray in zip(origins, directions, strict=True)]
    )
    hit = np.isfinite(distances.min(axis=1))
    assert hit.any() and not hit.all()
    assert np.array_equal(hits.face, np.where(hit, distances.argmin(axis=1), -1))
    assert np.allclose(hits.distance, np.where(hit, distances.min(axis=1), 0), atol=1e-4)
    points = origins + hits.distance[:, None] * directions
    from_first_corner = (corners - offset)[hits.face[hit]]
    blended = np.einsum("nk,nkc->nc", hits.weights[hit], from_first_corner)
    assert np.abs(blended - (points[hit] - offset)).max() < 1e-3


def test_a_view_has_the_depth_of_the_analytic_scene():
    scene, piece = scenes.Scene(), Piece("boxes")
    for box in (scene.room, *scene.boxes):
        piece.box(box.low, box.high, Material(1, 1, 1))
    corners = np.vstack([vertices[faces] for vertices, faces, _ in piece.parts]).reshape(-1, 3)
    pose = scenes.look_at((-1, 0.1, 1.2), (1, 0, 0.6))

    hits = RayCaster(corners, np.arange(len(corners)).reshape(-1, 3)).view(scenes.CAMERA, pose)

    assert np.allclose(hits.distance, scenes.render(scene, scenes.CAMERA, pose)[1], atol=1e-4)


def test_an_empty_mesh_is_never_hit():
    hits = RayCaster(np.zeros((0, 3)), np.zeros((0, 3), int)).cast(np.zeros(3), np.eye(3))
    assert hits.face.tolist() == [-1] * 3 and not hits.distance.any()


def test_many_copies_of_one_triangle_are_split():
    hits = RayCaster(np.eye(3), np.tile([0, 1, 2], (1000, 1))).cast(np.zeros(3), np.ones((1, 3)))
    assert hits.distance[0] == pytest.approx(1 / 3)
