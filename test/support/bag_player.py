"""`ros2 bag play`, for where ROS comes from PyPI."""

import argparse
import importlib
import signal
import sys
import time
from pathlib import Path

import rclpy
from rclpy.duration import Duration
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time
from rosbags.highlevel import AnyReader
from rosgraph_msgs.msg import Clock


def play(reader, rate, delay_s, clock_hz):
    node = rclpy.create_node("bag_player")
    clock = node.create_publisher(Clock, "/clock", 10)
    publishers = {}
    for connection in reader.connections:
        package, _, name = connection.msgtype.split("/")
        kind = getattr(importlib.import_module(f"{package}.msg"), name)
        qos = QoSProfile(depth=10)
        if any(q.durability.name == "TRANSIENT_LOCAL" for q in connection.ext.offered_qos_profiles):
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
        publishers[connection.topic] = node.create_publisher(kind, connection.topic, qos)
    time.sleep(delay_s)
    started, ticked = time.monotonic(), 0.0
    for connection, recorded_ns, data in reader.messages():
        while True:
            now_ns = reader.start_time + int((time.monotonic() - started) * rate * 1e9)
            if time.monotonic() - ticked >= 1 / clock_hz:
                clock.publish(Clock(clock=Time(nanoseconds=now_ns).to_msg()))
                ticked = time.monotonic()
            if now_ns >= recorded_ns:
                break
            time.sleep(min(1 / clock_hz, (recorded_ns - now_ns) / rate / 1e9))
        publishers[connection.topic].publish(bytes(data))
    for publisher in publishers.values():
        publisher.wait_for_all_acked(Duration(seconds=5))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bag", type=Path)
    for option in ("--rate", "--delay", "--clock"):
        parser.add_argument(option, type=float, required=True)
    args = parser.parse_args()
    signal.signal(signal.SIGINT, lambda *_: sys.exit(0))
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    with AnyReader([args.bag]) as bag:
        play(bag, args.rate, args.delay, args.clock)
