"""The walk through a file of records with their lengths before them: MCAP, or a ROS 1 bag."""

import bz2
import os
import re
import struct
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lz4.frame import LZ4FrameDecompressor

from objectsplat_ros.map.packing import zstd
from objectsplat_ros.recordings.salvage.scan import Entry, Gap

MAX_CHUNK_BYTES = 1 << 30
MALFORMED = (ValueError, LookupError, struct.error)

_PIECE_BYTES = 1 << 14
_WINDOW_BYTES = 1 << 20
_PATTERN_BYTES = 32
_CONFIRMING = 3  # records that have to follow, for a match to be a record and not part of an image
_DECOMPRESSORS: dict[str, Any] = {
    "zstd": zstd.ZstdDecompressor,
    "lz4": LZ4FrameDecompressor,
    "bz2": bz2.BZ2Decompressor,
}


class FileBytes:
    """A file that slices as bytes do. A memory map would count as memory, and crash on a bad
    sector."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb", buffering=0)
        self._size = os.fstat(self._file.fileno()).st_size
        self.close = self._file.close

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        return os.pread(self._file.fileno(), max(stop - start, 0), start)


Bytes = bytes | FileBytes


class Packed(NamedTuple):
    """A chunk that has to be unpacked or checked whole. Other chunks are simply stepped into."""

    compression: str
    size: int
    checksum: int = 0


class Stamped(NamedTuple):
    channel: int
    recorded_ns: int


class Span(NamedTuple):
    """A record, with where its content starts and ends."""

    head: Any  # Packed, Stamped, or whatever the format's `learn` understands
    start: int
    end: int


def sized(data: Bytes, at: int) -> tuple[bytes, int]:
    """A field with its length before it, and where it ends."""
    end = at + 4 + struct.unpack("<I", data[at : at + 4])[0]
    if end > min(len(data), at + _WINDOW_BYTES):
        raise ValueError("a field is too long")
    return data[at + 4 : end], end


class RecordScanner(ABC):
    RECORD_START: re.Pattern[bytes]  # matches, without consuming, where a record may begin

    def __init__(self, path: Path) -> None:
        self._file = FileBytes(path)
        self.close = self._file.close
        self._channels: dict[int, tuple[str, str]] = {}  # topic and type
        self._counts: Counter[int] = Counter()
        self._closed_properly = False
        with suppress(*MALFORMED):
            self._read_index()

    @abstractmethod
    def _first(self) -> int:
        """Where the first record starts."""

    @abstractmethod
    def _read_index(self) -> None:
        """The index also has the channels whose first mention is lost."""

    @abstractmethod
    def _span(self, data: Bytes, at: int) -> Span:
        """Raises one of MALFORMED where there is no record."""

    @abstractmethod
    def _learn(self, span: Span, data: Bytes) -> None:
        """Take note of a record that is neither a message nor a chunk."""

    def _last(self) -> int:
        return len(self._file)

    def promised(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for channel, (topic, _) in self._channels.items():
            counts[topic] += self._counts[channel]
        return +counts

    def scan(self, topics: Collection[str]) -> Iterator[Entry | Gap]:
        yield from self._entries(self._file, self._first(), self._last(), topics)
        if not self._closed_properly:
            yield Gap()

    def _entries(
        self, data: Bytes, at: int, end: int, topics: Collection[str]
    ) -> Iterator[Entry | Gap]:
        for span in self._walk(data, at, end):
            if span is None:
                yield Gap()
            elif isinstance(span.head, Stamped) and span.head.channel in self._channels:
                topic, kind = self._channels[span.head.channel]
                content = data[span.start : span.end] if topic in topics else b""
                yield Entry(topic, kind, span.head.recorded_ns, content)
            elif isinstance(span.head, Packed) and data is self._file:
                records = _unpack(span.head, data, span)
                yield from self._entries(records, 0, len(records), topics)
                if len(records) < span.head.size:
                    yield Gap()
            elif isinstance(span.head, Stamped | Packed):
                yield Gap()
            else:
                with suppress(*MALFORMED):  # the messages that depend on it will be missed
                    self._learn(span, data)

    def _walk(self, data: Bytes, at: int, end: int) -> Iterator[Span | None]:
        """None stands for damage, which may have begun inside the message before it."""
        held = None
        while at < end:
            span = self._span_or_none(data, at)
            if held and span:
                yield held
            held = None
            if span and span.end <= end:
                at = span.end
                if isinstance(span.head, Stamped):
                    held = span
                else:
                    yield span
                continue
            if span and isinstance(span.head, Packed):
                yield span  # its start may still unpack
            yield None
            at = self._next_record(data, at + 1, end)
        if held:
            yield held

    def _span_or_none(self, data: Bytes, at: int) -> Span | None:
        try:
            return self._span(data, at)
        except MALFORMED:
            return None

    def _next_record(self, data: Bytes, at: int, end: int) -> int:
        for start in range(at, end, _WINDOW_BYTES):
            window = data[start : min(start + _WINDOW_BYTES + _PATTERN_BYTES, end)]
            for match in self.RECORD_START.finditer(window):
                if self._leads_on(data, start + match.start(), end):
                    return start + match.start()
        return end

    def _leads_on(self, data: Bytes, at: int, end: int) -> bool:
        for _ in range(1 + _CONFIRMING):
            span = self._span_or_none(data, at)
            if span is None or span.end > end:
                return False
            if span.end == end:
                break
            at = span.end
        return True


def _unpack(chunk: Packed, data: Bytes, span: Span) -> bytes:
    """As much of a chunk as its data still gives, and nothing of one that fails its checksum."""
    packed = data[span.start : min(span.end, span.start + MAX_CHUNK_BYTES)]
    records = packed
    if chunk.compression:
        whole = bytearray()
        with suppress(KeyError, zstd.ZstdError, RuntimeError, OSError, EOFError):
            decompressor = _DECOMPRESSORS[chunk.compression]()
            for at in range(0, len(packed), _PIECE_BYTES):
                room = min(chunk.size, MAX_CHUNK_BYTES) - len(whole)
                whole += decompressor.decompress(packed[at : at + _PIECE_BYTES], room)
        records = bytes(whole)
    checked = chunk.checksum and len(records) == chunk.size
    return b"" if checked and zlib.crc32(records) != chunk.checksum else records
