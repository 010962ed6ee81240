"""The camera's topic on its way to the assembler, with what only the whole stream can tell."""

from collections.abc import Iterable, Iterator
from typing import Any

from objectsplat_ros.sensors.health import Health
from objectsplat_ros.sensors.images import BitDepth
from objectsplat_ros.sensors.messages import Message, Unusable
from objectsplat_ros.sensors.video import Packet, VideoDecoder, as_packet


class _StreamImage:
    """A message that shares its bit depth with the others of its topic."""

    def __init__(self, message: Message, bit_depth: BitDepth) -> None:
        self._message, self.bit_depth = message, bit_depth

    def __getattr__(self, name: str) -> Any:
        return getattr(self._message, name)


class ImageFeed:
    """Turns each message into images. One that gives none is counted as a dropped image."""

    def __init__(self, topic: str, health: Health) -> None:
        self._topic, self._health = topic, health
        self._video, self._bit_depth = VideoDecoder(), BitDepth()

    def images(self, message: Message | None) -> Iterator[Message]:
        """None stands for a message that is corrupt."""
        if message is None:
            self._drop(Unusable("corrupt_image", "A message is corrupt."))
        elif isinstance(packet := as_packet(message), Packet):
            yield from self._decoded(self._video.decode(packet))
        else:
            yield _StreamImage(message, self._bit_depth)

    def finish(self) -> Iterator[Message]:
        return self._decoded(self._video.flush())

    def _decoded(self, results: Iterable[Message | Unusable]) -> Iterator[Message]:
        for result in results:
            if isinstance(result, Unusable):
                self._drop(result)
            else:
                yield result

    def _drop(self, error: Unusable) -> None:
        self._health.heard("image")
        self._health.failed("frame", Unusable(error.reason, f"{self._topic}: {error}"))
