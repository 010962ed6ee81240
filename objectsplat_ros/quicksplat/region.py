"""One bounded piece of the map as the networks see it: its points and its views."""

import numpy as np
import torch

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.quicksplat.cues import ViewCues
from objectsplat_ros.quicksplat.grid import Grid, keys_of, rows

POINT_FEATURES = 12  # a latent's offset, normal and colour, then weight, spread and a one
ALIGNMENT = 16  # the coarsest level's cell, so that every region shares one pyramid


class RegionInput:
    """Cells and positions count from `corner`, which keeps them exact in float32."""

    def __init__(
        self, points: np.ndarray, views: list[Keyframe], voxel_m: float, device: torch.device
    ) -> None:
        self.views, self.voxel_m, self.device = views, voxel_m, device
        self.corner = points["cell"][0].astype(np.int64) // ALIGNMENT * ALIGNMENT
        self.origin = self.corner * voxel_m
        columns = [
            points["position"] / voxel_m - points["cell"] - 0.5,
            points["normal"],
            points["color"],
            np.log(points["weight"] + 0.01) / 2,
            np.minimum(points["spread_m"] / voxel_m, 4),
            np.ones(len(points)),
        ]
        keys, order = keys_of(torch.from_numpy(points["cell"] - self.corner).to(device)).sort()
        self.grid = Grid(keys)
        self.features = torch.from_numpy(np.column_stack(columns).astype(np.float32)).to(device)[
            order
        ]
        self.cues = ViewCues(views, self.origin, voxel_m, device)

    def features_at(self, grid: Grid) -> torch.Tensor:
        """The measured point in each cell, or zeros."""
        return rows(self.features, self.grid.find(grid.keys))

    def look(self, grid: Grid, depth: int) -> torch.Tensor:
        """Cues for cells that are 2^depth voxels wide."""
        return self.cues.at((grid.cells + 0.5) * 2**depth, max(1.0, 2 ** (depth - 1)))
