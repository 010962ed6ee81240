"""The records of a ROS 1 bag."""

import re
import struct
from collections import Counter

from rosbags.typesys.msg import normalize_msgtype

from objectsplat_ros.recordings.salvage.records import (
    Bytes,
    Packed,
    RecordScanner,
    Span,
    Stamped,
    sized,
)
from objectsplat_ros.recordings.salvage.scan import absolute
from objectsplat_ros.sensors.messages import SECOND_NS

MAGIC = b"#ROSBAG "

_MESSAGE, _CHUNK, _CHUNK_INFO, _CONNECTION = b"\x02", b"\x05", b"\x06", b"\x07"


def _fields(header: bytes) -> dict[str, bytes]:
    fields, at = {}, 0
    while at < len(header):
        field, at = sized(header, at)
        name, _, value = field.partition(b"=")
        fields[name.decode()] = value
    return fields


def _number(field: bytes) -> int:
    return int.from_bytes(field, "little")


class Ros1Scanner(RecordScanner):
    RECORD_START = re.compile(rb"(?s)(?=.\0\0\0.\0\0\0(op|conn|time|compression|size)=)")

    def _first(self) -> int:
        return self._file[:64].find(b"\n") + 1

    def _read_index(self) -> None:
        bag = _fields(sized(self._file, self._first())[0])
        start, chunks = _number(bag["index_pos"]), 0
        counts: Counter[int] = Counter()
        for span in filter(None, self._walk(self._file, start, self._last()) if start else ()):
            if isinstance(span.head, dict):
                self._learn(span, self._file)
                if span.head["op"] == _CHUNK_INFO:
                    chunks += 1
                    counts.update(
                        dict(struct.iter_unpack("<II", self._file[span.start : span.end]))
                    )
        if start and chunks == _number(bag["chunk_count"]):
            self._closed_properly, self._counts = True, counts

    def _span(self, data: Bytes, at: int) -> Span:
        header, at = sized(data, at)
        fields = _fields(header)
        start, end = at + 4, at + 4 + struct.unpack("<I", data[at : at + 4])[0]
        if fields["op"] == _MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", fields["time"])
            head = Stamped(_number(fields["conn"]), seconds * SECOND_NS + nanoseconds)
            return Span(head, start, end)
        if fields["op"] != _CHUNK:
            return Span(fields, start, end)
        if fields["compression"] == b"none":
            return Span(fields, start, start)
        return Span(Packed(fields["compression"].decode(), _number(fields["size"])), start, end)

    def _learn(self, span: Span, data: Bytes) -> None:
        if span.head["op"] == _CONNECTION:
            kind = normalize_msgtype(_fields(data[span.start : span.end])["type"].decode())
            topic = absolute(span.head["topic"].decode())
            self._channels.setdefault(_number(span.head["conn"]), (topic, kind))
