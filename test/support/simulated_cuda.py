"""Runs the kernels whose threads wait for each other in Numba's simulator of CUDA."""

from unittest import mock

import torch
from numba import cuda

from objectsplat_ros.core.images import blur, erode, median
from objectsplat_ros.core.kernels import Kernel, as_argument
from objectsplat_ros.depth.aggregation import aggregate


def simulated(kernel, *arguments):
    cuda.jit(kernel.for_cuda())[2, 3](*map(as_argument, arguments))


def results():
    generator = torch.Generator().manual_seed(0)
    costs, grey = torch.rand(3, 4, 5, generator=generator), torch.rand(3, 4, generator=generator)
    return aggregate(costs, grey, 0.1, 1.0, 0.5), blur(costs, 2), erode(costs, 1), median(grey)


alone = results()
with mock.patch.object(Kernel, "__call__", simulated):
    torch.testing.assert_close(results(), alone)
