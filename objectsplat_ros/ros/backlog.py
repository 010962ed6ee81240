"""The bounded queue between the callbacks and the mapping thread, and what gives under load."""

import threading

import numpy as np

from objectsplat_ros.sensors.assembler import Job


class Backlog:
    """Refinement goes first, as the queue fills. Only a full queue skips keyframes."""

    def __init__(self, size: int) -> None:
        self.skipped = 0
        self._size = size
        self._jobs: list[Job] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._jobs)

    def put(self, job: Job) -> None:
        with self._lock:
            if job.kind == "jump":
                self.skipped += len(self._of_kind("frame"))
                self._jobs.clear()
            elif job.kind == "route":  # each holds the whole route, so only the newest counts
                self._jobs = [each for each in self._jobs if each.kind != "route"]
            self._jobs.append(job)
            if len(frames := self._of_kind("frame")) > self._size:
                self._skip_one(frames)
            if len(masks := self._of_kind("masks")) > 2 * self._size:
                self._jobs.remove(masks[0])

    def take(self) -> tuple[Job, float] | None:
        """The oldest job, and the effort it can have: none once the queue is half full."""
        with self._lock:
            if not self._jobs:
                return None
            job = self._jobs.pop(0)
            return job, max(0.0, 1 - 2 * len(self._of_kind("frame")) / self._size)

    def clear(self) -> None:
        with self._lock:
            self._jobs.clear()

    def _of_kind(self, kind: str) -> list[Job]:
        return [job for job in self._jobs if job.kind == kind]

    def _skip_one(self, frames: list[Job]) -> None:
        """The one that leaves the shortest gap, so that no stretch of the route is lost whole."""
        stamps_ns = np.array([frame.stamp_ns for frame in frames])
        skipped = frames[1 + int(np.argmin(stamps_ns[2:] - stamps_ns[:-2]))]
        self._jobs = [
            job for job in self._jobs if job.stamp_ns != skipped.stamp_ns or job.kind == "route"
        ]
        self.skipped += 1
