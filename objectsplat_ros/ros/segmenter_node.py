"""The node that turns keyframes into instance masks, detections and embeddings."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from std_msgs.msg import UInt64

from objectsplat_ros.core.frames import MaskRequest
from objectsplat_ros.device import choose_device
from objectsplat_ros.errors import UserError
from objectsplat_ros.ros.convert import segmentation
from objectsplat_ros.ros.managed_node import Health, ManagedNode
from objectsplat_ros.ros.waiting import result_of, serve
from objectsplat_ros.settings.tree import Settings
from objectsplat_ros.srv import Segment

NICENESS = 10
THREADS = max(1, torch.get_num_threads() // 2)
MAX_WAITING = 4


def _yield_to_the_mapper() -> None:
    """On Linux, niceness is this thread's and its children's, so the heartbeat stays on time."""
    os.nice(NICENESS)
    torch.set_num_threads(THREADS)


class SegmenterNode(ManagedNode):
    def __init__(self, arguments: Sequence[str]) -> None:
        super().__init__("segmenter", arguments, ("profile", "device", "objects."))
        self._keyframes = self._waiting = 0
        self._seconds = 0.0

    def choose_settings(self) -> Settings:
        settings = super().choose_settings()
        if not settings.objects.enabled or settings.input.masks_topic:
            self.get_logger().info("Not needed: objects are off, or masks come from a topic.")
            raise SystemExit(0)
        return self.settings_for_device()

    def configure(self) -> None:
        self.get_logger().info("Loading the models. The first start downloads them.")
        from objectsplat_ros.objectgs.segmenter import Segmenter  # transformers takes seconds

        self._device = choose_device(self.settings.device)
        self._segmenter = Segmenter(self.settings.objects, self._device)
        self._thread = ThreadPoolExecutor(1, initializer=_yield_to_the_mapper)
        if self._device.type == "cuda":
            blank = np.zeros((240, 320, 3), np.uint8)
            self._segmenter.segment(MaskRequest(0, blank, np.zeros((240, 320), np.uint32)))

    def activate(self) -> None:
        self._service = serve(self, Segment, "segment", self._segment)
        self._alive = self.create_publisher(UInt64, "segmenter_alive", 1)
        this_run = UInt64(data=time.time_ns())
        self._beat = self.every(0.5, lambda: self._alive.publish(this_run))
        self.get_logger().info(f"Ready on {self._device}.")

    async def _segment(self, request: Segment.Request, response: Segment.Response) -> None:
        if self._waiting >= MAX_WAITING:
            raise UserError("It has too many requests. Give each mapper a segmenter of its own.")
        self._waiting += 1
        try:
            await result_of(self, self._thread.submit(self._work, request, response))
        finally:
            self._waiting -= 1

    def _work(self, request: Segment.Request, response: Segment.Response) -> None:
        started = time.monotonic()
        masks = self._segmenter.segment(segmentation.read_request(request))
        segmentation.fill_response(response, masks)
        self._keyframes, self._seconds = self._keyframes + 1, time.monotonic() - started

    def deactivate(self) -> None:
        self.destroy_timer(self._beat)
        self.destroy_publisher(self._alive)
        self.destroy_service(self._service)

    def cleanup(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        del self._segmenter

    def health(self) -> Health:
        values = {"device": self._device, "keyframes": self._keyframes}
        return Health("Segmenting.", values=values | {"last_keyframe_s": round(self._seconds, 2)})
