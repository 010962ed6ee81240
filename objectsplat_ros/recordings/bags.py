"""A recording as one stream of messages: MCAP, sqlite3 or ROS 1, split, compressed or cut off.

metadata.yaml and embedded type definitions are not used, as a recorder that dies leaves none.
"""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from rosbags import rosbag1, rosbag2

from objectsplat_ros.core.scratch import scratch_folder
from objectsplat_ros.errors import UserError
from objectsplat_ros.map.packing import zstd
from objectsplat_ros.recordings.message_types import typestore
from objectsplat_ros.recordings.salvage import mcap, ros1, sqlite
from objectsplat_ros.recordings.salvage.records import MAX_CHUNK_BYTES
from objectsplat_ros.recordings.salvage.scan import Entry, Inventory, Scanner, absolute
from objectsplat_ros.sensors.messages import Message
from objectsplat_ros.sensors.video import as_packet

_FILE_NAME = re.compile(r"\.(mcap|db3)(\.zstd)?$|(?<!\.orig)\.bag(\.active)?$")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_SCANNERS: dict[bytes, Callable[[Path], Scanner]] = {
    mcap.MAGIC: mcap.McapScanner,
    sqlite.MAGIC: sqlite.SqliteScanner,
    ros1.MAGIC: ros1.Ros1Scanner,
}


class Record(NamedTuple):
    recorded_ns: int
    topic: str
    kind: str  # such as sensor_msgs/msg/Image
    data: bytes
    ros1: bool

    def message(self) -> Message | None:
        """None if the data is corrupt. Video of any type is a Packet."""
        store = typestore(self.ros1)
        try:
            if self.ros1:
                return as_packet(store.deserialize_ros1(self.data, self.kind))
            data = self.data
            if data[:4] == _ZSTD_MAGIC:
                data = zstd.ZstdDecompressor().decompress(data, MAX_CHUNK_BYTES)
            return as_packet(store.deserialize_cdr(data, self.kind))
        except Exception:  # the generated parsers raise whatever bad bytes lead them to
            return None


def natural_order(name: str) -> list[str | int]:
    """A sort key under which 2 comes before 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


class _File:
    """One file of a bag. It is scanned first, as readers that trust the index pass over damage
    without a word. A whole file is then read through its index, and any other by scanning."""

    def __init__(self, path: Path, name: str, stack: ExitStack) -> None:
        with path.open("rb") as file:
            magic = file.read(8)
        self.ros1 = magic == ros1.MAGIC
        self._scanner = self._reader = None
        found = Inventory(cut_off=True)
        if magic in _SCANNERS:
            self._scanner = stack.enter_context(closing(_SCANNERS[magic](path)))
            found = Inventory.of(self._scanner)
        self.types, self.counts, self.damage = found.types, found.counts, found.damage(name)
        if found.intact and not sqlite.has_write_ahead_log(path):
            self._reader = self._open_index(path, magic, stack)

    def _open_index(self, path: Path, magic: bytes, stack: ExitStack) -> Any:
        try:
            reader: Any = (rosbag1 if self.ros1 else rosbag2).Reader(path)
            stack.enter_context(reader)
        except Exception:  # a damaged index surfaces as many kinds of error
            return None
        # Without chunks, an MCAP reader has one position, and we read several streams at once.
        return None if magic == mcap.MAGIC and not reader.storage.chunks else reader

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        given: Counter[str] = Counter()
        if self._reader is not None:
            with suppress(Exception):  # as above; the scan then finds the rest
                for record in self._indexed(topics):
                    given[record.topic] += 1
                    yield record
            if given.total() >= sum(self.counts[topic] for topic in topics):
                return
        for item in self._scanner.scan(topics) if self._scanner else ():
            if isinstance(item, Entry) and item.topic in topics:
                given[item.topic] -= 1
                if given[item.topic] < 0:
                    yield Record(item.recorded_ns, item.topic, item.kind, item.data, self.ros1)

    def _indexed(self, topics: Collection[str]) -> Iterator[Record]:
        assert self._reader is not None
        wanted = [each for each in self._reader.connections if absolute(each.topic) in topics]
        for connection, recorded_ns, data in self._reader.messages(wanted) if wanted else ():
            yield Record(
                recorded_ns, absolute(connection.topic), connection.msgtype, data, self.ros1
            )


class Bag:
    """`path` is a rosbag2 folder, a folder of ROS 1 bags, or one file. Use it in a `with`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.corrupt: Counter[str] = Counter()  # by topic, for whoever reads the bag through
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
        """What the files have lost, and the messages that were found to be corrupt so far."""
        return [file.damage for file in self._files if file.damage] + [
            f"{count} of {self.counts[topic]} messages on {topic} are corrupt, and are left out."
            for topic, count in self.corrupt.items()
        ]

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
    copy = stack.enter_context(scratch_folder("objectsplat-")) / path.stem
    # A stream that ends early leaves a copy that is cut off, and is read as such.
    with zstd.open(path) as source, copy.open("wb") as target, suppress(EOFError, zstd.ZstdError):
        while block := source.read1(1 << 20):
            target.write(block)
    return copy
