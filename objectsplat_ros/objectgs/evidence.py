"""How well each name, or any other text, fits what the models saw of one object."""

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from objectsplat_ros.objectgs import owl
from objectsplat_ros.objectgs.appearance import DetectionSums
from objectsplat_ros.objectgs.structure import ROLES
from objectsplat_ros.objectgs.things import FAINT, SURE
from objectsplat_ros.objectgs.traits import MISSHAPEN
from objectsplat_ros.objectgs.vocabulary import Text, Vocabulary

_SCALE = 117.0  # SigLIP's learned logit scale
_CROP_SCALE = 0.3 * _SCALE  # a crop shows less than the detector saw
_SHARPNESS = 2.0  # the detector's odds are a mean over views, and so surer than one view's
_SYNONYM_LEAD = 1.0  # log odds by which a near synonym may fit better than a text
_DOUBT = 3 * SURE  # log odds against every name, over the sum of an object's detection scores
_MIN_SIMILARITY = 0.075  # about what a shapeless crop reaches with its best name
_MIN_CROP_SCORE = 0.4
_NEAR_SYNONYMS = 3  # names that may fit a crop better than a text without counting against it


class Detected:
    """The detector's odds over all views, with SigLIP's opinion and the object's shape.

    A text's score is its share among the built-in names and "none of them". It is 0 unless the
    text is the best of them, and has a third of all.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        seen: DetectionSums,
        embedding: np.ndarray | None,
        fits: np.ndarray,
        closed: float,
    ) -> None:
        """`fits` has the log odds that its size gives each name, and `closed` is its `Form`'s."""
        self._vocabulary, self._embedding = vocabulary, embedding
        self._descriptor = seen.descriptor / seen.weight
        self._nothing = logit(FAINT) + _DOUBT / max(seen.score, SURE)
        opinions = [owl.logits(self._descriptor, vocabulary.boxes.table)]
        if embedding is not None:
            opinions.append(_CROP_SCALE * vocabulary.crops.table @ embedding)
            self._nothing += _bar((opinions[1] + fits)[vocabulary.common])
        self._by_shape = fits + sum(_by_sides(odds, vocabulary, closed) for odds in opinions)
        self._evidence = self._by_shape + sum(opinions)

    def candidates(self) -> tuple[str, ...]:
        """The best name of the likeliest kind of thing, and then that kind's."""
        vocabulary = self._vocabulary
        evidence, names = self._evidence[vocabulary.offered], vocabulary.names[vocabulary.offered]
        kinds, kind_of = vocabulary.kinds
        best = np.bincount(kind_of, softmax(_SHARPNESS * evidence)).argmax()
        return names[np.where(kind_of == best, evidence, -np.inf).argmax()], str(kinds[best])

    def score(self, text: Text) -> float:
        if text.words in ROLES:  # only geometry gives these
            return 0.0
        evidence = self._evidence[self._vocabulary.common]
        own = evidence[text.covered] if text.covered.any() else self._evidence_for(text)
        rivals = (evidence - _SYNONYM_LEAD * text.synonyms)[~text.covered]
        own, rivals = logsumexp(_SHARPNESS * own), _SHARPNESS * np.append(rivals, self._nothing)
        share = float(expit(own - logsumexp(rivals)))
        return share * bool(own > rivals.max() and share > 1 / 3)

    def _evidence_for(self, text: Text) -> np.ndarray:
        evidence = owl.logits(self._descriptor, text.for_boxes[None])
        if self._embedding is not None:
            evidence += _CROP_SCALE * text.for_crops @ self._embedding
        return evidence + (0 if text.nearest is None else self._by_shape[text.nearest])


class Cropped:
    """SigLIP alone, for an object that the detector never saw."""

    def __init__(self, vocabulary: Vocabulary, embedding: np.ndarray, trust: float) -> None:
        self._vocabulary, self._embedding, self._trust = vocabulary, embedding, trust
        self._evidence = vocabulary.crops.table @ embedding

    def candidates(self) -> tuple[str, ...]:
        offered = self._vocabulary.offered
        return (self._vocabulary.names[offered][self._evidence[offered].argmax()],)

    def score(self, text: Text) -> float:
        """How far the text stands out among common names, less where the views were poor."""
        bar = max(_bar(self._evidence[self._vocabulary.common]), _MIN_SIMILARITY)
        score = float(self._trust * expit(_SCALE * (text.for_crops @ self._embedding - bar)))
        return score * (score >= _MIN_CROP_SCORE)


def _by_sides(odds: np.ndarray, vocabulary: Vocabulary, closed: float) -> np.ndarray:
    """What to add to a model's log odds. It takes any level top for a table's, a cabinet's too."""
    changes, cabinet = MISSHAPEN * closed * vocabulary.are_tables, vocabulary.names.index("cabinet")
    moved = (1 - np.exp(MISSHAPEN * closed)) * np.exp(
        odds[vocabulary.are_tables].max() - odds[cabinet]
    )
    changes[cabinet] = np.log1p(moved)
    return changes


def _bar(opinions: np.ndarray) -> float:
    """What SigLIP must think of a text, for that to speak in its favour."""
    return float(np.sort(opinions)[-_NEAR_SYNONYMS - 1])
