"""Loads gsplat's kernels. Their first use compiles them, which is slow and fails in many ways."""

import fcntl
import os
import re
from pathlib import Path

from objectsplat_ros.errors import UserError

_DIAGNOSTIC = re.compile(r"\b(error|fatal|killed)\b", re.IGNORECASE)


def load_gsplat() -> None:
    import ninja
    from torch.utils.cpp_extension import _get_build_directory

    # torch looks for ninja on the PATH, which lacks an environment that was not activated.
    path = os.environ.get("PATH", os.defpath)
    if not path.startswith(ninja.BIN_DIR + os.pathsep):
        os.environ["PATH"] = ninja.BIN_DIR + os.pathsep + path

    # gsplat deletes torch's lock and an unfinished build folder, even under another process. So
    # ours lies beside that folder, and the system drops it when its holder dies.
    folder = Path(_get_build_directory("gsplat_cuda", verbose=False))
    with folder.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            from gsplat.cuda._backend import _C as kernels
        except Exception as error:
            # After an OSError, gsplat tries to import what it did not build.
            reason = error.__context__ if isinstance(error.__context__, OSError) else error
            output, log = str(reason).strip() or repr(reason), folder.with_suffix(".log")
            log.write_text(output + "\n")
            raise UserError(
                f"gsplat cannot be compiled or loaded ({first_failure(output)[-300:]}; the rest is "
                f"in {log}): install a C++ compiler and the CUDA toolkit of your torch, set "
                "MAX_JOBS=1 if memory ran out"
            ) from error
    if kernels is None:
        raise UserError(
            "gsplat cannot compile without nvcc: "
            "install the CUDA toolkit of your torch or set CUDA_HOME"
        )


def first_failure(output: str) -> str:
    """The line that says why a build failed. Ninja prints FAILED, the command, and what it said."""
    failed = re.search(r"^FAILED: .*\n.*\n((?s:.*?))^(\[\d+/\d+\] |ninja: )", output, re.M)
    said = (failed[1] if failed else output).strip() or "a compiler ended without a message"
    lines = said.splitlines()
    return next(filter(_DIAGNOSTIC.search, lines), lines[0]).strip()
