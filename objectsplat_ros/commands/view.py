"""Write a page that shows a saved result in 3D, with its objects, rooms and grid.

The page is one file, and needs only a browser. Search its objects, or click one to see its name,
picture and id.
"""

import argparse
from pathlib import Path

from objectsplat_ros.errors import UserError
from objectsplat_ros.saved import (
    add_result_arguments,
    add_robot_arguments,
    map_path,
    open_for_robot,
)

TRIANGLES = (1000, 5_000_000)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result_arguments(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="default: view.html in the result's folder, or NAME.html beside NAME.osplat",
    )
    parser.add_argument(
        "--triangles",
        type=int,
        default=600_000,
        metavar="N",
        help="a larger mesh is simplified to so many (default: %(default)s)",
    )
    add_robot_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from objectsplat_ros.core.scratch import scratch_folder
    from objectsplat_ros.results.folder import VIEW
    from objectsplat_ros.results.ownership import check_replaceable

    if not TRIANGLES[0] <= args.triangles <= TRIANGLES[1]:
        raise UserError("--triangles is out of range. Give {:,} to {:,}.".format(*TRIANGLES))
    out = args.out or (
        args.result / VIEW if args.result.is_dir() else args.result.with_suffix(".html")
    )
    if out.suffix != ".html":
        raise UserError(f"{out} is no name for a page. Give --out a file that ends in .html.")
    check_replaceable(out)
    scene = open_for_robot(args)
    if not scene.has_surface:
        raise UserError(f"{map_path(args)} holds no surface, so there is nothing to show.")

    from objectsplat_ros.evaluation.view_page import view_page

    out.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(".writing-", out.parent) as staging:
        page = view_page(scene, args.result.resolve().name, args.triangles)
        (staging / VIEW).write_text(page, encoding="utf-8", errors="replace")
        (staging / VIEW).replace(out)
    print(f"Wrote {out} ({len(page) / 1e6:.1f} MB). Open it in a browser.")
