"""Sweet Home 3D's public-domain furniture, packed small enough to carry to a training machine."""

import functools
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from objectsplat_ros.errors import UserError

CATALOGUE = Path("/usr/share/sweethome3d/furniture/BlendSwap-CC-0.sh3f")
MOST_FACES = 5000
_STEPS = 65535
_OUTDOORS = ("Characters", "Exterior", "Vehicles")


@dataclass(frozen=True)
class Model:
    """Stands on z = 0, centred in x and y, and faces -y."""

    name: str
    size_m: np.ndarray
    vertices: np.ndarray
    faces: np.ndarray
    parts: np.ndarray  # which faces share a material


def convert(out: Path, catalogue: Path = CATALOGUE) -> None:
    """Write the catalogue's indoor-sized models, decimated, to one npz file."""
    if not zipfile.is_zipfile(catalogue):
        raise UserError(f"{catalogue} is not a furniture catalogue; install sweethome3d-furniture")
    names: list[str] = []
    sizes, arrays = [], {}
    with zipfile.ZipFile(catalogue) as archive:
        entries: dict[str, dict[str, str]] = {}
        text = archive.read("PluginFurnitureCatalog.properties").decode("latin-1")
        for key, number, value in re.findall(r"^(\w+)#(\d+)=(.*?)\r?$", text, re.MULTILINE):
            entries.setdefault(number, {})[key] = value
        for entry in entries.values():
            size = np.array([float(entry[side]) for side in ("width", "depth", "height")]) / 100
            fits = 0.1 < size.max() < 2.9 and size[2] < 2.25
            if not fits or "modelRotation" in entry or entry["category"] in _OUTDOORS:
                continue
            vertices, faces, parts = _parse(archive.read(entry["model"][1:]).decode("latin-1"))
            vertices = vertices[:, [0, 2, 1]] * (1, -1, 1)
            unit = (vertices - vertices.min(0)) / np.maximum(np.ptp(vertices, axis=0), 1e-9)
            vertices, faces, parts = _decimate(unit * size, faces, parts)
            arrays[f"vertices{len(names)}"] = np.rint(vertices / size * _STEPS).astype(np.uint16)
            arrays[f"faces{len(names)}"] = np.column_stack([faces, parts]).astype(np.uint16)
            names.append(entry["name"].lower())
            sizes.append(size)
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("wb") as file:
        np.savez_compressed(file, names=names, sizes=sizes, **arrays)  # type: ignore[arg-type]


@functools.cache
def load(path: Path) -> tuple[Model, ...]:
    models = []
    with np.load(path) as file:
        for index, (name, size) in enumerate(zip(file["names"], file["sizes"], strict=True)):
            vertices = (file[f"vertices{index}"] / _STEPS - (0.5, 0.5, 0)) * size
            faces = file[f"faces{index}"].astype(np.int32)
            models.append(Model(str(name), size, vertices, faces[:, :3], faces[:, 3]))
    return tuple(models)


def _parse(obj: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    vertices, faces, part = [], [], 0
    parts: dict[str, int] = {}
    for line in obj.splitlines():
        if line.startswith("v "):
            vertices.append(line.split()[1:4])
        elif line.startswith("usemtl"):
            part = parts.setdefault(line, len(parts))
        elif line.startswith("f "):
            ring = [int(corner.partition("/")[0]) for corner in line.split()[1:]]
            ring = [index - 1 if index > 0 else len(vertices) + index for index in ring]
            faces += [(ring[0], ring[k], ring[k + 1], part) for k in range(1, len(ring) - 1)]
    table = np.array(faces)
    return np.array(vertices, float), table[:, :3], table[:, 3]


def _decimate(
    vertices: np.ndarray, faces: np.ndarray, parts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertex clustering on ever coarser grids, until few enough faces are left."""
    cell_m = 0.002
    while True:
        keys = (vertices / cell_m).astype(np.int64) @ (1, 1 << 16, 1 << 32)
        _, cluster, counts = np.unique(keys, return_inverse=True, return_counts=True)
        merged = cluster[faces]
        ordered = np.sort(merged, axis=1)
        _, kept = np.unique(ordered @ (1, 1 << 21, 1 << 42), return_index=True)
        kept = kept[(np.diff(ordered[kept], axis=1) > 0).all(axis=1)]
        if len(kept) <= MOST_FACES:
            break
        cell_m *= 1.35
    centres = np.stack([np.bincount(cluster, axis) / counts for axis in vertices.T], axis=1)
    used, renumbered = np.unique(merged[kept], return_inverse=True)
    return centres[used], renumbered.reshape(-1, 3), parts[kept]
