"""One frame's masks become votes, and votes become new ids, splits and merges."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from objectsplat_ros.core.tiles import TILE, as_tiles, cell_keys
from objectsplat_ros.core.transfer import download, indices, upload
from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.objectgs import voting
from objectsplat_ros.objectgs.appearance import Appearances
from objectsplat_ros.objectgs.association import MIN_ANCHORS, Overlap, associate, commonest
from objectsplat_ros.objectgs.catalog import Catalog
from objectsplat_ros.objectgs.identities import Identities, Note
from objectsplat_ros.objectgs.visibility import Visible
from objectsplat_ros.splat.anchors import Anchors

_AMPLE_ANCHORS = 400  # a view of this many, or of half an object, tells what it belongs to
_MIN_COVER = 0.5
_TILES_AT_ONCE = 128
_SPLIT_SHARE = 0.6  # of the votes that the standing label has
_DWARFING = 8  # times the anchors; a thing's own parts are mostly larger than that
_DUPLICATE_IOU = 0.4
_REMNANT_SHARE = 0.25  # of its former size; with less, an object has gone


class IdTracker:
    """Votes are cast and counted on the device. The host reads ids, to decide who is who."""

    def __init__(
        self, store: AnchorStore, catalog: Catalog, appearances: Appearances, algorithm: str
    ) -> None:
        self.identities = Identities()
        self.former_sizes: dict[int, int] = {}  # when each id last had a mask of its own
        self._store, self._catalog, self._appearances = store, catalog, appearances
        self._algorithm = algorithm

    def vote(
        self,
        keyframe: int,
        visible: Visible,
        masks: np.ndarray,
        weights: np.ndarray,
        is_sure: np.ndarray,
    ) -> np.ndarray:
        """`masks` has each anchor's mask. Returns the id of each mask.

        `is_sure` says which masks the detector found to be things.
        """
        seen, count = visible.anchors, len(is_sure)
        before, vote_ids = self._firm_labels(seen)
        sizes = np.bincount(masks, minlength=count)
        labels = Overlap.of(masks, before, count)
        rival_slots = vote_ids * ~self.identities.is_admitted(vote_ids)
        rivals = Overlap.of(masks.repeat(rival_slots.shape[1]), rival_slots.ravel(), count)
        owners = associate(labels, rivals, sizes)
        recognised = owners > 0
        for mask in np.flatnonzero(~recognised & (sizes >= MIN_ANCHORS)).tolist():
            owners[mask] = self.identities.issue() if mask else 0

        quality = np.bincount(masks, weights, count) / np.maximum(sizes, 1)
        joined = self._note_company(keyframe, labels, owners, quality)
        # An object that a mask joins to another abstains: they merge whole or not at all.
        voters = ~np.isin(before, list(joined)) | (masks == 0)
        ids = upload(owners[masks], seen.device, np.int32)
        voting.cast(seen, ids, upload(weights * voters, seen.device, np.float32))
        standing = voting.weight_for(seen, upload(before, seen.device, np.int32))
        winning = download(voting.weight_for(seen, ids) > _SPLIT_SHARE * standing)
        for mask in np.flatnonzero((owners > 0) & ~self.identities.is_admitted(owners)).tolist():
            inside, rival = masks == mask, int(owners[mask])
            stands_out = is_sure[mask] and self._dwarfs(commonest(before[inside]), sizes[mask])
            if self._admit(seen, inside, rival, before, (winning | stands_out) & recognised[mask]):
                self.identities.note(rival, keyframe, Note(mask, quality[mask], True))
        self._elect(visible)

        self._merge_outvoted(before, download(seen.label))
        for pair in joined.items():
            if self.identities.are_one(*pair) and not self._rests_on(*pair):
                self.unite(*pair)
        owners, totals = self.identities.resolve(owners), self._catalog.sizes()
        self.former_sizes |= {i: totals[i] for i in owners.tolist() if i in totals}
        return owners

    def revote(self, visible: Visible, ids: np.ndarray, weights: np.ndarray) -> None:
        """Vote with ids that were matched earlier, on anchors that have since been rebuilt.

        Where a loop closure has laid two ids on one surface, they merge.
        """
        seen = visible.anchors
        before, _ = self._firm_labels(seen)
        owners = np.union1d(ids, 0).astype(np.uint32)
        masks = owners.searchsorted(ids)
        labels = Overlap.of(masks, before, len(owners))
        counts = labels.counts
        iou = counts / (counts.sum(axis=0) + counts.sum(axis=1, keepdims=True) - counts)
        rows, columns = np.nonzero((iou > _DUPLICATE_IOU) & (counts > MIN_ANCHORS))
        duplicates = zip(owners[rows].tolist(), labels.ids[columns].tolist(), strict=True)
        joined = labels.ids[(labels.homes()[0] > 0) & ~np.isin(labels.ids, owners)]
        voters = ~np.isin(before, np.setdiff1d(joined, labels.ids[columns]))
        given = upload(ids, seen.device, np.int32)
        voting.cast(seen, given, upload(weights * voters, seen.device, np.float32))
        for child in owners.tolist():
            if parent := self.identities.parent(child):
                voting.transfer(seen, parent, child, among=given == child)
        self._elect(visible)
        for pair in duplicates:
            if self.identities.may_be_duplicates(*pair):
                self.unite(*pair)

    def drop_remnants(self) -> None:
        """An object that is taken away leaves a rim of its label on what it touched."""
        sizes, recounted = self._catalog.sizes(), self._catalog.recounted
        former = self.former_sizes
        remnants = [i for i in recounted if 0 < sizes.get(i, 0) < _REMNANT_SHARE * former.get(i, 0)]
        recounted.clear()
        for object_id in sorted(set(remnants) - self.identities.pinned):
            self._relabel(object_id, 0)

    def merge(self, source: int, target: int) -> None:
        if source != target and not self.identities.pinned & {source, target}:
            self.identities.merge(source, target)
            self._appearances.merge(source, target)
            self.former_sizes.pop(source, None)
            self._relabel(source, target)

    def absorb(self, fragment: int, host: int) -> None:
        """Its surface goes to the host, or to no id. How it looked says nothing of the host."""
        self._appearances.forget(fragment)
        if host and host not in self.identities.pinned:
            self.merge(fragment, host)
        else:
            self._relabel(fragment, 0)

    def split(self, object_id: int, cells: np.ndarray) -> int:
        """Give its anchors in these cells a new id."""
        heir = self.identities.issue()
        self.identities.admit(heir, split_from=object_id)
        with self._ceding(object_id, cells) as anchors:
            voting.transfer(anchors, object_id, heir)
        return heir

    def release(self, object_id: int, cells: np.ndarray, to_others: bool) -> set[int]:
        """Take the id off its anchors in these cells. Returns the ids that they have then.

        A mask spills onto what lies behind, so `to_others` gives them to their next best votes.
        """
        with self._ceding(object_id, cells) as anchors:
            voting.transfer(anchors, object_id, 0)
            if to_others:
                self.follow_merges(anchors)
                standing = upload(np.array([*self._catalog.sizes()]), anchors.device, np.int32)
                eligible = torch.isin(anchors.vote_ids, standing)
                anchors.label = voting.elect(anchors, eligible, self._algorithm)
        return set(anchors.label.unique().tolist()) - {0}

    @contextmanager
    def _ceding(self, object_id: int, cells: np.ndarray) -> Iterator[Anchors]:
        """The anchors in some of an id's cells, to change. What it is left with is no remnant."""
        tiles = as_tiles(np.unique(cells // TILE, axis=0))
        near = self._store.gather(tiles)
        rows = indices(torch.isin(cell_keys(near.cell), cell_keys(upload(cells, near.device))))
        yield (anchors := near[rows])
        self._store.write(tiles, rows, anchors)
        self.former_sizes[object_id] = self._catalog.sizes().get(object_id, 0)

    def follow_merges(self, anchors: Anchors) -> None:
        """A merge rewrites only the tiles where its source is a label, and no copy."""
        for object_id in torch.cat([anchors.label, anchors.vote_ids.flatten()]).unique().tolist():
            if (current := self.identities.current(object_id)) != object_id:
                voting.transfer(anchors, object_id, current)

    def _dwarfs(self, object_id: int, anchors: int) -> bool:
        return self._catalog.sizes().get(object_id, 0) > _DWARFING * anchors

    def _rests_on(self, small: int, large: int) -> bool:
        """A table's mask covers the cup whenever the detector misses that, which proves nothing."""
        size = self._catalog.sizes().get(small, 0)
        is_thing = self._appearances.is_detected(small) and self.identities.stands_apart(small)
        return is_thing and self._dwarfs(large, size)

    def _firm_labels(self, anchors: Anchors) -> tuple[np.ndarray, np.ndarray]:
        """On the host, with the ids that have votes [N, slots]."""
        self.follow_merges(anchors)
        firm = anchors.label * voting.is_firm(anchors)
        both = download(torch.column_stack([firm, anchors.vote_ids])).view(np.uint32)
        return both[:, 0], both[:, 1:]

    def _elect(self, visible: Visible) -> None:
        seen = visible.anchors
        ids, slots = seen.vote_ids.unique(return_inverse=True)
        eligible = upload(self.identities.is_admitted(download(ids)), seen.device)[slots]
        seen.label = voting.elect(seen, eligible, self._algorithm)
        visible.write()

    def _note_company(
        self, keyframe: int, labels: Overlap, owners: np.ndarray, quality: np.ndarray
    ) -> dict[int, int]:
        """Remember the mask that each id lies in. Returns those in another id's mask, and whose."""
        sizes, joined = self._catalog.sizes(), {}
        own_masks = {owner: mask for mask, owner in enumerate(owners.tolist())}
        homes, held = (values.tolist() for values in labels.homes())
        for object_id, home, count in zip(labels.ids.tolist(), homes, held, strict=True):
            cover = min(count / min(sizes[object_id] / 2, _AMPLE_ANCHORS), 1)
            if object_id in own_masks:
                mask = own_masks[object_id]
                self.identities.note(object_id, keyframe, Note(mask, quality[mask], True))
            elif owners[home] and cover >= _MIN_COVER:
                self.identities.note(object_id, keyframe, Note(home, cover * quality[home], False))
                joined[object_id] = int(owners[home])
        return joined

    def _admit(
        self, seen: Anchors, inside: np.ndarray, rival: int, before: np.ndarray, winning: np.ndarray
    ) -> bool:
        """A rival gets free surface at once, but part of an object only once it keeps winning."""
        before = before[inside]
        if len(before) < MIN_ANCHORS:
            return False
        if np.mean(before == 0) > 0.5:
            self.identities.admit(rival)
            return True
        parent = commonest(before[before > 0])
        if np.mean(winning[inside]) < 0.5 or parent in self.identities.pinned:
            return False
        self.identities.admit(rival, split_from=parent)
        voting.transfer(seen, parent, rival, among=upload(inside, seen.device))
        return True

    def _merge_outvoted(self, before: np.ndarray, after: np.ndarray) -> None:
        """An id that has lost nearly all its anchors is merged into the one that won most."""
        for loser in np.unique(before[(before != after) & (before > 0)]).tolist():
            if self._catalog.sizes().get(loser, 0) < MIN_ANCHORS:
                winner = commonest(after[(before == loser) & (after != loser)])
                self.merge(loser, self.identities.current(winner))

    def unite(self, first: int, second: int) -> None:
        """The older id lives on, unless it is only a fragment."""
        older, newer = sorted(map(self.identities.current, (first, second)))
        sizes = self._catalog.sizes()
        is_fragment = 0 < sizes.get(older, 0) < sizes.get(newer, 0) / 5
        self.merge(*((older, newer) if is_fragment else (newer, older)))

    def _relabel(self, source: int, target: int) -> None:
        tiles = self._catalog.tiles_of(source)
        for first in range(0, len(tiles), _TILES_AT_ONCE):
            part = tiles[first : first + _TILES_AT_ONCE]
            anchors = self._store.gather(part)
            voting.transfer(anchors, source, target)
            self._store.write(part, torch.arange(len(anchors), device=anchors.device), anchors)
