"""One frame's masks become votes, and votes become new ids, splits and merges."""

import numpy as np

from objectsplat_ros.map.surfel_store import AnchorStore, select
from objectsplat_ros.objectgs import voting
from objectsplat_ros.objectgs.appearance import Appearances
from objectsplat_ros.objectgs.association import MIN_ANCHORS, Overlap, associate, commonest
from objectsplat_ros.objectgs.catalog import Catalog
from objectsplat_ros.objectgs.identities import Identities, Note

_AMPLE_ANCHORS = 400  # a view of this many, or of half an object, tells what it belongs to
_MIN_COVER = 0.5
_SPLIT_SHARE = 0.6  # of the votes that the standing label has
_DUPLICATE_IOU = 0.4
_REMNANT_SHARE = 0.25  # of its former size; with less, an object has gone


class IdTracker:
    """Works on `seen`, the anchors that one keyframe sees, and writes them back to the store."""

    def __init__(
        self, store: AnchorStore, catalog: Catalog, appearances: Appearances, algorithm: str
    ) -> None:
        self.identities = Identities()
        self.former_sizes: dict[int, int] = {}  # when each id last had a mask of its own
        self._store, self._catalog, self._appearances = store, catalog, appearances
        self._algorithm = algorithm

    def vote(
        self, keyframe: int, seen: np.ndarray, masks: np.ndarray, weights: np.ndarray, count: int
    ) -> np.ndarray:
        """`masks` has each anchor's mask, below `count`. Returns the id of each mask."""
        before = self._firm_labels(seen)
        sizes = np.bincount(masks, minlength=count)
        labels = Overlap.of(masks, before, count)
        rival_slots = seen["vote_ids"] * ~self.identities.is_admitted(seen["vote_ids"])
        rivals = Overlap.of(masks.repeat(rival_slots.shape[1]), rival_slots.ravel(), count)
        owners = associate(labels, rivals, sizes)
        recognised = owners > 0
        for mask in np.flatnonzero(~recognised & (sizes >= MIN_ANCHORS)).tolist():
            owners[mask] = self.identities.issue() if mask else 0

        quality = np.bincount(masks, weights, count) / np.maximum(sizes, 1)
        joined = self._note_company(keyframe, labels, owners, quality)
        # An object that a mask joins to another abstains: they merge whole or not at all.
        voters = np.flatnonzero(~np.isin(before, list(joined)) | (masks == 0))
        voting.cast(seen, voters, owners[masks[voters]], weights[voters])
        for mask in np.flatnonzero((owners > 0) & ~self.identities.is_admitted(owners)).tolist():
            index = np.flatnonzero(masks == mask)
            if self._admit(seen, index, int(owners[mask]), before[index], recognised[mask]):
                self.identities.note(int(owners[mask]), keyframe, Note(mask, quality[mask], True))
        self._elect(seen)

        self._merge_outvoted(before, seen["label"])
        for pair in joined.items():
            if self.identities.are_one(*pair):
                self.unite(*pair)
        owners, totals = self.identities.resolve(owners), self._catalog.sizes()
        self.former_sizes |= {i: totals[i] for i in owners.tolist() if i in totals}
        return owners

    def revote(self, seen: np.ndarray, ids: np.ndarray, weights: np.ndarray) -> None:
        """Vote with ids that were matched earlier, on anchors that have since been rebuilt.

        Where a loop closure has laid two ids on one surface, they merge.
        """
        before = self._firm_labels(seen)
        owners = np.union1d(ids, 0).astype(np.uint32)
        masks = owners.searchsorted(ids)
        labels = Overlap.of(masks, before, len(owners))
        counts = labels.counts
        iou = counts / (counts.sum(axis=0) + counts.sum(axis=1, keepdims=True) - counts)
        rows, columns = np.nonzero((iou > _DUPLICATE_IOU) & (counts > MIN_ANCHORS))
        duplicates = zip(owners[rows].tolist(), labels.ids[columns].tolist(), strict=True)
        joined = labels.ids[(labels.homes()[0] > 0) & ~np.isin(labels.ids, owners)]
        voters = np.flatnonzero(~np.isin(before, np.setdiff1d(joined, labels.ids[columns])))
        voting.cast(seen, voters, ids[voters], weights[voters])
        for child in owners.tolist():
            if parent := self.identities.parent(child):
                _take_over(seen, np.flatnonzero(ids == child), parent, child)
        self._elect(seen)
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

    def _firm_labels(self, anchors: np.ndarray) -> np.ndarray:
        """Also brings votes up to date: a merge rewrites only tiles where its source is a label."""
        for object_id in np.unique(anchors["vote_ids"]).tolist():
            if (current := self.identities.current(object_id)) != object_id:
                voting.transfer(anchors, object_id, current)
        return anchors["label"] * voting.is_firm(anchors)

    def _elect(self, seen: np.ndarray) -> None:
        eligible = self.identities.is_admitted(seen["vote_ids"])
        seen["label"] = voting.elect(seen, eligible, self._algorithm)
        self._store.update(seen)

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
        self, seen: np.ndarray, index: np.ndarray, rival: int, before: np.ndarray, confirmed: bool
    ) -> bool:
        """A rival gets free surface at once, but part of an object only on repeated evidence."""
        if len(index) < MIN_ANCHORS:
            return False
        if np.mean(before == 0) > 0.5:
            self.identities.admit(rival)
            return True
        part = select(seen, index)
        own = voting.weight_for(part, np.full(len(part), rival))
        if not confirmed or np.mean(own > _SPLIT_SHARE * voting.weight_for(part, before)) < 0.5:
            return False
        parent = commonest(before[before > 0])
        if parent in self.identities.pinned:
            return False
        self.identities.admit(rival, split_from=parent)
        _take_over(seen, index, parent, rival)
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
        for tile in self._catalog.tiles_of(source):
            anchors = self._store.tile(tile)
            self._store.update(select(anchors, voting.transfer(anchors, source, target)))


def _take_over(anchors: np.ndarray, index: np.ndarray, parent: int, child: int) -> None:
    part = select(anchors, index)
    voting.transfer(part, parent, child)
    anchors[index] = part
