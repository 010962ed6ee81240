"""Mesh chunks as a MarkerArray, serialised straight from NumPy.

As Python objects, a coloured triangle is six messages, and a room takes seconds to publish.
Marker's layout is the same from Humble to Kilted.
"""

import struct
from collections.abc import Mapping

import numpy as np
from std_msgs.msg import Header
from visualization_msgs.msg import Marker

from objectsplat_ros.core.snapshot import ChunkKey, Mesh
from objectsplat_ros.ros.convert.mesh import localised

_LITTLE_ENDIAN_CDR = b"\x00\x01\x00\x00"
_NO_CORNERS = np.empty((0, 3))


class _Cdr:
    """Each primitive is aligned to its size, counted from after the four-byte preamble."""

    def __init__(self) -> None:
        self.parts: list[bytes | memoryview] = [_LITTLE_ENDIAN_CDR]
        self._size = 0

    def _append(self, data: bytes | memoryview, alignment: int) -> None:
        padding = -self._size % alignment
        self.parts += [bytes(padding), data]
        self._size += padding + len(data)

    def numbers(self, code: str, *values: float) -> None:
        self._append(struct.pack(f"<{len(values)}{code}", *values), struct.calcsize(code))

    def string(self, text: str) -> None:
        data = text.encode() + b"\0"
        self.numbers("I", len(data))
        self._append(data, 1)

    def sequence(self, rows: np.ndarray, dtype: str) -> None:
        self.numbers("I", len(rows))
        if len(rows):
            flat = np.ascontiguousarray(rows, dtype).reshape(-1)
            self._append(flat.view(np.uint8).data, flat.itemsize)


class MeshMarkers:
    """Gives each chunk a marker id that it keeps."""

    def __init__(self) -> None:
        self._ids: dict[ChunkKey, int] = {}

    def serialise(self, header: Header, meshes: Mapping[ChunkKey, Mesh], whole: bool) -> bytes:
        cdr = _Cdr()
        cdr.numbers("I", len(meshes) + whole)
        if whole:
            _marker(cdr, header, "", 0, Marker.DELETEALL)
        for key, mesh in meshes.items():
            number = self._ids.setdefault(key, len(self._ids) + 1)
            origin, vertices, triangles = localised(mesh)
            corners = triangles.reshape(-1)
            action = Marker.ADD if len(corners) else Marker.DELETE
            shape = tuple(origin), vertices[corners], mesh.colors[corners]
            _marker(cdr, header, "mesh", number, action, *shape)
        return b"".join(cdr.parts)


def _marker(
    cdr: _Cdr,
    header: Header,
    namespace: str,
    number: int,
    action: int,
    origin: tuple[float, ...] = (0, 0, 0),
    corners: np.ndarray = _NO_CORNERS,
    colors: np.ndarray = _NO_CORNERS,
) -> None:
    rgba = np.ones((len(colors), 4), np.float32)
    rgba[:, :3] = colors / np.float32(255)
    cdr.numbers("i", header.stamp.sec, header.stamp.nanosec)
    cdr.string(header.frame_id)
    cdr.string(namespace)
    cdr.numbers("i", number, Marker.TRIANGLE_LIST, action)
    cdr.numbers("d", *origin, 0, 0, 0, 1)  # pose
    cdr.numbers("d", 1, 1, 1)  # scale
    cdr.numbers("f", 1, 1, 1, 1)  # color
    cdr.numbers("i", 0, 0)  # lifetime
    cdr.numbers("B", 1)  # frame_locked
    cdr.sequence(corners, "<f8")
    cdr.sequence(rgba, "<f4")
    cdr.string("")  # texture_resource
    cdr.numbers("i", 0, 0)  # texture: stamp, frame_id, format and data
    cdr.string("")
    cdr.string("")
    cdr.numbers("I", 0)
    cdr.numbers("I", 0)  # uv_coordinates
    cdr.string("")  # text
    cdr.string("")  # mesh_resource
    cdr.string("")  # mesh_file: filename and data
    cdr.numbers("I", 0)
    cdr.numbers("B", 0)  # mesh_use_embedded_materials
