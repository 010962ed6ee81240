"""The records of an MCAP file."""

import re
import struct
from collections import Counter
from pathlib import Path

from objectsplat_ros.recordings.salvage.records import (
    Bytes,
    Packed,
    RecordScanner,
    Span,
    Stamped,
    sized,
)
from objectsplat_ros.recordings.salvage.scan import absolute

MAGIC = b"\x89MCAP0\r\n"

_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _STATISTICS = 2, 3, 4, 5, 6, 11
_FOOTER_BYTES = 29 + len(MAGIC)
_MAX_RECORD_BYTES = 1 << 40


class McapScanner(RecordScanner):
    RECORD_START = re.compile(rb"(?s)(?=[\x05\x06]....\0\0\0\0)")

    def __init__(self, path: Path) -> None:
        self._types: dict[int, str] = {}
        super().__init__(path)

    def _first(self) -> int:
        return len(MAGIC)

    def _last(self) -> int:
        return len(self._file) - len(MAGIC) * self._closed_properly

    def _read_index(self) -> None:
        footer = self._file[-_FOOTER_BYTES:]
        self._closed_properly = footer[0] == _FOOTER and footer.endswith(MAGIC)
        (summary,) = struct.unpack_from("<Q", footer, 9)
        if self._closed_properly and summary:
            for span in filter(None, self._walk(self._file, summary, self._last())):
                self._learn(span, self._file)

    def _span(self, data: Bytes, at: int) -> Span:
        head = data[at : at + 57]
        opcode, size = struct.unpack_from("<BQ", head)
        start, end = at + 9, at + 9 + size
        if not opcode or not (22 if opcode == _MESSAGE else 1) <= size < _MAX_RECORD_BYTES:
            raise ValueError("not a record")
        if opcode == _MESSAGE:
            return Span(Stamped(*struct.unpack_from("<H4xQ", head, 9)), start + 22, end)
        if opcode != _CHUNK:
            return Span(opcode, start, end)
        full_size, checksum = struct.unpack_from("<QI", head, 25)
        compression, after = sized(data, start + 28)
        if struct.unpack("<Q", data[after : after + 8])[0] != end - after - 8:
            raise ValueError("not a chunk")
        if compression or checksum:
            return Span(Packed(compression.decode(), full_size, checksum), after + 8, end)
        return Span(opcode, start, after + 8)

    def _learn(self, span: Span, data: Bytes) -> None:
        if span.head not in (_SCHEMA, _CHANNEL, _STATISTICS):
            return
        number, schema = struct.unpack("<HH", data[span.start : span.start + 4])
        # The first mention stands, which is the index's: a later one may be damaged.
        if span.head == _SCHEMA:
            self._types.setdefault(number, sized(data, span.start + 2)[0].decode())
        elif span.head == _CHANNEL:
            topic = absolute(sized(data, span.start + 4)[0].decode())
            self._channels.setdefault(number, (topic, self._types.get(schema, "")))
        else:
            counts = struct.iter_unpack("<HQ", sized(data, span.start + 42)[0])
            self._counts = Counter(dict(counts))
