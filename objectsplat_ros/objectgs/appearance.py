"""What each object looks like and what it has been called: embeddings and votes for names."""

import json
from collections import Counter

import numpy as np

from objectsplat_ros.core.frames import Masks

_VIEWS = 3
_MIN_SHARE = 0.002  # of the image; a smaller crop is too blurred to name
_AMPLE_SHARE = 0.1


def view_qualities(ids: np.ndarray) -> dict[int, float]:
    """How well an id image shows each id that is large enough to name, from 0 to 1."""
    present, counts = np.unique(ids[ids > 0], return_counts=True)
    shares = counts / ids.size
    sides = sum(np.isin(present, side) for side in (ids[1], ids[-2], ids[:, 1], ids[:, -2]))
    qualities = np.sqrt(np.minimum(shares / _AMPLE_SHARE, 1)) * 0.6**sides
    large = shares >= _MIN_SHARE
    return dict(zip(present[large].tolist(), qualities[large].tolist(), strict=True))


class Appearances:
    def __init__(self) -> None:
        self._views: dict[int, list[tuple[float, np.ndarray]]] = {}  # best first
        self.classes: dict[int, Counter[str]] = {}  # names that came with masks
        self.roles: dict[int, Counter[str]] = {}  # wall, floor, ceiling, or "" for none
        self.changed: set[int] = set()  # ids whose name may differ; its reader empties it

    def gain(self, object_id: int, quality: float) -> float:
        """How much a view of this quality would add; 0 if it is not worth an embedding."""
        views = self._views.get(object_id, [])
        if not views:
            return 1 + quality
        bar = 0.8 * views[0][0] if len(views) < _VIEWS else 1.25 * views[-1][0]
        return max(quality - bar, 0)

    def add_view(self, object_id: int, quality: float, embedding: np.ndarray) -> None:
        some_views = next(iter(self._views.values()), None)
        other_model = some_views is not None and some_views[0][1].shape != embedding.shape
        if other_model or not 0.5 < np.linalg.norm(embedding.astype(np.float32)) < 2:
            return
        views = [*self._views.get(object_id, []), (quality, embedding.astype(np.float16))]
        self._views[object_id] = sorted(views, key=lambda view: -view[0])[:_VIEWS]
        self.changed.add(object_id)

    def add_masks(
        self, masks: Masks, numbers: np.ndarray, image: np.ndarray, owners: np.ndarray
    ) -> None:
        """Take their names and embeddings. `image` indexes `numbers` and their ids, `owners`."""
        qualities = view_qualities(image)
        for mask, (number, owner) in enumerate(
            zip(numbers.tolist(), owners.tolist(), strict=False)
        ):
            if owner and masks.names.get(number):
                self.classes.setdefault(owner, Counter())[masks.names[number]] += 1
                self.changed.add(owner)
            if owner and number in masks.embeddings and mask in qualities:
                self.add_view(owner, qualities[mask], masks.embeddings[number])

    def has_view(self, object_id: int) -> bool:
        return object_id in self._views

    def add_role(self, object_id: int, role: str, anchors: int) -> None:
        self.roles.setdefault(object_id, Counter())[role] += anchors
        self.changed.add(object_id)

    def embedding(self, object_id: int) -> np.ndarray | None:
        if object_id not in self._views:
            return None
        total = np.sum([q * view.astype(np.float32) for q, view in self._views[object_id]], axis=0)
        return total / np.linalg.norm(total)

    def trust(self, object_id: int) -> float:
        """From 0 to 1: a few small crops make a poor embedding."""
        return float(np.tanh(sum(quality for quality, _ in self._views[object_id])) ** 0.4)

    def role(self, object_id: int) -> tuple[str, float]:
        """The object's part in the room's structure, or "", and the share of views that agree."""
        votes = self.roles.get(object_id) or Counter([""])
        # Many views show too little of a wall to tell, so they count for less.
        role = max(votes, key=lambda role: votes[role] * (1 if role else 0.5))
        return role, votes[role] / votes.total()

    def merge(self, source: int, target: int) -> None:
        for quality, view in self._views.pop(source, []):
            # It showed a part, so a view of the whole should soon replace it.
            self.add_view(target, quality / 2, view)
        for votes in (self.classes, self.roles):
            if source in votes:
                votes.setdefault(target, Counter()).update(votes.pop(source))
        self.changed.add(target)

    def state(self) -> dict[str, np.ndarray]:
        views = [(i, *view) for i, kept in self._views.items() for view in kept]
        votes = json.dumps({"classes": self.classes, "roles": self.roles})
        return {
            "view_ids": np.array([view[0] for view in views], np.int64),
            "view_qualities": np.array([view[1] for view in views], np.float64),
            "view_embeddings": np.array([view[2] for view in views], np.float16),
            "name_votes": np.frombuffer(votes.encode(), np.uint8),
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._views = {}
        views = (state["view_ids"].tolist(), state["view_qualities"].tolist())
        for object_id, quality, embedding in zip(*views, state["view_embeddings"], strict=True):
            self.add_view(object_id, quality, embedding)
        votes = json.loads(state["name_votes"].tobytes())
        self.classes = {int(i): Counter(names) for i, names in votes["classes"].items()}
        self.roles = {int(i): Counter(names) for i, names in votes["roles"].items()}
