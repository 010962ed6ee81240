"""Small groups of surfels that hang in the air on little evidence."""

import numpy as np
import torch

from objectsplat_ros.core.groups import components
from objectsplat_ros.core.tiles import cell_keys
from objectsplat_ros.core.transfer import download, indices, upload
from objectsplat_ros.quicksplat.grid import Grid
from objectsplat_ros.quicksplat.inputs import RegionInput
from objectsplat_ros.splat.anchors import Anchors

SMALL = 32  # surfels
LINK_VOXELS = 1.5  # surfels that are further apart give separate pieces of mesh


def without_strays(anchors: Anchors, given: RegionInput) -> Anchors:
    """A small group stays only if stereo has confirmed a part of it, as it does a pole's."""
    if not len(anchors):
        return anchors
    keys, order = cell_keys(anchors.cell - given.corner).sort()
    grid, anchors = Grid(keys), anchors[order]
    pairs = indices(grid.neighbours[:, :13] < len(grid))
    first, second = pairs // 13, grid.neighbours[:, :13].flatten()[pairs]
    positions = grid.cells + anchors.offset
    linked = indices((positions[first] - positions[second]).norm(dim=1) < LINK_VOXELS)
    group = components(download(torch.stack([first, second], 1)[linked].int()), len(grid))
    confirmed = np.bincount(group, download(given.is_confirmed(grid))) > 0
    kept = (confirmed | (np.bincount(group) >= SMALL))[group]
    return anchors[upload(np.flatnonzero(kept), anchors.device)]
