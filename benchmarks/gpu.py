"""On a GPU: compare gsplat's path with the CPU rasterizer, then time each stage of mapping.

Needs no ROS, rosbags or network. Exits with 1 if values or gradients disagree.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Frame
from objectsplat_ros.device import choose_device
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.objectgs.segmenter import Segmenter
from objectsplat_ros.settings.tree import Settings
from objectsplat_ros.splat.comparison import (
    CAMERA_FROM_WORLD,
    errors,
    room_surfels,
    values_and_gradients,
)
from objectsplat_ros.splat.rasterizer import render
from objectsplat_ros.splat.surfels import Surfels
from objectsplat_ros.synthetic.tours import demo_room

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
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * sorted(times)[len(times) // 2]


def with_random_models(settings: Settings, folder: str) -> Settings:
    import transformers as hub

    hub.Sam2Model(hub.Sam2Config()).save_pretrained(f"{folder}/masks")
    hub.SiglipVisionModel(hub.SiglipVisionConfig()).save_pretrained(f"{folder}/names")
    models = {"mask_model": f"{folder}/masks", "name_model": f"{folder}/names"}
    return replace(settings, objects=replace(settings.objects, **models))


def time_stages(settings: Settings, keyframes: int) -> None:
    """The demo's room at 640x480, from colour and poses, with labels and all three networks."""
    tour = demo_room()
    poses, camera = tour.world_from_camera[:keyframes], tour.camera.resized(640, 480)
    colors = [view[0] for view in replace(tour, camera=camera, world_from_camera=poses).views()]
    every_network = replace(settings.splat, steps=5)
    mapper = Mapper(Settings(device=settings.device, splat=every_network))  # names need no model
    mapper.warm_up()
    segmenter, segmenting_s = Segmenter(settings.objects, mapper.device), 0.0
    started_s = time.perf_counter()
    for stamp, (color, pose) in enumerate(zip(colors, poses, strict=True)):
        mapper.add_frame(Frame(stamp, "map", camera, color, pose, np.eye(4)))
        if stamp == len(poses) - 1:
            mapper.flush()
        while request := mapper.mask_request():
            asked_s = time.perf_counter()
            masks = segmenter.segment(request)
            segmenting_s += time.perf_counter() - asked_s
            mapper.add_masks(masks)
    print(f"{len(poses)} keyframes in {time.perf_counter() - started_s:.1f} s; ms for each:")
    for stage, seconds in (mapper.stats()["seconds"] | {"segmenting": segmenting_s}).items():
        print(f"  {stage:<14}{1000 * seconds / len(poses):.1f}")
    print(f"peak GPU memory {torch.cuda.max_memory_allocated() / 2**20:.0f} MB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random-weights", action="store_true", help="for SAM and SigLIP")
    parser.add_argument("--keyframes", type=int, default=40)
    parser.add_argument("--device", default="cuda", help="cpu only tries this script out")
    args = parser.parse_args()
    device, settings = choose_device(args.device), Settings(device=args.device)
    name = torch.cuda.get_device_name() if device.type == "cuda" else "No GPU"
    print(f"{name}, torch {torch.__version__}")
    results = [agrees(*case, device) for case in CASES]
    for count, camera in [(20_000, CAMERA), (200_000, CAMERA.resized(640, 480))]:
        for where in (device, torch.device("cpu")):
            forward, both = (milliseconds(count, camera, where, back) for back in (False, True))
            size = f"{count} surfels, {camera.width}x{camera.height}"
            print(f"{size}, {where}: forward {forward:.1f} ms, with backward {both:.1f} ms")
    print("gsplat and the CPU agree" if all(results) else "gsplat and the CPU DISAGREE")
    with tempfile.TemporaryDirectory() as folder:
        settings = with_random_models(settings, folder) if args.random_weights else settings
        time_stages(settings, args.keyframes)
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
