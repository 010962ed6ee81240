"""Messages in, frames out: the one path that the node and the bag reader share."""

import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from objectsplat_ros.core.frames import Frame, Masks, Route
from objectsplat_ros.sensors.capture import blaming, read_ignore_mask
from objectsplat_ros.sensors.health import Health
from objectsplat_ros.sensors.joiner import Joiner
from objectsplat_ros.sensors.masks import MaskMatcher, to_masks
from objectsplat_ros.sensors.messages import SECOND_NS, Message, Pending, Unusable, stamp_ns
from objectsplat_ros.sensors.routes import Mount, to_route
from objectsplat_ros.sensors.timeline import JUMP_NS
from objectsplat_ros.settings.input import InputSettings

MAX_WAITING = 128
MAX_MOUNTS = 200_000
SILENCE_S = 3.0
MAX_SKIPPED = 64  # poses of skipped images that go with a keyframe

Accept = Callable[[int, np.ndarray, bool], bool]  # stamp, odom_from_camera, has depth
Decoded = Frame | Masks | Route | None


@dataclass(frozen=True)
class Job:
    """Work for the mapper. `decode` is costly, may run on any thread, and gives None on a fault."""

    kind: str  # "frame", "masks", "route", or "jump" when time has gone back
    stamp_ns: int
    decode: Callable[[], Decoded]


class Assembler:
    """Joins each image to its calibration, pose and depth, without decoding anything.

    The topics in `settings` are the resolved names, and an empty one is not waited for. `accept`
    picks keyframes. Call everything but `Job.decode` from one thread at a time.
    """

    def __init__(
        self,
        settings: InputSettings,
        accept: Accept,
        clock: Callable[[], float] = time.monotonic,
        max_range_m: float = 8.0,
    ) -> None:
        self.accept = accept
        self.health = Health(clock)
        self.awaited: str | None = None  # the stream that the oldest waiting image needs
        self._settings, self._clock, self._max_range_m = settings, clock, max_range_m
        self._joiner = Joiner(settings)
        self._masks = MaskMatcher(settings)
        self._fixed_ignore = (
            read_ignore_mask(settings.ignore_mask) if settings.ignore_mask else None
        )
        self._offset_ns = round(settings.time_offset_s * SECOND_NS)
        self._images: deque[tuple[Message, float]] = deque()  # with the time each came
        self._jobs: list[Job] = []
        self._mounts: deque[Mount] = deque(maxlen=MAX_MOUNTS)
        self._skipped_poses: deque[tuple[int, np.ndarray]] = deque(maxlen=MAX_SKIPPED)
        self._path: Message | None = None
        self._newest_ns: int | None = None
        self._stray_ns: int | None = None
        self._posed_ns = self._decided_ns = -1

    @property
    def map_frame(self) -> str | None:
        return self._joiner.poses.map_frame

    @property
    def waiting(self) -> int:
        return len(self._images)

    @property
    def drops(self) -> Counter[str]:
        return self.health.drops

    @property
    def received(self) -> Counter[str]:
        return self.health.received

    def add_image(self, message: Message) -> None:
        self.health.heard("image")
        time_ns = stamp_ns(message) + self._offset_ns
        if self._newest_ns is not None and time_ns <= self._newest_ns:
            far_back = time_ns < self._newest_ns - JUMP_NS
            # One stray stamp is no jump: the next image has to follow on from it.
            if not far_back or self._stray_ns is None or time_ns <= self._stray_ns:
                self._stray_ns = time_ns if far_back else None
                text = f"Stamps on {self._settings.image_topic} do not increase. Check its driver."
                self.health.failed("order", Unusable("out_of_order", text))
                return
            self._jump_to(time_ns)
        self.health.worked("order")
        self._newest_ns, self._stray_ns = time_ns, None
        self._images.append((message, self._clock()))
        if len(self._images) > MAX_WAITING:
            self._decide(give_up=True)

    def add_info(self, message: Message) -> None:
        self.health.heard("info")
        self._joiner.info.add(message)

    def add_depth(self, message: Message) -> None:
        self.health.heard("depth")
        self._joiner.depth.add(message)

    def add_depth_info(self, message: Message) -> None:
        self.health.heard("depth_info")
        self._joiner.depth_info.add(message)

    def add_ignore(self, message: Message) -> None:
        self.health.heard("ignore")
        self._joiner.ignore.add(message)

    def add_tf(self, message: Message, static: bool = False) -> None:
        self.health.heard("tf")
        self._joiner.poses.tree.add(message, static)

    def add_pose(self, message: Message) -> None:
        self.health.heard("pose")
        self._joiner.poses.add_pose(message)

    def add_path(self, message: Message) -> None:
        self.health.heard("path")
        if self._settings.use_path and len(message.poses) > 1:
            self._path = message

    def add_masks(self, message: Message) -> None:
        self.health.heard("masks")
        self._masks.add(message)

    def add_mask_names(self, message: Message) -> None:
        self.health.heard("mask_names")
        self._masks.add_names(message)

    def poll(self, give_up: bool = False) -> list[Job]:
        """The work that has become ready. With `give_up`, no image waits any longer."""
        while self._images and self._decide(give_up):
            pass
        for time_ns, message, lens in self._masks.take(self._decided_ns):
            convert = partial(to_masks, time_ns, message, lens, self._masks.names)
            self._add_job("masks", time_ns, convert, self._settings.masks_topic)
        if self._path is not None and self.map_frame and self._posed_ns >= 0:
            path, self._path = self._path, None
            correct = partial(to_route, path, self.map_frame, tuple(self._mounts))
            self._add_job("route", self._posed_ns, correct, self._settings.path_topic)
        jobs, self._jobs = self._jobs, []
        return jobs

    def reset(self, accept: Accept) -> None:
        """Forget what waits, as for a new map. Calibration and transforms stay known."""
        self.accept = accept
        self._images.clear()
        self._jobs.clear()
        self._forget_keyframes()

    def problem(self) -> str | None:
        """Why no frames are coming out, and what to do."""
        if not self.health.received["image"] or self.health.silence_s("image") > SILENCE_S:
            return (
                f"No images on {self._settings.image_topic}. Start the camera, "
                "or set input.image_topic to its topic."
            )
        faults = (self.health.fault(stage, SILENCE_S) for stage in ("order", "join", "frame"))
        return next(filter(None, faults), None)

    def warnings(self) -> list[str]:
        """Faults that mapping goes on in spite of."""
        found = [self.health.fault(stage) for stage in ("depth", "range", "masks", "route")]
        topic, masks = self._settings.masks_topic, self.health.received["masks"]
        if topic and self.health.silence_s("masks") - self.health.silence_s("image") > SILENCE_S:
            found.append(
                f"{topic} is silent, so new surface gets no labels. "
                "Start its publisher, or correct input.masks_topic."
            )
        elif masks > MAX_WAITING and not self._masks.matched:
            found.append(f"No mask on {topic} fits a keyframe. Give masks their images' stamps.")
        if unused := self._joiner.poses.unused_map_frame():
            found.append(
                f"The map is in '{self.map_frame}', as '{unused}' was not in TF at the start. "
                f"Set input.map_frame to {unused} to wait for it."
            )
        return [text for text in found if text] + self._joiner.poses.warnings()

    def _decide(self, give_up: bool) -> bool:
        """Release or drop the oldest image. False if it has to wait."""
        image, since_s = self._images[0]
        time_ns = stamp_ns(image) + self._offset_ns
        overdue = give_up or self._clock() - since_s >= self._settings.max_wait_s
        try:
            self._release(image, time_ns, overdue)
        except Unusable as error:
            if isinstance(error, Pending) and not overdue:
                self.awaited = error.stream
                return False
            self.health.failed("join", error)
        self._images.popleft()
        self.awaited, self._decided_ns = None, time_ns
        return True

    def _release(self, image: Message, time_ns: int, overdue: bool) -> None:
        # A silent depth topic must not delay every image.
        depth_flows = self.health.silence_s("depth") < self._settings.max_wait_s
        capture = self._joiner.join(image, overdue, wait_for_depth=depth_flows and not overdue)
        self.health.worked("join")
        self._posed_ns = time_ns
        if capture.depth is not None:
            self.health.worked("depth")
        elif self._joiner.expects_depth:
            text = f"Mapping from colour alone: {self._joiner.depth.absence}"
            self.health.failed("depth", Unusable("no_depth", text), dropped=False)
        if not self.accept(time_ns, capture.odom_from_camera, capture.depth is not None):
            self._masks.add_image(time_ns, capture.odom_from_camera)
            self._skipped_poses.append((time_ns, capture.odom_from_camera))
            return
        capture = replace(capture, skipped_poses=tuple(self._skipped_poses))
        self._skipped_poses.clear()
        self._masks.add_keyframe(time_ns, capture.odom_from_camera, capture.calibration)
        if self._settings.path_topic:
            with suppress(Unusable):  # to_route says so if no mount is ever known
                up = (capture.map_from_odom @ capture.odom_from_camera)[2, :3]
                self._mounts.append(Mount(time_ns, self._joiner.mount(image), up))
        self._add_job(
            "frame", time_ns, partial(capture.to_frame, self._settings, self._fixed_ignore)
        )

    def _add_job(
        self, kind: str, time_ns: int, make: Callable[[], Decoded], topic: str = ""
    ) -> None:
        def decode() -> Decoded:
            try:
                with blaming(topic):
                    result = make()
            except Unusable as error:
                self.health.failed(kind, error, dropped=kind == "frame")
                return None
            self.health.worked(kind)
            if isinstance(result, Frame) and result.depth_m is not None:
                self._check_range(result.depth_m[::4, ::4])
            return result

        self._jobs.append(Job(kind, time_ns, decode))

    def _check_range(self, depth_m: np.ndarray) -> None:
        measured_m = depth_m[depth_m > 0]
        median_m = float(np.median(measured_m)) if len(measured_m) else 0.0
        if self._max_range_m / 400 < median_m <= self._max_range_m:
            self.health.worked("range")
        elif median_m:
            text = (
                f"Most depth on {self._settings.depth_topic} is out of range. Set "
                "input.depth_scale if its units are unusual (0.1 for 0.1 mm), or else raise "
                "map.max_range_m."
            )
            self.health.failed("range", Unusable("depth_range", text), dropped=False)

    def _jump_to(self, time_ns: int) -> None:
        for _ in self._images:
            self.health.failed("order", Unusable("time_jump", "Time has jumped back."))
        self._images.clear()
        self._decided_ns = -1
        if time_ns <= self._posed_ns:  # or else only one stamp was wrong, far in the future
            self._joiner.jump_to(time_ns)
            self._forget_keyframes()
            self._jobs.append(Job("jump", time_ns, lambda: None))

    def _forget_keyframes(self) -> None:
        self._masks.clear()
        self._mounts.clear()
        self._skipped_poses.clear()
        self._path, self._posed_ns = None, -1
