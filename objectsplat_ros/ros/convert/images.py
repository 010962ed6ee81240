"""Id images and their calibration, and pictures of objects."""

import numpy as np
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.ros.convert.common import fill, stamp
from objectsplat_ros.scene_graph.pictures import Picture


def id_image(header: Header, ids: np.ndarray) -> Image:
    height, width = ids.shape
    image = Image(header=header, height=height, width=width, encoding="32SC1", step=4 * width)
    fill(image.data, np.ascontiguousarray(ids, "<i4").view(np.uint8))
    return image


def picture_message(picture: Picture | None) -> CompressedImage:
    message = CompressedImage(format="jpeg")
    if picture:
        message.header.stamp = stamp(picture.stamp_ns)
        message.data.frombytes(picture.jpeg())
    return message


def camera_info(header: Header, camera: Pinhole) -> CameraInfo:
    return CameraInfo(
        header=header,
        width=int(camera.width),
        height=int(camera.height),
        distortion_model="plumb_bob",
        d=[0.0] * 5,
        k=camera.matrix.reshape(-1),
        r=np.eye(3).reshape(-1),
        p=(camera.matrix @ np.eye(3, 4)).reshape(-1),
    )
