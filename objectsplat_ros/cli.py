"""The `objectsplat` command. Each module in commands/ is one of its sub-commands."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence

from objectsplat_ros import commands
from objectsplat_ros.errors import UserError
from objectsplat_ros.threads import share_cores

INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="objectsplat", description="Surfaces and objects from a camera and its poses."
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(
            found.name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status. A fault that users can mend is one line."""
    share_cores()
    try:
        args = build_parser().parse_args(argv)
        return args.run(args) or 0
    except (UserError, OSError) as error:
        print("objectsplat:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("objectsplat: interrupted", file=sys.stderr)
        return INTERRUPTED
