"""Check the installation, the GPU and the models, and whether a bag can be mapped.

The exit status is 1 if any line says FAIL.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

from objectsplat_ros.checks.finding import Finding
from objectsplat_ros.checks.installation import check_installation
from objectsplat_ros.settings.flags import add_settings_arguments, settings_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, nargs="?", help="a bag to check as well")
    add_settings_arguments(parser)


def _show(findings: Iterable[Finding]) -> set[str]:
    """Print each as it comes, and give the subjects that failed."""
    failed = set()
    for finding in findings:
        print(finding, flush=True)
        if finding.level == "FAIL":
            failed.add(finding.subject)
    return failed


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    failed = _show(check_installation(settings))
    if args.bag and "libraries" not in failed:
        from objectsplat_ros.checks.recording import check_recording

        failed |= _show(check_recording(args.bag, settings))
    return 1 if failed else 0
