"""The algorithm: frames in, a map of surfaces and objects out.

    frame -> keyframe -> depth -> evidence -> surfels -> rendered depth -> mesh
                 +-----> masks -> ids ----------^

What can be asked of the map is in `Atlas`. Nothing here is safe to call from two threads.
"""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from objectsplat_ros import saving
from objectsplat_ros.atlas.rebuild import rebuild_nearest
from objectsplat_ros.core.frames import Frame, MaskRequest, Masks, Route
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.depth.refiner import DepthRefiner
from objectsplat_ros.depth.stereo import Stereo
from objectsplat_ros.device import choose_device
from objectsplat_ros.errors import UserError
from objectsplat_ros.objectgs.mask_queue import MaskQueue
from objectsplat_ros.planning.track import Odometer
from objectsplat_ros.quicksplat.loop import QuickSplat
from objectsplat_ros.quicksplat.update import Region
from objectsplat_ros.rehearsal import rehearsal_frames
from objectsplat_ros.scene_map import Atlas
from objectsplat_ros.settings.extent import check_extent
from objectsplat_ros.settings.tree import Settings
from objectsplat_ros.weights import load_weights


class Mapper(Atlas):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, choose_device(settings.device))
        self._quicksplat = QuickSplat(
            settings.splat, settings.map.voxel_m, self.device, settings.weights
        )
        doubt = load_weights(DepthRefiner(), "doubt", settings.weights)
        self._stereo = Stereo(settings.stereo, doubt, self.device)
        self._masks, self._odometer = MaskQueue(), Odometer()
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self.waiting_for_motion = False

    def add_frame(self, frame: Frame, effort: float = 1.0) -> None:
        """Every frame becomes a keyframe. An effort below 1 trades refinement for time."""
        if self.placement.restarts(frame):
            self.interrupt()
        with self._stage("keyframes"):
            keyframe = self.placement.admit(frame)
            self._masks.offer(frame)
        self._add_evidence(self._measure(keyframe))
        if len(self.unsolved) >= self.settings.map.region_keyframes:
            self._rebuild(effort)
        while len(self.unsolved) >= self.settings.map.region_keyframes:
            self._update_region(effort)
        self.pages.trim()

    def _measure(self, keyframe: Keyframe) -> list[Keyframe]:
        """The keyframes that now have depth: this one from a sensor, or earlier ones by stereo."""
        if keyframe.from_sensor:
            self.waiting_for_motion = False
            return [keyframe]
        with self._stage("stereo"):
            measured = self._stereo.add(keyframe)
        self.waiting_for_motion = self._stereo.waiting_for_motion or not keyframe.usable.any()
        return measured

    def _add_evidence(self, measured: list[Keyframe]) -> None:
        for keyframe in measured:
            check_extent(keyframe.depth_m, self.settings.map)
            entry = self.keyframes.entries[keyframe.number]
            keyframe.world_from_camera = entry.world_from_camera  # a loop may have closed since
            with self._stage("evidence"):
                self.keyframes.store(keyframe)
                self.evidence.integrate(keyframe)
            with self._stage("free_space"):
                self.planning.integrate(keyframe)
                entry.stretch = self._odometer.stretch(keyframe, self.settings.planning.radius_m)
            self.unsolved.append(entry)

    def _update_region(self, effort: float) -> None:
        """Solve what the next few keyframes see, and carry that into the surface and the ids."""
        entries = self.unsolved[: self.settings.map.region_keyframes]
        with self._stage("region"):
            new = [self.keyframes.load(entry) for entry in entries]
            region = Region(new, self.evidence)
            views = new + region.older_views(
                self.keyframes, self.settings.map.region_keyframes // 2
            )
        with self._stage("quicksplat"):
            anchors = region.solve(self._quicksplat, views, effort)
        with self._stage("region"):
            region.replace(self.store, anchors)
            self.keyframes.store_gains(views)
        with self._stage("surface"):
            for keyframe in new:
                self.surface.fuse(keyframe)
        del self.unsolved[: len(entries)]
        self.stamp_ns = new[-1].stamp_ns

        for keyframe in new:
            if masks := self._masks.release(keyframe.stamp_ns):
                self.add_masks(masks)
        with self._stage("labels"):
            self.labels.observe(new[-1])
        self.keyframes.thin_around(entries, spared=self.unsolved)

    def _rebuild(self, effort: float) -> None:
        if self.placement.stale:
            with self._stage("loop_closure"):
                rebuild_nearest(self, self._quicksplat, effort)

    def flush(self, effort: float = 1.0) -> None:
        """Map everything that waits for later frames, as when the camera has paused."""
        with self._stage("stereo"):
            measured = self._stereo.flush()
        self._add_evidence(measured)
        while self.placement.stale:
            self._rebuild(effort)
        while self.unsolved:
            self._update_region(effort)
        self.pages.trim()

    def finish(self) -> None:
        """The end of a recording: mesh and ids are made again from the final surfels."""
        self.placement.recentre()
        self.flush()
        with self._stage("surface"):
            self.surface.fuse_afresh(None, self.keyframes)
        with self._stage("labels"):
            self.labels.finish(self.keyframes)
        self.pages.trim()

    def mask_request(self) -> MaskRequest | None:
        """The next keyframe that is worth segmenting."""
        while waiting := self._masks.take():
            stamp_ns, color = waiting
            if (entry := self.keyframes.at_stamp(stamp_ns)) and not entry.has_ids:
                with self._stage("labels"):
                    if request := self.labels.request(self.keyframes.load(entry), color):
                        return request
        return None

    def add_masks(self, masks: Masks) -> None:
        """Masks may come before their frame, or long after. Geometry never waits for them."""
        entry = self.keyframes.at_stamp(masks.stamp_ns)
        if entry is None or not entry.measured or entry in self.unsolved:
            self._masks.hold(masks)
            return
        with self._stage("labels"):
            keyframe = self.keyframes.load(entry)
            self.labels.add_masks(keyframe, masks)
            self.keyframes.store_ids(keyframe)

    def correct_route(self, route: Route) -> None:
        """Move keyframes to a corrected route. Surface far from the robot follows bit by bit."""
        self.placement.correct(route)
        self._rebuild(effort=1.0)

    def interrupt(self) -> None:
        """The next frame starts a new run, whose odometry and clock may have restarted."""
        self.flush()
        self.placement.interrupt()
        self._stereo.reset()
        self._odometer = Odometer()

    def reset(self) -> None:
        """Forget the map. The next snapshot announces its chunks as emptied."""
        chunks = self.chunks
        self.pages.clear()
        super().__init__(self.settings, self.device)
        self.chunks.take_over(chunks)
        self._masks, self._odometer, self.waiting_for_motion = MaskQueue(), Odometer(), False
        self._stereo.reset()

    def save(self, path: Path) -> None:
        """All but the few keyframes that still wait for stereo; `flush` first to have those."""
        saving.save(self, Path(path))

    @classmethod
    def load(cls, path: Path, settings: Settings) -> "Mapper":
        return saving.load(Path(path), settings, cls)

    def warm_up(self, stereo: bool = True) -> None:
        """Compile kernels now, on a map of its own, not on the first frame."""
        rehearsal = Mapper(self.settings)
        for with_depth in (True, False) if stereo else (True,):
            for frame in rehearsal_frames(self.settings.map.voxel_m, with_depth):
                rehearsal.add_frame(frame)
            rehearsal.add_masks(Masks(frame.stamp_ns, np.ones((1, 1), np.int32)))
            rehearsal.interrupt()
        rehearsal.snapshot()
        rehearsal.grid()
        rehearsal.distances(np.zeros((1, 3)))

    def stats(self) -> dict[str, Any]:
        return {
            "keyframes": self.keyframes.next_number,
            "keyframes_kept": len(self.keyframes.entries),
            "loop_closures": self.placement.closures,
            "resident_mb": round(self.pages.resident_bytes / 2**20, 1),
            "paged_mb": round(self.pages.disk_bytes / 2**20, 1),
            "seconds": {stage: round(seconds, 3) for stage, seconds in self._seconds.items()},
            "device": str(self.device),
        }

    @contextlib.contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        """Time a stage. Each computes before it writes, so one that fails leaves the map whole."""
        start = time.perf_counter()
        try:
            yield
        except torch.cuda.OutOfMemoryError as error:
            raise UserError(
                f"The GPU ran out of memory in the stage '{name}'. The map is intact; free some "
                "GPU memory, lower map.keyframe_pixels, or set device to cpu."
            ) from error
        finally:
            self._seconds[name] += time.perf_counter() - start
