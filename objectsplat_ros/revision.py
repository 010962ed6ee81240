"""When to revise the depth of keyframes that are already mapped, and which."""

import numpy as np

from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.depth.agreement import Agreement, Glance, leant
from objectsplat_ros.map.keyframe_store import Entry, KeyframeStore

OPEN = 320  # the newest keyframes, whose depth may change
# New keyframes that start a revision: while the camera moves, and in a pause. So that many pauses
# cost no more than a few, they must also be a share of the open ones.
MOVING, PAUSED, NEW_SHARE = 256, 8, 0.25
LEAST_CHANGE = 0.05  # of a lean
TIED = 96  # older ones around them, which hold them in place
# Views share their images, so with sound poses they differ by about a third of the expected error.
# A needless revision costs little but time, and a missed one costs accuracy, so this errs low.
DISCORD = 0.4


class Revision:
    """Of guided depth. What stereo measured, and the space that it freed, stay as they are."""

    def __init__(self, store: KeyframeStore, voxel_m: float) -> None:
        self._store, self._voxel_m = store, voxel_m
        self._leans: dict[int, float] = {}  # of the open keyframes, by number
        self._revised_at = store.next_number
        self.discord: float | None = None  # as the last revision found it

    def note(self, number: int) -> None:
        """A keyframe has new guided depth."""
        self._leans[number] = 0.0

    def revise(self, paused: bool, stale: set[Tile]) -> None:
        """If it is time. Tiles join `stale` before the depth that sees them changes."""
        store = self._store
        since = store.next_number - min(self._leans, default=store.next_number)
        needed = max(PAUSED, NEW_SHARE * min(since, OPEN)) if paused else MOVING
        if store.next_number - self._revised_at < needed:
            return
        self._revised_at, first = store.next_number, store.next_number - OPEN
        self._leans = {n: x for n, x in self._leans.items() if n >= first and n in store.entries}
        entries = [store.entries[number] for number in self._leans]
        if len(entries) < 2:
            return
        views = store.replay([*entries, *self._older(entries)])
        glances = [Glance.of(keyframe, self._voxel_m) for keyframe in views]
        agreement = Agreement(glances, len(entries), self._voxel_m)
        self.discord = round(agreement.discord, 2)
        if self.discord > DISCORD:
            changes = agreement.changes(np.array([*self._leans.values()]))
            for entry, change in zip(entries, changes.tolist(), strict=True):
                if abs(change) > LEAST_CHANGE:
                    stale.update(store.tiles(entry))
                    store.store_depth(entry, leant(store.load(entry), change))
                    self._leans[entry.number] += change

    def _older(self, entries: list[Entry]) -> list[Entry]:
        places = (self._store.near(entry.world_from_camera) for entry in entries[::8])
        near = {entry.number: entry for place in places for entry in place}
        older = [near[number] for number in sorted(near.keys() - self._leans.keys())]
        older = [entry for entry in older if self._store.shapes(entry)]
        return older[:: len(older) // TIED + 1]
