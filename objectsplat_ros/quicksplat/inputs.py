"""One bounded piece of the map as the networks see it: its points and its views."""

import numpy as np
import torch

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.points import ALL_GUESSED, Points
from objectsplat_ros.core.tiles import cell_keys
from objectsplat_ros.core.transfer import indices, upload
from objectsplat_ros.map.fusion import CONFIRMED_WEIGHT
from objectsplat_ros.quicksplat.cues import ViewCues
from objectsplat_ros.quicksplat.grid import Grid, rows

POINT_FEATURES = 13  # a latent's offset, normal and colour, then weight, spread, guessed and a one
ALIGNMENT = 16  # the coarsest level's cell, so that every region shares one pyramid


class RegionInput:
    """Cells and positions count from `corner`, which keeps them exact in float32."""

    def __init__(self, points: Points, views: list[Keyframe]) -> None:
        self.views, self.voxel_m, self.device = views, points.voxel_m, points.cell.device
        first = np.floor(views[0].world_from_camera[:3, 3] / self.voxel_m).astype(np.int64)
        self.origin = first // ALIGNMENT * ALIGNMENT * self.voxel_m
        self.corner = upload(first // ALIGNMENT * ALIGNMENT, self.device)
        keys, order = cell_keys(points.cell - self.corner).sort()
        rest = (points.weight + 0.01).log() / 2, (points.spread_m / self.voxel_m).clamp(max=4)
        ones = torch.ones_like(points.weight)
        features = torch.column_stack(
            [points.offset, points.normal, points.color, *rest, points.guessed, ones]
        )
        self.grid, self.features = Grid(keys), features.index_select(0, order)
        self.cues = ViewCues(views, self.origin, self.voxel_m)

    def features_at(self, grid: Grid) -> torch.Tensor:
        """The measured point in each cell, or zeros."""
        return rows(self.features, self.grid.find(grid.keys))

    def has_measured_beside(self, grid: Grid) -> torch.Tensor:
        measured = self.grid.keys[indices(self.features[:, -2] <= ALL_GUESSED)]
        return Grid(measured).dilated().has(grid.keys)

    def is_confirmed(self, grid: Grid) -> torch.Tensor:
        """Which cells hold a point that several sure views of stereo gave."""
        log_weight, _, guessed, held = self.features_at(grid)[:, -4:].unbind(1)
        return (2 * log_weight).exp() * (1 - guessed) * held >= CONFIRMED_WEIGHT

    def look(self, grid: Grid, depth: int) -> torch.Tensor:
        """Cues for cells that are 2^depth voxels wide."""
        return self.cues.at((grid.cells + 0.5) * 2**depth, max(1.0, 2 ** (depth - 1)))
