"""The algorithm: frames in, a map of surfaces and objects out.

    frame -> keyframe -> depth -> distance field, free space -> surfels -> mesh
                 +-----> masks -> ids ---------------------------^

Ask `Mapper.map` for the results. Nothing here is safe to call from two threads.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from objectsplat_ros import saving
from objectsplat_ros.core.frames import Frame, MaskRequest, Masks, Route
from objectsplat_ros.core.keyframe import Keyframe, PosedImage, from_sensor
from objectsplat_ros.core.stages import Stages
from objectsplat_ros.depth.stereo import load_stereo
from objectsplat_ros.device import choose_device
from objectsplat_ros.map.blocks import Only
from objectsplat_ros.map.keyframe_store import Entry
from objectsplat_ros.map.region import Region
from objectsplat_ros.map.stale import nearest_stale_area
from objectsplat_ros.objectgs.mask_queue import MaskQueue
from objectsplat_ros.planning.track import Odometer
from objectsplat_ros.quicksplat.loop import QuickSplat
from objectsplat_ros.rehearsal import rehearsal_frames
from objectsplat_ros.revision import Revision
from objectsplat_ros.scene_map import SceneMap
from objectsplat_ros.settings.extent import check_extent
from objectsplat_ros.settings.tree import Settings

REBUILT_TOGETHER = 10  # keyframes
REVISED_EVERY = 3  # one keyframe in so many is a view of a revised region


class Mapper:
    def __init__(self, settings: Settings, scene: SceneMap | None = None) -> None:
        """Goes on with `scene`, or starts an empty map."""
        self.map = scene or SceneMap(settings, choose_device(settings.device))
        self.waiting_for_motion, device = False, self.map.device
        self._stereo = load_stereo(settings.stereo, settings.weights, device)
        self._newest_solved = -1
        self._revision = Revision(self.map.keyframes, self.settings.map.voxel_m)
        self._quicksplat = QuickSplat(settings.splat, device, settings.weights)
        self._masks, self._odometer, self._stage = MaskQueue(), Odometer(), Stages()

    @property
    def settings(self) -> Settings:
        return self.map.settings

    def add_frame(self, frame: Frame, effort: float = 1.0) -> None:
        """Every frame becomes a keyframe. An effort below 1 trades refinement for time."""
        if self.map.placement.restarts(frame):
            self.interrupt()
        with self._stage("keyframes"):
            image = self.map.placement.admit(frame)
            self._masks.offer(frame)
        self._fuse(self._measure(image))
        while len(self.map.unsolved) >= self.settings.map.region_keyframes:
            self._rebuild(effort)
            self._solve_next(effort)
            self._revise(effort, paused=False)
        self.map.layers.memory.settle()

    def _measure(self, image: PosedImage) -> list[Keyframe]:
        """The keyframes that now have depth: this one from a sensor, or earlier ones by stereo."""
        if image.depth_m is not None:
            self.waiting_for_motion = False
            return [from_sensor(image, self.settings.map.depth_noise_m, self.map.device)]
        with self._stage("stereo"):
            measured = self._stereo.add(image)
        self.waiting_for_motion = self._stereo.waiting_for_motion or not image.usable.any()
        return measured

    def _fuse(self, measured: list[Keyframe]) -> None:
        for new in measured:
            entry = self.map.keyframes.entries.get(new.number)
            if entry is None:  # it was retired before stereo came back to it
                continue
            check_extent(new.as_measured().depth_m, self.settings.map)
            with self._stage("fusion"):
                is_first = not entry.measured
                keyframe = self.map.keyframes.store(new)  # a loop may have closed since it came
                self.map.layers.integrate(keyframe)
                if keyframe.unguided:
                    self._revision.note(keyframe.number)
                if is_first:
                    radius_m = self.settings.planning.radius_m
                    entry.stretch = self._odometer.stretch(keyframe.as_measured(), radius_m)
            if entry not in self.map.unsolved:
                self.map.unsolved.append(entry)

    def _solve_next(self, effort: float) -> None:
        """Improve what the next few keyframes see, and give it ids."""
        scene, count = self.map, self.settings.map.region_keyframes
        entries = scene.unsolved[:count]
        with self._stage("quicksplat"):
            if shaping := [entry for entry in entries if scene.keyframes.shapes(entry)]:
                self._improve(shaping, effort, older=count // 2)
        del scene.unsolved[:count]
        if (newest := max(entries, key=lambda entry: entry.number)).number > self._newest_solved:
            scene.stamp_ns, self._newest_solved = newest.stamp_ns, newest.number
        for entry in entries:
            if masks := self._masks.release(entry.stamp_ns):
                self.add_masks(masks)
        with self._stage("labels"):
            scene.labels.observe(scene.keyframes.load(entries[-1]))
            scene.graph.sightings.add_depth(entries)
        scene.keyframes.thin_around(entries, spared=scene.unsolved)

    def _improve(
        self,
        entries: Sequence[Entry],
        effort: float,
        older: int = 0,
        only: Only = None,
        after: Region | None = None,
        rough: bool = False,
    ) -> Region:
        scene = self.map
        keyframes = list(scene.keyframes.replay(entries))
        region = Region(keyframes, scene.layers, self.settings.map.max_range_m, only, after)
        anchors, log_gains = self._quicksplat.improve(region, keyframes, older, effort, rough)
        region.replace(scene.labels.carried_over(anchors, region))
        for number, log_gain in log_gains.items():
            scene.keyframes.entries[number].log_gain = log_gain
        return region

    def _revise(self, effort: float, paused: bool) -> None:
        """Let keyframes agree on their depth, and make the surface that they see again.

        Anchors stay until they are replaced, and so hand on their ids.
        """
        scene = self.map
        if scene.placement.stale or effort <= 0:
            return
        with self._stage("revision"):
            self._revision.revise(paused, scene.placement.stale)  # so a failure ends in a rebuild
            while scene.placement.stale:
                area, entries = nearest_stale_area(scene.placement.stale, scene.keyframes)
                scene.layers.tsdf.drop(area)
                entries = list(filter(scene.keyframes.shapes, entries))
                for keyframe in scene.keyframes.replay(entries):
                    scene.layers.tsdf.integrate(keyframe, area)
                every = max(REVISED_EVERY // self.settings.stereo.prior_every, 1)
                self._solve_again(entries[::-every], area, effort, rough=True)
                scene.placement.stale -= area

    def _rebuild(self, effort: float) -> None:
        """After keyframes have moved, map the stale area nearest to the robot from them again.

        It stays stale if anything fails.
        """
        scene = self.map
        if not scene.placement.stale:
            return
        with self._stage("loop_closure"):
            area, entries = nearest_stale_area(scene.placement.stale, scene.keyframes)
            scene.layers.drop(area)
            for keyframe in scene.keyframes.replay(entries):
                scene.layers.integrate(keyframe, area)
            self._solve_again(list(filter(scene.keyframes.shapes, entries[::-1])), area, effort)
            for keyframe in scene.keyframes.replay(sorted(entries, key=lambda e: not e.has_ids)):
                scene.labels.revote(keyframe)
            scene.placement.stale -= area

    def _solve_again(
        self, entries: Sequence[Entry], area: Only, effort: float, rough: bool = False
    ) -> None:
        """Each cell once, with the first group of these keyframes that sees it."""
        region = None
        for first in range(0, len(entries), REBUILT_TOGETHER):
            group = entries[first : first + REBUILT_TOGETHER]
            region = self._improve(group, effort, only=area, after=region, rough=rough)

    def flush(self, effort: float = 1.0) -> None:
        """Map everything that waits for later frames, as when the camera has paused."""
        with self._stage("stereo"):
            measured = self._stereo.flush()
        self._fuse(measured)
        while self.map.placement.stale:
            self._rebuild(effort)
        while self.map.unsolved:
            self._solve_next(effort)
        self._revise(effort, paused=True)
        self.map.layers.memory.settle()

    def finish(self) -> None:
        """The end of a recording: surface that came after its masks gets ids too."""
        self.map.placement.recentre()
        self.flush()
        segmented = [entry for entry in self.map.keyframes.entries.values() if entry.has_ids]
        with self._stage("labels"):
            self.map.labels.finish(self.map.keyframes.replay(segmented))

    def mask_request(self) -> MaskRequest | None:
        """The next keyframe that is worth segmenting."""
        while waiting := self._masks.take():
            stamp_ns, color = waiting
            if (entry := self.map.keyframes.at_stamp(stamp_ns)) and not entry.has_ids:
                with self._stage("labels"):
                    if request := self.map.labels.request(self.map.keyframes.load(entry), color):
                        return request
        return None

    def add_masks(self, masks: Masks) -> None:
        """Masks may come before their frame, or long after. Geometry never waits for them."""
        keyframes = self.map.keyframes
        entry = keyframes.at_stamp(masks.stamp_ns)
        if entry is None or not entry.measured or entry in self.map.unsolved:
            self._masks.hold(masks)
            return
        with self._stage("labels"):
            ids = self.map.labels.add_masks(keyframes.load(entry), masks)
            keyframes.store_ids(entry.number, ids)
            self.map.graph.sightings.add_masks(entry, ids)

    def correct_route(self, route: Route) -> None:
        """Move keyframes to a corrected route. Surface far from the robot follows bit by bit."""
        self.map.placement.correct(route)
        self._rebuild(effort=1.0)

    def interrupt(self) -> None:
        """The next frame starts a new run, whose odometry and clock may have restarted."""
        self.flush()
        self.map.placement.interrupt()
        self._stereo.reset()
        self._odometer = Odometer()

    def reset(self) -> None:
        """Start an empty map."""
        self.map = SceneMap(self.settings, self.map.device)
        self._masks, self._odometer, self.waiting_for_motion = MaskQueue(), Odometer(), False
        self._stereo.reset()
        self._newest_solved = -1
        self._revision = Revision(self.map.keyframes, self.settings.map.voxel_m)

    def save(self, path: Path) -> None:
        """All but the few keyframes that still wait for stereo; `flush` first to have those."""
        saving.save(self.map, Path(path))

    @staticmethod
    def load(path: Path, settings: Settings) -> "Mapper":
        return Mapper(settings, saving.load(Path(path), settings))

    def distances(self, points_map: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.map.distances(points_map)

    def warm_up(self, stereo: bool = True) -> None:
        """Compile kernels now, on a map of its own, not on the first frame."""
        rehearsal = Mapper(self.settings)
        for with_depth in (True, False) if stereo else (True,):
            for frame in rehearsal_frames(self.settings.map.voxel_m, with_depth):
                rehearsal.add_frame(frame)
            rehearsal.add_masks(Masks(frame.stamp_ns, np.ones((1, 1), np.int32)))
            rehearsal.interrupt()
        rehearsal.map.snapshot()
        rehearsal.map.grid()
        rehearsal.distances(np.zeros((1, 3)))

    def stats(self) -> dict[str, Any]:
        scene, memory = self.map, self.map.layers.memory
        return {
            "keyframes": scene.keyframes.next_number,
            "keyframes_kept": len(scene.keyframes.entries),
            "loop_closures": scene.placement.closures,
            "depth_discord": self._revision.discord,
            "resident_mb": round(memory.resident_bytes / 2**20, 1),
            "paged_mb": round(memory.pages.disk_bytes / 2**20, 1),
            "seconds": {stage: round(seconds, 3) for stage, seconds in self._stage.seconds.items()},
            "device": str(scene.device),
        }
