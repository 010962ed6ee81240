"""Make a saved map's occupancy grid again, for another robot.

Writes map.yaml and map.pgm for Nav2's map_server. Another tool's files are never overwritten.
"""

import argparse
import json
from pathlib import Path

from objectsplat_ros.errors import UserError
from objectsplat_ros.progress import say
from objectsplat_ros.saved import (
    add_result_arguments,
    add_robot_arguments,
    map_path,
    open_for_robot,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result_arguments(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="may be the result's own folder"
    )
    add_robot_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from objectsplat_ros.core.scratch import scratch_folder
    from objectsplat_ros.results.folder import MAP_FILE, REPORT
    from objectsplat_ros.results.occupancy_files import write_grid
    from objectsplat_ros.results.ownership import check_replaceable
    from objectsplat_ros.results.reports import read_report, with_robot

    source, there, names = map_path(args), args.out / MAP_FILE, ["map.yaml", "map.pgm"]
    if args.out.is_file():
        raise UserError(f"Cannot write to {args.out}: it is a file. Name a folder.")
    if there.exists() and source.exists() and not there.samefile(source):
        raise UserError(f"{args.out} is the result of another map. Name another folder.")
    for name in names:
        check_replaceable(args.out / name)
    scene = open_for_robot(args)
    if (grid := scene.grid()) is None:
        raise UserError(
            scene.why_no_grid or f"No ground was seen in {source}, so there is no grid to write."
        )

    args.out.mkdir(parents=True, exist_ok=True)
    with scratch_folder(".writing-", args.out) as staging:
        write_grid(staging, grid)
        # A result's report names the robot that its grid is for.
        if there.exists() and (report := read_report(there)):
            text = json.dumps(with_robot(report, scene.settings), indent=2)
            (staging / REPORT).write_text(text + "\n", encoding="utf-8")
            names.append(REPORT)
        for name in names:
            (staging / name).replace(args.out / name)
    robot, free_m2 = scene.settings.planning, (grid.cells == 0).sum() * grid.resolution_m**2
    print(
        f"Wrote {args.out / 'map.yaml'}, with {free_m2:.1f} square metres free, for a robot of "
        f"radius {robot.radius_m:g} m, height {robot.band_high_m:g} m, step {robot.band_low_m:g} m "
        f"and slope {robot.slope_deg:g} degrees"
    )
    if problem := scene.grid_problem():
        say(f"warning: {problem}")
