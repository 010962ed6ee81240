"""Finds what a fragment belongs to: a strip along another id, or a piece of a floor."""

import numpy as np
from scipy.spatial import cKDTree

from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.objectgs.association import commonest
from objectsplat_ros.objectgs.catalog import Catalog

_MAX_FILL = 0.15  # surface area over length squared
_MIN_CONTACT = 0.3  # share of its anchors; a pole or a cable stands free, and stays
_TOUCH_VOXELS = 1.75
_MIN_SEAM_ANCHORS = 10
_MAX_PIECE_ANCHORS = 20_000  # a larger floor is not read; its smaller neighbours find it


def host_of(object_id: int, store: AnchorStore, catalog: Catalog) -> int:
    """The id that a sliver touches most; 0 if this id is no sliver, as skirting or a fringe is."""
    count = catalog.sizes().get(object_id, 0)
    if not count or count * store.voxel_m**2 >= _MAX_FILL * catalog.box(object_id)[1].max() ** 2:
        return 0
    hosts = _touched(object_id, store, catalog)[0]
    return commonest(hosts) if len(hosts) > _MIN_CONTACT * count else 0


def level_neighbours(object_id: int, store: AnchorStore, catalog: Catalog) -> list[int]:
    """The ids that a piece of floor or ceiling meets without a step."""
    if not 0 < catalog.sizes().get(object_id, 0) < _MAX_PIECE_ANCHORS:
        return []
    ids, rises_m = _touched(object_id, store, catalog)
    present, contacts = np.unique(ids[abs(rises_m) < store.voxel_m], return_counts=True)
    return present[contacts >= _MIN_SEAM_ANCHORS].tolist()


def _touched(object_id: int, store: AnchorStore, catalog: Catalog) -> tuple[np.ndarray, np.ndarray]:
    """For each of its anchors that touches another id: that id, and how much higher it lies."""
    anchors = store.records(catalog.tiles_of(object_id))
    points, labels = anchors["position"], anchors["label"]
    own, others = points[labels == object_id], np.flatnonzero((labels != object_id) & (labels > 0))
    distance_m, nearest = cKDTree(points[others], balanced_tree=False).query(
        own, distance_upper_bound=_TOUCH_VOXELS * store.voxel_m
    )
    touching = np.isfinite(distance_m)
    met = others[nearest[touching]]
    return labels[met], points[met, 2] - own[touching, 2]
