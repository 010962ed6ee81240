"""Corrects a frame's masks with the room's planes, so that each plane is one instance."""

import numpy as np
from scipy.ndimage import distance_transform_edt

from objectsplat_ros.core.groups import components
from objectsplat_ros.objectgs.structure import MIN_AREA_M2, Plane
from objectsplat_ros.objectgs.visibility import Visible

_FLAT_SHARE = 0.7
_ENCLOSED_SHARE = 0.8  # of its outline; a picture or a rug has its plane all round it
_WALL_COLOR_GAP = 0.15
_WALL_STEP_M = 0.01


def cover_planes(masks: np.ndarray, planes: list[Plane], first_number: int) -> np.ndarray:
    """Give a mask to each plane that has none, as when a detector knows only a few classes."""
    masks = masks.copy()
    for number, plane in enumerate(planes, first_number):
        bare = plane.members[masks[plane.members] == 0]
        if len(bare) > len(plane.members) / 2:
            masks[bare] = number
    return masks


def corrected(
    masks: np.ndarray, planes: list[Plane], visible: Visible, is_clear: np.ndarray
) -> np.ndarray:
    """Our segmenter's masks. Those that the detector saw clearly stay apart from the walls.

    `is_clear` is by mask. The planes that need one take its last numbers.
    """
    sizes, shares = _shares(masks, planes)
    level = np.array([plane.role != "wall" for plane in planes], bool)
    kept = np.zeros(len(is_clear), bool)
    kept[: len(sizes)] = is_clear[: len(sizes)] & (shares[level].sum(axis=0) < sizes / 2)
    loose = cut_corners(
        masks * ~kept[masks], planes, len(kept) - len(planes), visible.anchors.voxel_m
    )
    return _without_spill(np.where(kept[masks], masks, join_pieces(loose, planes, visible)), planes)


def _without_spill(masks: np.ndarray, planes: list[Plane]) -> np.ndarray:
    """A thing's mask also covers some of the floor between its legs, and of the wall behind."""
    sizes, shares = _shares(masks, planes)
    masks = masks.copy()
    for plane, share in zip(planes, shares, strict=True):
        spilt = (share < sizes / 2) & (share < share.max() / 2)
        masks[plane.members[spilt[masks[plane.members]]]] = share.argmax()
    return masks


def lengths_m(masks: np.ndarray, visible: Visible, count: int) -> np.ndarray:
    """The longest side of what each mask covers, whatever it spills onto."""
    lengths = np.zeros(count)
    for mask in np.flatnonzero(np.bincount(masks) > 2):
        points = visible.shapes.positions[masks == mask]
        along = points @ np.linalg.eigh(np.cov(points.T))[1][:, -1]
        lengths[mask] = np.ptp(np.quantile(along, (0.1, 0.9))) / 0.8
    return lengths


def cut_corners(
    masks: np.ndarray, planes: list[Plane], first_number: int, voxel_m: float
) -> np.ndarray:
    """Part the masks that run from one plane onto another."""
    sizes, shares = _shares(masks, planes)
    shares *= shares * voxel_m**2 >= MIN_AREA_M2 / 2
    spanning = (np.count_nonzero(shares, axis=0) > 1) & (shares.sum(axis=0) > 0.6 * sizes)
    parted = np.where(spanning[masks], 0, masks)
    for number, (plane, share) in enumerate(zip(planes, shares, strict=True), first_number):
        parted[plane.members[(spanning & (share > 0))[masks[plane.members]]]] = number
    return parted


def join_pieces(masks: np.ndarray, planes: list[Plane], visible: Visible) -> np.ndarray:
    """Join neighbouring pieces of one plane, which shadows, seams and doorways have parted."""
    if not planes or not masks.any():
        return masks
    sizes, shares = _shares(masks, planes)
    plane_of = np.where(shares.max(axis=0) > _FLAT_SHARE * sizes, shares.argmax(axis=0), -1)
    image = masks[_nearest_anchors(visible, masks > 0)]
    first = np.concatenate([image[1:].ravel(), image[:, 1:].ravel()])
    second = np.concatenate([image[:-1].ravel(), image[:, :-1].ravel()])
    outline = np.column_stack([first, second])[first != second]
    coplanar = np.equal(*plane_of[outline].T) & (plane_of[outline[:, 0]] >= 0)
    lengths = np.bincount(outline.ravel(), minlength=len(sizes))
    inner = np.bincount(outline[coplanar].ravel(), minlength=len(sizes))
    pairs = np.unique(outline[coplanar], axis=0)
    pairs = pairs[(inner < _ENCLOSED_SHARE * lengths)[pairs].all(axis=1)]

    # A door beside a corner is not enclosed, but it is seldom flush and of the wall's colour.
    normals = np.array([plane.normal for plane in planes])[plane_of]
    offsets_m = np.sum(visible.shapes.positions * normals[masks], axis=1)
    traits = *(visible.shapes.colors.T / _WALL_COLOR_GAP), offsets_m / _WALL_STEP_M
    means = np.array([np.bincount(masks, trait) for trait in traits]) / np.maximum(sizes, 1)
    alike = (abs(means[:, pairs[:, 0]] - means[:, pairs[:, 1]]) < 1).all(axis=0)
    groups = components(pairs[alike | (normals[pairs[:, 0], 2] != 0)], len(sizes))
    return np.unique(groups, return_index=True)[1][groups][masks]


def redraw(image: np.ndarray, visible: Visible, given: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """The mask image, with the masks that were corrected drawn as the nearest anchor has them."""
    altered = np.setdiff1d(given[given != masks], 0)
    if not len(altered):
        return image
    nearest = _nearest_anchors(visible, np.isin(given, altered))
    return np.where(np.isin(image, altered), masks[nearest], image)


def _shares(masks: np.ndarray, planes: list[Plane]) -> tuple[np.ndarray, np.ndarray]:
    """Anchors of each mask, and of each mask on each plane; mask 0 is on none."""
    sizes = np.bincount(masks, minlength=1)
    shares = np.zeros((len(planes), len(sizes)), int)
    for share, plane in zip(shares, planes, strict=True):
        share[1:] = np.bincount(masks[plane.members], minlength=len(sizes))[1:]
    return sizes, shares


def _nearest_anchors(visible: Visible, among: np.ndarray) -> np.ndarray:
    image = np.full(visible.size, -1)
    image[visible.rows[among], visible.columns[among]] = np.flatnonzero(among)
    pixels = distance_transform_edt(image < 0, return_distances=False, return_indices=True)
    return image[tuple(pixels)]
