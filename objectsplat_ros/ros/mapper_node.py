"""The mapper node: joins messages into keyframes, and hands everything costly to the worker."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rcl_interfaces.msg import SetParametersResult
from rclpy.parameter import Parameter
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from objectsplat_ros.core.selection import KeyframeSelector
from objectsplat_ros.errors import UserError
from objectsplat_ros.recordings.bags import Bag
from objectsplat_ros.recordings.survey import Survey, survey
from objectsplat_ros.ros import parameters
from objectsplat_ros.ros.convert import common
from objectsplat_ros.ros.id_images import IdImages
from objectsplat_ros.ros.inputs import Inputs, resolve_topics
from objectsplat_ros.ros.managed_node import Health, ManagedNode
from objectsplat_ros.ros.services import SERVICES
from objectsplat_ros.ros.waiting import result_of, serve
from objectsplat_ros.ros.worker import Worker
from objectsplat_ros.sensors.assembler import Assembler
from objectsplat_ros.settings.tree import Settings
from objectsplat_ros.srv import MapFile

GROUPS = ("input.", "map.", "stereo.", "splat.", "objects.", "planning.", "node.")
STILL_S = 3.0
SKIPS_SHOWN_S = 5.0


class MapperNode(ManagedNode):
    def __init__(self, arguments: Sequence[str]) -> None:
        super().__init__("mapper", arguments, ("profile", "device", *GROUPS))
        self.add_on_set_parameters_callback(self._describe_robot)

    def set_parameters_atomically(self, parameter_list: list[Parameter]) -> SetParametersResult:
        """Both services for parameters end here, before rclpy refuses an integer for a double."""
        try:
            parameter_list = [parameters.typed(each) for each in parameter_list]
        except UserError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return super().set_parameters_atomically(parameter_list)

    def _describe_robot(self, parameter_list: list[Parameter]) -> SetParametersResult:
        try:
            settings = parameters.changed(self.settings, parameter_list)
            if self.configured and settings != self.settings:
                self._worker.call(partial(self._worker.describe_robot, settings))
        except UserError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.settings = settings
        return SetParametersResult(successful=True)

    def choose_settings(self) -> Settings:
        settings = self.settings_for_device()
        self._survey: Survey | None = None
        if self.flags.topics_from:
            with Bag(Path(self.flags.topics_from)) as bag:
                self._survey = survey(bag, settings.input)
            for warning in self._survey.warnings:
                self.get_logger().warning(warning)
        topics = self._survey.settings if self._survey else settings.input
        return replace(settings, input=resolve_topics(self, topics))

    def configure(self) -> None:
        self.get_logger().info("Warming up. The first start compiles kernels, for a minute or so.")
        self._selector = KeyframeSelector(self.settings.map)
        self._assembler = Assembler(
            self.settings.input, self._accept, max_range_m=self.settings.map.max_range_m
        )
        if self._survey:
            self._learn_from(self._survey)
        self._worker = Worker(self, self.settings)
        self._paused = False
        self._keyframes = self.create_publisher(Header, "keyframes", 100)
        self._servers = [
            serve(self, kind, f"~/{work.__name__}", partial(self._on_worker, work))
            for work, kind in SERVICES.items()
        ]
        self._servers += [
            serve(self, MapFile, "~/load", self._load),
            serve(self, Trigger, "~/reset", self._reset),
            serve(self, Trigger, "~/pause", partial(self._pause, True)),
            serve(self, Trigger, "~/resume", partial(self._pause, False)),
        ]

    def _learn_from(self, bag: Survey) -> None:
        """What a bag holds only once is missed by a replay that starts in the middle."""
        for transforms, static in bag.first_transforms:
            if static:
                self._assembler.add_tf(transforms, static=True)
        for topic, info in bag.first_infos.items():
            of_color = topic == bag.settings.info_topic
            (self._assembler.add_info if of_color else self._assembler.add_depth_info)(info)

    def activate(self) -> None:
        topics = self.settings.input
        tf_topics = self._survey.tf_topics if self._survey else ["/tf", "/tf_static"]
        self._inputs = Inputs(self, self.settings, tf_topics, self._assembler)
        self._id_images = IdImages(self, self._worker)
        self._polls = [
            self.every(0.1, self._inputs.follow_publishers),
            self.every(0.03, self._hand_over),
        ]
        self._worker.active = True
        self._keyframe_at = self._counted_at = time.monotonic()
        self._counted = Counter(self._assembler.received)
        self._skipped, self._skipped_at = self._worker.backlog.skipped, -np.inf
        self.get_logger().info(
            f"Ready: {self.settings.profile} profile on {self._worker.stats['device']}, images "
            f"from {topics.image_topic}, depth from {topics.depth_topic or 'stereo'}, "
            f"poses from {topics.pose_topic or 'TF'}."
        )

    def deactivate(self) -> None:
        self._worker.active = False
        for timer in self._polls:
            self.destroy_timer(timer)
        self._inputs.close()
        self._id_images.close()

    def cleanup(self) -> None:
        self._worker.stop()
        for service in self._servers:
            self.destroy_service(service)
        self.destroy_publisher(self._keyframes)
        del self._worker, self._assembler

    def _accept(self, stamp_ns: int, odom_from_camera: np.ndarray, has_depth: bool) -> bool:
        return not self._paused and self._selector.accept(stamp_ns, odom_from_camera, has_depth)

    def _hand_over(self) -> None:
        for job in self._assembler.poll():
            self._worker.offer(job)
            if job.kind == "jump":
                self.get_logger().warning("Time jumped back. Queues are cleared; the map stays.")
            elif job.kind == "frame":
                self._keyframe_at = time.monotonic()
                self._keyframes.publish(common.header("", job.stamp_ns))
        self._id_images.poll()

    async def _on_worker(self, work: Callable, request: Any, response: Any) -> None:
        await result_of(self, self._worker.call(partial(work, self._worker, request, response)))

    async def _load(self, request: Any, response: Any) -> None:
        await result_of(self, self._worker.call(partial(self._worker.load, request.path)))
        self._selector.reset()

    async def _reset(self, request: Any, response: Any) -> None:
        await result_of(self, self._worker.call(self._worker.reset))
        self._selector.reset()

    async def _pause(self, paused: bool, request: Any, response: Any) -> None:
        self._paused, self._keyframe_at = paused, time.monotonic()

    def health(self) -> Health:
        worker, now = self._worker, time.monotonic()
        health = Health("Mapping.", worker.faults() + self._inputs.problems())
        if self._paused:
            health.warnings.append(f"Paused. Call {self.get_fully_qualified_name()}/resume.")
        elif problem := self._assembler.problem():
            if not self._assembler.received["image"] and (others := self._image_topics()):
                problem += f" There are images on {', '.join(others[:8])}."
            health.warnings.append(problem)
        elif worker.mapper.waiting_for_motion or self._too_still(now):
            health.warnings.append("Waiting for motion: without depth, the camera has to travel.")
        health.warnings += self._assembler.warnings() + self._inputs.warnings() + worker.warnings()
        if problem := worker.mapper.map.grid_problem():
            health.warnings.append(problem)
        if worker.segmenter and (problem := worker.segmenter.problem()):
            health.warnings.append(problem)
        if worker.backlog.skipped > self._skipped:
            self._skipped, self._skipped_at = worker.backlog.skipped, now
        if now - self._skipped_at < SKIPS_SHOWN_S:
            health.warnings.append(
                "Skipping keyframes to keep up. Move slower, or raise map.keyframe_distance_m."
            )
        health.values = self._figures(now)
        return health

    def _image_topics(self) -> list[str]:
        ours = self.resolve_topic_name("view/ids"), self.settings.input.image_topic
        return [topic for topic in self._inputs.image_topics() if topic not in ours]

    def _too_still(self, now: float) -> bool:
        return not self.settings.input.depth_topic and now - self._keyframe_at > STILL_S

    def _figures(self, now: float) -> dict[str, object]:
        worker, received = self._worker, Counter(self._assembler.received)
        figures: dict[str, object] = {
            "device": worker.stats["device"],
            "keyframes": worker.stats["keyframes"],
            "map_resident_mb": worker.stats["resident_mb"],
            "map_paged_mb": worker.stats["paged_mb"],
            "loop_closures": worker.stats["loop_closures"],
            "keyframes_waiting": len(worker.backlog),
            "effort": round(worker.effort, 2),
            "map_age_s": "" if worker.mapped_at is None else round(now - worker.mapped_at, 1),
            "segmented_keyframes": worker.segmenter.answers if worker.segmenter else 0,
            "dropped.overload": worker.backlog.skipped,
        }
        figures |= {
            f"dropped.{why}": n for why, n in (self._assembler.drops + worker.drops()).items()
        }
        figures |= {f"calibration.{name}": text for name, text in worker.calibration().items()}
        for stream, count in received.items():
            figures[f"received.{stream}"] = count
            rate_hz = (count - self._counted[stream]) / (now - self._counted_at)
            figures[f"rate_hz.{stream}"] = round(rate_hz, 1)
        self._counted, self._counted_at = received, now
        return figures
