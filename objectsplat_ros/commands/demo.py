"""Generate a furnished room as a bag, and map it from RGB and poses.

Leaves the files of `objectsplat map`, a picture of the result, and the bag, which `ros2 bag play`
can replay. The bag also has true depth and masks, which the demo does not use. A second run in the
same folder maps the bag that is there.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.flags import add_settings_arguments, settings_from

BAG, PICTURE = "demo_bag", "demo.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder for results")
    add_settings_arguments(parser)
    parser.add_argument("--depth", action="store_true", help="use the bag's depth too")


def run(args: argparse.Namespace) -> None:
    settings = settings_from(args, {"input.use_depth": args.depth})

    from objectsplat_ros.results.folder import MAP_FILE, join_chunks, prepare_folder, write_results

    prepare_folder(args.out)
    if not (args.out / BAG).exists():
        for path in (args.out / MAP_FILE, args.out / PICTURE):
            if path.exists():
                raise UserError(f"The demo would overwrite {path}. Name another folder.")
        _record(args.out / BAG)

    from PIL import Image

    from objectsplat_ros.offline import map_bag
    from objectsplat_ros.synthetic.overview import overview

    print(f"Mapping {args.out / BAG}", flush=True)
    inputs = []
    result = map_bag(args.out / BAG, settings, on_keyframe=lambda _, new: inputs.append(new.color))
    counts = write_results(args.out, result.mapper.map, result.report)["map"]
    mesh = join_chunks(result.mapper.map.snapshot().chunks.values()).mesh
    Image.fromarray(overview(inputs, mesh, "RGB-D" if args.depth else "RGB")).save(
        args.out / PICTURE
    )
    print(
        f"Mapped {len(inputs)} keyframes into {counts['triangles']} triangles and "
        f"{counts['objects']} objects. See {args.out / PICTURE}"
    )


def _record(bag: Path) -> None:
    from objectsplat_ros.synthetic.recording import write_bag
    from objectsplat_ros.synthetic.tours import demo_room

    print("Rendering a room. The first run also compiles kernels.", flush=True)
    # Moved into place once whole, so that a later run never maps half a bag.
    with TemporaryDirectory(prefix=".writing-", dir=bag.parent) as staging:
        write_bag(Path(staging, bag.name), demo_room())
        Path(staging, bag.name).rename(bag)
