"""Reads bag files from front to back, for those that lost their index to a power cut.

Each scanner gives (topic, type, recorded time, data) and raises where the file stops making sense.
"""

import bz2
import mmap
import sqlite3
import struct
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from lz4.frame import LZ4FrameDecompressor
from rosbags.typesys.msg import normalize_msgtype

from objectsplat_ros.sensors.messages import SECOND_NS
from objectsplat_ros.storage.packing import zstd

Entry = tuple[str, str, int, bytes]
Buffer = bytes | mmap.mmap

MAX_CHUNK_BYTES = 1 << 30
_PIECE_BYTES = 1 << 14
_DECOMPRESSORS: dict[str, Any] = {
    "zstd": zstd.ZstdDecompressor,
    "lz4": LZ4FrameDecompressor,
    "bz2": bz2.BZ2Decompressor,
}
_MCAP_SCHEMA, _MCAP_CHANNEL, _MCAP_MESSAGE, _MCAP_CHUNK, _MCAP_DATA_END = 3, 4, 5, 6, 15
_ROS1_MESSAGE, _ROS1_CHUNK, _ROS1_CONNECTION = b"\x02", b"\x05", b"\x07"


def _inflate(compression: str, data: bytes, size: int) -> bytes:
    """As much of a chunk as its data still gives."""
    if compression in ("", "none"):
        return data
    decompressor, whole = _DECOMPRESSORS[compression](), bytearray()
    with suppress(zstd.ZstdError, RuntimeError, OSError, EOFError):
        for at in range(0, len(data), _PIECE_BYTES):
            room = min(size, MAX_CHUNK_BYTES) - len(whole)
            whole += decompressor.decompress(data[at : at + _PIECE_BYTES], room)
    return bytes(whole)


def _sized(data: Buffer, at: int) -> tuple[bytes, int]:
    """A field with its length before it, and where it ends, which may be beyond the data."""
    end = at + 4 + struct.unpack_from("<I", data, at)[0]
    return data[at + 4 : end], end


def _mcap_records(data: Buffer, at: int, in_chunk: bool = False) -> Iterator[tuple[int, bytes]]:
    while at < len(data):
        opcode, size = struct.unpack_from("<BQ", data, at)
        body, at = data[at + 9 : at + 9 + size], at + 9 + size
        if opcode == _MCAP_CHUNK and not in_chunk:
            full_size, checksum = struct.unpack_from("<QI", body, 16)
            compression, start = _sized(body, 28)
            records = _inflate(compression.decode(), body[start + 8 :], full_size)
            if checksum and len(records) == full_size and zlib.crc32(records) != checksum:
                raise ValueError("a chunk's checksum is wrong")
            yield from _mcap_records(records, 0, in_chunk=True)
            if len(records) < full_size:
                raise EOFError
        if not opcode or len(body) < size:
            raise EOFError
        yield opcode, body


def scan_mcap(path: Path) -> Iterator[Entry]:
    types: dict[int, str] = {}
    channels: dict[int, tuple[str, str]] = {}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for opcode, body in _mcap_records(data, 8):
            number = int.from_bytes(body[:2], "little")
            if opcode == _MCAP_SCHEMA:
                types[number] = _sized(body, 2)[0].decode()
            elif opcode == _MCAP_CHANNEL:
                kind = types.get(int.from_bytes(body[2:4], "little"), "")
                channels[number] = _sized(body, 4)[0].decode(), kind
            elif opcode == _MCAP_MESSAGE:
                yield *channels[number], struct.unpack_from("<Q", body, 6)[0], body[22:]
            elif opcode == _MCAP_DATA_END:
                return
    raise EOFError


def _ros1_fields(header: bytes) -> dict[str, bytes]:
    fields, at = {}, 0
    while at < len(header):
        field, at = _sized(header, at)
        name, _, value = field.partition(b"=")
        fields[name.decode()] = value
    return fields


def _ros1_records(
    data: Buffer, at: int, in_chunk: bool = False
) -> Iterator[tuple[dict[str, bytes], bytes]]:
    while at < len(data):
        header, at = _sized(data, at)
        body, at = _sized(data, at)
        fields = _ros1_fields(header)
        if fields["op"] == _ROS1_CHUNK and not in_chunk:
            size = int.from_bytes(fields["size"], "little")
            records = _inflate(fields["compression"].decode(), body, size)
            yield from _ros1_records(records, 0, in_chunk=True)
            if len(records) < size:
                raise EOFError
        if at > len(data):
            raise EOFError
        yield fields, body


def scan_ros1(path: Path) -> Iterator[Entry]:
    connections: dict[bytes, tuple[str, str]] = {}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for fields, body in _ros1_records(data, data.find(b"\n") + 1):
            if fields["op"] == _ROS1_CONNECTION:
                kind = normalize_msgtype(_ros1_fields(body)["type"].decode())
                connections[fields["conn"]] = fields["topic"].decode(), kind
            elif fields["op"] == _ROS1_MESSAGE:
                seconds, nanoseconds = struct.unpack("<II", fields["time"])
                yield *connections[fields["conn"]], seconds * SECOND_NS + nanoseconds, body
    raise EOFError  # a bag that was closed properly is read through its index


def scan_sqlite(path: Path) -> Iterator[Entry]:
    """Also reads the write-ahead log that an interrupted recorder leaves beside the file."""
    mode = "mode=ro" if has_write_ahead_log(path) else "immutable=1"
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # accepts a file shorter than it claims
        topics = {row[0]: row[1:] for row in database.execute("SELECT id, name, type FROM topics")}
        rows = database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id")
        for number, recorded_ns, data in rows:
            yield *topics[number], recorded_ns, data


def has_write_ahead_log(path: Path) -> bool:
    log = path.with_name(f"{path.name}-wal")
    return log.exists() and log.stat().st_size > 0
