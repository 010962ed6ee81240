"""Votes for an anchor's id, and ObjectGS's three ways of counting them."""

import numpy as np
from scipy.spatial import cKDTree

from objectsplat_ros.splat.anchors import normals_of
from objectsplat_ros.splat.records import cell_keys

GUESS = 0.01  # the weight of a vote that no mask cast; any real vote overrules it
MAX_WEIGHT = 24.0  # old votes fade past this, so a long history can still be overturned
_REACH_VOXELS = 3.0


def is_firm(anchors: np.ndarray) -> np.ndarray:
    """Which anchors have their label from masks and not from a neighbour."""
    return (anchors["label"] > 0) & (weight_for(anchors, anchors["label"]) > 2 * GUESS)


def weight_for(anchors: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Each anchor's votes for one id of its own."""
    return (anchors["vote_weights"] * (anchors["vote_ids"] == ids[:, None])).sum(axis=1)


def cast(anchors: np.ndarray, index: np.ndarray, ids: np.ndarray, weights: np.ndarray) -> None:
    """Add one vote to each of anchors[index]. An id with no slot takes the weakest one."""
    slot_ids, slot_weights = anchors["vote_ids"][index], anchors["vote_weights"][index]
    same = slot_ids == ids[:, None]
    known, rows = same.any(axis=1), np.arange(len(index))
    slots = np.where(known, same.argmax(axis=1), slot_weights.argmin(axis=1))
    slot_ids[rows, slots] = ids
    slot_weights[rows, slots] = slot_weights[rows, slots] * known + weights
    slot_weights *= MAX_WEIGHT / np.maximum(slot_weights.max(axis=1, keepdims=True), MAX_WEIGHT)
    anchors["vote_ids"][index], anchors["vote_weights"][index] = slot_ids, slot_weights


def elect(anchors: np.ndarray, eligible: np.ndarray, algorithm: str) -> np.ndarray:
    """The label that each anchor's votes give, among its eligible slots [N, slots].

    Correspondence voting counts as majority voting does; it differs in which views may vote.
    """
    weights = anchors["vote_weights"] * eligible
    if algorithm == "probability":
        # The draw is a hash of the cell, so a label changes only when its votes do.
        mixed = cell_keys(anchors["cell"]).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
        running = weights.cumsum(axis=1)
        draws = (mixed >> np.uint64(44)) / 2**20 * running[:, -1]
        slots = (running > draws[:, None]).argmax(axis=1)
    else:
        keeps_ties = 1 + 1e-3 * (anchors["vote_ids"] == anchors["label"][:, None])
        slots = (weights * keeps_ties).argmax(axis=1)
    rows = np.arange(len(anchors))
    return np.where(weights[rows, slots] > 0, anchors["vote_ids"][rows, slots], anchors["label"])


def transfer(anchors: np.ndarray, source: int, target: int) -> np.ndarray:
    """Give every vote and label of `source` to `target`; returns which anchors changed."""
    slots = anchors["vote_ids"] == source
    index = np.flatnonzero(slots.any(axis=1))
    weights = (anchors["vote_weights"] * slots).sum(axis=1)[index]
    anchors["vote_ids"][slots], anchors["vote_weights"][slots] = 0, 0
    cast(anchors, index, np.full(len(index), target), weights)
    labelled = anchors["label"] == source
    anchors["label"][labelled] = target
    return labelled | slots.any(axis=1)


def guess(anchors: np.ndarray, index: np.ndarray, ids: np.ndarray) -> None:
    """Label unlabelled anchors until a mask says otherwise."""
    cast(anchors, index, ids, np.full(len(index), GUESS))
    anchors["label"][index] = ids


def fill_gaps(anchors: np.ndarray, voxel_m: float) -> None:
    """Unlabelled anchors take the label of a firm neighbour. Guesses spread no further."""
    gaps = np.flatnonzero(anchors["label"] == 0)
    firm = np.flatnonzero(is_firm(anchors))
    if len(gaps) and len(firm):
        tree = cKDTree(anchors["position"][firm], balanced_tree=False)
        reach_m = _REACH_VOXELS * voxel_m
        distance_m, nearest = tree.query(anchors["position"][gaps], distance_upper_bound=reach_m)
        near = np.isfinite(distance_m)
        guess(anchors, gaps[near], anchors["label"][firm[nearest[near]]])


def inherit(new_anchors: np.ndarray, old_anchors: np.ndarray, voxel_m: float) -> np.ndarray:
    """Carry votes over to a region that was solved afresh, in place; returns `new_anchors`.

    An anchor that succeeds an old one takes all its votes, even where the surface has moved.
    One that was grown beside it takes its label as a guess.
    """
    if not len(new_anchors) or not old_anchors["label"].any():
        return new_anchors
    new, old = new_anchors["position"], old_anchors["position"]
    distance_m, nearest = cKDTree(old, balanced_tree=False).query(
        new, distance_upper_bound=_REACH_VOXELS * voxel_m
    )
    index = np.flatnonzero(np.isfinite(distance_m))
    distance_m, nearest = distance_m[index], nearest[index]
    closest_heir_m = np.full(len(old), np.inf)
    np.minimum.at(closest_heir_m, nearest, distance_m)
    heirs = distance_m <= closest_heir_m[nearest] + voxel_m / 2
    # A surface moves along its normal; the floor that a vanished box uncovers succeeds nothing.
    cosines = np.sum(normals_of(new_anchors)[index] * normals_of(old_anchors)[nearest], axis=1)
    heirs &= (distance_m < voxel_m) | (abs(cosines) > 0.7)
    for name in ("label", "vote_ids", "vote_weights"):
        new_anchors[name][index[heirs]] = old_anchors[name][nearest[heirs]]
    grown = ~heirs & is_firm(old_anchors)[nearest]
    guess(new_anchors, index[grown], old_anchors["label"][nearest[grown]])
    return new_anchors
