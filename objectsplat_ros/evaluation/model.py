"""A mesh or cloud from any program's PLY file, and what it shows to a camera."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.errors import UserError
from objectsplat_ros.results.ply_reader import read_ply
from objectsplat_ros.synthetic.caster import RayCaster

LABEL_NAMES = ("label", "instance", "instance_id", "object_id", "objectid")
_CHANNELS = ("red", "green", "blue")
_GREY = 190


@dataclass(frozen=True)
class Model:
    points: np.ndarray  # [V, 3] float64
    triangles: np.ndarray  # [T, 3]; none in a cloud
    colors: np.ndarray  # [V, 3] uint8
    labels: np.ndarray  # [V] int64; 0 = none

    @cached_property
    def _caster(self) -> RayCaster:
        return RayCaster(self.points, self.triangles)

    def render(
        self, camera: Pinhole, map_from_camera: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Colour, depth in metres and labels; zeros where no triangle is hit."""
        hits = self._caster.view(camera, map_from_camera)
        hit = hits.face >= 0
        corners, weights = self.triangles[hits.face[hit]], hits.weights[hit]
        color, labels = np.zeros((*hit.shape, 3), np.uint8), np.zeros(hit.shape, np.int64)
        color[hit] = np.einsum("nk,nkc->nc", weights, self.colors[corners]).round().clip(0, 255)
        labels[hit] = self.labels[corners[np.arange(len(corners)), weights.argmax(axis=1)]]
        return color, hits.distance, labels


def read_model(path: Path) -> Model:
    """Vertices that are not finite, as an organised cloud has them, are left out."""
    vertices, triangles = read_ply(path)
    finite = np.all([np.isfinite(vertices[axis]) for axis in "xyz"], axis=0)
    triangles = (np.cumsum(finite) - 1)[triangles[finite[triangles].all(axis=1)]]
    vertices = vertices[finite]
    # CloudCompare saves a property as scalar_NAME.
    columns = {
        name.lower().removeprefix("scalar_"): vertices[name] for name in vertices.dtype.names
    }

    colors = np.full((len(vertices), 3), _GREY, np.uint8)
    if all(name in columns for name in _CHANNELS):
        rgb = np.nan_to_num(np.column_stack([columns[name] for name in _CHANNELS]))
        unit = rgb.dtype.kind == "f" and rgb.max(initial=0) <= 1
        colors[:] = (rgb * 255 if unit else rgb).clip(0, 255)

    named = (columns[name] for name in LABEL_NAMES if name in columns)
    labels = np.nan_to_num(next(named, np.zeros(len(vertices)))).clip(0)
    if (labels % 1).any():
        raise UserError(f"The labels in {path} are not whole numbers. Export them as integers.")
    points = np.column_stack([vertices[axis] for axis in "xyz"]).astype(np.float64)
    return Model(points, triangles, colors, labels.astype(np.int64))
