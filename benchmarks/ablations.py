"""QuickSplat's ablations from RGB and poses, on generated rooms that training never saw.

    python benchmarks/ablations.py [FOLDER] [--rooms N] [--scenes NAME ...] [--rows ROW ...]

With FOLDER, also on its real scenes. Stereo runs once for each scene, and every row starts from its
depth. A row's time is that of making the surfels alone.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import plain_2dgs
from scene_tools import SceneFolder, print_table

from objectsplat_ros.core.frames import Frame
from objectsplat_ros.core.keyframe import from_sensor
from objectsplat_ros.core.resample import working_image
from objectsplat_ros.core.selection import KeyframeSelector
from objectsplat_ros.core.transfer import download
from objectsplat_ros.evaluation.geometry import score_mesh
from objectsplat_ros.evaluation.hardware import hardware
from objectsplat_ros.evaluation.truth import prepare_truth, true_view
from objectsplat_ros.intake import Intake
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.quicksplat.gradients import shrunk
from objectsplat_ros.recordings.bags import Bag
from objectsplat_ros.recordings.replay import Replay
from objectsplat_ros.results.folder import join_chunks
from objectsplat_ros.settings.load import load_settings
from objectsplat_ros.synthetic.flaws import degrade, perturb
from objectsplat_ros.synthetic.sequence import generate

FIRST_ROOM, VIEWS = 6_000_000, 24
SCENES = (
    *("7scenes_redkitchen", "hololens_room", "replica_apt0_upper"),
    *("replica_office0", "gazebo_office", "tum_fr3_cabinet"),
)
FIGURES = ("abs_err_m", "acc_2cm", "acc_5cm", "acc_10cm", "chamfer_m", "fscore", "seconds")
ADAM = 16
ROWS = {  # initializer, densifier, T, Adam iterations
    "points": (False, False, 0, 0),
    "points+adam": (False, False, 0, ADAM),
    **{f"T{t}": (True, True, t, 0) for t in (0, 1, 2, 5)},
    **{f"T{t}+adam": (True, True, t, ADAM) for t in (0, 1, 2, 5)},
    **{f"T{t}-densifier": (True, False, t, 0) for t in (2, 5)},
    "T0+long_adam": (True, False, 0, 4 * ADAM),
}
BASELINES = ("T0+2dgs", "sparse+2dgs")


def settings_of(row):
    names = ("initializer", "densifier", "steps", "refine_iterations")
    values = {f"splat.{name}": value for name, value in zip(names, ROWS[row], strict=True)}
    return load_settings("quality", overrides={"objects.enabled": False, **values})


class RememberedStereo:
    """Shares stereo's results with the other rows of its scene, call by call."""

    waiting_for_motion = False

    def __init__(self, stereo, results):
        self._stereo, self._results, self._calls = stereo, results, 0

    def add(self, image):
        return self._next(lambda: self._stereo.add(image))

    def flush(self):
        return self._next(self._stereo.flush)

    def _next(self, call):
        self._calls += 1
        if self._calls not in self._results:
            self._results[self._calls] = call()
        return self._results[self._calls]


class RememberingMapper(Mapper):
    def __init__(self, settings, measured):
        super().__init__(settings)
        self._stereo = RememberedStereo(self._stereo, measured)


class Collector(Mapper):
    def __init__(self, settings):
        super().__init__(settings)
        self.frames = []

    def add_frame(self, frame, effort=1.0):
        self.frames.append(frame)


def mapped(mapper, frames):
    for frame in frames:
        mapper.add_frame(frame)
    mapper.finish()
    return mapper


def by_2dgs(row, frames, measured, iterations):
    """The map that is fused from the depth of ordinary 2DGS, and the seconds that this took."""
    settings, seconds = settings_of("T0"), 0.0
    mapper = RememberingMapper(settings, measured)
    device = mapper.map.device
    images = [working_image(f, 0, f.map_from_camera, settings.map) for f in frames]
    if row == "T0+2dgs":
        scene = mapped(mapper, frames).map
        start = scene.layers.anchors.gather(scene.layers.anchors.tiles()).surfels(
            -scene.placement.origin
        )
        seconds = mapper.stats()["seconds"]["quicksplat"]
    started_s = time.perf_counter()
    if row == "sparse+2dgs":
        start = plain_2dgs.sparse_surfels(images, device)
    blank = np.zeros_like(images[0].usable, np.float32)
    small = [shrunk(from_sensor(replace(each, depth_m=blank), 0.0, device)) for each in images]
    depths = plain_2dgs.optimised_depths(start, small, iterations * len(frames))
    seconds += time.perf_counter() - started_s
    colors = [download(view.color.permute(1, 2, 0).contiguous()) for view in small]
    rendered = [
        replace(frame, camera=small[0].camera, color=color, depth_m=depth_m, ignore=None)
        for frame, color, depth_m in zip(frames, colors, depths, strict=True)
    ]
    return mapped(Mapper(settings_of("points")), rendered), seconds


def measure(frames, truth, args):
    measured, figures = {}, {}
    for row in args.rows:
        if row in BASELINES:
            mapper, seconds = by_2dgs(row, frames, measured, args.iterations)
        else:
            mapper = mapped(RememberingMapper(settings_of(row), measured), frames)
            seconds = sum(mapper.stats()["seconds"][stage] for stage in ("quicksplat", "revision"))
        mesh = join_chunks(mapper.map.snapshot().chunks.values()).mesh
        figures[row] = score_mesh(truth, mesh.vertices, mesh.triangles) | {"seconds": seconds}
        print(f"  {row}: F {figures[row]['fscore']:.3f} in {seconds:.1f} s", file=sys.stderr)
    return figures


def generated_room(seed):
    room, rng = generate(seed, VIEWS, samples=2), np.random.default_rng(seed)
    poses = room.world_from_camera
    flawed = zip(degrade(room.color, poses, rng), perturb(poses, rng), strict=True)
    frames = [Frame(k, "map", room.camera, *each, np.eye(4)) for k, each in enumerate(flawed)]
    views = [true_view(room.camera, *each) for each in zip(poses, room.depth_m, strict=True)]
    return frames, prepare_truth(views)


def recorded_scene(path):
    """Its keyframes without depth, as they reach the mapper after checks and calibration."""
    settings, views = settings_of("points"), []
    selector, collector = KeyframeSelector(settings.map), Collector(settings)
    intake = Intake(collector, on_mapped=lambda _: None, warn=print)
    with Bag(path) as bag:
        for job in Replay(bag, settings, lambda *_: True).jobs():
            if isinstance(frame := job.decode(), Frame):
                views.append(true_view(frame.camera, frame.map_from_camera, frame.depth_m))
                if selector.accept(frame.stamp_ns, frame.odom_from_camera, False):
                    intake.add_frame(replace(frame, depth_m=None))
    intake.end_run()
    return collector.frames, prepare_truth(views)


def report(title, results):
    print(f"\n{title}")
    means = {
        row: [np.mean([each[row].get(key, np.nan) for each in results]) for key in FIGURES]
        for row in results[0]
    }
    rows = [[row, *(f"{v:.3f}" for v in rest), f"{s:.1f}"] for row, (*rest, s) in means.items()]
    print_table([["row", *FIGURES], *rows])
    sys.stdout.flush()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    every_row = [*ROWS, *BASELINES]
    parser.add_argument("folder", type=Path, nargs="?", help="holds scenes/ and tools/")
    parser.add_argument("--rooms", type=int, default=4, help="generated rooms to average over")
    parser.add_argument("--scenes", nargs="*", default=SCENES, metavar="NAME")
    parser.add_argument("--rows", nargs="+", default=every_row, choices=every_row, metavar="ROW")
    parser.add_argument("--iterations", type=int, default=10, help="of 2DGS, for each keyframe")
    parser.add_argument("--out", type=Path, default=Path("out/scenes"), help="folder for bags")
    args = parser.parse_args()
    print(hardware())
    Mapper(settings_of("T1+adam")).warm_up()
    if args.rooms:
        results = [measure(*generated_room(FIRST_ROOM + k), args) for k in range(args.rooms)]
        report(f"Mean of {args.rooms} generated rooms", results)
    for scene in args.scenes if args.folder else ():
        bag = SceneFolder(args.folder, args.out).bag(scene, ("--depth",))
        report(scene, [measure(*recorded_scene(bag), args)])


if __name__ == "__main__":
    main()
