"""The map file: checksummed records, written and read one at a time. See docs/map-file.md."""

import contextlib
import fcntl
import json
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from objectsplat_ros.errors import UserError
from objectsplat_ros.map.packing import MAX_UNPACKED_BYTES, Arrays, pack, unpack
from objectsplat_ros.map.pages import PageKey, Pages

MAGIC = b"\x89OSPLAT\n"
VERSION = 4
MAX_KEY_BYTES = 256

_HEAD = struct.Struct("<8sI")
_RECORD = struct.Struct("<III")  # key length, payload length, CRC-32 of the key and the payload


def write_map(path: Path, state: Arrays, pages: Pages) -> None:
    """Whatever happens meanwhile, `path` holds either the earlier file or the whole new one."""
    target = Path(os.path.realpath(path))
    partial = target.parent / f"{target.name}.partial"  # the next save reuses what a kill leaves
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                _write_records(file, state, pages)
                os.replace(partial, target)
            except BaseException:
                partial.unlink(missing_ok=True)
                raise
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except BlockingIOError as error:
        raise UserError(f"Another process is saving {path}. Give each its own path.") from error
    except OSError as error:
        raise UserError(
            f"Cannot save the map to {path}: {error.strerror}. The live map and any earlier file "
            "are intact; free some space or choose another path."
        ) from error


@contextlib.contextmanager
def read_map(path: Path) -> Iterator[tuple[int, Arrays, Iterator[tuple[PageKey, Arrays, bytes]]]]:
    """The version, the state, and the pages as they are read. A ValueError means damage."""
    try:
        with open(path, "rb") as file:
            magic, version = _HEAD.unpack(file.read(_HEAD.size).ljust(_HEAD.size, b"\0"))
            if magic != MAGIC:
                raise UserError(f"{path} is not an objectsplat map. Give a saved .osplat file.")
            if not 1 <= version <= VERSION:
                raise UserError(
                    f"{path} is a map of version {version}, and this release reads up to "
                    f"{VERSION}. Upgrade objectsplat."
                )
            yield version, unpack(_read_record(file)[1]), _read_pages(file)
    except OSError as error:
        raise UserError(f"Cannot read the map {path}: {error.strerror}. Check the path.") from error
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise UserError(f"The map {path} is damaged: {error}. Use an earlier copy.") from error


def _write_records(file: BinaryIO, state: Arrays, pages: Pages) -> None:
    def write(key: PageKey, payload: bytes) -> None:
        name = json.dumps(key).encode()
        file.write(_RECORD.pack(len(name), len(payload), zlib.crc32(payload, zlib.crc32(name))))
        file.writelines([name, payload])

    file.truncate(0)
    file.write(_HEAD.pack(MAGIC, VERSION))
    write(("state", 0, 0, 0), pack(state))
    count = 0
    for key, payload in pages.packed():
        write(key, payload)
        count += 1
    write(("end", count, 0, 0), b"")
    file.flush()
    os.fsync(file.fileno())


def _read_pages(file: BinaryIO) -> Iterator[tuple[PageKey, Arrays, bytes]]:
    count = 0
    key, payload = _read_record(file)
    while key[0] != "end":
        yield key, unpack(payload), payload
        count += 1
        key, payload = _read_record(file)
    if key[1] != count:
        raise ValueError(f"it has {count} pages of {key[1]}")


def _read_record(file: BinaryIO) -> tuple[PageKey, bytes]:
    start, size = file.tell(), os.fstat(file.fileno()).st_size
    head = file.read(_RECORD.size).ljust(_RECORD.size, b"\0")
    key_bytes, payload_bytes, checksum = _RECORD.unpack(head)
    if key_bytes > MAX_KEY_BYTES or payload_bytes > MAX_UNPACKED_BYTES:
        raise ValueError(f"the record at byte {start} has an impossible size")
    if start + _RECORD.size + key_bytes + payload_bytes > size:
        raise ValueError(f"it is cut off at byte {size}")
    name, payload = file.read(key_bytes), file.read(payload_bytes)
    if not name or zlib.crc32(payload, zlib.crc32(name)) != checksum:
        raise ValueError(f"the record at byte {start} fails its checksum")
    layer, i, j, k = json.loads(name)
    return (str(layer), int(i), int(j), int(k)), payload
