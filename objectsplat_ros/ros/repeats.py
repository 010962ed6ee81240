"""Repeats for viewers. RViz forgets all that it shows when its Fixed Frame changes, its Reset is
pressed or time jumps back, and keeps its subscriptions, so that no publisher can tell."""

import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")

BYTES_PER_S = 2e6
SHORTEST_ROUND_S = 5.0
_PART_BYTES = 1e6


class Rounds(Generic[Key]):
    """Goes through the keys again and again, at a rate that does not grow with the map."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.sizes: dict[Key, int] = {}  # what there is to repeat, with its bytes
        self._clock = clock
        self.restart()

    def restart(self) -> None:
        """Everything has just been sent."""
        self._left: deque[Key] = deque()
        self._due_at = self._round_at = self._clock() + SHORTEST_ROUND_S

    def due(self) -> list[Key]:
        now = self._clock()
        if now < self._due_at or (not self._left and now < self._round_at):
            return []
        if not self._left:
            self._left, self._round_at = deque(self.sizes), now + SHORTEST_ROUND_S
        keys, size = [], 0
        while self._left and size < _PART_BYTES:
            if (key := self._left.popleft()) in self.sizes:
                keys.append(key)
                size += self.sizes[key]
        self._due_at = now + size / BYTES_PER_S
        return keys
