"""The topics that accompany images: their CameraInfo, and images matched to them by stamp."""

from collections import deque

from objectsplat_ros.sensors.calibration import Calibration
from objectsplat_ros.sensors.messages import SECOND_NS, Message, Pending, Unusable, stamp_ns
from objectsplat_ros.sensors.timeline import Timeline

QUEUE_SIZE = 128
_SLOWEST_PERIOD_NS = SECOND_NS * 3 // 2


class InfoStream:
    """The calibration in force at a stamp. An invalid message never replaces a valid one."""

    def __init__(self, name: str, topic: str, rectified: bool) -> None:
        self._name, self._topic, self._rectified = name, topic, rectified
        self._changes: deque[tuple[int, Calibration]] = deque(maxlen=QUEUE_SIZE)
        self._missing = Pending(
            name, f"No CameraInfo on {topic}. Start its publisher, or set input.{name}_topic."
        )

    def add(self, info: Message) -> None:
        try:
            calibration = Calibration.from_info(info, self._rectified)
        except Unusable as error:
            self._missing = Pending(self._name, f"{self._topic}: {error}")
            self._missing.reason = error.reason
            return
        if not self._changes or self._changes[-1][1] != calibration:
            self._changes.append((stamp_ns(info), calibration))

    def at(self, time_ns: int) -> Calibration:
        if not self._changes:
            raise self._missing.with_traceback(None)
        in_force = (each for since_ns, each in reversed(self._changes) if since_ns <= time_ns)
        return next(in_force, self._changes[0][1])


class CompanionStream:
    """Depth or ignore masks, which may have other stamps and a lower rate than the images."""

    def __init__(self, name: str, topic: str, tolerance_s: float) -> None:
        self.messages: Timeline[Message] = Timeline(QUEUE_SIZE)
        self._name, self._topic = name, topic
        self._tolerance_ns = round(tolerance_s * SECOND_NS)

    def add(self, message: Message) -> None:
        self.messages.add(stamp_ns(message), message)

    def match(self, time_ns: int, wait: bool) -> Message | None:
        """The nearest message, or None where the stream is absent around that time.

        An image between two messages of a slower stream is refused, so that keyframes fall on the
        images that have one.
        """
        self.messages.forget_before(time_ns)
        before, after = self.messages.around(time_ns)
        if after is None and wait and not self.messages.broke_off_before(time_ns):
            raise Pending(self._name, self.absence)
        gaps_ns = {
            at: abs(self.messages.stamps_ns[at] - time_ns)
            for at in (before, after)
            if at is not None
        }
        nearest = min(gaps_ns, key=gaps_ns.__getitem__, default=None)
        if nearest is not None and gaps_ns[nearest] <= self._tolerance_ns:
            return self.messages.values[nearest]
        if after is not None and sum(gaps_ns.values()) <= _SLOWEST_PERIOD_NS:
            raise Unusable(f"no_{self._name}", self.absence)
        return None

    @property
    def absence(self) -> str:
        if not self.messages.values:
            return f"{self._topic} is silent. Start its publisher, or set input.{self._name}_topic."
        return (
            f"Nothing on {self._topic} is stamped within {self._tolerance_ns / SECOND_NS:g} s of "
            "the images. Check its publisher and its clock, or raise input.sync_tolerance_s."
        )
