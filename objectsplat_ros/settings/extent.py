"""Refuses voxels that are too small for what the camera sees.

The settings alone cannot tell: 2 mm voxels suit a bin at arm's length whatever the range.
"""

import math
from typing import TYPE_CHECKING

from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.mapping import MAX_VIEW_VOXELS, MapSettings

if TYPE_CHECKING:
    import torch

_STRAY_SHARE = 0.05  # of the image: a gap in a shelf, or stereo's mismatches


def check_extent(depth_m: "torch.Tensor", settings: MapSettings) -> None:
    """A keyframe's time and memory grow with the cube of its depth in voxels."""
    reach_m = MAX_VIEW_VOXELS * settings.voxel_m
    if settings.max_range_m <= reach_m:
        return
    beyond_m = depth_m[depth_m > reach_m]
    if len(beyond_m) > _STRAY_SHARE * depth_m.numel():
        far_m = min(float(beyond_m.max()), settings.max_range_m)
        fitting_m = math.ceil(1000 * far_m / MAX_VIEW_VOXELS) / 1000
        raise UserError(
            f"The camera sees {far_m:.1f} m far, and a view may be {MAX_VIEW_VOXELS} voxels deep "
            f"at most. Raise map.voxel_m from {settings.voxel_m:g} to at least {fitting_m:g}, or "
            f"lower map.max_range_m to {reach_m:g}."
        )
