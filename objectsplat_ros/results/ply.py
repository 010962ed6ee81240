"""Meshes, labelled clouds and Gaussian splats as binary PLY files. plyfile is under the GPL."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from objectsplat_ros.core.snapshot import Mesh

FLOAT32_REACH_M = 1024.0  # within this of the origin, float32 resolves 0.1 mm
TYPE_NAMES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint"}
TYPE_NAMES |= {"f4": "float", "f8": "double"}

_SH_C0 = 0.5 / np.sqrt(np.pi)
_FLATNESS = 0.01  # viewers draw 3D Gaussians, so a surfel gets this share of its width as depth
_FACE = np.dtype([("count", "u1"), ("corners", "<i4", 3)])

Columns = Mapping[str, np.ndarray]


def write_mesh(path: Path, mesh: Mesh) -> None:
    _write(path, _vertices(mesh.vertices, mesh.colors, mesh.labels, mesh.completed), mesh.triangles)


def write_cloud(path: Path, cloud: np.ndarray) -> None:
    """`cloud` holds CLOUD records."""
    _write(path, _vertices(cloud["position"], cloud["color"], cloud["label"], cloud["completed"]))


def write_splats(path: Path, anchors: np.ndarray) -> None:
    """ANCHOR records in the layout of 3D Gaussian Splatting, with colour of degree 0."""
    normals = np.zeros((0, 3))
    if len(anchors):
        normals = Rotation.from_quat(anchors["rotation"][:, [1, 2, 3, 0]]).apply([0, 0, 1])
    opacity = anchors["opacity"].clip(1e-6, 1 - 1e-6)
    scale_m = anchors["scale_m"].clip(1e-7)
    values = np.column_stack(
        [
            normals,
            (anchors["color"] - 0.5) / _SH_C0,
            np.log(opacity / (1 - opacity)),
            np.log(scale_m),
            np.log(scale_m.min(axis=1) * _FLATNESS),
            anchors["rotation"],
        ]
    )
    names = ["nx", "ny", "nz", "f_dc_0", "f_dc_1", "f_dc_2", "opacity"]
    names += [f"scale_{axis}" for axis in range(3)] + [f"rot_{part}" for part in range(4)]
    rest = dict(zip(names, values.astype("<f4").T, strict=True))
    _write(path, {**_coordinates(anchors["position"]), **rest})


def _coordinates(points: np.ndarray) -> Columns:
    near = np.abs(points).max(initial=0) < FLOAT32_REACH_M
    return dict(zip("xyz", points.astype("<f4" if near else "<f8").T, strict=True))


def _vertices(
    points: np.ndarray, colors: np.ndarray, labels: np.ndarray, completed: np.ndarray
) -> Columns:
    return {
        **_coordinates(points),
        **dict(zip(("red", "green", "blue"), colors.astype("u1").T, strict=True)),
        "label": labels.astype("<u4"),
        "completed": completed.astype("u1"),
    }


def _write(path: Path, columns: Columns, triangles: np.ndarray | None = None) -> None:
    vertices = np.empty(len(columns["x"]), [(name, each.dtype) for name, each in columns.items()])
    for name, column in columns.items():
        vertices[name] = column
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    lines += [f"property {TYPE_NAMES[each.dtype.str[1:]]} {name}" for name, each in columns.items()]
    faces = np.zeros(0, _FACE)
    if triangles is not None:
        lines += [f"element face {len(triangles)}", "property list uchar int vertex_indices"]
        faces = np.empty(len(triangles), _FACE)
        faces["count"], faces["corners"] = 3, triangles
    with path.open("wb") as file:
        file.write("\n".join([*lines, "end_header\n"]).encode())
        file.write(vertices.view(np.uint8).data)
        file.write(faces.view(np.uint8).data)
