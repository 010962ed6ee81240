"""Measured surface: a point for each voxel that it passes through."""

from dataclasses import dataclass

import numpy as np
import torch

from objectsplat_ros.core.transfer import upload

FEATURES = 12
ALL_GUESSED = 0.9  # from this share on, a point rests on the image prior alone


@dataclass(frozen=True)
class Points:
    """Averaged over every keyframe that saw them."""

    cell: torch.Tensor  # [N, 3] int32
    features: torch.Tensor  # [N, FEATURES] the fields below
    voxel_m: float

    def __len__(self) -> int:
        return len(self.cell)

    def __getitem__(self, rows: torch.Tensor) -> "Points":
        cell, features = (each.index_select(0, rows) for each in (self.cell, self.features))
        return Points(cell, features, self.voxel_m)

    @property
    def offset(self) -> torch.Tensor:
        """From the cell's centre, in voxels."""
        return self.features[:, :3]

    @property
    def normal(self) -> torch.Tensor:
        """Unit, towards the side that it was seen from."""
        return self.features[:, 3:6]

    @property
    def color(self) -> torch.Tensor:
        return self.features[:, 6:9]

    @property
    def weight(self) -> torch.Tensor:
        """The sum over views of (voxel_m / sigma)^2, each at most 4."""
        return self.features[:, 9]

    @property
    def spread_m(self) -> torch.Tensor:
        """The weighted standard deviation of the views' signed distances."""
        return self.features[:, 10]

    @property
    def guessed(self) -> torch.Tensor:
        """The share of the weight that came from the image prior where stereo was not sure."""
        return self.features[:, 11]


def positions_of(
    cells: torch.Tensor, offsets: torch.Tensor | float, voxel_m: float, origin: np.ndarray
) -> torch.Tensor:
    """In metres from `origin`. Cells are subtracted first, so float32 is exact anywhere."""
    whole, part = np.divmod(np.asarray(origin) / voxel_m - 0.5, 1)
    near = cells - upload(whole, cells.device, np.int32)
    return (near + (offsets - upload(part, cells.device, np.float32))) * voxel_m
