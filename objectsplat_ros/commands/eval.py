"""Map bags and score the maps, into eval.json and a report.html that works offline.

By default a bag is mapped from colour and poses, and scored against the depth and instance masks
that it also holds. Several bags, settings or existing results go side by side in one table.
"""

import argparse
import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.flags import add_settings_arguments, settings_from
from objectsplat_ros.settings.load import find

if TYPE_CHECKING:
    from objectsplat_ros.evaluation.comparison import Run

MAX_RUNS = 48


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bags", nargs="+", type=Path, metavar="BAG")
    parser.add_argument(
        "--out", type=Path, default=Path("evaluation"), metavar="DIR", help="default: evaluation"
    )
    add_settings_arguments(parser)

    mapping = parser.add_argument_group("what is scored")
    mapping.add_argument("--depth", action="store_true", help="give the mapper the bag's depth")
    labels = mapping.add_mutually_exclusive_group()
    labels.add_argument("--masks", metavar="TOPIC", help="give it masks, in place of our segmenter")
    labels.add_argument("--no-objects", action="store_true", help="map geometry only")
    mapping.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="one run for each value of a setting; repeat it for every combination",
    )
    mapping.add_argument(
        "--hold-out",
        type=_within(0, 10_000),
        default=8,
        metavar="N",
        help="keep every Nth keyframe from the mapper, for PSNR; 0 for none (default: 8)",
    )
    mapping.add_argument(
        "--checkpoints",
        type=_within(0, 100),
        default=5,
        metavar="N",
        help="times at which the growing map is scored too (default: 5)",
    )
    mapping.add_argument(
        "--result",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="score this result and map nothing; repeat it to compare, or once for each bag",
    )

    truth = parser.add_argument_group("what it is scored against")
    truth.add_argument(
        "--reference", type=Path, metavar="PLY", help="a mesh or cloud, in place of the bag's depth"
    )
    truth.add_argument(
        "--true-masks",
        default="",
        metavar="TOPIC",
        help="default: --masks, or the topic with instance or panoptic in its name",
    )
    truth.add_argument(
        "--stable-ids", action="store_true", help="a mask's number is the same in every frame"
    )
    truth.add_argument(
        "--views",
        type=_within(1, 20_000),
        default=400,
        metavar="N",
        help="most frames that the truth is made from (default: 400)",
    )
    truth.add_argument(
        "--max-depth",
        type=_within(0.2, 100.0),
        default=5.0,
        metavar="M",
        help="true depth beyond this is not judged (default: 5)",
    )


def run(args: argparse.Namespace) -> int:
    if args.hold_out == 1:
        raise UserError("--hold-out 1 leaves nothing to map. Give 2 or more, or 0 for none.")
    if args.result and (args.vary or args.depth or args.masks or args.no_objects):
        raise UserError("--result maps nothing. Leave out --vary, --depth, --masks, --no-objects.")
    args.set = ["input.use_depth=false", *args.set]
    implied: dict[str, object] = {"input.masks_topic": args.masks} if args.masks else {}
    if args.depth:
        implied["input.use_depth"] = True
    if args.no_objects:
        implied |= {"objects.enabled": False, "input.masks_topic": ""}
    settings, runs = settings_from(args, implied), _runs(args, implied)

    from objectsplat_ros.evaluation.comparison import Options, compare
    from objectsplat_ros.evaluation.metrics import text_table

    options = Options(
        *(settings, args.reference, args.true_masks, args.stable_ids),
        *(args.hold_out, args.views, args.max_depth, args.checkpoints),
    )
    summaries = compare(runs, options, args.out, lambda line: print(line, flush=True))
    print(f"\n{text_table(summaries)}\n\nWrote {args.out / 'report.html'} and eval.json")
    return int(any("error" in summary for summary in summaries))


def _runs(args: argparse.Namespace, implied: dict[str, object]) -> list["Run"]:
    if args.result and len(args.bags) not in (1, len(args.result)):
        raise UserError("Give one bag for all results, or one --result for each bag.")
    varied = dict(_values(text) for text in args.vary)
    if len(varied) < len(args.vary):
        raise UserError("A setting is varied twice. Give all of its values in one --vary.")
    if (len(args.result) or math.prod(map(len, (args.bags, *varied.values())))) > MAX_RUNS:
        raise UserError(f"That makes more than {MAX_RUNS} runs. Split them over several commands.")

    from objectsplat_ros.evaluation.comparison import Run

    if args.result:
        pairs = zip(itertools.cycle(args.bags), args.result)
        return [Run(str(result), bag, settings_from(args), result) for bag, result in pairs]
    distinct = len({bag.name for bag in args.bags}) == len(args.bags)
    runs = []
    for bag, *values in itertools.product(args.bags, *varied.values()):
        variant = dict(zip(varied, values, strict=True))
        words = [(distinct and bag.name) or str(bag), *(f"{k}={v}" for k, v in variant.items())]
        runs.append(Run(" ".join(words), bag, settings_from(args, implied | variant)))
    return runs


def _values(text: str) -> tuple[str, list[str]]:
    name, equals, values = text.partition("=")
    if not equals:
        raise UserError(f"--vary {text!r} has no values. Write it as KEY=A,B.")
    return find(name.strip().removesuffix(":")).name, [each.strip() for each in values.split(",")]


def _within(low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = type(low)(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low:g} to {high:g}")
        return value

    return number
