"""Finds ids that are only a strip along another: a skirting board, a shadow, a mask's fringe."""

import numpy as np
from scipy.spatial import cKDTree

from objectsplat_ros.atlas.anchor_store import AnchorStore
from objectsplat_ros.objectgs.association import commonest
from objectsplat_ros.objectgs.catalog import Catalog

_MAX_FILL = 0.15  # surface area over length squared
_MIN_CONTACT = 0.3  # share of its anchors; a pole or a cable stands free, and stays
_TOUCH_VOXELS = 1.75


def host_of(object_id: int, store: AnchorStore, catalog: Catalog) -> int:
    """The id that a sliver touches most; 0 if this id is no sliver."""
    count = catalog.sizes().get(object_id, 0)
    if not count or count * store.voxel_m**2 >= _MAX_FILL * catalog.box(object_id)[1].max() ** 2:
        return 0
    anchors = store.gather(catalog.tiles_of(object_id))
    points, labels = anchors["position"], anchors["label"]
    others = (labels != object_id) & (labels > 0)
    distance_m, nearest = cKDTree(points[others], balanced_tree=False).query(
        points[labels == object_id], distance_upper_bound=_TOUCH_VOXELS * store.voxel_m
    )
    hosts = labels[others][nearest[np.isfinite(distance_m)]]
    return commonest(hosts) if len(hosts) > _MIN_CONTACT * count else 0
