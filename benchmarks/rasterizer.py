"""Time the CPU rasterizer, forward and backward, against the dense reference and on 1 or 2 threads.

Exits with 1 if it is under 30 times as fast as the reference, or gains under 1.6 from two threads.
"""

import argparse
import sys
import time
from dataclasses import replace

import numba
import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.splat.comparison import CAMERA_FROM_WORLD, Rasterizer, room_surfels
from objectsplat_ros.splat.rasterizer import render
from objectsplat_ros.splat.reference import render_dense
from objectsplat_ros.splat.surfels import Surfels

CAMERA = Pinhole(320, 240, 250.0, 250.0, 159.5, 119.5)
CROP = 16  # the reference is tiled to fit in memory


def seconds(rasterizer: Rasterizer, values: list[torch.Tensor], camera: Pinhole) -> np.ndarray:
    """Forward, then backward."""
    start = time.perf_counter()
    image = rasterizer(Surfels(*values[:5]), camera, CAMERA_FROM_WORLD, values[5])
    forward = time.perf_counter() - start
    outputs = [image.color, image.alpha, image.depth, image.normal, image.distortion]
    upstream = [torch.ones_like(output) for output in outputs]
    start = time.perf_counter()
    torch.autograd.grad(outputs, values[:5], upstream)
    return np.array([forward, time.perf_counter() - start])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--surfels", type=int, default=20_000)
    parser.add_argument(
        "--every", type=int, default=1, help="time the reference on every Nth crop and scale up"
    )
    args = parser.parse_args()
    values = [value.requires_grad_() for value in room_surfels(args.surfels, CAMERA, 0)]
    times = {1: [], 2: []}
    for threads in (1, 2) * 5:  # in turns, so that a busy moment falls on both
        numba.set_num_threads(threads)
        torch.set_num_threads(threads)
        times[threads] += [seconds(render, values, CAMERA) for _ in range(20)]
    fast = {threads: np.median(each, axis=0) for threads, each in times.items()}
    for threads, (forward_s, backward_s) in fast.items():
        forward_ms, backward_ms = 1000 * forward_s, 1000 * backward_s
        print(f"{threads} thread(s): forward {forward_ms:.1f} ms, backward {backward_ms:.1f} ms")
    crops = [
        replace(CAMERA, width=CROP, height=CROP, cx=CAMERA.cx - left, cy=CAMERA.cy - top)
        for top in range(0, CAMERA.height, CROP)
        for left in range(0, CAMERA.width, CROP)
    ]
    timed = crops[:: args.every]
    dense = len(crops) * np.mean([seconds(render_dense, values, crop).sum() for crop in timed])
    print(f"dense reference, 2 threads, from {len(timed)} of {len(crops)} crops: {dense:.1f} s")
    speedup, scaling = dense / fast[2].sum(), fast[1].sum() / fast[2].sum()
    print(f"{speedup:.0f} times the reference; two threads are {scaling:.2f} times one")
    return int(speedup < 30 or scaling < 1.6)


if __name__ == "__main__":
    sys.exit(main())
