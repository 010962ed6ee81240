"""A wheeled robot with a low camera, in a corridor along x whose floor is at z = 0."""

from dataclasses import replace

import numpy as np
from support import mapping, scenes
from support.scenes import Box, Scene

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.synthetic.motion import BODY_FROM_OPTICAL

CAMERA = Pinhole(192, 144, 140.0, 140.0, 95.5, 71.5)
HALL = Box((-0.6, -0.9, -2.0), (5.0, 0.9, 2.4))


def slab(x0, x1, top=0.0, y0=-0.9, y1=0.9):
    return Box((x0, y0, -2.0), (x1, y1, top), 5)


LEVEL = (slab(-0.6, 5.0),)


def corridor(*things, floor=LEVEL, textured=True):
    return Scene(HALL, (*floor, *things), textured)


def ramp(x0, x1, slope):
    """Level before and after. Its steps are too fine for the map to show."""
    edges = np.linspace(x0, x1, 21)
    tops = slope * (edges - x0)
    steps = map(slab, edges, edges[1:], (tops[:-1] + tops[1:]) / 2)
    return slab(-0.6, x0), *steps, slab(x1, 5.0, tops[-1])


def pitched(degrees, xyz):
    half = np.radians(degrees) / 2
    return rigid.from_parts(xyz, (0, np.sin(half), 0, np.cos(half)))


def straight(to_m, rise=lambda x: 0.0):
    """map_from_base every 10 cm."""
    return [
        pitched(-np.degrees(np.arctan((rise(x + 0.1) - rise(x - 0.1)) / 0.2)), (x, 0, rise(x)))
        for x in np.arange(0, to_m + 0.01, 0.1)
    ]


def frames(scene, bases, depth=True, mast_m=0.3, down_deg=0.0, first=0, camera=CAMERA):
    """`scene` may be a function of the frame's index."""
    mount = np.eye(4)
    mount[:3, :3] = BODY_FROM_OPTICAL
    mount, camera = pitched(down_deg, (0, 0, mast_m)) @ mount, scenes.CAMERA if depth else camera
    for index, base in enumerate(bases):
        now, stamp_ns = (
            scene(index) if callable(scene) else scene,
            (first + index) * mapping.STEP_NS,
        )
        if depth:
            now = replace(now, textured=False)
        frame = scenes.frame(now, camera, base @ mount, stamp_ns, depth)
        yield replace(frame, base_from_camera=mount)


def _sampled(grid, x, y):
    places = np.mgrid[x[0] : x[1] + 1e-6 : 0.02, y[0] : y[1] + 1e-6 : 0.02].reshape(2, -1).T
    return np.array([mapping.cell_at(grid, *place) for place in places])


def _footprint(box, inset_m):
    return np.add(np.transpose([box.low, box.high])[:2], (inset_m, -inset_m))


def cells_in(grid, x, y):
    """The values in a rectangle."""
    return set(_sampled(grid, x, y).tolist())


def cells_under(grid, box, inset_m=0.04):
    return cells_in(grid, *_footprint(box, inset_m))


def is_safe(grid, *boxes, depth):
    """Whether the boxes are not free, but for stereo's error at their edges."""
    free = sum(np.sum(_sampled(grid, *_footprint(box, 0.04)) == 0) for box in boxes)
    return free * 0.02**2 <= (0 if depth else 0.05)
