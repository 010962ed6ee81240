"""Writes the rosbag2 that a robot would have recorded, so that `ros2 bag play` can replay it."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import cv2
import numpy as np
from rosbags import interfaces
from rosbags.rosbag2 import StoragePlugin, Writer

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.errors import UserError
from objectsplat_ros.recordings.message_types import typestore
from objectsplat_ros.sensors.messages import SECOND_NS, Message

Edge = tuple[str, str, np.ndarray]  # parent, child, parent_from_child

_ENCODINGS = {"uint8": "mono8", "uint16": "16UC1", "int32": "32SC1", "float32": "32FC1"}
_FOREVER = interfaces.QosTime(0, 0)
_LATCHED = interfaces.Qos(
    history=interfaces.QosHistory.KEEP_LAST,
    depth=1,
    reliability=interfaces.QosReliability.RELIABLE,
    durability=interfaces.QosDurability.TRANSIENT_LOCAL,
    deadline=_FOREVER,
    lifespan=_FOREVER,
    liveliness=interfaces.QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_FOREVER,
    avoid_ros_namespace_conventions=False,
)


def build(kind: str, **fields: Any) -> Message:
    """A message of a type such as "std_msgs/Header"."""
    return typestore().types[kind.replace("/", "/msg/")](**fields)


def header(stamp_ns: int, frame_id: str) -> Message:
    sec, nanosec = divmod(int(stamp_ns), SECOND_NS)
    stamp = build("builtin_interfaces/Time", sec=sec, nanosec=nanosec)
    return build("std_msgs/Header", stamp=stamp, frame_id=frame_id)


def vector(kind: str, values: Iterable[float]) -> Message:
    return build(f"geometry_msgs/{kind}", **dict(zip("xyzw", map(float, values), strict=False)))


def tf_message(stamp_ns: int, edges: Iterable[Edge]) -> Message:
    transforms = [
        build(
            "geometry_msgs/TransformStamped",
            header=header(stamp_ns, parent),
            child_frame_id=child,
            transform=build(
                "geometry_msgs/Transform",
                translation=vector("Vector3", pose[:3, 3]),
                rotation=vector("Quaternion", rigid.quaternion_xyzw(pose)),
            ),
        )
        for parent, child, pose in edges
    ]
    return build("tf2_msgs/TFMessage", transforms=transforms)


def image_message(stamp_ns: int, frame_id: str, pixels: np.ndarray) -> Message:
    """RGB, or one channel of uint8, uint16, int32 or float32."""
    return build(
        "sensor_msgs/Image",
        header=header(stamp_ns, frame_id),
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding="rgb8" if pixels.ndim == 3 else _ENCODINGS[pixels.dtype.name],
        is_bigendian=0,
        step=pixels[0].nbytes,
        data=np.frombuffer(pixels.tobytes(), np.uint8),
    )


def compressed_message(stamp_ns: int, frame_id: str, form: str, data: bytes) -> Message:
    return build(
        "sensor_msgs/CompressedImage",
        header=header(stamp_ns, frame_id),
        format=form,
        data=np.frombuffer(data, np.uint8),
    )


def info_message(
    stamp_ns: int,
    frame_id: str,
    camera: Pinhole,
    distortion: Sequence[float] = (),
    model: str = "plumb_bob",
) -> Message:
    whole = {"x_offset": 0, "y_offset": 0, "height": 0, "width": 0, "do_rectify": False}
    return build(
        "sensor_msgs/CameraInfo",
        header=header(stamp_ns, frame_id),
        height=camera.height,
        width=camera.width,
        distortion_model=model,
        d=np.array(distortion if len(distortion) else [0] * 5, np.float64),
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=np.column_stack([camera.matrix, np.zeros(3)]).ravel(),
        binning_x=0,
        binning_y=0,
        roi=build("sensor_msgs/RegionOfInterest", **whole),
    )


class BagWriter:
    """An MCAP bag in a new folder, which is removed again if writing fails."""

    def __init__(self, folder: Path) -> None:
        if folder.exists():
            raise UserError(f"{folder} already exists. Name a new folder for the bag.")
        self._folder = folder
        # Version 8 is the newest whose QoS profiles Humble can read.
        self._writer = Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP)
        self._connections: dict[str, interfaces.Connection] = {}

    def __enter__(self) -> "BagWriter":
        self._writer.open()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._writer.__exit__(kind, error, traceback)
        if error is not None:
            shutil.rmtree(self._folder, ignore_errors=True)

    def write(self, topic: str, recorded_ns: int, message: Message) -> None:
        store, kind = typestore(), message.__msgtype__
        if topic not in self._connections:
            offered = [_LATCHED] if topic.endswith("/tf_static") else []
            self._connections[topic] = self._writer.add_connection(
                topic, kind, typestore=store, offered_qos_profiles=offered
            )
        data = store.serialize_cdr(message, kind)
        self._writer.write(self._connections[topic], int(recorded_ns), data)

    def static_transforms(self, stamp_ns: int, edges: Iterable[Edge]) -> None:
        self.write("/tf_static", stamp_ns, tf_message(stamp_ns, edges))

    def transforms(self, stamp_ns: int, edges: Iterable[Edge]) -> None:
        self.write("/tf", stamp_ns, tf_message(stamp_ns, edges))

    def image(self, topic: str, stamp_ns: int, frame_id: str, pixels: np.ndarray) -> None:
        self.write(topic, stamp_ns, image_message(stamp_ns, frame_id, pixels))

    def jpeg(self, topic: str, stamp_ns: int, frame_id: str, rgb: np.ndarray) -> None:
        data = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
        form = "rgb8; jpeg compressed bgr8"
        self.write(topic, stamp_ns, compressed_message(stamp_ns, frame_id, form, data))

    def camera_info(
        self,
        topic: str,
        stamp_ns: int,
        frame_id: str,
        camera: Pinhole,
        distortion: Sequence[float] = (),
        model: str = "plumb_bob",
    ) -> None:
        self.write(topic, stamp_ns, info_message(stamp_ns, frame_id, camera, distortion, model))
