"""What has come in, what was dropped, and the sentences that tell users about it."""

import threading
from collections import Counter
from collections.abc import Callable

from objectsplat_ros.sensors.messages import Unusable

PERSISTENT = 3  # failures in a row that make a fault worth telling about


class Health:
    """Counts and faults by stage. Decoding reports here from another thread."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._received: Counter[str] = Counter()
        self._drops: Counter[str] = Counter()
        self._explanations: dict[str, str] = {}
        self._heard_s: dict[str, float] = {}
        self._first_heard_s: dict[str, float] = {}
        self._faults: dict[str, tuple[int, str]] = {}
        self._worked_s: dict[str, float] = {}

    @property
    def received(self) -> Counter[str]:
        with self._lock:
            return self._received.copy()

    @property
    def drops(self) -> Counter[str]:
        with self._lock:
            return self._drops.copy()

    def explain(self, reason: str) -> str:
        """The latest sentence for a reason among the drops."""
        return self._explanations[reason]

    def heard(self, stream: str) -> None:
        with self._lock:
            self._received[stream] += 1
        self._heard_s[stream] = self._clock()
        self._first_heard_s.setdefault(stream, self._heard_s[stream])

    def silence_s(self, stream: str) -> float:
        """Time since the stream's last message, or since the first image if it has had none."""
        now_s = self._clock()
        return now_s - self._heard_s.get(stream, self._first_heard_s.get("image", now_s))

    def failed(self, stage: str, error: Unusable, dropped: bool = True) -> None:
        with self._lock:
            if dropped:
                self._drops[error.reason] += 1
                self._explanations[error.reason] = str(error)
            self._faults[stage] = (self._faults.get(stage, (0, ""))[0] + 1, str(error))

    def worked(self, stage: str) -> None:
        with self._lock:
            self._worked_s[stage] = self._clock()
            self._faults.pop(stage, None)

    def fault(self, stage: str, lasting_s: float = 0.0) -> str | None:
        """Why a stage has never worked, or keeps failing. A lone bad message is only counted."""
        count, text = self._faults.get(stage, (0, None))
        if stage not in self._worked_s:
            return text
        lasting = self._clock() - self._worked_s[stage] >= lasting_s
        return text if count >= PERSISTENT and lasting else None
