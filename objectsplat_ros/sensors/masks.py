"""Another node's instance masks, matched to keyframes by stamp whenever they come."""

from collections import deque
from collections.abc import Iterator

from objectsplat_ros.frames import Masks
from objectsplat_ros.sensors.calibration import Calibration
from objectsplat_ros.sensors.images import decode_numbers
from objectsplat_ros.sensors.messages import SECOND_NS, Message, stamp_ns
from objectsplat_ros.sensors.streams import QUEUE_SIZE
from objectsplat_ros.sensors.timeline import Timeline
from objectsplat_ros.settings.input import InputSettings

KEYFRAMES_REMEMBERED = 4096


def to_masks(time_ns: int, message: Message, lens: Calibration, names: dict[int, str]) -> Masks:
    return Masks(time_ns, lens.rectify(decode_numbers(message)), names)


class MaskMatcher:
    def __init__(self, settings: InputSettings) -> None:
        self.names: dict[int, str] = {}
        self.matched = 0
        self._offset_ns = round(settings.time_offset_s * SECOND_NS)
        self._tolerance_ns = round(settings.sync_tolerance_s * SECOND_NS)
        self._waiting: deque[tuple[int, int, Message]] = deque(maxlen=QUEUE_SIZE)
        self._keyframes: Timeline[Calibration | None] = Timeline(KEYFRAMES_REMEMBERED)
        self._previous_ns = 0

    def add_names(self, label_info: Message) -> None:
        self.names = {int(each.class_id): each.class_name for each in label_info.class_map}

    def add(self, message: Message) -> None:
        time_ns = stamp_ns(message) + self._offset_ns
        # Where every image has a mask, a keyframe must get its own and not its neighbour's.
        reach_ns = min(self._tolerance_ns, abs(time_ns - self._previous_ns) // 2)
        self._previous_ns = time_ns
        self._waiting.append((time_ns, reach_ns, message))

    def add_keyframe(self, time_ns: int, lens: Calibration) -> None:
        self._keyframes.add(time_ns, lens)

    def clear(self) -> None:
        self._waiting.clear()
        self._keyframes = Timeline(KEYFRAMES_REMEMBERED)

    def take(self, decided_ns: int) -> Iterator[tuple[int, Message, Calibration]]:
        """Masks that fit a keyframe, given that images up to `decided_ns` have been dealt with."""
        stamps_ns, lenses = self._keyframes.stamps_ns, self._keyframes.values
        for _ in range(len(self._waiting)):
            time_ns, reach_ns, message = entry = self._waiting.popleft()
            if time_ns > decided_ns:
                self._waiting.append(entry)
                continue
            for at in self._keyframes.around(time_ns):
                if at is not None and abs(stamps_ns[at] - time_ns) <= reach_ns:
                    lens, lenses[at] = lenses[at], None  # one mask for each keyframe
                    if lens is not None:
                        self.matched += 1
                        yield stamps_ns[at], message, lens
                        break
