"""What each object looks like and what it has been called: embeddings and votes for names."""

import json
from collections import Counter
from dataclasses import astuple, dataclass, replace

import numpy as np

from objectsplat_ros.core.frames import Masks
from objectsplat_ros.objectgs.things import FAINT, SURE

_VIEWS = 3
_MIN_SHARE = 0.002  # of the image; a smaller crop is too blurred to name
_FADING = 0.85  # with each view, as an id's surface changes and early views are of what it was
_AMPLE_SHARE = 0.1
_LEAST_QUALITY, _LEAST_SCORE = 0.1, 0.01  # what a speck, and a mask that no box found, count for


def view_qualities(ids: np.ndarray) -> dict[int, float]:
    """How well an id image shows each id that is large enough to name, from 0 to 1."""
    present, counts = np.unique(ids[ids > 0], return_counts=True)
    shares = counts / ids.size
    sides = sum(np.isin(present, side) for side in (ids[1], ids[-2], ids[:, 1], ids[:, -2]))
    qualities = np.sqrt(np.minimum(shares / _AMPLE_SHARE, 1)) * 0.6**sides
    large = shares >= _MIN_SHARE
    return dict(zip(present[large].tolist(), qualities[large].tolist(), strict=True))


@dataclass(frozen=True)
class DetectionSums:
    """Sums over the views in which our segmenter gave an id a mask of its own."""

    views: float
    score: float  # the detector's, so it grows with the number of detections
    weight: float
    descriptor: np.ndarray  # each view's, times its weight

    def __add__(self, other: "DetectionSums") -> "DetectionSums":
        return DetectionSums(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def faded(self, share: float) -> "DetectionSums":
        return replace(self, weight=share * self.weight, descriptor=share * self.descriptor)


class Appearances:
    def __init__(self) -> None:
        self._views: dict[int, list[tuple[float, np.ndarray]]] = {}  # best first
        self.detections: dict[int, DetectionSums] = {}  # none for ids from other masks
        self.provisional: set[int] = set()  # our segmenter's, and perhaps only fragments
        self.classes: dict[int, Counter[str]] = {}  # names that came with masks
        self.roles: dict[int, Counter[str]] = {}  # wall, floor, ceiling, or "" for none
        self.changed: set[int] = set()  # ids whose name may differ; its reader empties it

    def gain(self, object_id: int, quality: float) -> float:
        """How much a view of this quality would add; 0 if it is not worth an embedding."""
        views = self._views.get(object_id, [])
        if not views:
            return 1 + quality
        bar = views[0][0] if len(views) < _VIEWS else 1.5 * views[-1][0]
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
        self,
        masks: Masks,
        numbers: np.ndarray,
        image: np.ndarray,
        owners: np.ndarray,
        scores: np.ndarray,
        fits: np.ndarray,
    ) -> None:
        """Take their names and embeddings. `image` indexes the other arrays.

        A mask says less of its owner the less it `fits` that id's rendering: it may be a part of
        it, or something before it that the map lacks.
        """
        qualities = view_qualities(image)
        for mask, (number, owner) in enumerate(
            zip(numbers.tolist(), owners.tolist(), strict=False)
        ):
            if owner and masks.names.get(number):
                self.classes.setdefault(owner, Counter())[masks.names[number]] += 1
                self.changed.add(owner)
            if owner and number in masks.embeddings and mask in qualities:
                self.add_view(
                    owner,
                    qualities[mask] * max(fits[mask], _LEAST_QUALITY) ** 0.5,
                    masks.embeddings[number],
                )
            if owner and (found := masks.detections.get(number)):
                weight = qualities.get(mask, _LEAST_QUALITY) * max(scores[mask], _LEAST_SCORE)
                weight *= max(fits[mask], _LEAST_QUALITY) ** 2
                self.add_detections(
                    owner, DetectionSums(1, scores[mask], weight, weight * found.descriptor)
                )

    def add_detections(self, object_id: int, more: DetectionSums) -> None:
        some = next(iter(self.detections.values()), more)
        if some.descriptor.shape != more.descriptor.shape or not np.isfinite(more.descriptor).all():
            return
        earlier = self.detections.get(object_id)
        self.detections[object_id] = earlier.faded(_FADING) + more if earlier else more
        self.changed.add(object_id)

    def mean_score(self, object_id: int) -> float:
        seen = self.detections.get(object_id)
        return seen.score / seen.views if seen else 0.0

    def is_detected(self, object_id: int) -> bool:
        """The detector has found it, and not only now and then."""
        seen = self.detections.get(object_id)
        return bool(seen and seen.score >= max(1.5 * SURE, 0.8 * FAINT * seen.views))

    def is_listed(self, object_id: int) -> bool:
        stands = object_id not in self.provisional or self.is_detected(object_id)
        return stands or bool(self.role(object_id)[0])

    def confirm(self, object_id: int) -> None:
        self.provisional.discard(object_id)
        self.changed.add(object_id)

    def add_role(self, object_id: int, role: str, anchors: int) -> None:
        self.roles.setdefault(object_id, Counter())[role] += anchors
        self.changed.add(object_id)

    def deny_role(self, object_id: int) -> None:
        self.roles[object_id] = Counter({"": self.roles[object_id].total()})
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
        if source not in self.provisional and source in self.detections:
            self.provisional.discard(target)
        self.provisional.discard(source)
        if source in self.detections:
            self.add_detections(target, self.detections.pop(source).faded(0.5))
        for votes in (self.classes, self.roles):
            if source in votes:
                votes.setdefault(target, Counter()).update(votes.pop(source))
        self.changed.add(target)

    def forget(self, object_id: int) -> None:
        for known in (self._views, self.detections, self.classes, self.roles):
            known.pop(object_id, None)
        self.changed.add(object_id)

    def state(self) -> dict[str, np.ndarray]:
        views = [(i, *view) for i, kept in self._views.items() for view in kept]
        votes = json.dumps({"classes": self.classes, "roles": self.roles})
        sums = [(i, s.views, s.score, s.weight) for i, s in self.detections.items()]
        descriptors = [s.descriptor for s in self.detections.values()]
        detected = {"detections": np.array(sums), "descriptors": np.array(descriptors, np.float32)}
        detected["provisional"] = np.array(sorted(self.provisional), np.int64)
        return (detected if sums else {}) | {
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
        detected = zip(state.get("detections", ()), state.get("descriptors", ()), strict=True)
        self.detections = {}
        for (object_id, views, score, weight), descriptor in detected:
            self.add_detections(int(object_id), DetectionSums(views, score, weight, descriptor))
        self.provisional = set(map(int, state.get("provisional", ())))
        votes = json.loads(state["name_votes"].tobytes())
        self.classes = {int(i): Counter(names) for i, names in votes["classes"].items()}
        self.roles = {int(i): Counter(names) for i, names in votes["roles"].items()}
