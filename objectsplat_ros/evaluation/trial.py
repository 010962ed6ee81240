"""Maps a bag for scoring: some keyframes are held out, and the map's growth is kept."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from objectsplat_ros.core.frames import Frame
from objectsplat_ros.core.snapshot import Chunk, ChunkKey, Mesh
from objectsplat_ros.errors import UserError
from objectsplat_ros.evaluation.latency import Latency
from objectsplat_ros.results.folder import join_chunks, write_results
from objectsplat_ros.settings.tree import Settings

if TYPE_CHECKING:
    from objectsplat_ros.mapper import Mapper

GROWTH = 1.12  # of the keyframes from one saved state to the next, so that their number is small


def map_apart(bag: Path, settings: Settings, hold_out: int, out: Path, states: Path | None) -> None:
    """Map into `out` in a process of its own, so that the peak memory is the mapper's alone."""
    # A spawned process would inherit this one's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        try:
            pool.submit(_map, bag, settings, hold_out, out, states).result()
        except BrokenProcessPool:
            raise UserError(
                f"The process that mapped {bag} died. If memory ran out, lower map.memory_mb."
            ) from None


def _map(bag: Path, settings: Settings, hold_out: int, out: Path, states: Path | None) -> None:
    from objectsplat_ros.mapper import Mapper
    from objectsplat_ros.offline import map_bag

    # Or else the first of several runs would pay for compiling kernels.
    Mapper(settings).warm_up(stereo=not settings.input.use_depth)
    watch = _Watch(hold_out, states)
    run = map_bag(bag, settings, on_keyframe=watch.after_keyframe, hold_out=watch.holds_out)
    write_results(out, run.mapper.map, watch.add_to(run.report))


class _Watch:
    def __init__(self, hold_out: int, states: Path | None) -> None:
        from objectsplat_ros.subscriber import Subscriber

        self._every, self._states = hold_out, states
        self._held: dict[int, bool] = {}  # by stamp, since a looped bag repeats its frames
        self._latency, self._subscriber = Latency(), Subscriber()
        self._keyframes = self._saved_keyframes = self._saved_ns = 0
        self._spent_s = self._spent_cpu_s = 0.0

    def holds_out(self, frame: Frame) -> bool:
        due = self._every > 0 and len(self._held) % self._every == self._every // 2
        return self._held.setdefault(frame.stamp_ns, due)

    def after_keyframe(self, mapper: "Mapper", frame: Frame) -> None:
        started_s, started_cpu_s = time.perf_counter(), time.process_time()
        self._keyframes += 1
        self._latency.add(
            frame.stamp_ns, sum(mapper.stats()["seconds"].values()), mapper.map.stamp_ns
        )
        grown = self._keyframes >= GROWTH * self._saved_keyframes
        if self._states and grown and mapper.map.stamp_ns != self._saved_ns:
            self._saved_keyframes, self._saved_ns = self._keyframes, mapper.map.stamp_ns
            path = self._states / f"{self._keyframes:09d}.npz"
            _save_state(path, self._latency.clock_s, self._subscriber.snapshot(mapper.map).chunks)
        self._spent_s += time.perf_counter() - started_s
        self._spent_cpu_s += time.process_time() - started_cpu_s

    def add_to(self, report: dict[str, Any]) -> dict[str, Any]:
        """The report without the time spent watching, and with what that found."""
        return report | {
            "seconds": round(report["seconds"] - self._spent_s, 3),
            "cpu_seconds": round(report["cpu_seconds"] - self._spent_cpu_s, 3),
            "bag_seconds": round(self._latency.clock_s, 3),
            "held_out_stamps_ns": [stamp_ns for stamp_ns, held in self._held.items() if held],
            **self._latency.scores(),
        }


def _save_state(path: Path, clock_s: float, changed: dict[ChunkKey, Chunk]) -> None:
    arrays: dict[str, Any] = {
        f"{key} {name}": array
        for key, chunk in changed.items()
        for name, array in (vars(chunk.mesh) | {"cloud": chunk.cloud}).items()
    }
    np.savez(path, clock_s=clock_s, **arrays)


def read_states(folder: Path, most: int) -> Iterator[tuple[float, Chunk]]:
    """Seconds into the bag and the map then, at up to `most` evenly spaced times."""
    paths = sorted(folder.iterdir())
    clocks_s = np.array([_load(path, "clock_s")["clock_s"] for path in paths])
    aims_s = np.linspace(0, clocks_s.max(initial=0), most + 1)[1:] if paths else ()
    chosen = {np.abs(clocks_s - aim_s).argmin() for aim_s in aims_s}
    chunks: dict[str, dict[str, np.ndarray]] = {}
    for index, path in enumerate(paths):
        for entry, array in _load(path, "(").items():
            key, _, name = entry.rpartition(" ")
            chunks.setdefault(key, {})[name] = array
        if index in chosen:
            yield float(clocks_s[index]), join_chunks(_chunk(**each) for each in chunks.values())


def _load(path: Path, prefix: str) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        return {name: file[name] for name in file if name.startswith(prefix)}


def _chunk(cloud: np.ndarray, **mesh: np.ndarray) -> Chunk:
    return Chunk(Mesh(**mesh), cloud)
