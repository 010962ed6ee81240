"""Matches one frame's masks, whatever their numbers, with the ids on the anchors they cover."""

from dataclasses import dataclass

import numpy as np

from objectsplat_ros.objectgs.visibility import resize_ids

MIN_ANCHORS = 3  # fewer neither found an object nor recognise one
_MIN_IOU = 0.2
_MIN_SUPPORT = 0.08  # of a mask's anchors; less is a neighbour's outline bleeding in
_INSIDE = 0.55


@dataclass(frozen=True)
class Overlap:
    """counts[m, k] anchors lie in mask m and carry ids[k]. Mask 0 is no mask."""

    ids: np.ndarray
    counts: np.ndarray

    @staticmethod
    def of(masks: np.ndarray, ids: np.ndarray, mask_count: int) -> "Overlap":
        present, columns = np.unique(ids[ids > 0], return_inverse=True)
        cells = masks[ids > 0] * len(present) + columns
        counts = np.bincount(cells, minlength=mask_count * len(present))
        return Overlap(present, counts.reshape(mask_count, len(present)))

    def homes(self) -> tuple[np.ndarray, np.ndarray]:
        """For each id, the mask that holds most of it (0 if none does), and how many anchors."""
        masks = self.counts.argmax(axis=0)
        held = self.counts.max(axis=0, initial=0)
        return masks * (held >= _INSIDE * self.counts.sum(axis=0)), held


def associate(labels: Overlap, rivals: Overlap, mask_sizes: np.ndarray) -> np.ndarray:
    """The id of each mask, or 0 where it is something new.

    `labels` counts firm labels. `rivals` counts ids that have votes but no anchors of their own
    yet: earlier masks that cut a piece out of an object. Unlabelled anchors count against no id,
    so an object is recognised by its known part while the rest comes into view.
    """
    owners = np.zeros(len(mask_sizes), np.uint32)
    ids = np.concatenate([labels.ids, rivals.ids])
    counts = np.hstack([labels.counts, rivals.counts])
    labelled = np.maximum(labels.counts.sum(axis=1, keepdims=True), counts)
    iou = counts / np.maximum(labelled + counts.sum(axis=0) - counts, 1)
    supported = counts >= np.clip(_MIN_SUPPORT * mask_sizes, MIN_ANCHORS - 1, 200)[:, None]
    supported[0] = False
    # A rival must fit closely; a label only has to fit better than the others.
    needed = np.where(np.arange(len(ids)) < len(labels.ids), _MIN_IOU, 0.5)
    masks, columns = np.nonzero(supported & (iou > needed))
    taken = np.zeros(len(ids), bool)
    for pair in np.argsort(-iou[masks, columns], kind="stable"):
        mask, column = masks[pair], columns[pair]
        if not owners[mask] and not taken[column]:
            owners[mask], taken[column] = ids[column], True

    # A mask that joins several objects goes to the largest of them.
    homes, held = labels.homes()
    whole = np.bincount(homes, held, len(mask_sizes)) > labels.counts.sum(axis=1) / 2
    for column in np.argsort(-held, kind="stable"):
        mask = homes[column]
        if whole[mask] and supported[mask, column] and not owners[mask] and not taken[column]:
            owners[mask] = ids[column]
    return owners


def agreement(image: np.ndarray, owners: np.ndarray, rendered: np.ndarray) -> np.ndarray:
    """For each mask of an image, its IoU with its owner in an image of the map's ids."""
    masks, ids = resize_ids(image, *rendered.shape[::-1]).ravel(), rendered.ravel()
    shared = np.bincount(masks, ids == owners[masks], len(owners))
    either = np.bincount(masks, minlength=len(owners)) + _occurrences(ids, owners) - shared
    return shared / np.maximum(either, 1)


def _occurrences(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return ordered.searchsorted(wanted, "right") - ordered.searchsorted(wanted)


def coverage(masks: np.ndarray, owners: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each mask, the share of its owner's anchors that lie in it; 0 if it has no owner."""
    inside = np.bincount(masks, labels == owners[masks], len(owners))
    return inside / np.maximum(_occurrences(labels, owners), 1) * (owners > 0)


def commonest(ids: np.ndarray) -> int:
    """0 if there are none."""
    present, counts = np.unique(ids, return_counts=True)
    return int(present[counts.argmax()]) if len(ids) else 0
