"""Keeps thread pools and the garbage collector from wasting a robot's few cores."""

import atexit
import gc
import os


def share_cores() -> None:
    """Call before NumPy or torch is imported. The user's own variables win."""
    # NumPy's matrices here are small, and its idle threads spin while Numba's have work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # An idle OpenMP thread spins for milliseconds by default, on a core that another node needs.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # A full collection walks the million objects of torch and Numba, which stalls mapping.
    gc.set_threshold(20_000, 10, 10)
    atexit.register(gc.freeze)
