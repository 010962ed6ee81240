"""The one thread that owns the mapper. Everything else hands it work."""

import os
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from std_msgs.msg import Header

from objectsplat_ros.calibration.summary import as_text
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Frame, Masks, Route
from objectsplat_ros.errors import UserError
from objectsplat_ros.intake import Intake
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.results.autosave import Autosave
from objectsplat_ros.ros.backlog import Backlog
from objectsplat_ros.ros.convert import common
from objectsplat_ros.ros.managed_node import ManagedNode, explain
from objectsplat_ros.ros.outputs import Outputs
from objectsplat_ros.ros.segmenter_client import SegmenterClient
from objectsplat_ros.sensors.assembler import Job
from objectsplat_ros.settings.tree import Settings

T = TypeVar("T")

MAX_CALLS = 64
FAULT_SHOWN_S = 10.0
IDLE_S = 0.1
LABEL_PATIENCE_S = 3.0  # waiting keyframes go before masks, but not for longer than this


class Worker:
    def __init__(self, node: ManagedNode, settings: Settings) -> None:
        self._node, self._settings = node, settings
        self._log = node.get_logger()
        path = Path(settings.node.map_path).expanduser() if settings.node.map_path else None
        self._autosave = Autosave(path) if path else None
        if path and not os.access(path.parent, os.W_OK):
            raise UserError(
                f"{path.parent} is not a folder that can be written to, so the map could "
                "not be saved. Create it, or correct node.map_path."
            )
        self.mapper = self._open(path) if path and path.exists() else Mapper(settings)
        self.mapper.warm_up(stereo=not settings.input.depth_topic)
        self.stats = self.mapper.stats()
        self._open_intake()
        self.backlog = Backlog(settings.node.queue_size)
        self.active = False
        self.camera = Pinhole(320, 240, 260.0, 260.0, 159.5, 119.5)  # until a frame brings one
        self.effort = 1.0
        self.mapped_at: float | None = None
        self._wake = threading.Event()
        needs_segmenter = settings.objects.enabled and not settings.input.masks_topic
        self.segmenter = SegmenterClient(node, self._wake) if needs_segmenter else None
        self._outputs = Outputs(node)
        self._calls: queue.Queue[tuple[Callable[[], Any], Future]] = queue.Queue(MAX_CALLS)
        self._faults: dict[str, tuple[str, float]] = {}  # by step: the cause, and when
        self._unflushed = self._unpublished = self._unsaved = self._stopping = False
        self._may_want_masks = True
        self._offered_at = self._published_at = self._saved_at = time.monotonic()
        self._publishing_s = self._labelled_at = 0.0
        self._thread = threading.Thread(target=self._run, name="mapping", daemon=True)
        self._thread.start()

    # For any thread.

    def offer(self, job: Job) -> None:
        self.backlog.put(job)
        if job.kind == "frame":
            self._offered_at = time.monotonic()
        self._wake.set()

    def call(self, work: Callable[[], T]) -> "Future[T]":
        """Run `work` on the mapping thread, between two keyframes."""
        future: Future[T] = Future()
        try:
            self._calls.put_nowait((work, future))
        except queue.Full:
            raise UserError(f"{MAX_CALLS} requests are waiting. Try again later.") from None
        self._wake.set()
        return future

    def faults(self) -> list[str]:
        now = time.monotonic()
        return [text for text, at in list(self._faults.values()) if now - at < FAULT_SHOWN_S]

    def warnings(self) -> list[str]:
        """What the checks of the keyframes have against them."""
        text, at = self._news
        return [*self._standing, *[text] * (time.monotonic() - at < FAULT_SHOWN_S)]

    def drops(self) -> Counter[str]:
        return self._intake.health.drops

    def calibration(self) -> dict[str, str]:
        return as_text(self._intake.calibration())

    def stop(self) -> None:
        """With a map path, this maps what waits and saves."""
        self._stopping = True
        self._wake.set()
        self._thread.join()
        self._outputs.close()
        if self.segmenter:
            self.segmenter.close()

    # For work on the mapping thread.

    def describe_robot(self, settings: Settings) -> None:
        """Take over settings that differ in `planning` alone. Later maps get them too."""
        self._settings, self._unpublished = settings, True
        self.mapper.map.describe_robot(settings.planning)

    def header(self) -> Header:
        return common.header(self.mapper.map.map_frame, self.mapper.map.stamp_ns)

    def changed(self) -> None:
        self._unpublished = self._unsaved = self._may_want_masks = True

    def save(self, path: str) -> None:
        self._flush()
        file = self._file(path)
        self.mapper.save(file)
        self._log.info(f"Saved the map to {file}.")
        if self._autosave and self._autosave.is_path(file):
            self._autosave.claim()
            self._unsaved = False

    def load(self, path: str) -> None:
        file = self._file(path)
        # Loading the map's own file goes back to what that holds.
        if not (self._autosave and self._autosave.holds(file)):
            self._save_for_good()
        self.mapper = self._open(file)
        self._start_over()

    def reset(self) -> None:
        self._save_for_good()
        self.mapper.reset()
        if self._autosave:
            self._autosave.disown()
        self._start_over()

    def _open(self, file: Path) -> Mapper:
        mapper = Mapper.load(file, self._settings)
        self._log.info(f"Resumed from {file}, with {len(mapper.map.keyframes.entries)} keyframes.")
        if self._autosave and self._autosave.is_path(file):
            self._autosave.claim()
        elif self._autosave:
            self._autosave.disown()
        return mapper

    def _open_intake(self) -> None:
        self._intake = Intake(self.mapper, self._on_mapped, self._tell)
        self._standing = self._intake.warnings()
        self._news = "", -FAULT_SHOWN_S
        self._wild_poses = 0

    def _tell(self, text: str) -> None:
        self._news = text, time.monotonic()

    def _on_mapped(self, frame: Frame) -> None:
        self.camera = frame.camera.with_area(self._settings.map.keyframe_pixels)
        self.mapped_at, self._unflushed = time.monotonic(), True
        self.changed()

    def _note_checks(self) -> None:
        self._standing = self._intake.problems() + self._intake.warnings()
        if (count := self.drops()["wild_pose"]) > self._wild_poses:
            self._wild_poses = count
            self._tell(self._intake.health.explain("wild_pose"))

    def _start_over(self) -> None:
        self._open_intake()
        self.backlog.clear()
        if self.segmenter:
            self.segmenter.abandon()
        self._outputs.start_over()
        self.changed()
        self._unsaved = self._unflushed = False

    def _file(self, path: str) -> Path:
        if path:
            return Path(path).expanduser()
        if self._autosave is None:
            raise UserError("No file was named. Give a path, or set node.map_path.")
        return self._autosave.path

    def _run(self) -> None:
        while not self._stopping:
            self._wake.clear()
            self._attempt("Answering", self._answer_calls)
            if self.active:
                self._attempt("Mapping", self._map)
                self._attempt("Labelling", self._label)
                self._attempt("Publishing", self._publish)
            self._attempt("Saving", self._save_if_due)
            if not (self.active and self.backlog):
                self._wake.wait(IDLE_S)
        if self._autosave:
            for job, _ in iter(self.backlog.take, None):
                self._attempt("Mapping", partial(self._do, job, effort=0.0))
            self._save_for_good()
            if self._unsaved:
                self._log.error("The last save failed, so the newest part of the map is lost.")
                self._node.exit_status = 1

    def _attempt(self, step: str, work: Callable[[], None]) -> None:
        """Whatever fails, a full disk or the GPU's memory, the map lives on."""
        try:
            work()
        except Exception as error:
            text = f"{step} failed: {explain(error)}"
            if text not in self.faults():
                self._log.error(f"{step} failed: {explain(error, True)}")
            self._faults[step] = text, time.monotonic()

    def _answer_calls(self) -> None:
        for _ in range(self._calls.qsize()):
            work, future = self._calls.get()
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    def _map(self) -> None:
        if taken := self.backlog.take():
            self._do(*taken)
        elif time.monotonic() - self._offered_at > self._settings.node.flush_after_s:
            self._flush()

    def _do(self, job: Job, effort: float) -> None:
        decoded = job.decode()
        if job.kind == "jump":
            self._intake.interrupt()
        elif isinstance(decoded, Frame):
            self.effort, self._unflushed = effort, True
            self._intake.add_frame(decoded, effort)
        elif isinstance(decoded, Masks):
            self._intake.add_masks(decoded)
        elif isinstance(decoded, Route):
            self._intake.correct_route(decoded)
        self._note_checks()
        self.changed()

    def _flush(self) -> None:
        if self._unflushed:
            self._unflushed = False
            self._intake.pause()
            self._note_checks()
            self.mapper.flush()
            self.changed()

    def _label(self) -> None:
        if self.segmenter is None:
            return
        if self.backlog and time.monotonic() - self._labelled_at < LABEL_PATIENCE_S:
            return
        if masks := self.segmenter.take():
            self.mapper.add_masks(masks)
            self._labelled_at = time.monotonic()
            self.changed()
        if self._may_want_masks and self.segmenter.free:
            if request := self.mapper.mask_request():
                self.segmenter.send(request)
            else:
                self._may_want_masks = False

    def _publish(self) -> None:
        started = time.monotonic()
        # While keyframes wait, publishing gets a fifth of the time at most.
        rest_s = 4 * self._publishing_s if self.backlog else 0.0
        if started - self._published_at < max(rest_s, self._settings.node.publish_period_s):
            return
        changed, self._unpublished = self._unpublished, False
        try:
            self._outputs.update(self.mapper.map, changed)
        except Exception:
            self._outputs.start_over()  # a diff may have been lost
            raise
        finally:
            self._published_at = time.monotonic()
        if changed:
            self._publishing_s = self._published_at - started
            self.stats = self.mapper.stats()

    def _save_for_good(self) -> None:
        """Before the live map goes."""
        if self._autosave:
            self._attempt("Mapping", self._intake.end_run)
            self._attempt("Mapping", self._flush)
            self._attempt("Saving", partial(self._save_if_due, now=True))

    def _save_if_due(self, now: bool = False) -> None:
        due = now or time.monotonic() - self._saved_at >= self._settings.node.autosave_period_s
        if not (self._autosave and self._unsaved and due):
            return
        try:
            file = self._autosave.save(self.mapper.save)
        finally:
            self._saved_at = time.monotonic()
        self._unsaved = False
        if file == self._autosave.path:
            self._log.info(f"Saved the map to {file}.")
        else:
            self._log.warning(
                f"Saved the map to {file}, as {self._autosave.path} holds a different one. To "
                f"replace that, call {self._node.get_fully_qualified_name()}/save with no path."
            )
