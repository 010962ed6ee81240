"""Two furnished rooms with a doorway between them, mapped from depth and named masks."""

import numpy as np
from support import scenes
from support.mapping import feed, frames, settings
from support.scenes import Box, Scene, look_at

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Masks
from objectsplat_ros.mapper import Mapper

CAMERA = Pinhole(160, 128, 110.0, 110.0, 79.5, 63.5)
TABLE, MUG, OVEN, CHAIR, BED, OTHER_CHAIR, OTHER_MUG, SHELVES, BOOK, POSTER = range(9, 19)
NAMES = {
    **dict.fromkeys((*scenes.WALLS, 7, 8), "wall"),
    scenes.FLOOR: "floor",
    scenes.CEILING: "ceiling",
    **dict(enumerate(["table", "mug", "oven", "chair", "bed", "chair", "mug"], TABLE)),
    SHELVES: "shelves",
    BOOK: "book",
    POSTER: "poster",
}
BOXES = (
    Box((-0.05, -1.51, 0.01), (0.05, -0.43, 2.41), 7),
    Box((-0.05, 0.43, 0.01), (0.05, 1.51, 2.41), 8),
    Box((-2.91, -0.51, 0.01), (-2.21, 0.51, 0.73), TABLE),
    Box((-2.45, -0.21, 0.73), (-2.37, -0.15, 0.83), MUG),
    Box((-1.91, 0.95, 0.01), (-1.31, 1.51, 0.91), OVEN),
    Box((-2.01, -1.31, 0.01), (-1.61, -0.91, 0.51), CHAIR),
    Box((1.01, 0.71, 0.01), (2.61, 1.51, 0.51), BED),
    Box((1.21, -1.41, 0.01), (1.61, -1.01, 0.51), OTHER_CHAIR),
    Box((1.61, 0.83, 0.51), (1.71, 0.93, 0.63), OTHER_MUG),
    Box((2.61, -0.55, 0.01), (3.01, 0.35, 0.61), SHELVES),
    Box((2.61, -0.55, 1.21), (3.01, 0.35, 1.27), SHELVES),
    Box((2.61, -0.55, 0.61), (3.01, -0.49, 1.21), SHELVES),
    Box((2.61, 0.29, 0.61), (3.01, 0.35, 1.21), SHELVES),
    Box((2.95, -0.49, 0.61), (3.01, 0.29, 1.21), SHELVES),
    Box((2.69, -0.17, 0.61), (2.85, -0.03, 0.85), BOOK),
    Box((-3.01, -0.35, 1.21), (-2.99, 0.35, 1.71), POSTER),
)
HOME = Scene(Box((-3.01, -1.51, 0.01), (3.01, 1.51, 2.41)), BOXES)


def turn(x, count=12):
    """On the spot, nearly, in the middle of a room."""
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    ways = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(count)])
    return [look_at(eye := (x, 0, 1.25) - 0.3 * way, eye + way - (0, 0, 0.3)) for way in ways]


def visit(mapper, poses, scene=HOME, segmented=True):
    """Returns the frames."""
    shown = frames(poses, scene, mapper.map.keyframes.next_number + 1, camera=CAMERA)
    for frame in shown:
        feed(mapper, [frame])
        if segmented:
            ids = scenes.true_ids(scene, CAMERA, frame.map_from_camera).astype(np.int32)
            mapper.add_masks(Masks(frame.stamp_ns, ids, NAMES))
    return shown


def mapped_home():
    """The kitchen lies at negative x, and is seen first."""
    mapper = Mapper(settings())
    visit(mapper, turn(-1.5) + turn(1.5))
    return mapper


def object_of(scene, true_id):
    """The map's object that is nearest to a true one of its name."""
    centre = np.mean([(box.low, box.high) for box in BOXES if box.id == true_id], axis=(0, 1))
    named = (each for each in scene.objects() if each.name == NAMES[true_id])
    return min(named, key=lambda each: np.linalg.norm(each.map_from_box[:3, 3] - centre))
