"""In an installed workspace, map two boxes with `objectsplat map` and then with the nodes."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np
import rclpy
from objectsplat_ros.msg import Objects
from support import scenes
from support.launching import launch

from objectsplat_ros.recordings.bag_writer import BagWriter

CAMERA = scenes.CAMERA.resized(320, 240)
PATIENCE_S = 900

with BagWriter(Path("bag")) as bag:
    for step, y in enumerate(np.linspace(-0.7, 0.7, 12)):
        at, pose = 10**9 + 250_000_000 * step, scenes.look_at((-1.5, y, 1.3), (0.6, y, 0.3))
        color, depth_m, _ = scenes.render(scenes.Scene(), CAMERA, pose)
        bag.transforms(at, [("map", "camera_optical", pose)])
        bag.camera_info("/front/camera_info", at, "camera_optical", CAMERA)
        bag.jpeg("/front/image_raw/compressed", at, "camera_optical", color)
        bag.image("/front/depth", at, "camera_optical", depth_m)

subprocess.run(["objectsplat", "--version"], check=True)
subprocess.run(["objectsplat", "map", "bag", "--out=room", "--config=cpu_robot.yaml"], check=True)
assert json.loads(Path("room/report.json").read_text())["map"]["objects"] >= 2
subprocess.run(["objectsplat", "query", "room", "a coloured crate"], check=True)

rclpy.init()
listener, counts = rclpy.create_node("listener"), [0]
listener.create_subscription(
    Objects, "/objectsplat/objects", lambda message: counts.append(len(message.objects)), 10
)
arguments = {"config": "cpu_robot.yaml", "set": "node.queue_size=100", "map_path": "live.osplat"}
with launch("replay.launch.xml", "nodes.log", bag="bag", **arguments) as nodes:
    deadline = time.monotonic() + PATIENCE_S
    while counts[-1] < 2:
        assert time.monotonic() < deadline and "Traceback" not in nodes.log, nodes.log
        rclpy.spin_once(listener, timeout_sec=1)
    assert not any(nodes.stop()), nodes.log
assert Path("live.osplat").exists()
print(f"The nodes published {counts[-1]} objects.")
