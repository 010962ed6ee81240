"""How long keyframes would wait for their surface if the bag were played at its own speed."""

import numpy as np

from objectsplat_ros.sensors.messages import SECOND_NS


class Latency:
    """A queue in front of one mapper, from the keyframes' stamps and the time that each took."""

    def __init__(self) -> None:
        self.clock_s = 0.0  # when the newest keyframe came, from the first; it never goes back
        self._stamp_ns: int | None = None
        self._worked_s = self._free_at_s = 0.0
        self._waiting: dict[int, float] = {}  # when each stamp came
        self._latencies_s: list[float] = []

    def add(self, stamp_ns: int, worked_s: float, mapped_ns: int) -> None:
        """After a keyframe: the mapper's time so far, and the newest stamp that has a surface."""
        if self._stamp_ns is not None:
            self.clock_s += max(0, stamp_ns - self._stamp_ns) / SECOND_NS
            if stamp_ns <= self._stamp_ns:
                self._waiting.clear()
        self._free_at_s = max(self._free_at_s, self.clock_s) + worked_s - self._worked_s
        self._stamp_ns, self._worked_s = stamp_ns, worked_s
        self._waiting[stamp_ns] = self.clock_s
        if mapped_ns in self._waiting:
            for done_ns in [each for each in self._waiting if each <= mapped_ns]:
                self._latencies_s.append(self._free_at_s - self._waiting.pop(done_ns))

    def scores(self) -> dict[str, float]:
        if not self._latencies_s:
            return {}
        median_s, p95_s = np.percentile(self._latencies_s, (50, 95)).round(3).tolist()
        return {"latency_median_s": median_s, "latency_p95_s": p95_s}
