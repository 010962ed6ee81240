"""Find poses from which the robot faces an object of a saved result, best first.

Each is on free ground that the robot can get to. Where there is none, the reason is the error.
"""

import argparse
import json

from objectsplat_ros.errors import UserError
from objectsplat_ros.saved import add_result_arguments, add_robot_arguments, open_for_robot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result_arguments(parser)
    parser.add_argument("text", nargs="*", help="what to go to, such as: potted plant")
    parser.add_argument("--id", type=int, help="the object, in place of a text")
    parser.add_argument(
        "--start",
        type=float,
        nargs=2,
        metavar=("X", "Y"),
        help="default: where the robot was at the end of the map",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    add_robot_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if bool(args.text) == (args.id is not None):
        raise UserError("Name the object by a text or by --id, and not by both.")

    import numpy as np

    from objectsplat_ros.core import rigid
    from objectsplat_ros.goals.approach import approach
    from objectsplat_ros.results.folder import describe_object

    scene = open_for_robot(args)
    found, goals = approach(scene, " ".join(args.text) if args.text else args.id, args.start)
    if args.json:
        poses = []
        for goal in goals:
            position = goal.map_from_base[:3, 3].round(4).tolist()
            orientation = rigid.quaternion_xyzw(goal.map_from_base).round(6).tolist()
            pose = {
                "position": dict(zip("xyz", position, strict=True)),
                "orientation": dict(zip("xyzw", orientation, strict=True)),
            }
            poses.append({"header": {"frame_id": scene.map_frame}, "pose": pose})
        answer = {
            "object": describe_object(found),
            "poses": poses,
            "distances_m": [round(goal.distance_m, 3) for goal in goals],
            "travels_m": [round(goal.travel_m, 3) for goal in goals],
        }
        print(json.dumps(answer, indent=2))
        return
    print(f"Object {found.id} ({found.name!r}), in the frame {scene.map_frame!r}:")
    print("   x (m)    y (m)    z (m)  yaw (deg)  to the object (m)  way (m)")
    for goal in goals:
        base = goal.map_from_base
        position = " ".join(f"{value:8.2f}" for value in base[:3, 3])
        yaw = np.degrees(np.arctan2(base[1, 0], base[0, 0]))
        print(f"{position} {yaw:10.0f} {goal.distance_m:18.2f} {goal.travel_m:8.1f}")
