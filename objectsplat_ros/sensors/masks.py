"""Another node's instance masks, matched to keyframes by stamp whenever they come."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Masks
from objectsplat_ros.sensors.calibration import Calibration
from objectsplat_ros.sensors.images import decode_numbers
from objectsplat_ros.sensors.messages import SECOND_NS, Message, stamp_ns
from objectsplat_ros.sensors.streams import QUEUE_SIZE
from objectsplat_ros.sensors.timeline import Timeline
from objectsplat_ros.settings.input import InputSettings

KEYFRAMES_REMEMBERED = 4096
# A slow segmenter seldom picks a keyframe. A later image serves while the camera keeps this still.
_STILL_M, _STILL_RAD, _STILL_NS = 0.003, np.radians(0.3), 2 * SECOND_NS


@dataclass
class _Keyframe:
    odom_from_camera: np.ndarray
    lens: Calibration
    still_until_ns: int
    has_masks: bool = False


def to_masks(time_ns: int, message: Message, lens: Calibration, names: dict[int, str]) -> Masks:
    return Masks(time_ns, lens.rectify(decode_numbers(message)), names)


class MaskMatcher:
    def __init__(self, settings: InputSettings) -> None:
        self.names: dict[int, str] = {}
        self.matched = 0
        self._offset_ns = round(settings.time_offset_s * SECOND_NS)
        self._tolerance_ns = round(settings.sync_tolerance_s * SECOND_NS)
        self._waiting: deque[tuple[int, int, Message]] = deque(maxlen=QUEUE_SIZE)
        self._keyframes: Timeline[_Keyframe] = Timeline(KEYFRAMES_REMEMBERED)
        self._previous_ns = 0

    def add_names(self, label_info: Message) -> None:
        self.names = {int(each.class_id): each.class_name for each in label_info.class_map}

    def add(self, message: Message) -> None:
        time_ns = stamp_ns(message) + self._offset_ns
        # Where every image has a mask, a keyframe must get its own and not its neighbour's.
        reach_ns = min(self._tolerance_ns, abs(time_ns - self._previous_ns) // 2)
        self._previous_ns = time_ns
        self._waiting.append((time_ns, reach_ns, message))

    def add_keyframe(self, time_ns: int, odom_from_camera: np.ndarray, lens: Calibration) -> None:
        self._keyframes.add(time_ns, _Keyframe(odom_from_camera, lens, time_ns))

    def add_image(self, time_ns: int, odom_from_camera: np.ndarray) -> None:
        """Take note of an image that is no keyframe."""
        if self._keyframes.values and time_ns - self._keyframes.stamps_ns[-1] <= _STILL_NS:
            last = self._keyframes.values[-1]
            distance_m, angle_rad = rigid.separation(last.odom_from_camera, odom_from_camera)
            if distance_m < _STILL_M and angle_rad < _STILL_RAD:
                last.still_until_ns = time_ns

    def clear(self) -> None:
        self._waiting.clear()
        self._keyframes = Timeline(KEYFRAMES_REMEMBERED)

    def take(self, decided_ns: int) -> Iterator[tuple[int, Message, Calibration]]:
        """Masks that fit a keyframe, given that images up to `decided_ns` have been dealt with."""
        stamps_ns, keyframes = self._keyframes.stamps_ns, self._keyframes.values
        for _ in range(len(self._waiting)):
            time_ns, reach_ns, message = entry = self._waiting.popleft()
            if time_ns > decided_ns:
                self._waiting.append(entry)
                continue
            nearest = [at for at in self._keyframes.around(time_ns) if at is not None]
            for at in sorted(nearest, key=lambda at: abs(stamps_ns[at] - time_ns)):
                keyframe = keyframes[at]
                fits = stamps_ns[at] - reach_ns <= time_ns <= keyframe.still_until_ns + reach_ns
                if fits and not keyframe.has_masks:
                    keyframe.has_masks = True
                    self.matched += 1
                    yield stamps_ns[at], message, keyframe.lens
                    break
