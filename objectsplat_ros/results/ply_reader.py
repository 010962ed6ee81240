"""Reads the vertices and faces of a PLY file from any program, binary or text."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from objectsplat_ros.errors import UserError
from objectsplat_ros.results.ply import TYPE_NAMES

MAX_BYTES = 4 << 30
_MAX_HEADER_BYTES = 1 << 20
_TYPES = {name: code for code, name in TYPE_NAMES.items()}
_TYPES |= {np.dtype(code).name: code for code in TYPE_NAMES}
_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "text"}


@dataclass
class _Element:
    name: str
    count: int
    # Name, type, and for a list the type of its length.
    properties: list[tuple[str, str, str | None]] = field(default_factory=list)


def read_ply(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Vertex records, with the file's properties as fields, and triangles [T, 3] int64."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than {MAX_BYTES >> 30} GB. Decimate it first.")
        with path.open("rb") as file:
            order, elements, start = _header(file.read(_MAX_HEADER_BYTES))
            file.seek(start)
            return _body(file.read(), order, elements)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, IndexError, OverflowError):
        raise UserError(
            f"{path} is not a PLY file with x, y and z, or is cut off. Export it again."
        ) from None


def _header(data: bytes) -> tuple[str, list[_Element], int]:
    start = data.index(b"\n", data.index(b"end_header")) + 1
    order, elements = "", []
    for line in data[:start].decode("latin-1").split("\n"):
        match line.split():
            case ["format", name, _]:
                order = _ORDERS[name]
            case ["element", name, count]:
                elements.append(_Element(name, int(count)))
            case ["property", "list", length, kind, name]:
                elements[-1].properties.append((name, _TYPES[kind], _TYPES[length]))
            case ["property", kind, name]:
                elements[-1].properties.append((name, _TYPES[kind], None))
    if not order:
        raise ValueError("no format")
    return order, elements, start


def _body(data: bytes, order: str, elements: list[_Element]) -> tuple[np.ndarray, np.ndarray]:
    if order == "text":  # from here on, a binary file in which every number is a double
        data = np.array(data.split(), "<f8").tobytes()
    runs, at = {}, 0
    for element in elements:
        runs[element.name], at = _runs(data, at, order, element)
    declared = {each.name: each for each in elements}["vertex"].properties
    scalars = [(name, kind) for name, kind, length in declared if length is None]
    names = [name for name, _ in scalars]
    vertices = np.concatenate(
        [np.zeros(0, scalars), *(run[names].astype(scalars) for run in runs["vertex"])]
    )
    triangles = [np.zeros((0, 3), np.int64)]
    for run in runs.get("face", ()):
        corners = run[min({"vertex_index", "vertex_indices"}.intersection(run.dtype.names or ()))]
        fan = [corners[:, [0, k, k + 1]] for k in range(1, corners.shape[1] - 1)]
        triangles += [part.astype(np.int64) for part in fan]
    joined = np.concatenate(triangles)
    if not {*"xyz"} <= {*names} or ((joined < 0) | (joined >= len(vertices))).any():
        raise ValueError("faces refer to vertices that do not exist")
    return vertices, joined


def _runs(data: bytes, at: int, order: str, element: _Element) -> tuple[list[np.ndarray], int]:
    """The element's rows, in runs whose lists have equal lengths, and where they end."""

    def stored(kind: str) -> str:
        return "<f8" if order == "text" else order + kind

    runs, left, window = [], element.count if element.properties else 0, 64
    while left > 0:
        layout: list[tuple] = []
        for name, kind, length in element.properties:
            if length is None:
                layout.append((name, stored(kind)))
                continue
            size = np.frombuffer(data, stored(length), 1, at + np.dtype(layout).itemsize)[0]
            layout += [(f"{name} length", stored(length)), (name, stored(kind), (int(size),))]
        dtype = np.dtype(layout)
        rows = np.frombuffer(data, dtype, min(left, window, (len(data) - at) // dtype.itemsize), at)
        same = np.ones(len(rows), bool)
        for name in (each[0] for each in layout if " " in each[0]):
            same &= rows[name] == rows[name][0]
        rows = rows if same.all() else rows[: same.argmin()]
        if not len(rows):
            raise ValueError("cut off")
        runs.append(rows)
        at, left, window = at + rows.nbytes, left - len(rows), max(64, 8 * len(rows))
    return runs, at
