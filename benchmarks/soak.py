"""Map a generated building under a memory budget, then fill and reset a map many times.

Exits with 1 unless memory levels off, a keyframe in the last tenth of the route costs at most
1.25 times one in the second, nothing paged out is lost, and resets give their memory back.
"""

import argparse
import json
import resource
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Frame, Masks
from objectsplat_ros.core.tiles import TILE, cell_keys
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.settings.load import load_settings
from objectsplat_ros.subscriber import Subscriber
from objectsplat_ros.synthetic.tours import DEMO_KEYFRAMES, building_loop

MAX_SLOWDOWN = 1.25
MAX_GROWTH = 0.05  # of the process's memory
FILL_KEYFRAMES = 6
SUBSCRIBER = Subscriber()


def process_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def surface_m2(camera: Pinhole, depth_m: np.ndarray) -> float:
    """The area in view, counted in voxels of the default size."""
    points = (camera.rays() * depth_m[..., None])[depth_m > 0]
    return len(np.unique(cell_keys(np.floor(points / 0.04)))) * 0.04**2


def give(mapper: Mapper, frame: Frame, masks: Masks) -> dict:
    """What a node does for a keyframe. Returns the chunks that it would publish."""
    mapper.add_frame(frame)
    mapper.add_masks(masks)
    mapper.map.grid()
    return SUBSCRIBER.snapshot(mapper.map).chunks


def soak(mapper: Mapper, args: argparse.Namespace) -> tuple[dict, list[tuple[Frame, Masks]]]:
    tour = building_loop(rooms=tuple(args.rooms))
    seconds, memory_mb, seen_m2, published, opening = [], [], [], {}, []
    tenth = len(tour.world_from_camera[: args.keyframes]) // 10
    views = zip(tour.world_from_camera[: args.keyframes], tour.views(), strict=False)
    for index, (pose, (color, depth_m, ids)) in enumerate(views):
        seen_m2.append(surface_m2(tour.camera, depth_m))
        depth_m = None if args.no_depth else depth_m
        frame = Frame(index * 250_000_000, "map", tour.camera, color, pose, np.eye(4), depth_m)
        masks = Masks(frame.stamp_ns, ids)
        start = time.process_time()
        chunks = give(mapper, frame, masks)
        seconds.append(time.process_time() - start)
        memory_mb.append(process_mb())
        published |= {key: len(chunk.cloud) for key, chunk in chunks.items()}
        opening += [(frame, masks)] if index < 2 * tenth else []
    by_tenth = [float(part.mean()) for part in np.array_split(seconds, 10)]
    peaks_mb = [float(part.max()) for part in np.array_split(memory_mb, 10)]
    return {
        "keyframes": len(seconds),
        "times_the_demo": len(seconds) / DEMO_KEYFRAMES,
        "cpu_s_per_keyframe_by_tenth": np.round(by_tenth, 3).tolist(),
        "m2_in_view_by_tenth": [round(part.mean()) for part in np.array_split(seen_m2, 10)],
        "slowdown": round(by_tenth[-1] / by_tenth[1], 2),
        "process_mb_by_tenth": np.round(peaks_mb).tolist(),
        "growth_in_second_half": round(peaks_mb[-1] / max(peaks_mb[:5]) - 1, 3),
        "points_lost": sum(published.values()) - len(mapper.map.anchors()),
        "mapper": mapper.stats(),
        "slowdown_for_the_same_views": round(again_elsewhere(mapper, opening) / by_tenth[1], 2),
    }, opening[:FILL_KEYFRAMES]


def again_elsewhere(mapper: Mapper, opening: list[tuple[Frame, Masks]]) -> float:
    """Seconds for a keyframe of the second tenth, once more on new ground in the grown map.

    Tenths differ in how much surface they see. This shows what the map's size alone costs.
    """
    mapper.interrupt()
    shift, seconds = np.eye(4), []
    shift[0, 3] = 40 * TILE * mapper.settings.map.voxel_m
    for frame, masks in opening:
        later = {"stamp_ns": frame.stamp_ns + 10**15}
        frame = replace(frame, odom_from_camera=shift @ frame.odom_from_camera, **later)
        start = time.process_time()
        give(mapper, frame, replace(masks, **later))
        seconds.append(time.process_time() - start)
    return float(np.mean(seconds[len(seconds) // 2 :]))


def fill_and_reset(mapper: Mapper, opening: list[tuple[Frame, Masks]], cycles: int) -> dict:
    memory_mb = []
    for _ in range(cycles):
        mapper.reset()
        for frame, masks in opening:
            give(mapper, frame, masks)
        memory_mb.append(process_mb())
    first, *_, last = (float(part.max()) for part in np.array_split(memory_mb, min(cycles, 10)))
    return {"cycles": cycles, "first_mb": round(first), "growth": round(last / first - 1, 3)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="realtime", choices=("realtime", "quality"))
    parser.add_argument("--memory-mb", type=int, default=128, help="the budget")
    parser.add_argument("--rooms", type=int, nargs=2, default=(4, 3), help="columns and rows")
    parser.add_argument("--keyframes", type=int, help="stop early")
    parser.add_argument("--cycles", type=int, default=200, help="of fill and reset; 2 or more")
    parser.add_argument("--no-depth", action="store_true", help="use stereo")
    args = parser.parse_args()

    mapper = Mapper(load_settings(args.profile, overrides={"map.memory_mb": args.memory_mb}))
    mapper.warm_up(stereo=args.no_depth)
    route, opening = soak(mapper, args)
    resets = fill_and_reset(mapper, opening, args.cycles)
    print(json.dumps({"route": route, "resets": resets}, indent=1))
    flat = max(route["growth_in_second_half"], resets["growth"]) <= MAX_GROWTH
    return int(not (flat and route["slowdown"] <= MAX_SLOWDOWN and route["points_lost"] == 0))


if __name__ == "__main__":
    sys.exit(main())
