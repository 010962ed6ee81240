"""What the loops of a kernel mean on CUDA."""

from typing import Any

import numba.cuda

cuda: Any = numba.cuda


@cuda.jit(device=True)
def _threads(count: int) -> range:
    return range(cuda.grid(1), count, cuda.gridsize(1))


@cuda.jit(device=True)
def _groups(count: int) -> range:
    return range(cuda.blockIdx.x, count, cuda.gridDim.x)


@cuda.jit(device=True)
def _lanes(count: int) -> range:
    return range(cuda.threadIdx.x, count, cuda.blockDim.x)


@cuda.jit(device=True)
def _barrier() -> None:
    cuda.syncthreads()


@cuda.jit(device=True)
def _accumulate(array: Any, index: Any, value: Any) -> None:
    cuda.atomic.add(array, index, value)


NAMES = {
    "threads": _threads,
    "groups": _groups,
    "lanes": _lanes,
    "barrier": _barrier,
    "accumulate": _accumulate,
}
