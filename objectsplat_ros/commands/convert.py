"""Turn a TUM RGB-D sequence, or a COLMAP model with its images, into a bag.

The bag can be mapped, or replayed with `ros2 bag play`. A COLMAP model has neither scale nor an up
direction: give --scale, and up is taken from the images unless --keep-axes is given.
"""

import argparse
import math
from pathlib import Path

from objectsplat_ros.errors import UserError


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="folder with rgb.txt, or with a COLMAP model")
    parser.add_argument("--out", type=Path, required=True, metavar="BAG", help="a new folder")
    tum = parser.add_argument_group("TUM RGB-D")
    tum.add_argument(
        "--intrinsics",
        type=float,
        nargs="+",
        metavar="N",
        help="FX FY CX CY [K1 K2 P1 P2 [K3]] (default: by the freiburg camera in its name)",
    )
    tum.add_argument("--poses", type=Path, metavar="FILE", help="default: groundtruth.txt")
    tum.add_argument(
        "--depth-units", type=positive, metavar="N", help="depth value of one metre (default: 5000)"
    )
    colmap = parser.add_argument_group("COLMAP")
    colmap.add_argument(
        "--images", type=Path, metavar="DIR", help="default: the workspace's images/"
    )
    colmap.add_argument("--scale", type=positive, help="metres in one unit (default: 1)")
    colmap.add_argument(
        "--keep-axes", action="store_true", default=None, help="z is already up in the model"
    )
    colmap.add_argument("--rate", type=positive, metavar="HZ", help="images a second (default: 5)")


def _refuse(args: argparse.Namespace, names: tuple[str, ...], kind: str) -> None:
    for name in names:
        if getattr(args, name) is not None:
            raise UserError(f"--{name.replace('_', '-')} does not apply to {kind}. Leave it out.")


def run(args: argparse.Namespace) -> None:
    from objectsplat_ros.recordings.colmap import find_model, read_colmap
    from objectsplat_ros.recordings.sequence import write_sequence
    from objectsplat_ros.recordings.tum import read_tum

    if (args.source / "rgb.txt").is_file():
        _refuse(args, ("images", "scale", "keep_axes", "rate"), "a TUM sequence")
        sequence = read_tum(args.source, args.intrinsics, args.poses, args.depth_units or 5000)
    elif cameras := find_model(args.source):
        _refuse(args, ("intrinsics", "poses", "depth_units"), "a COLMAP model")
        if not 0.01 <= (args.rate or 5) <= 1000:
            raise UserError("--rate is out of range. Give from 0.01 to 1000.")
        nearby = [folder / "images" for folder in list(cameras.resolve().parents)[:3]]
        images = args.images or next((each for each in nearby if each.is_dir()), nearby[0])
        sequence = read_colmap(cameras, images, args.scale or 1, not args.keep_axes, args.rate or 5)
    else:
        raise UserError(
            f"{args.source} has neither rgb.txt nor cameras.txt or cameras.bin. "
            "Give the folder of a TUM RGB-D sequence or of a COLMAP model."
        )
    write_sequence(sequence, args.out)
    colors = sum(picture.lens is not None for picture in sequence.pictures)
    print(*sequence.notes, sep="\n")
    print(
        f"Wrote {colors} images, {len(sequence.pictures) - colors} depth images and "
        f"{len(sequence.poses)} poses to {args.out}"
    )
