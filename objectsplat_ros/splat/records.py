"""The two per-voxel records, as NumPy structured arrays in the world frame.

A voxel's cell is floor(position / voxel_m); an array holds at most one record for a cell.
"""

import numpy as np

VOTE_SLOTS = 4

# Measured surface, averaged over every keyframe that saw it.
POINT = np.dtype(
    [
        ("cell", "<i4", 3),
        ("position", "<f8", 3),
        ("normal", "<f4", 3),  # unit, towards the side it was seen from
        ("color", "<f4", 3),  # 0 to 1
        ("weight", "<f4"),  # sum over views of (voxel_m / sigma)^2, each at most 4
        ("spread_m", "<f4"),  # weighted standard deviation of the views' signed distances
    ]
)

# QuickSplat's voxel and ObjectGS's anchor: one flat Gaussian and the votes for its object.
ANCHOR = np.dtype(
    [
        ("cell", "<i4", 3),
        ("position", "<f8", 3),  # the Gaussian's centre, which may lie outside the cell
        ("rotation", "<f4", 4),  # unit wxyz; its third axis is the normal
        ("scale_m", "<f4", 2),
        ("opacity", "<f4"),
        ("color", "<f4", 3),
        ("completed", "?"),  # predicted by a network, with no measured point beside it
        ("label", "<u4"),  # 0 = unlabelled
        ("vote_ids", "<u4", VOTE_SLOTS),
        ("vote_weights", "<f4", VOTE_SLOTS),
    ]
)

_BITS = 21
MAX_CELL = 2 ** (_BITS - 1) - 1


def cell_keys(cells: np.ndarray) -> np.ndarray:
    """One sortable int64 for each cell [..., 3] within MAX_CELL of the origin."""
    shifted = cells.astype(np.int64) + MAX_CELL
    return shifted[..., 0] << 2 * _BITS | shifted[..., 1] << _BITS | shifted[..., 2]
