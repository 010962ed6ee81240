#!/usr/bin/env python3
"""Publishes instance masks with cv_bridge: each patch of strong colour is one instance.

Put your own segmenter in `segment`, remap `image`, and launch the mapper with masks:=/masks.
"""

from contextlib import suppress

import cv2
import numpy as np
import rclpy
from cv_bridge import CvBridge
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image


def segment(bgr: np.ndarray) -> np.ndarray:
    """A number for each instance and 0 for none. They need not agree between frames."""
    saturation = cv2.cvtColor(bgr, cv2.COLOR_BGR2HSV)[..., 1]
    return cv2.connectedComponents((saturation > 100).astype(np.uint8), ltype=cv2.CV_16U)[1]


class MaskPublisher(Node):
    def __init__(self) -> None:
        super().__init__("publish_masks")
        self.bridge = CvBridge()
        self.publisher = self.create_publisher(Image, "masks", 10)
        self.create_subscription(Image, "image", self.on_image, qos_profile_sensor_data)

    def on_image(self, image: Image) -> None:
        numbers = segment(self.bridge.imgmsg_to_cv2(image, "bgr8"))
        masks = self.bridge.cv2_to_imgmsg(numbers, "16UC1")
        masks.header = image.header  # the stamp is what ties a mask to its image
        self.publisher.publish(masks)


if __name__ == "__main__":
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(MaskPublisher())
