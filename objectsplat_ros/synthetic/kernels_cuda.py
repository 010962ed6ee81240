"""The rendering passes, with one CUDA thread to a pixel."""

from typing import Any

import numpy as np
from numba import cuda

from objectsplat_ros.synthetic import passes

PIXELS_AT_ONCE = 1 << 21
_THREADS = 128
to_device = cuda.to_device
empty = cuda.device_array
_kernel = cuda.jit(fastmath=True)


def to_host(array: Any) -> np.ndarray:
    return array.copy_to_host()


def launch(kernel: Any, count: int, *arguments: Any) -> None:
    kernel[-(-count // _THREADS), _THREADS](count, *arguments)


@_kernel
def gather(count, width, height, tree, world, views, samples, seen, hits, light):  # type: ignore[no-untyped-def]
    i = cuda.grid(1)
    if i < count:
        passes.gather(i, width, height, tree, world, views, samples, seen, hits, light)


@_kernel
def smooth(count, width, height, column, radius, stride, seen, source, target):  # type: ignore[no-untyped-def]
    i = cuda.grid(1)
    if i < count:
        passes.smooth(i, width, height, column, radius, stride, seen, source, target)


@_kernel
def compose(count, width, height, tree, world, views, seen, light, radiance, depth_m):  # type: ignore[no-untyped-def]
    i = cuda.grid(1)
    if i < count:
        passes.compose(i, width, height, tree, world, views, seen, light, radiance, depth_m)
