"""What a keyframe would cost the host, the bus and a GPU's queue, measured without a GPU.

    python benchmarks/device.py BAG [--profile quality] [--objects] [--publish] [--syncs]

The bag is mapped on one thread with a pretend device (see pretend_device.py). Host time is all CPU
time outside the device's work, reading the bag and the checks included.
Exits with 1 if geometry in `realtime` is over a limit.
"""

import argparse
import os
import sys
import time
from collections import Counter
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", NUMBA_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import cv2
from pretend_device import PretendDevice
from scene_tools import print_table

from objectsplat_ros.evaluation.hardware import hardware
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.offline import map_bag
from objectsplat_ros.settings.load import load_settings
from objectsplat_ros.subscriber import Subscriber

LAUNCH_MS, KERNEL_MS = 0.01, 0.1  # for a launch by torch, and for one by Numba
HOST, BYTES, SYNCS = "Host CPU, ms", "Between host and device, MB", "Syncs"
LIMITS = {HOST: 40, BYTES: 3, SYNCS: 25}


def measure(args):
    overrides = {"device": "cuda", "objects.enabled": args.objects}
    settings, subscriber, marks = load_settings(args.profile, overrides=overrides), Subscriber(), []
    with PretendDevice(trace=args.syncs) as device:
        Mapper(settings).warm_up()

        def after_keyframe(mapper, _):
            if args.publish:
                subscriber.snapshot(mapper.map)
                mapper.map.grid()
            if not marks and args.syncs:
                device.sync_places.clear()
            marks.append((time.process_time() - device.device_s, Counter(device.counts)))

        map_bag(args.bag, settings, on_keyframe=after_keyframe, log=lambda _: None)
    (first_s, first), (last_s, last), count = marks[0], marks[-1], len(marks) - 1
    each = Counter({name: total / count for name, total in (last - first).items()})
    host_ms = 1000 * (last_s - first_s) / count
    figures = {
        HOST: host_ms,
        "Launches by torch": each["launches"],
        "Launches by Numba": each["kernels"],
        "A guess at what those cost, ms": LAUNCH_MS * each["launches"]
        + KERNEL_MS * each["kernels"],
        "Up, MB": each["up"] / 1e6,
        "Down, MB": each["down"] / 1e6,
        BYTES: (each["up"] + each["down"]) / 1e6,
        SYNCS: each["syncs"],
    }
    places = device.sync_places.most_common() if args.syncs else []
    return figures, {f"  in {place}": total / count for place, total in places}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bag", type=Path)
    parser.add_argument("--profile", default="realtime", choices=("realtime", "quality"))
    parser.add_argument("--objects", action="store_true", help="label, with the segmenter")
    parser.add_argument("--publish", action="store_true", help="mesh and grid after each keyframe")
    parser.add_argument("--syncs", action="store_true", help="say where they are; spoils the time")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    figures, places = measure(args)
    limits = {} if args.profile != "realtime" or args.objects or args.publish else LIMITS
    rows = [
        [name, f"{value:.2f}", str(limits.get(name, ""))]
        for name, value in (figures | places).items()
    ]
    print(f"{args.bag.name} in {args.profile}, on {hardware()}\n")
    print_table([["For each keyframe", "Measured", "Limit"], *rows])
    return int(any(figures[name] > limit for name, limit in limits.items()))


if __name__ == "__main__":
    sys.exit(main())
