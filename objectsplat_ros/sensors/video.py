"""H.264 and H.265 packets as images. PyAV, which decodes them, is optional."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np

from objectsplat_ros.sensors.h264 import FrameNumbers
from objectsplat_ros.sensors.images import MAX_PIXELS
from objectsplat_ros.sensors.messages import Message, Unusable, stamp_ns

VIDEOS = ("ffmpeg_image_transport_msgs/msg/FFMPEGPacket", "foxglove_msgs/msg/CompressedVideo")

_MAX_DELAY = 32  # packets; neither standard lets a decoder hold back more than 16 pictures
_MAX_PARAMETER_BYTES = 1 << 16
# Publishers name the codec or their encoder: h264, libx264, hevc_nvenc, "hevc;nv12;bgr8;rgb8".
_CODECS = {"h264": re.compile(r"[hx]\.?264|avc"), "hevc": re.compile(r"[hx]\.?265|hevc")}
_SLICES = {
    "h264": re.compile(rb"\0\0\x01[\x01\x21\x41\x61\x05\x25\x45\x65]"),
    "hevc": re.compile(rb"\0\0\x01[\0-\x3f]"),
}
_OTHER_WAY = "or decode it to images with `ros2 run image_transport republish`"


@dataclass(frozen=True)
class Packet:
    header: Message
    encoding: str
    data: Any

    @property
    def codec(self) -> str | None:
        name = self.encoding.partition(";")[0].lower()
        return next((codec for codec, pattern in _CODECS.items() if pattern.search(name)), None)


def as_packet(message: Message) -> Packet | Message:
    """The message of a video topic in one form, and any other as it is."""
    if hasattr(message, "pts"):
        return Packet(message.header, message.encoding, message.data)
    if hasattr(message, "timestamp"):
        header = SimpleNamespace(stamp=message.timestamp, frame_id=message.frame_id)
        return Packet(header, message.format, message.data)
    if hasattr(message, "format"):  # some encoders put their packets in a CompressedImage
        packet = Packet(message.header, message.format, message.data)
        return packet if packet.codec else message
    return message


class Picture:
    """A decoded picture with the fields of an Image. Only a keyframe pays for its conversion."""

    is_bigendian, step = False, 0

    def __init__(self, packet: Packet, frame: Any) -> None:
        self.header, self.width, self.height = packet.header, frame.width, frame.height
        # ffmpeg_image_transport's third token is what it gave the encoder. A mosaic goes as luma.
        mosaic = re.match(r"(?:[^;]*;){2}(bayer_\w{4}8)", packet.encoding)
        self.encoding = mosaic[1] if mosaic else "rgb8"
        self._frame = frame

    @property
    def data(self) -> np.ndarray:
        if self.encoding == "rgb8":
            return self._frame.to_ndarray(format="rgb24").ravel()
        luma = self._frame.planes[0]
        return np.frombuffer(luma, np.uint8).reshape(-1, luma.line_size)[:, : self.width].ravel()


class VideoDecoder:
    """Gives a Picture or a fault for each packet, in the order of display and perhaps later.

    Every packet has to be given, as each picture builds on those before it. After a lost or
    damaged one there is no picture until the stream's next key frame.
    """

    def __init__(self) -> None:
        self._context: Any = None
        self._numbers = FrameNumbers()
        self._serials = count()
        self._waiting: dict[int, Packet] = {}
        self._parameters = b""
        self._has_decoded = False

    def decode(self, packet: Packet) -> Iterator[Picture | Unusable]:
        try:
            import av
        except ImportError:
            advice = f"Run `pip install av`, which is the extra `video`, {_OTHER_WAY}."
            yield Unusable("video", f"It is video, and PyAV is not installed. {advice}")
            return
        if (codec := packet.codec) is None:
            text = f"The video format {packet.encoding!r:.60} is not supported."
            yield Unusable("video", f"{text} Publish H.264 or H.265, {_OTHER_WAY}.")
            return
        if self._context is None or self._context.name != codec:
            yield from self.flush()
            self._context = av.CodecContext.create(codec, "r")
            self._context.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
            self._context.thread_count = 1
        data = self._parameters + bytes(packet.data)
        if data.lstrip(b"\0").startswith(b"\1") and not _SLICES[codec].search(data):
            self._parameters = data[-_MAX_PARAMETER_BYTES:]  # sent apart from their picture
            return
        self._parameters = b""
        if codec == "h264" and not self._numbers.follows_on(data):
            yield from self.flush()
        coded = av.Packet(data or b"\0")  # an empty packet would end the stream
        coded.pts = serial = next(self._serials)
        self._waiting[serial] = packet
        try:
            yield from self._pictures(self._context.decode(coded))
        except av.FFmpegError:
            yield from self.flush()
        if len(self._waiting) > _MAX_DELAY:
            yield self._lose(min(self._waiting))

    def flush(self) -> Iterator[Picture | Unusable]:
        """What the decoder still holds. It then starts afresh, at a key frame."""
        if self._context is None:
            return
        from av import FFmpegError

        try:
            frames = self._context.decode(None)
        except FFmpegError:
            frames = []
        self._context.flush_buffers()
        yield from self._pictures(frames)
        yield from map(self._lose, list(self._waiting))

    def _pictures(self, frames: list[Any]) -> Iterator[Picture | Unusable]:
        for frame in frames:
            if frame.pts not in self._waiting or frame.is_corrupt:
                continue
            packet = self._waiting.pop(frame.pts)
            for serial, earlier in list(self._waiting.items()):
                if serial < frame.pts and stamp_ns(earlier) <= stamp_ns(packet):
                    yield self._lose(serial)
            self._has_decoded = True
            yield Picture(packet, frame)

    def _lose(self, serial: int) -> Unusable:
        del self._waiting[serial]
        if self._has_decoded:
            text = (
                "After a lost or damaged packet, video cannot be decoded until its next key frame. "
                "Publish it reliably, or with more key frames (gop_size)."
            )
        else:
            text = (
                "Its video cannot be decoded before a key frame with its parameter sets, in "
                f"Annex B form. If none comes, check the encoder, {_OTHER_WAY}."
            )
        return Unusable("video", text)
