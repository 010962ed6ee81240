"""Train the networks, or fine-tune them on your RGB-D bags."""

import argparse
from pathlib import Path

STAGES = {
    "rooms": "Generate rooms into OUT/rooms, or cut them from bags with --bag.",
    "stills": "Generate a few views each of ten times as many rooms, into OUT/stills.",
    "doubt": "Run stereo over OUT/rooms, and train the network that mends and judges its depth.",
    "prior": "Train the image prior on OUT/stills.",
    "guide": "Run stereo and the prior over OUT/rooms, and train the network that combines them.",
    "regions": "Run stereo over OUT/rooms and write what it measures to OUT/regions.",
    "initializer": "Train the initializer on OUT/regions.",
    "refiners": "Train the densifier, the optimizer and the decoder on OUT/regions.",
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def natural(text: str) -> int:
    return positive(str(int(text) + 1)) - 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from objectsplat_ros.settings.flags import add_settings_arguments

    add = parser.add_argument
    listing = " ".join(f"{name}: {text}" for name, text in STAGES.items())
    add("stages", nargs="+", choices=["all", *STAGES], metavar="STAGE", help=f"all, or: {listing}")
    add("--out", type=Path, required=True, help="folder for data, checkpoints and weights")
    add("--rooms", type=natural, default=100, help="rooms to generate (default: 100)")
    add("--views", type=positive, default=32, help="keyframes in a room (default: 32)")
    add(
        "--draws", type=positive, default=2, help="of each room's flaws, for the guide (default: 2)"
    )
    add("--furniture", type=Path, help="Sweet Home 3D library (.sh3f) to furnish rooms from")
    add("--bag", type=Path, action="append", default=[], help="RGB-D bag to add; may be repeated")
    add("--fine-tune", action="store_true", help="start from the shipped weights, at a lower rate")
    add("--rate", type=float, help="peak learning rate (default: 0.004; 0.0005 to fine-tune)")
    add("--steps", type=positive, default=20_000, help="for each network (default: 20000)")
    add("--minutes", type=float, default=float("inf"), help="end each network's schedule sooner")
    add("--workers", type=natural, default=2, help="processes that prepare data (default: 2)")
    add("--seed", type=natural, default=0, help="also the number of the first generated room")
    add_settings_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from objectsplat_ros.settings.flags import settings_from
    from objectsplat_ros.training.stages import Trainer

    trainer = Trainer(args, settings_from(args))
    for stage in STAGES:
        if stage in args.stages or "all" in args.stages:
            getattr(trainer, stage)()
