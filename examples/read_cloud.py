#!/usr/bin/env python3
"""Reads the labelled cloud with sensor_msgs_py, and logs where the largest objects are."""

from contextlib import suppress

import numpy as np
import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import PointCloud2
from sensor_msgs_py import point_cloud2


class CloudReader(Node):
    def __init__(self) -> None:
        super().__init__("read_cloud")
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_subscription(PointCloud2, "objectsplat/cloud", self.on_cloud, latched)

    def on_cloud(self, cloud: PointCloud2) -> None:
        points = point_cloud2.read_points(cloud)
        ids, counts = np.unique(points["label"][points["label"] > 0], return_counts=True)
        self.get_logger().info(f"{len(points)} points, {len(ids)} ids")
        for largest in ids[np.argsort(-counts)[:5]]:
            own = points[points["label"] == largest]
            x, y, z = (own[axis].mean() for axis in "xyz")
            self.get_logger().info(f"  id {largest} is around ({x:.2f}, {y:.2f}, {z:.2f})")


if __name__ == "__main__":
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(CloudReader())
