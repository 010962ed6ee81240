"""The PLY files we write, checked with an independent reader, and those we read."""

import contextlib

import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from objectsplat_ros.core.snapshot import CLOUD, Chunk, Mesh
from objectsplat_ros.errors import UserError
from objectsplat_ros.map.records import ANCHOR
from objectsplat_ros.results import ply
from objectsplat_ros.results.folder import join_chunks
from objectsplat_ros.results.ply_reader import read_ply


def triangle(corners):
    colors, labels = np.full((3, 3), 7, np.uint8), np.array([0, 1, 2**32 - 1], np.uint32)
    return Mesh(np.array(corners, float), np.uint32([[0, 1, 2]]), colors, labels, labels == 1)


@pytest.mark.parametrize(("offset_m", "kind"), [(0, "f4"), (5_612_345, "f8")])
def test_coordinates_keep_a_tenth_of_a_millimetre(tmp_path, offset_m, kind):
    mesh = triangle(np.eye(3) * 1.2345 + offset_m)
    ply.write_mesh(tmp_path / "mesh.ply", mesh)
    data = PlyData.read(tmp_path / "mesh.ply")
    assert data["vertex"]["x"].dtype == kind
    assert data["vertex"]["y"] == pytest.approx(mesh.vertices[:, 1], abs=1e-4)
    assert data["vertex"]["label"].tolist() == [0, 1, 2**32 - 1]
    assert data["vertex"]["completed"].tolist() == [0, 1, 0]
    assert data["face"]["vertex_indices"][0].tolist() == [0, 1, 2]


def test_splats_have_the_usual_layout_and_activations(tmp_path):
    anchors = np.zeros(1, ANCHOR)
    anchors["rotation"], anchors["scale_m"] = [0.5**0.5, 0.5**0.5, 0, 0], [0.02, 0.03]
    anchors["opacity"], anchors["color"] = 0.75, [1, 0.5, 0]
    ply.write_splats(tmp_path / "splats.ply", anchors)
    (splat,) = PlyData.read(tmp_path / "splats.ply")["vertex"].data
    assert 0.5 + 0.282095 * splat["f_dc_0"] == pytest.approx(1, abs=1e-5)
    assert 1 / (1 + np.exp(-splat["opacity"])) == pytest.approx(0.75)
    scales_m = np.exp([splat[f"scale_{axis}"] for axis in range(3)])
    assert scales_m == pytest.approx([0.02, 0.03, 0], abs=1e-3)
    assert (splat["rot_0"], splat["rot_3"], splat["ny"]) == pytest.approx((0.5**0.5, 0, -1))


def test_empty_files_are_valid(tmp_path):
    nothing = join_chunks([])
    for write, content in (
        (ply.write_mesh, nothing.mesh),
        (ply.write_cloud, nothing.cloud),
        (ply.write_splats, np.zeros(0, ANCHOR)),
    ):
        write(tmp_path / "empty.ply", content)
        assert PlyData.read(tmp_path / "empty.ply")["vertex"].count == 0
        assert [len(part) for part in read_ply(tmp_path / "empty.ply")] == [0, 0]


def test_chunks_are_welded_at_their_shared_edge():
    halves = [[[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[1, 0, 0], [1, 1, 0], [0, 1, 0]]]
    whole = join_chunks(Chunk(triangle(half), np.zeros(2, CLOUD)) for half in halves)
    assert (len(whole.mesh.vertices), len(whole.cloud)) == (4, 4)
    assert whole.mesh.vertices[whole.mesh.triangles].tolist() == halves


def foreign_file(path, **options):
    vertices = np.array([(at, 1, 2, at * 3) for at in range(5)], "f8,f4,f4,i2")
    vertices.dtype.names = ("x", "y", "z", "object_id")
    faces = np.empty(200, [("vertex_index", object), ("flags", "u1")])
    for at in range(200):
        faces[at] = np.int32([0, 1, 2, 4] if at == 150 else [1, 2, 3]), 1
    elements = [PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")]
    PlyData(elements, comments=["made elsewhere"], **options).write(path)
    return vertices


@pytest.mark.parametrize("options", [{"text": True}, {"byte_order": "<"}, {"byte_order": ">"}])
def test_other_programs_files_are_read_with_polygons_as_triangles(tmp_path, options):
    expected = foreign_file(tmp_path / "other.ply", **options)
    vertices, triangles = read_ply(tmp_path / "other.ply")
    assert vertices.tolist() == expected.tolist()
    assert len(triangles) == 201
    assert triangles[150:152].tolist() == [[0, 1, 2], [0, 2, 4]]


@pytest.mark.parametrize("text", [False, True])
def test_damaged_files_are_read_or_refused(tmp_path, text):
    path, rng = tmp_path / "other.ply", np.random.default_rng(0)
    foreign_file(path, text=text)
    data = np.fromfile(path, np.uint8)
    data[:-20].tofile(path)
    with pytest.raises(UserError, match="cut off"):
        read_ply(path)
    for _ in range(200):
        spoilt = data.copy()
        spoilt[rng.integers(400)] = rng.integers(256)
        spoilt.tofile(path)
        with contextlib.suppress(UserError):
            vertices, triangles = read_ply(path)
            assert triangles.max(initial=-1) < len(vertices)
