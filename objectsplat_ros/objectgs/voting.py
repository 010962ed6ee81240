"""Votes for an anchor's id, and ObjectGS's three ways of counting them. All of it is in place."""

import numpy as np
import torch

from objectsplat_ros.core.kernels import Array, Kernel, inline, threads
from objectsplat_ros.core.tiles import Tile, cell_keys
from objectsplat_ros.core.transfer import indices
from objectsplat_ros.map.cell_index import CellIndex, TileIndex
from objectsplat_ros.splat.anchors import (
    LABEL,
    REFINEMENT,
    VOTE_IDS,
    VOTE_SLOTS,
    VOTE_WEIGHTS,
    Anchors,
)

GUESS = 0.01  # the weight of a vote that no mask cast; any real vote overrules it
MAX_WEIGHT = 24.0  # old votes fade past this, so a long history can still be overturned


def is_firm(anchors: Anchors) -> torch.Tensor:
    """Which anchors have their label from masks and not from a neighbour."""
    return (anchors.label > 0) & (weight_for(anchors, anchors.label) > 2 * GUESS)


def weight_for(anchors: Anchors, ids: torch.Tensor) -> torch.Tensor:
    """Each anchor's votes for one id of its own."""
    return (anchors.vote_weights * (anchors.vote_ids == ids[:, None])).sum(1)


def cast(anchors: Anchors, ids: torch.Tensor, weights: torch.Tensor) -> None:
    """Add a vote to each anchor whose weight is not 0. An id with no slot takes the weakest one."""
    _cast(anchors.table, anchors.floats, ids.int().contiguous(), weights.contiguous())


def elect(anchors: Anchors, eligible: torch.Tensor, algorithm: str) -> torch.Tensor:
    """The label that each anchor's votes give, among its eligible slots [N, slots].

    Correspondence voting counts as majority voting does; it differs in which views may vote.
    """
    weights = anchors.vote_weights * eligible
    if algorithm == "probability":
        # The draw is a hash of the cell, so a label changes only when its votes do.
        mixed = cell_keys(anchors.cell) * -0x61C8864680B583EB
        mixed = (mixed ^ mixed >> 32) * -0x2917014799A6026D
        running = weights.cumsum(1)
        draws = (mixed >> 44 & 0xFFFFF) / 2**20 * running[:, -1]
        slots = (running <= draws[:, None]).sum(1, keepdim=True).clamp_(max=VOTE_SLOTS - 1)
    else:
        keeps_ties = 1 + 1e-3 * (anchors.vote_ids == anchors.label[:, None])
        slots = (weights * keeps_ties).argmax(1, keepdim=True)
    won = weights.gather(1, slots)[:, 0] > 0
    return torch.where(won, anchors.vote_ids.gather(1, slots)[:, 0], anchors.label)


def transfer(anchors: Anchors, source: int, target: int, among: torch.Tensor | None = None) -> None:
    """Give every vote and label of `source` to `target`, on all anchors or those in a mask."""
    slots, labelled = anchors.vote_ids == source, anchors.label == source
    if among is not None:
        slots, labelled = slots & among[:, None], labelled & among
    weights = (anchors.vote_weights * slots).sum(1)
    anchors.vote_ids.masked_fill_(slots, 0)
    anchors.vote_weights.masked_fill_(slots, 0)
    cast(anchors, torch.full_like(anchors.label, target), weights)
    anchors.label.masked_fill_(labelled, target)


def guess(anchors: Anchors, ids: torch.Tensor) -> None:
    """Label those that have no label, until a mask says otherwise. An id of 0 is no guess."""
    guessed = (anchors.label == 0) & (ids > 0)
    cast(anchors, ids, GUESS * guessed)
    anchors.label = torch.where(guessed, ids, anchors.label)


def fill_gaps(anchors: Anchors, tiles: list[Tile]) -> None:
    """Unlabelled anchors take the label of a firm neighbour. Guesses spread no further."""
    gaps, firm = indices(anchors.label == 0), anchors[indices(is_firm(anchors))]
    if len(gaps) and len(firm):
        nearest, _ = CellIndex(firm, tiles, TileIndex(tiles, firm.device)).nearest(anchors[gaps])
        ids = torch.zeros_like(anchors.label).index_copy_(
            0, gaps, firm.label[nearest] * (nearest >= 0)
        )
        guess(anchors, ids)


def inherit(new: Anchors, old: Anchors, nearest: torch.Tensor, gaps: torch.Tensor) -> None:
    """Carry votes over to anchors with none, from the `nearest` old ones, `gaps` voxels away.

    An anchor that succeeds an old one takes all its votes, even where the surface has moved.
    One that was grown beside it takes its label as a guess.
    """
    found, nearest = nearest >= 0, nearest.clamp(min=0)
    gaps, before = gaps.masked_fill(~found, np.inf), old[nearest]
    closest_heir = gaps.new_full((len(old),), np.inf).scatter_reduce_(0, nearest, gaps, "amin")
    heirs = found & (gaps <= closest_heir[nearest] + 0.5)
    # A surface moves along its normal; the floor that a vanished box uncovers succeeds nothing.
    heirs &= (gaps < 1) | ((new.normals() * before.normals()).sum(1).abs() > 0.7)
    new.table[:, LABEL:REFINEMENT] = before.table[:, LABEL:REFINEMENT] * heirs[:, None]
    guess(new, before.label * (found & ~heirs & is_firm(before)))


@inline
def _slot_for(ids: Array, weights: Array, wanted: int) -> int:
    weakest = 0
    for slot in range(VOTE_SLOTS):
        if ids[slot] == wanted:
            return slot
        if weights[slot] < weights[weakest]:
            weakest = slot
    return weakest


@Kernel
def _cast(table: Array, floats: Array, ids: Array, weights: Array) -> None:
    for n in threads(len(table)):
        if weights[n] > 0.0:
            own_ids, own = table[n, VOTE_IDS:], floats[n, VOTE_WEIGHTS:]
            slot = _slot_for(own_ids, own, ids[n])
            own[slot] = weights[n] + (own[slot] if own_ids[slot] == ids[n] else 0.0)
            own_ids[slot], fading = ids[n], MAX_WEIGHT / max(own[slot], MAX_WEIGHT)
            for other in range(VOTE_SLOTS):
                own[other] *= fading
