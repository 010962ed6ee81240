"""Map a bag into a mesh, a labelled cloud, splats, objects and an occupancy grid.

Topics are found by themselves where there is one sensible choice. A run that is interrupted or
fails leaves what it has mapped in DIR/unfinished.osplat.
"""

import argparse
from pathlib import Path

from objectsplat_ros.settings.flags import add_settings_arguments, settings_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, help="rosbag2 folder, or an .mcap, .db3 or .bag file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder for results")
    add_settings_arguments(parser)
    labels = parser.add_mutually_exclusive_group()
    labels.add_argument(
        "--masks", metavar="TOPIC", help="instance masks, in place of our segmenter"
    )
    labels.add_argument("--no-objects", action="store_true", help="map geometry only")
    parser.add_argument("--no-depth", action="store_true", help="map from colour and poses alone")
    parser.add_argument("--resume", type=Path, metavar="FILE", help="continue from a map.osplat")


def run(args: argparse.Namespace) -> None:
    implied: dict[str, object] = {"input.masks_topic": args.masks} if args.masks else {}
    if args.no_depth:
        implied["input.use_depth"] = False
    if args.no_objects:
        implied |= {"objects.enabled": False, "input.masks_topic": ""}
    settings = settings_from(args, implied)

    from objectsplat_ros.results.folder import prepare_folder, write_results

    prepare_folder(args.out)

    from objectsplat_ros.offline import map_bag
    from objectsplat_ros.progress import say
    from objectsplat_ros.rescue import Rescue

    with Rescue(args.out, settings.node.autosave_period_s, say) as rescue:
        result = map_bag(args.bag, settings, args.resume, between_frames=rescue.between_frames)
        rescue.mapping_is_complete()
        report = write_results(args.out, result.mapper.map, result.report)
    for warning in report["warnings"][len(result.report["warnings"]) :]:
        print(f"warning: {warning}")
    frames, counts = report["frames"], report["map"]
    print(
        f"Mapped {frames['keyframes']} keyframes of {frames['images']} images in "
        f"{report['seconds']:.0f} s on {report['device']}: {counts['triangles']} triangles, "
        f"{counts['points']} points and {counts['objects']} objects, in {args.out}"
    )
