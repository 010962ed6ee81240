#!/usr/bin/env python3
"""Plans a path over the mapper's grid to an object named in text, and publishes it.

ros2 run objectsplat_ros plan_to_object.py "potted plant" --start 0 0
"""

import argparse
import sys
from contextlib import suppress

import numpy as np
import rclpy
from geometry_msgs.msg import Point, Pose, PoseStamped
from nav_msgs.msg import OccupancyGrid, Path
from objectsplat_ros.msg import Object
from objectsplat_ros.srv import FindObjects
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.task import Future
from rclpy.utilities import remove_ros_args
from scipy import ndimage
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
REACH_M = 1.0  # how far from the object a path may end


def plan(grid: OccupancyGrid, start: list[float], goal: Object, radius_m: float) -> np.ndarray:
    """[N, 2] waypoints through space that has been seen to be free, ending beside the goal."""
    info = grid.info
    free = np.reshape(grid.data, (info.height, info.width)) == 0
    clearance_m = ndimage.distance_transform_edt(np.pad(free, 1))[1:-1, 1:-1] * info.resolution
    cells = np.argwhere(clearance_m > radius_m)
    xy = (cells[:, ::-1] + 0.5) * info.resolution + (info.origin.position.x, info.origin.position.y)
    from_start_m = np.linalg.norm(xy - start, axis=1)
    if not (from_start_m < info.resolution).any():
        sys.exit("The start is not in known free space that the robot fits in.")
    tree = KDTree(xy)
    steps = tree.sparse_distance_matrix(tree, 1.5 * info.resolution, output_type="coo_matrix")
    length_m, before = dijkstra(steps, indices=from_start_m.argmin(), return_predecessors=True)
    to_goal_m = np.linalg.norm(xy - (goal.pose.position.x, goal.pose.position.y), axis=1)
    to_goal_m[np.isinf(length_m)] = np.inf
    route = [to_goal_m.argmin()]
    if to_goal_m[route[0]] > REACH_M + max(goal.size.x, goal.size.y, goal.size.z) / 2:
        sys.exit(f"No path through known free space comes near {goal.name} {goal.id}.")
    while before[route[-1]] >= 0:
        route.append(before[route[-1]])
    return xy[route[::-1]]


def wait(node: Node, future: Future, what: str) -> object:
    rclpy.spin_until_future_complete(node, future, timeout_sec=60.0)
    return future.result() if future.done() else sys.exit(f"No {what} came. Is the mapper running?")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--start", type=float, nargs=2, default=[0.0, 0.0], metavar=("X", "Y"))
    parser.add_argument("--radius", type=float, default=0.2, help="of the robot, in metres")
    args = parser.parse_args(remove_ros_args(sys.argv)[1:])
    rclpy.init()
    node = Node("plan_to_object")
    first_grid = Future()
    node.create_subscription(OccupancyGrid, "objectsplat/grid", first_grid.set_result, LATCHED)
    grid = wait(node, first_grid, "grid")
    client = node.create_client(FindObjects, "objectsplat/mapper/find_objects")
    client.wait_for_service(10.0)
    found = wait(node, client.call_async(FindObjects.Request(text=args.text)), "answer")
    if not found.objects:
        sys.exit(found.message or f"Nothing in the map fits {args.text!r}.")
    goal = found.objects[0]
    path = Path(header=grid.header)
    for x, y in plan(grid, args.start, goal, args.radius).tolist():
        position = Point(x=x, y=y, z=grid.info.origin.position.z)
        path.poses.append(PoseStamped(header=grid.header, pose=Pose(position=position)))
    node.create_publisher(Path, "objectsplat/plan", LATCHED).publish(path)
    node.get_logger().info(f"{len(path.poses)} waypoints to {goal.name} {goal.id}.")
    rclpy.spin(node)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        main()
