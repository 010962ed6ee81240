"""The names that objects can be given, and their text embeddings."""

import hashlib
import os
import re
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from objectsplat_ros.errors import UserError
from objectsplat_ros.objectgs import traits
from objectsplat_ros.objectgs.owl import DetectorText
from objectsplat_ros.objectgs.siglip import TextTower
from objectsplat_ros.settings.objects import ObjectSettings

BUILT_IN = Path(__file__).with_name("vocabulary.txt")
MAX_NAMES = 5000
_MAX_BYTES = 1_000_000
_SYNONYM_LIKENESS = 0.55  # desk and table have 0.6, and stool and chair 0.5
_ARTICLES = ("a", "an", "the")
_COMMENT = re.compile(r"^#(?!\d).*|\s#+(\s.*|$)")  # not the # of "bin #2" or "#2 pencil"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')  # as a spreadsheet saves a cell


def words_of(text: str) -> tuple[str, ...]:
    """So that case, punctuation and articles do not matter."""
    return tuple(word for word in re.findall(r"[^\W_]+", text.lower()) if word not in _ARTICLES)


def read_names(path: Path) -> list[str]:
    """A name on each line. A file of one line may list them between commas or semicolons."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UserError(f"The vocabulary {path} is over 1 MB. List {MAX_NAMES} names at most.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(
            f"The vocabulary {path} cannot be read ({error.strerror}). Check objects.vocabulary."
        ) from error
    except UnicodeDecodeError as error:
        raise UserError(f"The vocabulary {path} is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise UserError(f"The vocabulary {path} is not UTF-8 text. Save it as UTF-8.")
    lines = {number: _tidy(line) for number, line in enumerate(text.split("\n"), 1)}
    lines = {number: line for number, line in lines.items() if line}
    if len(lines) == 1:
        entries = re.findall(r' *("(?:[^"]|"")*"|[^,;\t]+)', "".join(lines.values()))
    else:
        for number, line in lines.items():
            if re.search(r'\t|"[,;] *"', line):
                raise UserError(
                    f"The vocabulary {path}, line {number}, has several columns. "
                    "Put one name on each line."
                )
        entries = list(lines.values())
    names = [" ".join(_unquoted(entry).split()) for entry in entries]
    names = [name for name in dict.fromkeys(names) if name]
    if not 0 < len(names) <= MAX_NAMES:
        raise UserError(f"The vocabulary {path} has {len(names)} names. List 1 to {MAX_NAMES}.")
    return names


def _tidy(line: str) -> str:
    """Without its comment, and without the empty cells that a spreadsheet leaves around a name."""
    line = line.strip().strip(",;\t ")
    return line if _QUOTED.fullmatch(line) else _COMMENT.sub("", line).rstrip(",;\t ")


def _unquoted(entry: str) -> str:
    quoted = _QUOTED.fullmatch(entry)
    return quoted[1].replace('""', '"') if quoted else entry


class TextSpace:
    """One model's embeddings of text.

    Its text tower is large and slow, so it loads only for text that is in no stored table.
    """

    def __init__(
        self, tower: type[TextTower | DetectorText], model: str, lists: list[list[str]]
    ) -> None:
        self._make_tower, self._model, self._lists = tower, model, lists
        self._names = [name.lower() for names in lists for name in names]

    @cached_property
    def table(self) -> np.ndarray:
        """A row for each name of the lists."""
        return np.vstack([self._stored(names) for names in self._lists])

    def embed(self, text: str) -> np.ndarray:
        if text.lower() in self._names:
            return self.table[self._names.index(text.lower())]
        return self._tower.embed([text])[0]

    def likeness(self, embedding: np.ndarray) -> np.ndarray:
        """Its cosine with each name, once what all common names share is taken out."""
        mean, directions = self._centred
        return directions @ (embedding - mean) / np.linalg.norm(embedding - mean)

    @cached_property
    def _centred(self) -> tuple[np.ndarray, np.ndarray]:
        mean = self.table[: len(self._lists[0])].mean(axis=0)
        return mean, (self.table - mean) / np.linalg.norm(self.table - mean, axis=1, keepdims=True)

    @cached_property
    def _tower(self) -> TextTower | DetectorText:
        return self._make_tower(self._model)

    def _stored(self, names: list[str]) -> np.ndarray:
        """From beside this file, where the default models' tables are, or else from the cache."""
        key = hashlib.sha256("\n".join([self._model, *names]).encode()).hexdigest()[:16]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "objectsplat"
        path = BUILT_IN.with_name(f"vocabulary-{key}.safetensors")
        if not path.exists():
            path = cache / path.name
        if not path.exists():
            cache.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            save_file({"embeddings": self._tower.embed(names).astype(np.float16)}, partial)
            partial.replace(path)
        return load_file(path)["embeddings"].astype(np.float32)


class Vocabulary:
    """The built-in names, then the user's. With those, the built-in ones are only rivals."""

    def __init__(self, settings: ObjectSettings) -> None:
        lists = [read_names(BUILT_IN)]
        if settings.vocabulary:
            lists.append(read_names(Path(settings.vocabulary).expanduser()))
        self.names = [name for names in lists for name in names]
        self.common, self.offered = slice(len(lists[0])), slice(-len(lists[-1]), None)
        self.crops = TextSpace(TextTower, settings.name_model, lists)
        self.boxes = TextSpace(DetectorText, settings.box_model, lists)
        self.lengths_m = traits.length_spans(self.names)
        self.are_things = ~np.isin(self.names, traits.BACKDROPS)
        self.are_tables = np.isin(self.names, traits.KINDS["table"])
        self.can_be_flush = np.isin(self.names, traits.FLUSH)
        self.can_be_thin = np.isin(self.names, traits.THIN)
        # The general names, and which each offered name has. A user's list is kept to.
        general = lists[1] if lists[1:] else [traits.kind_of(name) for name in lists[0]]
        self.kinds = np.unique(general, return_inverse=True)
        self.in_use = settings.enabled and settings.naming

    def load(self) -> None:
        """Embed new names now, and not in the middle of mapping."""
        if self.in_use:
            _ = self.crops.table, self.boxes.table


class Text:
    """A query or a name. Each model embeds it only when it is asked for."""

    def __init__(self, vocabulary: Vocabulary, words: str) -> None:
        self._vocabulary, self.words = vocabulary, words

    @cached_property
    def for_crops(self) -> np.ndarray:
        return self._vocabulary.crops.embed(self.words)

    @cached_property
    def for_boxes(self) -> np.ndarray:
        return self._vocabulary.boxes.embed(self.words)

    @cached_property
    def synonyms(self) -> np.ndarray:
        """Which built-in names mean nearly the same."""
        if (
            self.words.lower() in traits.KINDS.keys() - self._vocabulary.names
        ):  # so that no text tower has to load
            return self.covered
        return self._likeness > _SYNONYM_LIKENESS

    @cached_property
    def nearest(self) -> int | None:
        """The built-in name that means the same, if one does."""
        best = int(self._likeness.argmax())
        return best if self.synonyms[best] else None

    @cached_property
    def covered(self) -> np.ndarray:
        """Which built-in names are this very text, or a kind of it."""
        words, names = self.words.lower(), self._vocabulary.names[self._vocabulary.common]
        return np.isin(names, traits.KINDS.get(words, words))

    @cached_property
    def _likeness(self) -> np.ndarray:
        crops, boxes = self._vocabulary.crops, self._vocabulary.boxes
        both = crops.likeness(self.for_crops) + boxes.likeness(self.for_boxes)
        return both[self._vocabulary.common] / 2
