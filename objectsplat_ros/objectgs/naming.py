"""Names for objects, and objects for free text."""

import re
from collections.abc import Callable, Iterable

import numpy as np
from scipy.special import expit, logit, logsumexp

from objectsplat_ros.core.frames import Detection
from objectsplat_ros.objectgs import owl, traits
from objectsplat_ros.objectgs.appearance import Appearances, DetectionSums
from objectsplat_ros.objectgs.structure import ROLES
from objectsplat_ros.objectgs.things import FAINT, SURE
from objectsplat_ros.objectgs.vocabulary import Text, Vocabulary

UNKNOWN = "unknown"

_SCALE = 117.0  # SigLIP's learned logit scale
_CROP_WEIGHT = 0.3  # a crop shows less than the detector saw; less still beside many detections
_SHARPNESS = 2.0  # the detector's odds are a mean over views, and so surer than one view's
_SYNONYM_LEAD = 1.0  # log odds by which a near synonym may fit better than a text
_DOUBT = 3 * SURE  # log odds against every name, over the sum of an object's detection scores
_MIN_LEAD = 0.25  # over "none of them": a wrong name misleads more than no name
_MIN_FLUSH_SCORE = 1.5 * SURE  # the mean score at which a piece of wall is a door or a picture
_NOT_FLUSH = -2.0  # log odds against a name that could not lie in a wall
_MIN_SIMILARITY = 0.075  # about what a shapeless crop reaches with its best name
_MIN_CROP_SCORE = 0.4
_NEAR_SYNONYMS = 3  # names that may fit a crop better than a text without counting against it


class Namer:
    """Structure is named by geometry, masks with classes by those, and the rest by the models."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        appearances: Appearances,
        length_of: Callable[[int], float],
        slack_m: float,
    ) -> None:
        """`length_of` gives an id's longest side, which may be too great by `slack_m`."""
        self._vocabulary, self._appearances = vocabulary, appearances
        self._length_of, self._slack_m = length_of, slack_m

    def find(self, text: str, ids: Iterable[int]) -> list[tuple[int, float]]:
        """The ids that fit the text, best first, each with a score from 0 to 1."""
        words = _words(text)
        if not words:
            return []
        query, found = Text(self._vocabulary, " ".join(words)), []
        for object_id in ids:
            kind, name, score = self.describe(object_id)
            score *= name != UNKNOWN and _words(name)[-len(words) :] == words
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

    def plausible_score(self, found: Detection, length_m: float) -> float:
        """One view's score, counting only the things that can be as long as its mask."""
        vocabulary = self._vocabulary
        if not found.score or len(found.descriptor) != vocabulary.boxes.table.shape[1] + 1:
            return found.score
        at_most_m = vocabulary.lengths_m * (0, 1)  # a view may show only a part
        odds = owl.logits(found.descriptor, vocabulary.boxes.table)
        odds += traits.log_fit(at_most_m, max(length_m, 1e-3), self._slack_m)
        return min(found.score, float(expit(odds[vocabulary.are_things].max())))

    def _best_name(self, object_id: int) -> tuple[str, float]:
        if judge := self._judge(object_id):
            offered = self._vocabulary.offered
            name = self._vocabulary.names[offered][int(judge.evidence[offered].argmax())]
            if score := judge.score(Text(self._vocabulary, name)):
                return name, score
        return UNKNOWN, 0.0

    def _judge(self, object_id: int) -> "_Detected | _Cropped | None":
        vocabulary, appearances = self._vocabulary, self._appearances
        if not vocabulary.in_use:
            return None
        embedding = appearances.embedding(object_id)
        if embedding is not None and len(embedding) != vocabulary.crops.table.shape[1]:
            embedding = None  # a model of another size made it
        seen = appearances.detections.get(object_id)
        if seen and len(seen.descriptor) == vocabulary.boxes.table.shape[1] + 1:
            fits = traits.log_fit(vocabulary.lengths_m, self._length_of(object_id), self._slack_m)
            if appearances.role(object_id)[0]:
                fits += _NOT_FLUSH * ~np.isin(vocabulary.names, traits.FLUSH)
            return _Detected(vocabulary, seen, embedding, fits)
        if embedding is not None:
            return _Cropped(vocabulary, embedding, appearances.trust(object_id))
        return None


class _Detected:
    """The detector's odds over all views, with SigLIP's opinion and the object's size.

    A text's score is its share among the built-in names and "none of them". It is 0 unless the
    text is the best of them, and has a third of all.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        seen: DetectionSums,
        embedding: np.ndarray | None,
        fits: np.ndarray,
    ) -> None:
        self._vocabulary, self._embedding, self._fits = vocabulary, embedding, fits
        self._descriptor = seen.descriptor / seen.weight
        self.evidence = owl.logits(self._descriptor, vocabulary.boxes.table) + fits
        self._nothing = logit(FAINT) + _DOUBT / max(seen.score, SURE)
        self._crop_scale = _CROP_WEIGHT * _SCALE / max(seen.score, 1)
        if embedding is not None:
            opinions = self._crop_scale * vocabulary.crops.table @ embedding
            self.evidence += opinions
            self._nothing += _bar(opinions[vocabulary.common])

    def score(self, text: Text) -> float:
        if text.words in ROLES:  # only geometry gives these
            return 0.0
        own = owl.logits(self._descriptor, text.for_boxes[None])[0]
        if self._embedding is not None:
            own += self._crop_scale * text.for_crops @ self._embedding
        if text.nearest is not None:
            own += self._fits[text.nearest]
        rivals = (self.evidence - _SYNONYM_LEAD * text.synonyms)[self._vocabulary.common]
        rivals = np.append(rivals[text.others], self._nothing)
        share = float(expit(_SHARPNESS * own - logsumexp(_SHARPNESS * rivals)))
        return share * bool(own > max(rivals.max(), self._nothing + _MIN_LEAD) and share > 1 / 3)


class _Cropped:
    """SigLIP alone, for an object that the detector never saw."""

    def __init__(self, vocabulary: Vocabulary, embedding: np.ndarray, trust: float) -> None:
        self._common, self._embedding, self._trust = vocabulary.common, embedding, trust
        self.evidence = vocabulary.crops.table @ embedding

    def score(self, text: Text) -> float:
        """How far the text stands out among common names, less where the views were poor."""
        bar = max(_bar(self.evidence[self._common]), _MIN_SIMILARITY)
        score = float(self._trust * expit(_SCALE * (text.for_crops @ self._embedding - bar)))
        return score * (score >= _MIN_CROP_SCORE)


def _bar(opinions: np.ndarray) -> float:
    """What SigLIP must think of a text, for that to speak in its favour."""
    return float(np.sort(opinions)[-_NEAR_SYNONYMS - 1])


def _words(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", text.lower()) if word not in ("a", "an", "the")]
