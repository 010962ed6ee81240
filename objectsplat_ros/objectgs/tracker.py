"""One frame's masks become votes, and votes become new ids, splits and merges."""

import numpy as np

from objectsplat_ros.atlas.anchor_store import AnchorStore, select
from objectsplat_ros.objectgs import voting
from objectsplat_ros.objectgs.appearance import Appearances
from objectsplat_ros.objectgs.association import MIN_ANCHORS, Overlap, associate
from objectsplat_ros.objectgs.catalog import Catalog
from objectsplat_ros.objectgs.identities import Identities

_AMPLE_ANCHORS = 400  # a view of this many, or of half an object, tells what it belongs to
_MIN_COVER = 0.5
_SPLIT_SHARE = 0.6  # of the votes that the standing label has


class Tracker:
    """Works on `seen`, the anchors that one keyframe sees, and on the mask that each lies in."""

    def __init__(
        self, store: AnchorStore, catalog: Catalog, appearances: Appearances, algorithm: str
    ) -> None:
        self.identities = Identities()
        self._store, self._catalog, self._appearances = store, catalog, appearances
        self._algorithm = algorithm

    def vote(
        self,
        keyframe: int,
        seen: np.ndarray,
        masks: np.ndarray,
        weights: np.ndarray,
        earlier_ids: np.ndarray,
    ) -> np.ndarray:
        """Vote, write the anchors back, and return each mask's id.

        `earlier_ids` has an entry for every mask: the id it had before a rebuild, or 0.
        """
        self._follow_merges(seen)
        before = seen["label"] * voting.is_firm(seen)
        sizes = np.bincount(masks, minlength=len(earlier_ids))
        labels = Overlap.of(masks, before, len(sizes))
        rival_slots = seen["vote_ids"] * ~self.identities.is_admitted(seen["vote_ids"])
        rivals = Overlap.of(masks.repeat(rival_slots.shape[1]), rival_slots.ravel(), len(sizes))
        owners = associate(labels, rivals, sizes)
        recognised = owners > 0
        # After a rebuild, a mask with no match returns to the id that it had.
        owners = np.where(recognised | np.isin(earlier_ids, owners), owners, earlier_ids)
        for mask in np.flatnonzero((owners == 0) & (sizes >= MIN_ANCHORS)):
            owners[mask] = self.identities.issue() if mask else 0

        quality = np.bincount(masks, weights, len(sizes)) / np.maximum(sizes, 1)
        joined = self._note_company(keyframe, labels, owners, quality)
        # An object that a mask joins to another abstains: they merge whole or not at all.
        voters = np.flatnonzero(~np.isin(before, list(joined)) | (masks == 0))
        voting.cast(seen, voters, owners[masks[voters]], weights[voters])
        for mask in np.flatnonzero((owners > 0) & ~self.identities.is_admitted(owners)).tolist():
            index = np.flatnonzero(masks == mask)
            if self._admit(seen, index, int(owners[mask]), before[index], recognised[mask]):
                self.identities.note(int(owners[mask]), keyframe, mask, quality[mask])
        eligible = self.identities.is_admitted(seen["vote_ids"])
        seen["label"] = voting.elect(seen, eligible, self._algorithm)
        self._store.update(seen)

        self._merge_outvoted(before, seen["label"])
        for object_id, owner in joined.items():
            self._merge_if_one(object_id, owner)
        for mask in np.flatnonzero(recognised & (earlier_ids > 0) & (earlier_ids != owners)):
            if earlier_ids[mask] not in owners and sizes[mask] >= 5 * MIN_ANCHORS:
                self._merge_duplicate(int(earlier_ids[mask]), int(owners[mask]))
        return self.identities.resolve(owners)

    def _follow_merges(self, anchors: np.ndarray) -> None:
        for object_id in np.unique(anchors["vote_ids"]).tolist():
            if (current := self.identities.current(object_id)) != object_id:
                voting.transfer(anchors, object_id, current)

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
                self.identities.note(object_id, keyframe, mask, quality[mask])
            elif owners[home] and cover >= _MIN_COVER:
                self.identities.note(object_id, keyframe, home, cover * quality[home])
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
        strong = own > _SPLIT_SHARE * voting.weight_for(part, before)
        if not confirmed or strong.mean() < 0.5:
            return False
        ids, counts = np.unique(before[before > 0], return_counts=True)
        parent = int(ids[counts.argmax()])
        self.identities.admit(rival, split_from=parent)
        voting.transfer(part, parent, rival)
        seen[index] = part
        return True

    def _merge_outvoted(self, before: np.ndarray, after: np.ndarray) -> None:
        """An id that has lost nearly all its anchors is merged into the one that won most."""
        for loser in np.unique(before[(before != after) & (before > 0)]).tolist():
            if self._catalog.sizes().get(loser, 0) < MIN_ANCHORS:
                winners = after[(before == loser) & (after != loser)]
                ids, counts = np.unique(winners, return_counts=True)
                self._merge(loser, self.identities.current(int(ids[counts.argmax()])))

    def _merge_if_one(self, first: int, second: int) -> None:
        pair = self._admitted_pair(first, second)
        if pair and self.identities.are_one(*pair):
            self._merge(*pair)

    def _merge_duplicate(self, first: int, second: int) -> None:
        """A loop closure has laid two ids on one surface; they are one unless seen apart."""
        pair = self._admitted_pair(first, second)
        if pair and not self.identities.evidence(*pair)[1]:
            self._merge(*pair)

    def _admitted_pair(self, first: int, second: int) -> tuple[int, int] | None:
        """Source and target of a merge. The older id lives on, unless it is only a fragment."""
        older, newer = sorted(map(self.identities.current, (first, second)))
        if older == newer or not self.identities.is_admitted(np.array([older, newer])).all():
            return None
        sizes = self._catalog.sizes()
        is_fragment = 0 < sizes.get(older, 0) < sizes.get(newer, 0) / 5
        return (older, newer) if is_fragment else (newer, older)

    def _merge(self, source: int, target: int) -> None:
        if source == target or self.identities.pinned & {source, target}:
            return
        self.identities.merge(source, target)
        self._appearances.merge(source, target)
        for tile in self._catalog.tiles_of(source):
            anchors = self._store.tile(tile)
            self._store.update(select(anchors, voting.transfer(anchors, source, target)))
