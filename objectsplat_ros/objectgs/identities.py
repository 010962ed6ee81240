"""The life of ids: issued once, admitted to the map, perhaps merged, and never used again."""

from typing import NamedTuple

import numpy as np

from objectsplat_ros.core.snapshot import IdChange

_REMEMBERED_KEYFRAMES = 128
_MIN_JOINED_VIEWS = 2  # one frame's mask is never enough to merge


class Note(NamedTuple):
    """Where an id lay in one keyframe."""

    mask: int
    weight: float  # how well it was seen
    own: bool  # the mask was matched to this id


class Identities:
    """An id that is issued but not admitted is a rival: it collects votes and labels nothing."""

    def __init__(self) -> None:
        self._next = 1
        self._merged_into: dict[int, int] = {}
        self._parents: dict[int, int] = {}
        self._history: dict[int, dict[int, Note]] = {}  # by admitted id, then by keyframe number
        self.changes: list[IdChange] = []  # since the map was made or opened
        self.pinned: set[int] = set()  # edited by the user, so never merged

    def issue(self) -> int:
        self._next += 1
        return self._next - 1

    def admit(self, object_id: int, split_from: int = 0) -> None:
        self._history.setdefault(object_id, {})
        if split_from:
            self._parents[object_id] = split_from
            self.changes.append(IdChange("split", split_from, object_id))

    def is_admitted(self, ids: np.ndarray) -> np.ndarray:
        present, inverse = np.unique(ids, return_inverse=True)
        admitted = np.array([i in self._history for i in present.tolist()], bool)
        return admitted[inverse].reshape(ids.shape)

    def merge(self, source: int, target: int) -> None:
        self._merged_into[source] = target
        both = self._history.pop(source) | self._history[target]
        self._history[target] = dict(sorted(both.items())[-_REMEMBERED_KEYFRAMES:])
        self.changes.append(IdChange("merged", source, target))

    def current(self, object_id: int) -> int:
        while object_id in self._merged_into:
            object_id = self._merged_into[object_id]
        return object_id

    def resolve(self, ids: np.ndarray) -> np.ndarray:
        present, inverse = np.unique(ids, return_inverse=True)
        current = np.array([self.current(i) for i in present.tolist()], np.uint32)
        return current[inverse].reshape(np.shape(ids))

    def parent(self, object_id: int) -> int:
        """The id that this one was split from, or 0."""
        parent = self.current(self._parents.get(object_id, 0))
        return 0 if parent == object_id else parent

    def note(self, object_id: int, keyframe: int, note: Note) -> None:
        history = self._history[object_id]
        history[keyframe] = note
        if len(history) > _REMEMBERED_KEYFRAMES:
            del history[next(iter(history))]

    def are_one(self, first: int, second: int) -> bool:
        """Whether the views that had both in one mask outweigh those that had them in two."""
        views = [(a.mask == b.mask, min(a.weight, b.weight)) for a, b in self._met(first, second)]
        joined = [weight for same, weight in views if same]
        parted = sum(weight for same, weight in views if not same)
        return len(joined) >= _MIN_JOINED_VIEWS and sum(joined) > parted

    def stands_apart(self, object_id: int) -> bool:
        """It had a mask of its own in at least half of the views that showed it."""
        notes = self._history.get(self.current(object_id), {}).values()
        return 2 * sum(note.own for note in notes) >= len(notes)

    def may_be_duplicates(self, first: int, second: int) -> bool:
        """Two admitted ids that no view ever showed side by side."""
        admitted = all(self.current(i) in self._history for i in (first, second))
        return admitted and not any(a.own and b.own for a, b in self._met(first, second))

    def _met(self, first: int, second: int) -> list[tuple[Note, Note]]:
        ours, theirs = (self._history.get(self.current(i), {}) for i in (first, second))
        return [(note, theirs[keyframe]) for keyframe, note in ours.items() if keyframe in theirs]

    @property
    def any_issued(self) -> bool:
        return self._next > 1

    def state(self) -> dict[str, np.ndarray]:
        notes = [
            (object_id, keyframe, *note)
            for object_id, history in self._history.items()
            for keyframe, note in history.items()
        ]
        return {
            "next_id": np.array([self._next], np.int64),
            "merges": np.array(list(self._merged_into.items()), np.int64).reshape(-1, 2),
            "parents": np.array(list(self._parents.items()), np.int64).reshape(-1, 2),
            "admitted": np.array(list(self._history), np.int64),
            "pinned": np.array(sorted(self.pinned), np.int64),
            "history": np.array(notes, np.float64).reshape(-1, 5),
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._next = int(state["next_id"][0])
        self._merged_into = dict(state["merges"].tolist())
        self._parents = dict(state["parents"].tolist())
        self._history = {object_id: {} for object_id in state["admitted"].tolist()}
        for object_id, keyframe, mask, weight, own in state["history"].tolist():
            self.note(int(object_id), int(keyframe), Note(int(mask), weight, bool(own)))
        self.pinned, self.changes = set(state["pinned"].tolist()), []
