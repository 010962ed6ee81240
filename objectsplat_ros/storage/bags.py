"""A recording as one stream of messages: MCAP, sqlite3 or ROS 1, split, compressed or cut off.

metadata.yaml and embedded type definitions are not used, as a recorder that dies leaves none.
"""

import heapq
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from rosbags import rosbag1, rosbag2

from objectsplat_ros.errors import UserError
from objectsplat_ros.sensors.messages import SECOND_NS, Message
from objectsplat_ros.storage import salvage
from objectsplat_ros.storage.message_types import typestore
from objectsplat_ros.storage.packing import zstd

_FILE_NAME = re.compile(r"\.(mcap|db3)(\.zstd)?$|(?<!\.orig)\.bag(\.active)?$")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_SCANNERS = {
    b"\x89MCAP0\r\n": salvage.scan_mcap,
    b"SQLite f": salvage.scan_sqlite,
    b"#ROSBAG ": salvage.scan_ros1,
}


class Record(NamedTuple):
    recorded_ns: int
    topic: str
    kind: str  # such as sensor_msgs/msg/Image
    data: bytes
    ros1: bool

    def message(self) -> Message | None:
        """None if the data is corrupt."""
        store = typestore(self.ros1)
        try:
            if self.ros1:
                return store.deserialize_ros1(self.data, self.kind)
            data = self.data
            if data[:4] == _ZSTD_MAGIC:
                data = zstd.ZstdDecompressor().decompress(data, salvage.MAX_CHUNK_BYTES)
            return store.deserialize_cdr(data, self.kind)
        except Exception:  # the generated parsers raise whatever bad bytes lead them to
            return None


def absolute(topic: str) -> str:
    return "/" + topic.strip("/") if topic else ""


def natural_order(name: str) -> list[str | int]:
    """A sort key under which 2 comes before 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


class _File:
    """One file of a bag, read through its index if it has one, and otherwise by scanning."""

    def __init__(self, path: Path, name: str, stack: ExitStack) -> None:
        self.damage: str | None = None
        self.types: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        self._path, self._name = path, name
        with path.open("rb") as file:
            self._scan = _SCANNERS.get(file.read(8))
        self.ros1 = self._scan is salvage.scan_ros1
        self._reader = self._open_index(stack)
        if self._reader is None:
            for record in self.records(None):
                self.types[record.topic] = record.kind
                self.counts[record.topic] += 1
            return
        for connection in self._reader.connections:
            self.types[absolute(connection.topic)] = connection.msgtype
            self.counts[absolute(connection.topic)] += connection.msgcount

    def _open_index(self, stack: ExitStack) -> Any:
        if self._scan is None or salvage.has_write_ahead_log(self._path):
            return None
        try:
            reader = (rosbag1 if self.ros1 else rosbag2).Reader(self._path)
            stack.enter_context(reader)
        except Exception:  # damage surfaces as many kinds of error; the scan says where it is
            return None
        # Without chunks, an MCAP reader has one position, and we read several streams at once.
        unchunked = self._scan is salvage.scan_mcap and not reader.storage.chunks
        return None if unchunked else reader

    def _entries(self, topics: Collection[str] | None) -> Iterator[salvage.Entry]:
        if self._scan is None:
            raise EOFError
        if self._reader is None:
            yield from self._scan(self._path)
            return
        wanted = [
            each for each in self._reader.connections if absolute(each.topic) in (topics or ())
        ]
        for connection, recorded_ns, data in self._reader.messages(wanted) if wanted else ():
            yield connection.topic, connection.msgtype, recorded_ns, data

    def records(self, topics: Collection[str] | None) -> Iterator[Record]:
        first_ns = last_ns = None
        try:
            for topic, kind, last_ns, data in self._entries(topics):
                first_ns = last_ns if first_ns is None else first_ns
                if topics is None or absolute(topic) in topics:
                    yield Record(last_ns, absolute(topic), kind, data, self.ros1)
        except Exception:  # as above
            if first_ns is None or last_ns is None:
                self.damage = self.damage or f"{self._name} is damaged: none of it is readable."
            else:
                self.damage = (
                    f"{self._name} is cut off or damaged. What is readable ends after "
                    f"{(last_ns - first_ns) / SECOND_NS:.1f} s, at time {last_ns / SECOND_NS:.3f}."
                )


class Bag:
    """`path` is a rosbag2 folder, a folder of ROS 1 bags, or one file. Use it in a `with`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with ExitStack() as stack:
            self._files = [
                _File(_uncompressed(file, stack), file.name, stack) for file in _files_of(path)
            ]
            self.counts: Counter[str] = sum((file.counts for file in self._files), Counter())
            if not self.counts:
                raise UserError(
                    f"{path} holds no readable message. Give a rosbag2 folder, "
                    "or an .mcap, .db3 or .bag file that is not empty."
                )
            types = {topic: kind for file in self._files for topic, kind in file.types.items()}
            self.types = {topic: types[topic] for topic in sorted(self.counts)}
            self._stack = stack.pop_all()

    def __enter__(self) -> "Bag":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @property
    def damage(self) -> list[str]:
        """Where files were found to be cut off, so far."""
        return [file.damage for file in self._files if file.damage]

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """In recorded order. Several of these may be read side by side."""
        streams = [file.records(topics) for file in self._files if file.counts.keys() & topics]
        if any(file.ros1 for file in self._files):  # these may have been recorded in parallel
            return heapq.merge(*streams, key=lambda record: record.recorded_ns)
        return chain(*streams)

    def messages(self, topic: str) -> Iterator[Message]:
        """The topic's messages that are not corrupt."""
        parsed = (record.message() for record in self.records({topic}))
        return (message for message in parsed if message is not None)


def _files_of(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a rosbag2 folder or a bag file.")
    if path.is_file() and path.name != "metadata.yaml":
        return [path]
    folder = path.parent if path.is_file() else path
    names = {file.name for file in folder.glob("[!.]*") if _FILE_NAME.search(file.name)}
    # A recorder that dies while compressing leaves the whole file beside a part of its copy.
    names -= {f"{name}.zstd" for name in names}
    return [folder / name for name in sorted(names, key=natural_order)]


def _uncompressed(path: Path, stack: ExitStack) -> Path:
    if path.suffix != ".zstd":
        return path
    copy = Path(stack.enter_context(TemporaryDirectory(prefix="objectsplat-"))) / path.stem
    # A stream that ends early leaves a copy that is cut off, and is read as such.
    with zstd.open(path) as source, copy.open("wb") as target, suppress(EOFError, zstd.ZstdError):
        while block := source.read1(1 << 20):
            target.write(block)
    return copy
