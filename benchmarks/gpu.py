"""On a GPU: compare the rasterizer and the whole mapper with the CPU's, then time both profiles.

Needs no ROS, rosbags or network. Exits with 1 if the two disagree.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import cKDTree

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Frame, Masks
from objectsplat_ros.core.stages import Stages
from objectsplat_ros.device import choose_device
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.objectgs.segmenter import Segmenter
from objectsplat_ros.results.folder import join_chunks
from objectsplat_ros.settings.load import load_settings
from objectsplat_ros.settings.tree import PROFILES, Settings
from objectsplat_ros.splat.comparison import (
    CAMERA_FROM_WORLD,
    errors,
    room_surfels,
    values_and_gradients,
)
from objectsplat_ros.splat.rasterizer import render
from objectsplat_ros.splat.surfels import Surfels
from objectsplat_ros.subscriber import Subscriber
from objectsplat_ros.synthetic.tours import demo_room

VALUE_TOLERANCE, GRADIENT_TOLERANCE = 1e-3, 2e-2
# Rounding sends stereo's choices of planes other ways, so maps from RGB agree less closely.
SAME_WITH_DEPTH, SAME_FROM_RGB, NEAR_M = 0.99, 0.9, 0.05
GOAL_HZ, GOAL_MB = 30, 4096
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
    hub.OwlViTForObjectDetection(hub.OwlViTConfig()).save_pretrained(f"{folder}/boxes")
    hub.CLIPTokenizer().save_pretrained(f"{folder}/boxes")
    parts = {"mask_model": "masks", "name_model": "names", "box_model": "boxes"}
    models = {setting: f"{folder}/{part}" for setting, part in parts.items()}
    return replace(settings, objects=replace(settings.objects, **models))


def demo_frames(count: int) -> list[tuple[Frame, Masks]]:
    """The demo's room at 640x480, with depth and true masks."""
    tour = demo_room()
    poses, camera = tour.world_from_camera[:count], tour.camera.resized(640, 480)
    views = replace(tour, camera=camera, world_from_camera=poses).views()
    return [
        (Frame(stamp, "map", camera, color, pose, np.eye(4), depth_m), Masks(stamp, ids))
        for stamp, (pose, (color, depth_m, ids)) in enumerate(zip(poses, views, strict=True))
    ]


def maps_agree(device: str, frames: list[tuple[Frame, Masks]], with_depth: bool) -> bool:
    """In `quality` with all three networks: mesh, labels and grid."""
    results = []
    for where in (device, "cpu"):
        overrides = {"device": where, "splat.steps": 5, "objects.naming": False}
        mapper = Mapper(load_settings("quality", overrides=overrides))
        for frame, masks in frames:
            mapper.add_frame(frame if with_depth else replace(frame, depth_m=None))
            mapper.add_masks(masks)
        mapper.finish()
        results.append((join_chunks(mapper.map.snapshot().chunks.values()).mesh, mapper.map.grid()))
    (mesh, grid), (wanted, wanted_grid) = results
    apart_m, nearest = cKDTree(wanted.vertices).query(mesh.vertices)
    pairs = mesh.labels.astype(np.int64) << 32 | wanted.labels[nearest]
    pairs, counts = np.unique(pairs, return_counts=True)  # ids are issued in another order
    matched = sum(counts[pairs >> 32 == label].max() for label in np.unique(mesh.labels))
    free, wanted_free = (np.sum(each.cells == 0) if each else 0 for each in (grid, wanted_grid))
    shares = {
        "surface near the CPU's": np.mean(apart_m < NEAR_M),
        "the CPU's near it": np.mean(cKDTree(mesh.vertices).query(wanted.vertices)[0] < NEAR_M),
        "labels alike": matched / len(mesh.labels),
        "free area alike": (min(free, wanted_free) + 100) / (max(free, wanted_free) + 100),
    }
    least = SAME_WITH_DEPTH if with_depth else SAME_FROM_RGB
    print("The whole mapper,", "with depth" if with_depth else "from RGB")
    for name, share in shares.items():
        print(f"  {name:<28}{share:.3f}{'' if share >= least else '  FAILED'}")
    return min(shares.values()) >= least


def time_stages(settings: Settings, frames: list[tuple[Frame, Masks]]) -> None:
    """From RGB and poses, with the segmenter, and with mesh and grid after every tenth keyframe."""
    unnamed = replace(settings.objects, naming=False)  # names need the text model
    mapper, subscriber = Mapper(replace(settings, objects=unnamed)), Subscriber()
    mapper.warm_up()
    segmenter, stage = Segmenter(settings.objects, mapper.map.device), Stages()
    started_s = time.perf_counter()
    for count, (frame, _) in enumerate(frames, 1):
        mapper.add_frame(replace(frame, depth_m=None))
        if count == len(frames):
            mapper.flush()
        while request := mapper.mask_request():
            with stage("segmenting"):
                masks = segmenter.segment(request)
            mapper.add_masks(masks)
        if count % 10 == 0 or count == len(frames):
            with stage("publishing"):
                subscriber.snapshot(mapper.map)
                mapper.map.grid()
    rate_hz = len(frames) / (time.perf_counter() - started_s)
    print(f"{settings.profile}: {rate_hz:.1f} keyframes a second (goal {GOAL_HZ}); ms for each:")
    for name, seconds in (mapper.stats()["seconds"] | stage.seconds).items():
        print(f"  {name:<14}{1000 * seconds / len(frames):.1f}")
    if mapper.map.device.type == "cuda":
        print(f"  peak GPU memory {torch.cuda.max_memory_reserved() >> 20} MB (goal {GOAL_MB})")
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random-weights", action="store_true", help="for the segmenter")
    parser.add_argument("--keyframes", type=int, default=40)
    parser.add_argument("--device", default="cuda", help="cpu only tries this script out")
    args = parser.parse_args()
    device = choose_device(args.device)
    name = torch.cuda.get_device_name() if device.type == "cuda" else "No GPU"
    print(f"{name}, torch {torch.__version__}")
    results = [agrees(*case, device) for case in CASES]
    for count, camera in [(20_000, CAMERA), (200_000, CAMERA.resized(640, 480))]:
        for where in (device, torch.device("cpu")):
            forward, both = (milliseconds(count, camera, where, back) for back in (False, True))
            size = f"{count} surfels, {camera.width}x{camera.height}"
            print(f"{size}, {where}: forward {forward:.1f} ms, with backward {both:.1f} ms")
    frames = demo_frames(args.keyframes)
    results += [maps_agree(args.device, frames, with_depth) for with_depth in (True, False)]
    print("The device and the CPU", "agree" if all(results) else "DISAGREE")
    for profile in reversed(PROFILES):
        settings = load_settings(profile, overrides={"device": args.device})
        with tempfile.TemporaryDirectory() as folder:
            time_stages(
                with_random_models(settings, folder) if args.random_weights else settings, frames
            )
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
