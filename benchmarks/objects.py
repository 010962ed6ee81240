"""The three votings, the id loss on and off, and what labels cost as the objects grow in number.

    python benchmarks/objects.py BAG --out DIR [--masks TOPIC] [--no-depth]

The bag needs depth and true instance masks, as the one that `objectsplat demo` writes has. Without
--masks, the masks are only the truth and our segmenter labels the map. Without a bag, only the
cost is measured.
"""

import argparse
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import torch
from scene_tools import print_table

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Masks
from objectsplat_ros.core.keyframe import PosedImage, from_sensor
from objectsplat_ros.core.points import FEATURES, Points
from objectsplat_ros.core.tiles import TILE, as_tiles
from objectsplat_ros.evaluation.comparison import Options, Run, compare
from objectsplat_ros.evaluation.metrics import text_table
from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.objectgs.labeller import Labeller
from objectsplat_ros.settings.load import load_settings
from objectsplat_ros.settings.objects import ObjectSettings
from objectsplat_ros.splat.anchors import seed
from objectsplat_ros.splat.ids import render_ids

VARIANTS = {
    "majority": {"objects.voting": "majority"},
    "probability": {"objects.voting": "probability"},
    "correspondence": {"objects.voting": "correspondence"},
    "no id loss": {"objects.id_weight": 0.0},
}
CPU, VOXEL_M = torch.device("cpu"), 0.04
CAMERA = Pinhole(320, 240, 200.0, 200.0, 159.5, 119.5)
BAY_M, RANGE_M = 3.2, 2.0  # the wall that one view covers, which has ten objects on it
REPEATS = 15


def compare_variants(args):
    common = {"objects.naming": False, "input.use_depth": not args.no_depth}
    common |= {"input.masks_topic": args.masks} if args.masks else {}
    runs = [
        Run(name, args.bag, load_settings(overrides=common | variant))
        for name, variant in VARIANTS.items()
    ]
    options = Options(runs[0].settings, None, "", False, 8, 400, 5.0, 0)
    print(text_table(compare(runs, options, args.out, lambda line: print(line, file=sys.stderr))))


class Gallery:
    """A wall of bays, each labelled from a view of its own."""

    def __init__(self, objects):
        self.store, self.keyframes = AnchorStore(Memory(CPU, sys.maxsize), VOXEL_M), 0
        tracemalloc.start()
        cells = np.indices((80 * (objects // 10), 60, 1), np.int32).reshape(3, -1).T
        features = torch.zeros(len(cells), FEATURES)
        points = Points(torch.from_numpy(cells), features, VOXEL_M)
        points.normal[:, 2] = -1
        every = torch.ones(len(cells), dtype=torch.bool)
        self.store.replace(as_tiles(np.unique(cells // TILE, axis=0)), seed(points), every, every)
        self.store.write_back()
        geometry_bytes = tracemalloc.get_traced_memory()[0]
        self.labeller = Labeller(ObjectSettings(id_weight=0), self.store)
        for bay in range(objects // 10):
            self.label(self.labeller, bay)
        assert len(self.labeller.listing.objects(np.zeros(3))) == objects
        self.kept_mb = (tracemalloc.get_traced_memory()[0] - geometry_bytes) / 2**20
        tracemalloc.stop()
        state, self.labeller = self.labeller.state(), Labeller(ObjectSettings(), self.store)
        self.labeller.restore(state)

    def label(self, labeller, bay):
        self.keyframes += 1
        pose, shape = np.eye(4), (CAMERA.height, CAMERA.width)
        pose[:3, 3] = (bay + 0.5) * BAY_M, 1.2, VOXEL_M / 2 - RANGE_M
        depth_m = np.full(shape, RANGE_M, np.float32)
        images = np.zeros((*shape, 3), np.uint8), np.ones(shape, bool)
        keyframe = from_sensor(
            PosedImage(self.keyframes, 0, CAMERA, pose, pose, *images, depth_m), 0.0025, CPU
        )
        rng = np.random.default_rng(self.keyframes)
        embeddings = dict(enumerate(rng.normal(0, 768**-0.5, (10, 768)), 1))
        labeller.add_masks(
            keyframe, Masks(0, rng.permutation(10).reshape(2, 5) + 1, {}, embeddings)
        )
        return pose

    def view_first_bay(self):
        """Masks in with the id loss; an id image and the list of objects out."""
        pose = self.label(self.labeller, 0)
        render_ids(self.store.gather(self.store.in_view(CAMERA, pose, RANGE_M + 1)), CAMERA, pose)
        self.labeller.listing.objects(np.zeros(3))


def measure_cost():
    Gallery(10).view_first_bay()  # so that nothing loads or compiles while it is measured
    galleries = {objects: Gallery(objects) for objects in (10, 100, 1000)}
    seconds, peak_mb = {objects: [] for objects in galleries}, {}
    for _ in range(REPEATS):
        for objects, gallery in galleries.items():
            started_s = time.process_time()
            gallery.view_first_bay()
            seconds[objects].append(time.process_time() - started_s)
    for objects, gallery in galleries.items():
        tracemalloc.start()
        gallery.view_first_bay()
        peak_mb[objects] = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
    view_ms = {objects: 1000 * np.median(values) for objects, values in seconds.items()}
    rows = [["Objects", "CPU ms for a view", "Peak MB for a view", "MB kept beside the anchors"]]
    for objects, gallery in galleries.items():
        values = view_ms[objects], peak_mb[objects], gallery.kept_mb
        rows.append([str(objects), *(f"{value:.1f}" for value in values)])
    print_table(rows)
    print(
        f"1,000 objects against 100: {view_ms[1000] / view_ms[100]:.2f} times the time and "
        f"{peak_mb[1000] / peak_mb[100]:.2f} times the memory (Python and NumPy) for a view"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bag", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, default=Path("evaluation"))
    parser.add_argument("--masks", metavar="TOPIC")
    parser.add_argument("--no-depth", action="store_true")
    arguments = parser.parse_args()
    if arguments.bag:
        compare_variants(arguments)
    measure_cost()
