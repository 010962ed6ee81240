"""The names that objects can be given, and their text embeddings."""

import hashlib
import os
import re
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from objectsplat_ros.errors import UserError
from objectsplat_ros.objectgs.siglip import TextTower
from objectsplat_ros.settings.objects import ObjectSettings

BUILT_IN = Path(__file__).with_name("vocabulary.txt")
MAX_NAMES = 5000
_MAX_BYTES = 1_000_000
_COMMENT = re.compile(r"^#(?!\d).*|\s#+(\s.*|$)")  # not the # of "bin #2" or "#2 pencil"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')  # as a spreadsheet saves a cell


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


class Vocabulary:
    """The text tower is large and slow, so it loads only for text that is in no stored table."""

    def __init__(self, settings: ObjectSettings) -> None:
        self._model = settings.name_model
        self.common_names = read_names(BUILT_IN)
        custom = Path(settings.vocabulary).expanduser()
        self.names = read_names(custom) if settings.vocabulary else self.common_names
        self.embeddings = self.common_embeddings = np.zeros((0, 0), np.float32)
        if settings.enabled and settings.naming:
            self.embeddings = self._table(self.names)
            self.common_embeddings = self._table(self.common_names)

    def fits(self, embedding: np.ndarray) -> bool:
        """False with naming off, and for an embedding that a model of another size made."""
        return len(embedding) == self.embeddings.shape[1]

    def embed(self, text: str) -> np.ndarray:
        if text.lower() in self.common_names:
            return self.common_embeddings[self.common_names.index(text.lower())]
        return self._tower.embed([text])[0]

    @cached_property
    def _tower(self) -> TextTower:
        return TextTower(self._model)

    def _table(self, names: list[str]) -> np.ndarray:
        """From beside this file, where the default model's table is, or else from the cache."""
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
