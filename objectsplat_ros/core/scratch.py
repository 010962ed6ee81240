"""Temporary folders that go even when the process is killed."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

# `read` returns when our end of the pipe closes, which the kernel sees to however we end.
_JANITOR = ("/bin/sh", "-c", 'read -r _; exec rm -rf -- "$0"')


@contextmanager
def scratch_folder(prefix: str, parent: Path | None = None) -> Iterator[Path]:
    with (
        TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name,
        _opened(Path(name)) as descriptor,
        subprocess.Popen([*_JANITOR, name], stdin=subprocess.PIPE, start_new_session=True),
    ):
        with suppress(OSError):  # where folders cannot be locked, `sweep` removes none
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield Path(name)


def sweep(prefix: str, parent: Path) -> None:
    """Remove the scratch folders that a power cut has left. Those in use stay."""
    for folder in parent.glob(prefix + "?" * 8):
        with suppress(OSError), _opened(folder) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
