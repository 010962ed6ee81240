"""Names for objects, and objects for free text."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.special import expit

from objectsplat_ros.core.frames import Detection
from objectsplat_ros.objectgs import owl, traits
from objectsplat_ros.objectgs.appearance import Appearances, DetectionSums
from objectsplat_ros.objectgs.evidence import Cropped, Detected
from objectsplat_ros.objectgs.shapes import Form
from objectsplat_ros.objectgs.structure import ROLES
from objectsplat_ros.objectgs.things import SURE
from objectsplat_ros.objectgs.vocabulary import Text, Vocabulary, words_of

UNKNOWN = "unknown"

_MASK_SLACK_VOXELS, _FORM_SLACK_VOXELS = 3, 2  # by which a measured length may be too great
_MIN_FLUSH_SCORE = 1.5 * SURE  # the mean score at which a piece of wall is a door or a picture


class Namer:
    """Structure is named by geometry, masks with classes by those, and the rest by the models."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        appearances: Appearances,
        form_of: Callable[[int], Form],
        voxel_m: float,
    ) -> None:
        self._vocabulary, self._appearances = vocabulary, appearances
        self._form_of, self._voxel_m = form_of, voxel_m

    def find(self, text: str, ids: Iterable[int]) -> list[tuple[int, float]]:
        """The ids that fit the text, best first, each with a score from 0 to 1."""
        words = words_of(text)
        if not words:
            return []
        query, found = Text(self._vocabulary, " ".join(words)), []
        for object_id in ids:
            kind, name, score = self.describe(object_id)
            score *= name != UNKNOWN and words_of(name)[-len(words) :] == words
            if kind == "object" and (judge := self._judge(object_id)):
                score = max(score, judge.score(query))
            if score:
                found.append((object_id, float(score)))
        return sorted(found, key=lambda pair: (-pair[1], pair[0]))

    def describe(self, object_id: int) -> tuple[str, str, float]:
        """Kind, name and score."""
        if classes := self._appearances.classes.get(object_id):
            name, count = classes.most_common(1)[0]
            return "structure" if name.lower() in ROLES else "object", name, count / classes.total()
        role, share = self._appearances.role(object_id)
        if role and not (
            role == "wall" and self._appearances.mean_score(object_id) >= _MIN_FLUSH_SCORE
        ):
            return "structure", role, share
        name, score = self._best_name(object_id)
        if role and name not in traits.FLUSH:
            return "structure", role, share
        return "object", name, score

    def looks_like(self, object_id: int) -> str:
        """The detector's first thought, whatever the object's shape; empty if it has none."""
        vocabulary, seen = self._vocabulary, self._detections(object_id)
        if not seen:
            return ""
        return vocabulary.names[owl.logits(seen.descriptor, vocabulary.boxes.table).argmax()]

    def plausible_score(self, found: Detection, length_m: float) -> float:
        """One view's score, counting only the things that can be as long as its mask."""
        vocabulary = self._vocabulary
        if not found.score or not self._can_read(found.descriptor):
            return found.score
        at_most_m = vocabulary.lengths_m * (0, 1)  # a view may show only a part
        odds = owl.logits(found.descriptor, vocabulary.boxes.table)
        odds += traits.log_fit(at_most_m, max(length_m, 1e-3), _MASK_SLACK_VOXELS * self._voxel_m)
        return min(found.score, float(expit(odds[vocabulary.are_things].max())))

    def _best_name(self, object_id: int) -> tuple[str, float]:
        if judge := self._judge(object_id):
            for name in judge.candidates():
                if score := judge.score(Text(self._vocabulary, name)):
                    return name, score
        return UNKNOWN, 0.0

    def _can_read(self, descriptor: np.ndarray) -> bool:
        """A detector of another size may have made it."""
        return len(descriptor) == self._vocabulary.boxes.table.shape[1] + 1

    def _detections(self, object_id: int) -> DetectionSums | None:
        seen = self._appearances.detections.get(object_id)
        return seen if seen and self._can_read(seen.descriptor) else None

    def _judge(self, object_id: int) -> Detected | Cropped | None:
        vocabulary, appearances = self._vocabulary, self._appearances
        if not vocabulary.in_use:
            return None
        embedding = appearances.embedding(object_id)
        if embedding is not None and len(embedding) != vocabulary.crops.table.shape[1]:
            embedding = None  # a model of another size made it
        if seen := self._detections(object_id):
            form, slack_m = self._form_of(object_id), _FORM_SLACK_VOXELS * self._voxel_m
            fits = traits.log_fit(vocabulary.lengths_m, form.length_m, slack_m)
            if appearances.role(object_id)[0]:
                fits += traits.MISSHAPEN * ~vocabulary.can_be_flush
            elif form.is_sheet:
                fits += traits.MISSHAPEN * ~vocabulary.can_be_thin
            return Detected(vocabulary, seen, embedding, fits, form.closed)
        if embedding is not None:
            return Cropped(vocabulary, embedding, appearances.trust(object_id))
        return None
