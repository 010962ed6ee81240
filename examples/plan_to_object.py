#!/usr/bin/env python3
"""Asks the mapper for a pose that faces an object named in text, and publishes the way there.

With --go, Nav2 drives to the pose, and to the next best if that fails.

ros2 run objectsplat_ros plan_to_object.py "potted plant" --go
"""

import argparse
import importlib.util
import math
import signal
import sys
import time
from contextlib import suppress
from typing import Any

import rclpy
from action_msgs.msg import GoalStatus
from geometry_msgs.msg import Pose, PoseStamped
from nav_msgs.msg import Path
from objectsplat_ros.srv import ApproachObject
from rclpy.action import ActionClient
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from rclpy.task import Future
from rclpy.utilities import remove_ros_args

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
PATIENCE_S = 60.0


def wait(node: Node, future: Future, patience_s: float = PATIENCE_S) -> Any:
    """Spins in short steps, between which Python takes a Ctrl-C."""
    deadline = time.monotonic() + patience_s
    while not future.done():
        if time.monotonic() > deadline:
            sys.exit(f"No answer came in {patience_s:g} s.")
        rclpy.spin_until_future_complete(node, future, timeout_sec=0.2)
    return future.result()


def drive(node: Node, poses: list[PoseStamped]) -> None:
    from nav2_msgs.action import NavigateToPose

    client = ActionClient(node, NavigateToPose, "navigate_to_pose")
    if not client.wait_for_server(PATIENCE_S):
        sys.exit("There is no action navigate_to_pose. Is Nav2 running?")
    for number, pose in enumerate(poses, 1):
        goal = wait(node, client.send_goal_async(NavigateToPose.Goal(pose=pose)))
        if not goal.accepted:
            continue
        try:
            node.get_logger().info(f"Driving to pose {number} of {len(poses)}.")
            status = wait(node, goal.get_result_async(), math.inf).status
        except BaseException:  # inside rclpy's C code, a Ctrl-C turns into a TypeError
            wait(node, goal.cancel_goal_async())  # or the robot drives on without us
            raise
        if status == GoalStatus.STATUS_SUCCEEDED:
            node.get_logger().info("Arrived.")
            return
        if status == GoalStatus.STATUS_CANCELED:
            sys.exit("The goal was cancelled.")
    sys.exit(f"Nav2 reached none of the {len(poses)} poses.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument(
        "--start", type=float, nargs=2, default=[], metavar=("X", "Y"), help="default: the robot"
    )
    parser.add_argument("--radius", type=float, default=0.0, help="default: planning.radius_m")
    parser.add_argument("--go", action="store_true", help="send the pose to Nav2")
    args = parser.parse_args(remove_ros_args(sys.argv)[1:])
    if args.go and not importlib.util.find_spec("nav2_msgs"):
        sys.exit("--go needs Nav2, and nav2_msgs is not installed.")
    # rclpy's own handler would shut ROS down before a goal could be cancelled.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    node = Node("plan_to_object")
    client = node.create_client(ApproachObject, "objectsplat/mapper/approach_object")
    if not client.wait_for_service(PATIENCE_S):
        sys.exit(f"There is no service {client.srv_name}. Is the mapper running?")
    request = ApproachObject.Request(text=args.text, start=args.start, radius_m=args.radius)
    answer = wait(node, client.call_async(request))
    if not answer.success:
        sys.exit(answer.message)

    path = Path(header=answer.header)
    for point in answer.route[:-1]:
        path.poses.append(PoseStamped(header=answer.header, pose=Pose(position=point)))
    path.poses.append(answer.poses[0])
    node.create_publisher(Path, "objectsplat/plan", LATCHED).publish(path)
    target = f"{answer.object.name} {answer.object.id}"
    node.get_logger().info(f"{len(path.poses)} waypoints to {target}.")
    if args.go:
        drive(node, answer.poses)
    else:
        wait(node, Future(), math.inf)  # late subscribers get the path for as long as we live


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
