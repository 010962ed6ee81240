"""Names for objects, and objects for free text."""

import re
from collections.abc import Iterable

import numpy as np

from objectsplat_ros.objectgs.appearance import Appearances
from objectsplat_ros.objectgs.vocabulary import Vocabulary

UNKNOWN = "unknown"

_SCALE = 117.0  # SigLIP's learned logit scale
_MIN_SIMILARITY = 0.075  # about what a shapeless crop reaches with its best name
_NEAR_SYNONYMS = 3  # names that may fit better than a text without counting against it
_MIN_SCORE = 0.4


class Namer:
    """Structure is named by geometry, masks with classes by those, and the rest by SigLIP."""

    def __init__(self, vocabulary: Vocabulary, appearances: Appearances) -> None:
        self._vocabulary, self._appearances = vocabulary, appearances

    def find(self, text: str, ids: Iterable[int]) -> list[tuple[int, float]]:
        """The ids that fit the text, best first, each with a score from 0 to 1."""
        words = _words(text)
        if not words:
            return []
        query, found = None, []
        for object_id in ids:
            kind, name, score = self.describe(object_id)
            score *= name != UNKNOWN and _words(name)[-len(words) :] == words
            embedding = self._appearances.embedding(object_id)
            if kind == "object" and embedding is not None and self._vocabulary.fits(embedding):
                query = self._vocabulary.embed(" ".join(words)) if query is None else query
                score = max(score, self._relevance(object_id, embedding, query))
            if score >= _MIN_SCORE:
                found.append((object_id, float(score)))
        return sorted(found, key=lambda pair: (-pair[1], pair[0]))

    def describe(self, object_id: int) -> tuple[str, str, float]:
        """Kind, name and score."""
        role, share = self._appearances.role(object_id)
        if classes := self._appearances.classes.get(object_id):
            name, count = classes.most_common(1)[0]
            kind = "structure" if name.lower() in ("wall", "floor", "ceiling") else "object"
            return kind, name, count / classes.total()
        if role:
            return "structure", role, share
        embedding = self._appearances.embedding(object_id)
        if embedding is None or not self._vocabulary.fits(embedding):
            return "object", UNKNOWN, 0.0
        similarities = self._vocabulary.embeddings @ embedding
        best = int(similarities.argmax())
        score = self._relevance(object_id, embedding, self._vocabulary.embeddings[best])
        if score < _MIN_SCORE:
            return "object", UNKNOWN, 0.0
        return "object", self._vocabulary.names[best], score

    def _relevance(self, object_id: int, embedding: np.ndarray, text: np.ndarray) -> float:
        """How far the text stands out among common names, less where the views were poor."""
        rivals = self._vocabulary.common_embeddings @ embedding
        bar = max(np.sort(rivals)[-_NEAR_SYNONYMS - 1], _MIN_SIMILARITY)
        trust = self._appearances.trust(object_id)
        return float(trust / (1 + np.exp(_SCALE * (bar - text @ embedding))))


def _words(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", text.lower()) if word not in ("a", "an", "the")]
