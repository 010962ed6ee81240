"""The rows of a sqlite3 bag."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Generator, Iterator
from pathlib import Path

from objectsplat_ros.recordings.salvage.scan import Entry, Gap, absolute

MAGIC = b"SQLite f"

_ROWS = "SELECT id, topic_id, timestamp, data FROM messages WHERE id >= ? ORDER BY id"
_LAST_ID = 1 << 40


def has_write_ahead_log(path: Path) -> bool:
    log = path.with_name(f"{path.name}-wal")
    return log.exists() and log.stat().st_size > 0


class SqliteScanner:
    """Also reads the write-ahead log that an interrupted recorder leaves beside the file."""

    def __init__(self, path: Path) -> None:
        mode = "mode=ro" if has_write_ahead_log(path) else "immutable=1"
        self._database = sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)

    def close(self) -> None:
        self._database.close()

    def promised(self) -> Counter[str]:
        return Counter()

    def scan(self, topics: Collection[str]) -> Iterator[Entry | Gap]:
        try:
            self._database.execute("PRAGMA writable_schema = ON")  # the file may be cut off
            rows = self._database.execute("SELECT id, name, type FROM topics")
            known = {number: (absolute(str(name)), str(kind)) for number, name, kind in rows}
        except (sqlite3.Error, UnicodeError):
            yield Gap()
            return
        given = start = 0
        while start < _LAST_ID:
            given, failed = yield from self._run(start, given, known, topics)
            if failed is None:
                return
            yield Gap()
            # The steps grow, as nothing says how far the damage reaches.
            start = max(start, failed) + 1 + (max(start, failed) - given) // 256

    def _run(
        self, start: int, given: int, known: dict[int, tuple[str, str]], topics: Collection[str]
    ) -> Generator[Entry | Gap, None, tuple[int, int | None]]:
        """Rows up to the next damage. Returns the last id given, and the last one seen if any
        damage was met. That row is not given, as the damage may have begun inside it."""
        held, seen = None, max(given, start - 1)
        try:
            for number, topic_id, recorded_ns, data in self._database.execute(_ROWS, (start,)):
                whole = isinstance(recorded_ns, int) and isinstance(data, bytes)
                if not seen < number < _LAST_ID or topic_id not in known or not whole:
                    raise sqlite3.DatabaseError
                if held:
                    yield held
                    given = seen
                elif start > 0:
                    yield Gap(number - given - 1)
                    given = number - 1
                topic, kind = known[topic_id]
                held, seen = Entry(topic, kind, recorded_ns, data * (topic in topics)), number
        except (sqlite3.Error, UnicodeError):
            return given, seen
        if held:
            yield held
        return seen, None
