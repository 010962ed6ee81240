"""The rendering passes, run over every pixel on the CPU's threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, prange

from objectsplat_ros.synthetic import passes

PIXELS_AT_ONCE = 1 << 17
to_device = to_host = np.asarray
empty = np.empty
_kernel = njit(cache=True, nogil=True, parallel=True, fastmath=True, error_model="numpy")


def launch(kernel: Callable, count: int, *arguments: Any) -> None:
    kernel(count, *arguments)


@_kernel
def gather(count, width, height, tree, world, views, samples, seen, hits, light):  # type: ignore[no-untyped-def]
    for i in prange(count):
        passes.gather(np.int64(i), width, height, tree, world, views, samples, seen, hits, light)


@_kernel
def smooth(count, width, height, column, radius, stride, seen, source, target):  # type: ignore[no-untyped-def]
    for i in prange(count):
        passes.smooth(np.int64(i), width, height, column, radius, stride, seen, source, target)


@_kernel
def compose(count, width, height, tree, world, views, seen, light, radiance, depth_m):  # type: ignore[no-untyped-def]
    for i in prange(count):
        passes.compose(
            np.int64(i), width, height, tree, world, views, seen, light, radiance, depth_m
        )
