"""Keeps what an offline run has mapped when it is interrupted, fails or is killed."""

import signal
import time
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from objectsplat_ros.errors import UserError
from objectsplat_ros.results.autosave import Autosave

if TYPE_CHECKING:
    from objectsplat_ros.mapper import Mapper

FILE = "unfinished.osplat"
SIGNALS = signal.SIGINT, signal.SIGTERM
ECHO_S = 1.0  # `timeout` and shells send one signal both to a process and to its group


class Rescue:
    """A context for the main thread. Once there is a map, a signal waits for a safe moment.

    A second signal stops the run at once, and leaves the last periodic save.
    """

    def __init__(self, folder: Path, period_s: float, log: Callable[[str], object]) -> None:
        self._autosave, self._period_s, self._log = Autosave(folder / FILE), period_s, log
        self._mapper: Mapper | None = None
        self._complete = False
        self._signalled_at: float | None = None
        self._saved_at = time.monotonic()

    def __enter__(self) -> "Rescue":
        self._handlers = [signal.signal(number, self._on_signal) for number in SIGNALS]
        return self

    def between_frames(self, mapper: "Mapper") -> None:
        """Raises KeyboardInterrupt, with the map saved, if a signal has come."""
        self._mapper = mapper
        if self._signalled_at is not None:
            mapper.flush(effort=0.0)
            self._save(mapper)
            raise KeyboardInterrupt
        if time.monotonic() - self._saved_at >= self._period_s:
            self._save(mapper)

    def mapping_is_complete(self) -> None:
        """From here on the map is saved with the results, which a first signal lets finish."""
        self._complete = True

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if isinstance(error, Exception) and self._mapper and not self._complete:
                self._save(self._mapper)
        finally:
            for number, handler in zip(SIGNALS, self._handlers, strict=True):
                signal.signal(number, handler)
        if file := self._autosave.written:
            if error is None:
                file.unlink()
            else:
                self._log(f"What was mapped is in {file}. `--resume {file}` continues from it.")

    def _save(self, mapper: "Mapper") -> None:
        try:
            if mapper.map.keyframes.entries:
                self._autosave.save(mapper.save)
        except UserError as error:
            self._log(f"warning: {error}")
        self._saved_at = time.monotonic()

    def _on_signal(self, *_: object) -> None:
        now = time.monotonic()
        if self._signalled_at is None:
            self._signalled_at = now
        if self._mapper is None or now - self._signalled_at > ECHO_S:
            raise KeyboardInterrupt
