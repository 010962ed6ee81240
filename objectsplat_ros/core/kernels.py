"""Kernels that are written once, and compiled by Numba for the CPU or for CUDA.

A kernel takes tensors, numbers and tuples of numbers, and writes its results into tensors. It loops
in one of two ways. On the CPU these are plain loops, and the inner ones vectorise.

    for i in threads(n): ...        each item on a GPU thread of its own

    for v in groups(height):        a GPU block for each item
        for u in lanes(width): ...  its threads share this loop
        barrier()                   and wait for each other here

Every float in a kernel is float32, its literals and arguments too, since onboard GPUs have next to
no float64. An integer makes a float a float64, so convert it first with `real`.
"""

import math
from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any

import numpy as np
import torch
from numba import njit, prange
from numpy.typing import ArrayLike

Array = Any  # what a tensor is inside a kernel
Floats = tuple[Any, ...]

real: Any = np.float32
threads: Any = prange
groups: Any = prange
lanes: Any = range

_GRID = 1024, 128  # the loops stride, so any size is right
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def _single(value: Any) -> Any:
    return real(value) if isinstance(value, float) else value


def _constant(value: Any) -> Any:
    return tuple(map(_constant, value)) if type(value) is tuple else _single(value)


def _rebuilt(function: Any, **names: Any) -> Any:
    """The function with float32 constants, and with other meanings for some global names."""
    code = function.__code__.replace(co_consts=_constant(function.__code__.co_consts))
    scope = {name: _single(value) for name, value in function.__globals__.items()}
    rebuilt = FunctionType(code, scope | names)
    rebuilt.__qualname__ = function.__qualname__
    return rebuilt


def inline(function: Callable[..., Any]) -> Any:
    """A function for kernels to call. What it uses must be defined above it."""
    options: Any = _OPTIONS | {
        "forceinline": True,
        "_nrt": False,
        "no_cpython_wrapper": True,
    }
    return njit(**options)(_rebuilt(function))


@inline
def barrier() -> None:
    pass


@inline
def accumulate(array: Array, index: Any, value: Any) -> None:
    """Add to an element that other items add to as well. Not for a `parallel_kernel`."""
    array[index] += value


@inline
def floor(value: float) -> Any:
    return np.int32(math.floor(value))


@inline
def clamp(value: Any, low: Any, high: Any) -> Any:
    return min(max(value, low), high)


@inline
def transform(m: Floats, x: float, y: float, z: float) -> tuple[float, float, float]:
    """By the top three rows of a matrix, one after the other."""
    return (
        m[0] * x + m[1] * y + m[2] * z + m[3],
        m[4] * x + m[5] * y + m[6] * z + m[7],
        m[8] * x + m[9] * y + m[10] * z + m[11],
    )


def floats(values: ArrayLike) -> Floats:
    """A few numbers as an argument, which costs no upload."""
    return tuple(np.asarray(values, np.float32).ravel())


class Kernel:
    """Runs where its first argument is, which is a tensor."""

    def __init__(self, body: Callable[..., None], parallel: bool = False) -> None:
        self.body, self._parallel = body, parallel

    def __call__(self, *arguments: Any) -> None:
        if arguments[0].is_cuda:
            self.launch(*map(_single, arguments))
        else:
            self.on_cpu(*map(as_argument, arguments))

    def launch(self, *arguments: Any) -> None:
        """On the default stream, as torch's operations are, so the two keep their order."""
        from numba import cuda

        def shared(tensor: torch.Tensor) -> Any:
            return cuda.from_cuda_array_interface(interface_of(tensor), tensor, sync=False)

        self._on_cuda[_GRID](*(shared(a) if torch.is_tensor(a) else a for a in arguments))

    @cached_property
    def on_cpu(self) -> Any:
        options: Any = _OPTIONS | ({"parallel": True} if self._parallel else {"_nrt": False})
        return njit(cache=True, **options)(_rebuilt(self.body))

    @cached_property
    def _on_cuda(self) -> Any:
        from numba import cuda

        return cuda.jit(cache=True, fastmath=True)(self.for_cuda())

    def for_cuda(self) -> Any:
        from objectsplat_ros.core.cuda_loops import NAMES

        function = _rebuilt(self.body, **NAMES)
        function.__qualname__ += "_cuda"  # its own file in Numba's cache
        return function


def interface_of(tensor: torch.Tensor) -> dict[str, Any]:
    """The CUDA array interface. Older versions of torch have none for masks."""
    strides = tuple(step * tensor.element_size() for step in tensor.stride())
    return {
        "shape": tuple(tensor.shape),
        "strides": None if tensor.is_contiguous() else strides,
        "typestr": np.dtype(str(tensor.dtype).removeprefix("torch.")).str,
        "data": (tensor.data_ptr(), False),
        "version": 2,
    }


def as_argument(value: Any) -> Any:
    return value.numpy() if torch.is_tensor(value) else _single(value)


def parallel_kernel(body: Callable[..., None]) -> Kernel:
    """Shared among the CPU's cores, where its outer index has no sign. It compiles more slowly."""
    return Kernel(body, parallel=True)
