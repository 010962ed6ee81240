"""Saves that nobody asked for, which therefore never replace a different map."""

import itertools
from collections.abc import Callable
from pathlib import Path


class Autosave:
    """Writes to `path` while that is free or holds an earlier state of the same map.

    Otherwise it takes the first free name beside it: site.1.osplat for site.osplat.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._own: tuple[Path, tuple[int, ...] | None] | None = None

    @property
    def written(self) -> Path | None:
        """The file that holds this map, unless something else has replaced it since."""
        if self._own and self._own[1] == _identity(self._own[0]):
            return self._own[0]
        return None

    def is_path(self, file: Path) -> bool:
        return file.resolve() == self.path.resolve()

    def holds(self, file: Path) -> bool:
        """Whether the next save would write to this file."""
        return self.written is not None and file.resolve() == self.written.resolve()

    def claim(self) -> None:
        """The map has just been loaded from `path`, or saved there on request."""
        self._own = self.path, _identity(self.path)

    def disown(self) -> None:
        """Another map has taken the place of the one that was saved."""
        self._own = None

    def save(self, write: Callable[[Path], None]) -> Path:
        file = self.written or self._free_name()
        write(file)
        self._own = file, _identity(file)
        return file

    def _free_name(self) -> Path:
        numbered = (self.path.with_stem(f"{self.path.stem}.{n}") for n in itertools.count(1))
        return next(file for file in itertools.chain([self.path], numbered) if not file.exists())


def _identity(file: Path) -> tuple[int, ...] | None:
    if not file.exists():
        return None
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
