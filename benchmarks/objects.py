"""The three votings and the id loss on flawed masks, and what labels cost in a growing map.

    python benchmarks/objects.py [--seeds N] [--no-depth] [--profile NAME]

The demo's room is mapped from every second view, with true masks that are spoilt as the
segmenter's are. The 2D figures are of the other views.
"""

import argparse
import sys
import time
import tracemalloc

import numpy as np
import torch
from scene_tools import print_table

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Frame, Masks
from objectsplat_ros.core.keyframe import PosedImage, from_sensor
from objectsplat_ros.core.points import FEATURES, Points
from objectsplat_ros.core.tiles import TILE, as_tiles
from objectsplat_ros.evaluation.image_metrics import mean_ious
from objectsplat_ros.evaluation.instances import score_cloud
from objectsplat_ros.evaluation.truth import prepare_truth, true_view
from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.objectgs.labeller import Labeller
from objectsplat_ros.settings.load import load_settings
from objectsplat_ros.settings.objects import ObjectSettings
from objectsplat_ros.splat.anchors import seed
from objectsplat_ros.splat.ids import render_ids
from objectsplat_ros.synthetic.masks import flawed
from objectsplat_ros.synthetic.tours import demo_room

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


def label_room(tour, views, settings, draw, with_depth):
    mapper, rng = Mapper(settings), np.random.default_rng(draw)
    for stamp, (pose, (color, depth_m, ids)) in enumerate(views):
        depth_m = depth_m if with_depth else None
        mapper.add_frame(Frame(stamp, "map", tour.camera, color, pose, np.eye(4), depth_m))
        mapper.add_masks(Masks(stamp, flawed(ids, rng)))
    mapper.finish()
    return mapper.map


def compare_variants(args):
    tour = demo_room()
    views = list(zip(tour.world_from_camera, tour.views(), strict=True))
    truth = prepare_truth(
        [true_view(tour.camera, pose, *view[1:]) for pose, view in views], stable_ids=True
    )
    rows = [["", "mIoU", "PQ", "2D mIoU", "Boundary IoU"]]
    for name, variant in VARIANTS.items():
        settings = load_settings(args.profile, overrides={"objects.naming": False} | variant)
        figures = []
        for draw in range(args.seeds):
            scene = label_room(tour, views[::2], settings, draw, not args.no_depth)
            anchors = scene.anchors()
            cloud = score_cloud(truth, anchors["position"], anchors["label"])
            shown = [(scene.render(tour.camera, pose)[2], view[2]) for pose, view in views[1::2]]
            figures.append([cloud["miou"], cloud["pq"], *mean_ious(shown)])
        rows.append([name, *(f"{mean:.3f}" for mean in np.mean(figures, axis=0))])
    print_table(rows)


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
    parser.add_argument("--seeds", type=int, default=4, metavar="N")
    parser.add_argument("--no-depth", action="store_true")
    parser.add_argument("--profile", default="realtime", metavar="NAME")
    compare_variants(parser.parse_args())
    measure_cost()
