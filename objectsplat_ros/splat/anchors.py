"""Anchors: QuickSplat's voxels and ObjectGS's anchors, each with one surfel and its votes.

They are the rows of one int32 table, so that any selection is a single copy. Float fields are
views of the same memory. A table holds at most one anchor for a cell.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.points import ALL_GUESSED, Points, positions_of
from objectsplat_ros.core.tiles import in_frustum
from objectsplat_ros.splat.footprint import EDGE_SIGMAS
from objectsplat_ros.splat.rasterizer import render
from objectsplat_ros.splat.surfels import Rendering, Surfels

VOTE_SLOTS, LATENT, PARAMETERS = 4, 16, 13
SEED_SCALE = 0.55  # voxels: neighbours overlap enough to close a surface, and edges stay tight
SEED_OPACITY = 0.95

# The first column of each field. Those before VOTE_IDS show in the mesh and the cloud.
CELL, OFFSET, ROTATION, SCALE, OPACITY, COLOR = 0, 3, 6, 10, 12, 13
COMPLETED, LABEL, VOTE_IDS = 16, 17, 18
VOTE_WEIGHTS = VOTE_IDS + VOTE_SLOTS
REFINEMENT = VOTE_WEIGHTS + VOTE_SLOTS
LATENT_UPDATE = REFINEMENT + PARAMETERS
COLUMNS = LATENT_UPDATE + LATENT


class _Field:
    def __init__(self, first: int, count: int = 0, whole: bool = False) -> None:
        self._columns, self._whole = slice(first, first + count) if count else first, whole

    def __get__(self, anchors: "Anchors", _: type) -> torch.Tensor:
        return (anchors.table if self._whole else anchors.floats)[:, self._columns]

    def __set__(self, anchors: "Anchors", values: torch.Tensor | float) -> None:
        (anchors.table if self._whole else anchors.floats)[:, self._columns] = values


@dataclass
class Anchors:
    table: torch.Tensor  # [N, COLUMNS] int32
    voxel_m: float

    cell = _Field(CELL, 3, whole=True)
    offset = _Field(OFFSET, 3)  # of the surfel's centre from the cell's, in voxels
    rotation = _Field(ROTATION, 4)  # unit wxyz; its third axis is the normal, towards free space
    scale_m = _Field(SCALE, 2)
    opacity = _Field(OPACITY)
    color = _Field(COLOR, 3)
    completed = _Field(COMPLETED, whole=True)  # 1 = predicted, with no measured point beside it
    label = _Field(LABEL, whole=True)  # 0 = unlabelled
    vote_ids = _Field(VOTE_IDS, VOTE_SLOTS, whole=True)
    vote_weights = _Field(VOTE_WEIGHTS, VOTE_SLOTS)
    # What optimisation has added to the measurements, and goes on from at the next visit.
    refinement = _Field(REFINEMENT, PARAMETERS)  # by Adam, the id loss included
    latent_update = _Field(LATENT_UPDATE, LATENT)  # by QuickSplat's learned optimizer

    @staticmethod
    def blank(count: int, voxel_m: float, device: torch.device) -> "Anchors":
        return Anchors(torch.zeros(count, COLUMNS, dtype=torch.int32, device=device), voxel_m)

    @staticmethod
    def joined(parts: Sequence["Anchors"]) -> "Anchors":
        """Of one or more."""
        return Anchors(torch.cat([part.table for part in parts]), parts[0].voxel_m)

    @property
    def floats(self) -> torch.Tensor:
        return self.table.view(torch.float32)

    @property
    def device(self) -> torch.device:
        return self.table.device

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: torch.Tensor) -> "Anchors":
        """A copy of the rows with these indices."""
        return Anchors(self.table.index_select(0, rows), self.voxel_m)

    def __setitem__(self, rows: torch.Tensor, anchors: "Anchors") -> None:
        self.table.index_copy_(0, rows, anchors.table)

    def copy(self) -> "Anchors":
        return Anchors(self.table.clone(), self.voxel_m)

    def positions(self, origin: np.ndarray) -> torch.Tensor:
        """[N, 3] in metres from a point of the world frame."""
        return positions_of(self.cell, self.offset, self.voxel_m, origin)

    def normals(self) -> torch.Tensor:
        return torch.stack(normal_of(*self.rotation.unbind(1)), 1)

    def surfels(self, origin: np.ndarray) -> Surfels:
        rest = self.rotation, self.scale_m, self.opacity, self.color
        return Surfels(self.positions(origin), *(each.contiguous() for each in rest))

    def in_view(self, camera: Pinhole, world_from_camera: np.ndarray, far_m: float) -> torch.Tensor:
        """Which can reach into the image, hidden or not."""
        origin = world_from_camera[:3, 3]
        reach_m = EDGE_SIGMAS * self.scale_m.amax(1)
        pose = rigid.invert(camera_from_origin(world_from_camera, origin))
        return in_frustum(self.positions(origin), camera, pose, far_m, reach_m)


def seed(points: Points) -> Anchors:
    """One unlabelled round surfel on each point."""
    anchors = Anchors.blank(len(points), points.voxel_m, points.cell.device)
    anchors.cell, anchors.offset, anchors.color = points.cell, points.offset, points.color
    anchors.rotation, anchors.completed = facing(points.normal), points.guessed > ALL_GUESSED
    anchors.scale_m, anchors.opacity = SEED_SCALE * points.voxel_m, SEED_OPACITY
    return anchors


def facing(normals: torch.Tensor) -> torch.Tensor:
    """Unit wxyz quaternions [N, 4] whose third axis is each unit normal."""
    x, y, z = normals.unbind(1)
    zero = torch.zeros_like(z)
    # The shortest turn from +z, or from -z after a half turn. Few surfaces lie where they switch.
    upper, lower = torch.stack([1 + z, -y, x, zero], 1), torch.stack([-y, 1 - z, zero, x], 1)
    return normalize(torch.where(z[:, None] > -0.7, upper, lower))


def normal_of(w: Any, x: Any, y: Any, z: Any) -> tuple[Any, Any, Any]:
    """The third axis of a unit quaternion, for numbers, arrays or tensors."""
    return 2.0 * (x * z + w * y), 2.0 * (y * z - w * x), 1.0 - 2.0 * (x * x + y * y)


def camera_from_origin(world_from_camera: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The pose that renders surfels made with this origin."""
    origin_from_camera = world_from_camera.astype(np.float64)
    origin_from_camera[:3, 3] -= origin
    return rigid.invert(origin_from_camera)


@torch.no_grad()
def render_anchors(
    anchors: Anchors,
    camera: Pinhole,
    world_from_camera: np.ndarray,
    extra: torch.Tensor | None = None,  # [N, E]
) -> Rendering:
    origin = world_from_camera[:3, 3]
    pose = camera_from_origin(world_from_camera, origin)
    return render(anchors.surfels(origin), camera, pose, extra)
