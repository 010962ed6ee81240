"""Maps a bag, with every keyframe given the full effort."""

import resource
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from objectsplat_ros.core.frames import Frame, Masks, Route
from objectsplat_ros.core.selection import KeyframeSelector
from objectsplat_ros.device import choose_device
from objectsplat_ros.errors import UserError
from objectsplat_ros.intake import Intake
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.progress import Progress, say
from objectsplat_ros.recordings.bags import Bag
from objectsplat_ros.recordings.replay import Replay
from objectsplat_ros.sensors.assembler import Job
from objectsplat_ros.settings.load import flatten
from objectsplat_ros.settings.tree import Settings

KeyframeHook = Callable[[Mapper, Frame], None]
HoldOut = Callable[[Frame], bool]
Log = Callable[[str], object]


@dataclass(frozen=True)
class Run:
    mapper: Mapper
    report: dict[str, Any]


def map_bag(
    path: Path,
    settings: Settings,
    resume: Path | None = None,
    on_keyframe: KeyframeHook | None = None,
    hold_out: HoldOut | None = None,
    log: Log = say,
    between_frames: Callable[[Mapper], None] = lambda _: None,
) -> Run:
    """Map a whole bag. Raises UserError, with the reason, if none of its images can be used.

    `hold_out` sees each keyframe first, and the mapper gets neither those it returns true for nor
    their masks. `on_keyframe` is called after the mapper has been given one. `between_frames` is
    called after each image once something is mapped, when the map is whole and can be saved.
    """
    with Bag(path) as bag:
        session = _Session(bag, settings, resume, on_keyframe, log)
        with closing(Progress(session.replay.images, log)) as progress:

            def after_image() -> None:
                progress.advance()
                if session.has_mapped:
                    between_frames(session.mapper)

            for job in session.replay.jobs(after_image):
                session.handle(job, hold_out)
            progress.finishing()
            session.finish()
        return Run(session.mapper, session.report())


class _Session:
    def __init__(
        self,
        bag: Bag,
        settings: Settings,
        resume: Path | None,
        on_keyframe: KeyframeHook | None,
        log: Log,
    ) -> None:
        self._started_s, self._started_cpu_s = time.perf_counter(), time.process_time()
        self._bag, self._on_keyframe, self._log = bag, on_keyframe, log
        self._seconds: dict[str, float] = {}
        self._counts: Counter[str] = Counter()
        self._held_out: set[int] = set()
        self._warnings: list[str] = []
        self._said_problem = False
        self.replay = Replay(bag, settings, KeyframeSelector(settings.map).accept)
        for role, name in self.replay.survey.choices().items():
            log(f"{role + ':':<19}{name}")
        self._warn(self.replay.survey.warnings)
        self._settings = replace(settings, input=self.replay.survey.settings)
        self.mapper = Mapper.load(resume, self._settings) if resume else Mapper(self._settings)
        if resume:
            count = len(self.mapper.map.keyframes.entries)
            log(f"{'resuming:':<19}{resume}, with {count} keyframes")
        self._intake = Intake(self.mapper, self._on_mapped, lambda text: self._warn([text]))
        self._segmenter = None
        if settings.objects.enabled and not settings.input.masks_topic:
            # Imported here, as transformers takes seconds to load.
            from objectsplat_ros.objectgs.segmenter import Segmenter

            with self._timed("loading models"):
                self._segmenter = Segmenter(settings.objects, choose_device(settings.device))

    @property
    def has_mapped(self) -> bool:
        return self._intake.counts["keyframes"] > 0

    def handle(self, job: Job, hold_out: HoldOut | None) -> None:
        with self._timed("decoding"):
            item = job.decode()
        if isinstance(item, Frame) and hold_out and hold_out(item):
            self._held_out.add(item.stamp_ns)
        elif isinstance(item, Frame):
            self._intake.add_frame(item)
        elif isinstance(item, Masks) and item.stamp_ns not in self._held_out:
            self._intake.add_masks(item)
            self._counts["with_masks"] += 1
        elif isinstance(item, Route):
            self._intake.correct_route(item)
            self._counts["routes"] += 1
        elif job.kind == "jump":
            self._intake.interrupt()
            self._warn(["Time jumps back in the bag. The map is kept and mapping goes on."])
        self._warn(self.replay.assembler.warnings())
        if (problems := self._intake.problems()) and not self._said_problem:
            # At once, so that a long run need not be waited for. The report has the last word.
            self._said_problem = True
            self._log(f"waiting: {problems[0]}")

    def _on_mapped(self, frame: Frame) -> None:
        self._segment()
        if self._on_keyframe:
            self._on_keyframe(self.mapper, frame)

    def _drops(self) -> list[tuple[int, str, str]]:
        """Count, reason and explanation, the commonest first."""
        healths = self.replay.assembler.health, self._intake.health
        drops = [(n, why, each.explain(why)) for each in healths for why, n in each.drops.items()]
        return sorted(drops, reverse=True)

    def finish(self) -> None:
        assembler, chosen = self.replay.assembler, self._settings.input
        self._intake.end_run()
        drops = self._drops()
        if not self.has_mapped and (self._intake.health.drops or not self._held_out):
            cause = next(iter(self._intake.problems()), drops[0][2] if drops else "")
            raise UserError(f"No image in {self._bag.path} can be used. {cause}")
        self.mapper.flush()
        self._segment()
        self.mapper.finish()
        self._warn(self._bag.damage)
        for count, reason, explanation in drops:
            share = f"{count} of {assembler.received['image']} images"
            self._warn([f"Dropped {share} ({reason}). {explanation}"])
        explained = [explanation for _, _, explanation in drops]
        self._warn([text for text in self._intake.problems() if text not in explained])
        self._warn(self._intake.warnings())
        if chosen.masks_topic and not self._counts["with_masks"]:
            self._warn([f"No mask on {chosen.masks_topic} was usable, so objects have no labels."])
        if not self.mapper.map.has_surface:
            self._warn([f"The bag holds no surface. {self._why_empty()}"])

    def report(self) -> dict[str, Any]:
        assembler, stats = self.replay.assembler, self.mapper.stats()
        images, drops = assembler.received["image"], assembler.drops + self._intake.health.drops
        keyframes, held_out = self._intake.counts["keyframes"], len(self._held_out)
        stages = self._seconds | {"checks": self._intake.seconds} | stats["seconds"]
        return {
            "bag": str(self._bag.path),
            "map_frame": self._settings.input.map_frame,
            "inputs": self.replay.survey.choices(),
            "frames": {
                "images": images,
                "keyframes": keyframes,
                "held_out": held_out,
                "between_keyframes": images - keyframes - held_out - drops.total(),
                "dropped": dict(drops),
                "with_depth": self._intake.counts["with_depth"],
                "with_masks": self._counts["with_masks"],
            },
            "corrected_paths": self._counts["routes"],
            "calibration": self._intake.calibration(),
            "depth_discord": stats["depth_discord"],
            "seconds": round(time.perf_counter() - self._started_s, 3),
            "cpu_seconds": round(time.process_time() - self._started_cpu_s, 3),
            "stage_seconds": {stage: round(seconds, 3) for stage, seconds in stages.items()},
            "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            "device": str(stats["device"]),
            "warnings": self._warnings,
            "settings": flatten(self.mapper.settings),
        }

    def _segment(self) -> None:
        while self._segmenter and (request := self.mapper.mask_request()):
            with self._timed("segmenting"):
                masks = self._segmenter.segment(request)
            self.mapper.add_masks(masks)
            self._counts["with_masks"] += 1

    def _why_empty(self) -> str:
        if self._intake.counts["with_depth"]:
            return "Its depth has no measurement within map.max_range_m. Check input.depth_scale."
        if self.mapper.waiting_for_motion or self._intake.counts["keyframes"] < 2:
            return (
                "The mapper waited for motion: without depth, the camera has to move, and not "
                "only turn, past something lit and textured."
            )
        return (
            "Its images have too little parallax or texture, or do not match at their poses. "
            "`objectsplat doctor` on the bag tells which."
        )

    def _warn(self, texts: list[str]) -> None:
        for text in texts:
            if text not in self._warnings:
                self._warnings.append(text)
                self._log(f"warning: {text}")

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        started_s = time.perf_counter()
        yield
        self._seconds[stage] = self._seconds.get(stage, 0) + time.perf_counter() - started_s
