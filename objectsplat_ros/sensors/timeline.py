"""Values in the order of their stamps, for streams that may reorder or start over."""

from bisect import bisect_left, bisect_right
from typing import Generic, TypeVar

from objectsplat_ros.sensors.messages import SECOND_NS

T = TypeVar("T")

JUMP_NS = SECOND_NS  # further back than this is a jump in time, not a late message
_STRAYS_FOR_JUMP = 3


class Timeline(Generic[T]):
    """Holds the newest `capacity` values, and up to an eighth more."""

    def __init__(self, capacity: int) -> None:
        self.stamps_ns: list[int] = []
        self.values: list[T] = []
        self._capacity = capacity
        self._strays: list[tuple[int, T]] = []
        self._broke_off_ns: int | None = None

    def add(self, stamp_ns: int, value: T) -> None:
        if self.stamps_ns and stamp_ns < self.stamps_ns[-1] - JUMP_NS:
            self._strays.append((stamp_ns, value))
            if len(self._strays) == _STRAYS_FOR_JUMP:
                broke_off_ns = self.stamps_ns[-1]
                self._start_over()
                self._broke_off_ns = broke_off_ns
            return
        self._strays.clear()
        if self._broke_off_ns is not None and stamp_ns > self._broke_off_ns:
            self._broke_off_ns = None
        self._insert(stamp_ns, value)

    def _insert(self, stamp_ns: int, value: T) -> None:
        at = bisect_left(self.stamps_ns, stamp_ns)
        repeated = at < len(self.stamps_ns) and self.stamps_ns[at] == stamp_ns
        self.stamps_ns[at : at + repeated] = [stamp_ns]
        self.values[at : at + repeated] = [value]
        if len(self.values) > self._capacity + self._capacity // 8:
            del self.stamps_ns[: -self._capacity], self.values[: -self._capacity]

    def around(self, stamp_ns: int) -> tuple[int | None, int | None]:
        """Indices of the last value at or before the stamp, and of the first at or after it."""
        before = bisect_right(self.stamps_ns, stamp_ns) - 1
        after = bisect_left(self.stamps_ns, stamp_ns)
        return before if before >= 0 else None, after if after < len(self.stamps_ns) else None

    def broke_off_before(self, stamp_ns: int) -> bool:
        """Whether the stream has started over, so that waiting for this stamp is in vain."""
        return self._broke_off_ns is not None and abs(stamp_ns - self._broke_off_ns) < JUMP_NS

    def forget_before(self, stamp_ns: int) -> None:
        """Keeps the last value before the stamp, which interpolation needs."""
        count = max(0, bisect_right(self.stamps_ns, stamp_ns) - 1)
        del self.stamps_ns[:count], self.values[:count]

    def jump_to(self, stamp_ns: int) -> None:
        """Time has gone back: forget the earlier run, unless that has already happened."""
        restarted, self._broke_off_ns = self._broke_off_ns is not None, None
        if not restarted and self.stamps_ns and self.stamps_ns[-1] > stamp_ns + JUMP_NS:
            self._start_over()

    def _start_over(self) -> None:
        self.stamps_ns.clear()
        self.values.clear()
        for stray in self._strays:
            self._insert(*stray)
        self._strays.clear()
