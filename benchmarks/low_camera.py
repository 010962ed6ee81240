"""A level RGB camera drives 2.4 m straight through a generated room, at several heights.

    python benchmarks/low_camera.py [--seed N] [--profile NAME]

Exits with 1 if any point lies over 0.25 m under the floor, or any free cell outside the room.
"""

import argparse
import sys

import numpy as np
from scene_tools import print_table

from objectsplat_ros.core.frames import Frame
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.settings.load import load_settings
from objectsplat_ros.synthetic import materials
from objectsplat_ros.synthetic.building import lay_out
from objectsplat_ros.synthetic.furnishing import Furnisher
from objectsplat_ros.synthetic.motion import BODY_FROM_OPTICAL
from objectsplat_ros.synthetic.tours import CAMERA, Tour

HEIGHTS_M, MAX_UNDER_M = (0.15, 0.3, 0.5, 0.8, 1.5), 0.25


def drive(scene, route, height_m, settings, has_base):
    mount = np.eye(4)
    mount[:3, :3], mount[2, 3] = BODY_FROM_OPTICAL, height_m
    poses = np.tile(mount, (len(route), 1, 1))
    poses[:, :2, 3] = route
    mapper, base = Mapper(settings), mount if has_base else None
    for k, (color, _, _) in enumerate(Tour(scene, CAMERA, poses).views()):
        frame = Frame(k * 200_000_000, "map", CAMERA, color, poses[k], np.eye(4), None, None, base)
        mapper.add_frame(frame)
    mapper.finish()
    return mapper


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--profile", default="quality")
    args = parser.parse_args()
    settings = load_settings(args.profile, overrides={"objects.enabled": False})
    rng = np.random.default_rng(args.seed)
    builder, (room,) = lay_out(rng, np.array([6.5]), np.array([3.5]))
    route = np.linspace((1.2, room.hub[1]), (3.6, room.hub[1]), 25)
    builder.plan.keep_clear(route[0], route[-1])
    Furnisher(builder, rng).furnish(room, fullness=0.9)
    scene = builder.finish(materials.texels(rng))

    rows, met = [["camera m", "base in TF", "points", "deepest m", "free m2", "outside m2"]], True
    for height_m in HEIGHTS_M:
        for has_base in (True, False):
            mapper = drive(scene, route, height_m, settings, has_base)
            heights_m, grid = mapper.map.anchors()["position"][:, 2], mapper.map.grid()
            free, cell_m = np.empty((0, 2)), settings.map.voxel_m
            if grid is not None:
                free = grid.origin[:2] + (np.argwhere(grid.cells == 0)[:, ::-1] + 0.5) * cell_m
            outside = ((free < room.low[:2] - cell_m) | (free > room.high[:2] + cell_m)).any(axis=1)
            deepest_m = -heights_m.min(initial=0)
            met &= deepest_m <= MAX_UNDER_M and not outside.any()
            figures = deepest_m, len(free) * cell_m**2, outside.sum() * cell_m**2
            start = [str(height_m), "yes" if has_base else "no", str(len(heights_m))]
            rows.append([*start, *(f"{figure:.2f}" for figure in figures)])
    print_table(rows)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
