"""On a GPU: compare gsplat's path with the CPU rasterizer in values and gradients, then time it.

Needs torch, numba, numpy, scipy and gsplat only. Exits with 1 if they disagree.
"""

import sys
import time

import torch

from objectsplat_ros.camera import Pinhole
from objectsplat_ros.device import choose_device
from objectsplat_ros.splat.comparison import (
    CAMERA_FROM_WORLD,
    errors,
    room_surfels,
    values_and_gradients,
)
from objectsplat_ros.splat.rasterizer import render
from objectsplat_ros.splat.surfels import Surfels

VALUE_TOLERANCE, GRADIENT_TOLERANCE = 1e-3, 2e-2
CAMERA = Pinhole(320, 240, 250.0, 240.0, 150.3, 127.1)
CASES = [  # surfels, camera, extra channels
    (20_000, CAMERA, 3),
    (60_000, CAMERA.resized(160, 120), 0),
    (3_000, CAMERA.resized(203, 149), 70),
    (0, CAMERA, 2),
]


def agrees(count: int, camera: Pinhole, extras: int, device: torch.device) -> bool:
    values = room_surfels(count, camera, extras)
    found = values_and_gradients(render, [value.to(device) for value in values], camera)
    print(f"{count} surfels, {camera.width}x{camera.height}, {extras} extra: relative error")
    passed = True
    for name, error in errors(found, values_and_gradients(render, values, camera)).items():
        close = error < (GRADIENT_TOLERANCE if name.startswith("d ") else VALUE_TOLERANCE)
        passed &= close
        if error != 0:
            print(f"  {name:<28}{error:.1e}{'' if close else '  FAILED'}")
    return passed


def milliseconds(count: int, camera: Pinhole, device: torch.device, backward: bool) -> float:
    values = [v.to(device).requires_grad_(backward) for v in room_surfels(count, camera, 0)[:5]]
    times = []
    for _ in range(31):
        start = time.perf_counter()
        image = render(Surfels(*values), camera, CAMERA_FROM_WORLD)
        if backward:
            torch.autograd.grad(image.color.sum() + image.depth.sum(), values)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * sorted(times)[len(times) // 2]


def main() -> int:
    device = choose_device("cuda")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    results = [agrees(*case, device) for case in CASES]
    for count, camera in [(20_000, CAMERA), (200_000, CAMERA.resized(640, 480))]:
        for where in (device, torch.device("cpu")):
            forward, both = (milliseconds(count, camera, where, back) for back in (False, True))
            size = f"{count} surfels, {camera.width}x{camera.height}"
            print(f"{size}, {where}: forward {forward:.1f} ms, with backward {both:.1f} ms")
    print("gsplat and the CPU agree" if all(results) else "gsplat and the CPU DISAGREE")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
