"""Finds the calibration, pose, depth and ignore mask that belong to an image."""

import numpy as np

from objectsplat_ros.sensors.calibration import Calibration, is_rectified
from objectsplat_ros.sensors.capture import UNALIGNED_ADVICE, Capture, DepthCapture
from objectsplat_ros.sensors.messages import (
    SECOND_NS,
    Message,
    Unusable,
    frame_id,
    frame_name,
    stamp_ns,
)
from objectsplat_ros.sensors.poses import PoseSource
from objectsplat_ros.sensors.registration import coincide
from objectsplat_ros.sensors.streams import CompanionStream, InfoStream
from objectsplat_ros.settings.input import InputSettings


class Joiner:
    def __init__(self, settings: InputSettings) -> None:
        rectified = is_rectified(settings.image_topic, settings.image_kind)
        depth_rectified = is_rectified(settings.depth_topic, "auto")
        self.poses = PoseSource(settings)
        self.info = InfoStream("info", settings.info_topic, rectified)
        self.depth_info = InfoStream("depth_info", settings.depth_info_topic, depth_rectified)
        self.depth = CompanionStream("depth", settings.depth_topic, settings.sync_tolerance_s)
        self.ignore = CompanionStream("ignore", settings.ignore_topic, settings.sync_tolerance_s)
        self.expects_depth = settings.use_depth and bool(settings.depth_topic)
        self._settings = settings
        self._offset_ns = round(settings.time_offset_s * SECOND_NS)

    def join(self, image: Message, overdue: bool, wait_for_depth: bool) -> Capture:
        """Raises Pending while something may still come, and Unusable if it cannot."""
        camera_ns = stamp_ns(image)
        calibration = self.info.at(camera_ns)
        time_ns = camera_ns + self._offset_ns
        odom_from_frame, map_from_odom = self.poses.locate(self._frame(image), time_ns, overdue)
        ignore = depth = None
        if self._settings.ignore_topic:
            ignore = self.ignore.match(camera_ns, wait=not overdue)
            if ignore is None:
                raise Unusable("no_ignore", self.ignore.absence)
        if self.expects_depth and (found := self.depth.match(camera_ns, wait_for_depth)):
            depth = self._locate_depth(found, image, calibration, odom_from_frame)
        base_from_frame = self.poses.base(self._frame(image), time_ns)
        return Capture(
            time_ns,
            self.poses.map_frame or "",
            image,
            calibration,
            odom_from_frame @ calibration.frame_from_camera,
            map_from_odom,
            depth,
            ignore,
            None if base_from_frame is None else base_from_frame @ calibration.frame_from_camera,
        )

    def mount(self, image: Message) -> np.ndarray:
        """The image's camera in input.pose_frame."""
        mount = self.poses.mount(self._frame(image), stamp_ns(image) + self._offset_ns)
        return mount @ self.info.at(stamp_ns(image)).frame_from_camera

    def jump_to(self, time_ns: int) -> None:
        self.poses.jump_to(time_ns)
        self.depth.messages.jump_to(time_ns - self._offset_ns)
        self.ignore.messages.jump_to(time_ns - self._offset_ns)

    def _frame(self, image: Message) -> str:
        frame = frame_name(self._settings.camera_frame) or frame_id(image)
        if not frame:
            raise Unusable(
                "no_frame_id",
                f"Images on {self._settings.image_topic} have no frame_id. "
                "Set input.camera_frame to the camera's optical frame.",
            )
        return frame

    def _locate_depth(
        self, depth: Message, image: Message, color: Calibration, odom_from_frame: np.ndarray
    ) -> DepthCapture:
        frame, time_ns = self._frame(image), stamp_ns(depth) + self._offset_ns
        if stamp_ns(depth) != stamp_ns(image):
            odom_from_frame = self.poses.locate(frame, time_ns, overdue=True)[0]
        if frame_id(depth) in ("", frame, frame_id(image)):
            own = self._own_calibration(depth, required=False)
            return DepthCapture(depth, own, odom_from_frame @ (own or color).frame_from_camera)
        frame_from_depth = self.poses.between(frame, frame_id(depth), time_ns)
        own = self._own_calibration(depth, required=True)
        if own is None and not coincide(frame_from_depth):
            raise Unusable(
                "unaligned_depth",
                f"Depth on {self._settings.depth_topic} is in '{frame_id(depth)}' and colour in "
                f"'{frame}', so they are not aligned. {UNALIGNED_ADVICE}",
            )
        odom_from_depth = odom_from_frame @ frame_from_depth
        return DepthCapture(depth, own, odom_from_depth @ (own or color).frame_from_camera)

    def _own_calibration(self, depth: Message, required: bool) -> Calibration | None:
        """Depth in the colour camera's frame needs no CameraInfo, so that is not waited for."""
        if not self._settings.depth_info_topic:
            return None
        try:
            return self.depth_info.at(stamp_ns(depth))
        except Unusable:
            if required:
                raise
            return None
