"""The command-line flags that choose settings, shared by every command that maps."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.load import load_settings
from objectsplat_ros.settings.tree import PROFILES, Settings


def add_settings_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--profile", choices=PROFILES, help="effort (default: quality)")
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        type=Path,
        metavar="YAML",
        help="settings file; may be repeated, and later files win",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="one setting, such as map.voxel_m=0.02; `objectsplat settings` lists them",
    )


def settings_from(
    args: argparse.Namespace,
    extra: Mapping[str, object] | None = None,
    base: Mapping[str, object] | None = None,
) -> Settings:
    """Settings from the flags. `extra` holds what a command's own flags imply, and wins."""
    overrides: dict[str, object] = {"profile": args.profile} if args.profile else {}
    for assignment in args.set:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set {assignment!r} has no value. Write it as KEY=VALUE.")
        overrides[name.strip().removesuffix(":")] = value.strip()  # ROS users type KEY:=VALUE
    return load_settings(files=args.config, overrides=overrides | dict(extra or {}), base=base)
