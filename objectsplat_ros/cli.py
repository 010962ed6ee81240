"""The `objectsplat` command. Each module in commands/ is one of its sub-commands."""

import argparse
import importlib
import importlib.metadata
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any, TextIO

from objectsplat_ros import commands
from objectsplat_ros.errors import UserError
from objectsplat_ros.threads import share_cores

INTERRUPTED = 130


class _Version(argparse.Action):
    """Looked up only when asked for, so that a checkout that is not installed still runs."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        try:
            print(parser.prog, importlib.metadata.version("objectsplat_ros"))
        except importlib.metadata.PackageNotFoundError:
            raise UserError("This copy is not installed, so it has no version.") from None
        parser.exit()


class _Output:
    """Standard output whose reader may leave, as `head` does, without ending the command."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, step: Callable, *arguments: str) -> None:
        try:
            step(*arguments)
        except BrokenPipeError:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="objectsplat", description="Surfaces and objects from a camera and its poses."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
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


def _run(argv: Sequence[str] | None) -> int:
    with redirect_stdout(_Output(sys.stdout)):
        try:
            args = build_parser().parse_args(argv)
            return args.run(args) or 0
        finally:
            sys.stdout.flush()


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status. A fault that users can mend is one line."""
    share_cores()
    try:
        return _run(argv)
    except (UserError, OSError) as error:
        print("objectsplat:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("objectsplat: interrupted", file=sys.stderr)
        return INTERRUPTED
