"""What an object rests on and what it is inside, from the surface around it.

Boxes alone cannot tell: a sofa's seat is not the top of its box, and a table's box holds chairs.
"""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from objectsplat_ros.core.snapshot import MapObject
from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.scene_graph.surroundings import (
    LABEL,
    NORMAL,
    POSITION,
    RISE,
    Surroundings,
    Z,
    bottom_m,
    holds,
    in_box_frame,
    top_m,
)

LEVEL, UPRIGHT = 0.7, 0.5  # of a normal's z
MIN_ANCHORS, BROAD_ANCHORS = 3, 30
TOUCH_VOXELS = 2.0  # what an object covers is hidden, so its support shows only around it
GAP_VOXELS = 3.5  # its lowest part is often missed, or given to the support
REACH_VOXELS = 8.0  # to a container's wall
LEGS_M = 0.8  # thin legs leave no surface
COVER = 0.4  # of a side of an object, that a wall of its container has to face
# What hangs is thin for its size, or has so long a mean normal sideways.
FLAT, ONE_WAY = 0.25, 0.75


class Support(NamedTuple):
    rests_on: int = 0
    inside: int = 0
    level_m: float | None = None  # of the surface that it stands directly on


def tiles_read(item: MapObject, around: Surroundings) -> list[Tile]:
    return around.tiles_near(item, REACH_VOXELS * around.voxel_m, _drop_m(item))


def support_of(item: MapObject, listed: Mapping[int, MapObject], around: Surroundings) -> Support:
    voxel_m, table = around.voxel_m, around.read(tiles_read(item, around))
    beyond_m = abs(in_box_frame(item, table[:, POSITION])) - item.size_m / 2
    aside_m = np.maximum(beyond_m[:, 0], beyond_m[:, 1])
    near = aside_m < REACH_VOXELS * voxel_m
    table, aside_m, apart_m = table[near], aside_m[near], np.maximum(aside_m, beyond_m[:, 2])[near]
    labels, rise, under_m = table[:, LABEL], table[:, RISE], bottom_m(item) - table[:, Z]
    others = [listed[i] for i in np.unique(labels).astype(int).tolist() if i in listed]
    others = [other for other in others if other.id != item.id]

    def most(where: np.ndarray, among: list[MapObject]) -> int:
        found = labels[where]
        counts = [(np.count_nonzero(found == other.id), other.id) for other in among]
        count, object_id = max(counts, default=(0, 0))
        return object_id if count >= MIN_ANCHORS else 0

    beneath = (rise > LEVEL) & (aside_m < TOUCH_VOXELS * voxel_m) & (under_m > -1.5 * voxel_m)
    just_beneath = beneath & (under_m < GAP_VOXELS * voxel_m)
    bearers = [other for other in others if _may_bear(other, item, voxel_m)]
    at_its_foot = (rise > LEVEL) & (abs(under_m - voxel_m) < (GAP_VOXELS - 1) * voxel_m)
    bearers = [
        other
        for other in bearers
        if other.kind == "structure"
        or not _is_past_edge(item, table[at_its_foot & (labels == other.id), :2], voxel_m)
    ]
    base = most(just_beneath, bearers)
    own = table[(labels == item.id) & (apart_m < voxel_m)]
    containers = [o for o in others if _encloses(o, item, own[:, POSITION], around, base)]
    inside = min(containers, key=lambda each: each.size_m.prod()).id if containers else 0
    if base:
        return Support(base, inside, float(np.median(table[just_beneath & (labels == base), Z])))
    if inside:
        return Support(inside, inside)

    touching = apart_m < TOUCH_VOXELS * voxel_m
    larger = [other for other in others if other.points > 2 * item.points]
    ceilings = [other for other in others if other.name.lower() == "ceiling"]
    beside = touching & (abs(rise) < UPRIGHT)
    # Labels spill onto the wall and thicken a picture's box, but its surface still faces one way.
    is_flat = np.hypot(*own[:, NORMAL].sum(axis=0)[:2]) > ONE_WAY * len(own)
    is_flat |= item.size_m[1] < min(FLAT * item.size_m.max(), item.size_m[2]) + voxel_m
    # A top that is higher than the camera is never seen, but the sides end there.
    topped = [o for o in bearers if abs(top_m(o) - bottom_m(item)) < TOUCH_VOXELS * voxel_m]
    floors = [other for other in bearers if other.kind == "structure"]
    by_a_wall = most(beside, [other for other in others if other.name.lower() == "wall"])
    return Support(
        (by_a_wall if is_flat else 0)
        or most(under_m > -voxel_m, [other for other in topped if other.kind == "object"])
        or (most(beside, larger) if is_flat else 0)
        or most(touching & (rise < -LEVEL) & (table[:, Z] > top_m(item) - 2 * voxel_m), ceilings)
        or most(beneath & (under_m < _drop_m(item)), floors if by_a_wall else bearers)
    )


def _drop_m(item: MapObject) -> float:
    """Nothing stands on legs that are much longer than it is wide."""
    return min(LEGS_M, 1.2 * float(item.size_m[0]))


def _may_bear(other: MapObject, item: MapObject, voxel_m: float) -> bool:
    """Not a neighbour that stands on the same surface, nor a chair under a table's top."""
    if other.kind == "structure":
        return other.name.lower() == "floor"
    lower_m = bottom_m(item) - bottom_m(other)
    breadth = other.size_m[:2].prod() / item.size_m[:2].prod()
    aside_m = abs(in_box_frame(other, item.map_from_box[:3, 3])) - other.size_m / 2
    is_under = aside_m[:2].max() < TOUCH_VOXELS * voxel_m
    is_lower = lower_m > voxel_m and breadth > 0.4
    return is_under and (is_lower or (lower_m > -voxel_m and breadth > 2))


def _is_past_edge(item: MapObject, top: np.ndarray, voxel_m: float) -> bool:
    """Of a level surface [N, 2]. A chair's back that shows behind a table is not on it."""
    if len(top) < BROAD_ANCHORS:
        return False
    hull = cv2.convexHull((top - item.map_from_box[:2, 3]).astype(np.float32))
    return cv2.pointPolygonTest(hull, (0, 0), True) < -voxel_m / 2


def _encloses(
    other: MapObject, item: MapObject, own: np.ndarray, around: Surroundings, base: int
) -> bool:
    """It has walls all round the item, as a bin has, or a roof over it, as shelves have."""
    voxel_m = around.voxel_m
    if other.kind == "structure" or other.size_m.prod() < 2 * item.size_m.prod():
        return False
    if not len(own) or holds(other, own, voxel_m).mean() < 0.7:
        return False
    table, axes = around.read(around.tiles_near(other, 0.0)), other.map_from_box[:3, :3]
    table = table[table[:, LABEL] == other.id]
    offsets, normals = (
        (table[:, POSITION] - item.map_from_box[:3, 3]) @ axes,
        table[:, NORMAL] @ axes,
    )
    half_m = abs(axes.T @ item.map_from_box[:3, :3]) @ item.size_m / 2
    window_m = np.maximum(half_m, voxel_m)

    def is_closed(axis: int, sign: int) -> bool:
        across = np.delete(abs(offsets) < window_m, axis, axis=1).all(axis=1)
        beyond = sign * offsets[:, axis] > max(half_m[axis] - voxel_m / 2, voxel_m / 2)
        count = np.count_nonzero(across & beyond & (abs(normals[:, axis]) > UPRIGHT))
        return bool(count * voxel_m**2 >= COVER * np.delete(2 * window_m, axis).prod())

    walls = sum(is_closed(axis, sign) for axis in (0, 1) for sign in (-1, 1))
    # A board at eye level shows only its front edge, with the back wall on the item's other side.
    over = offsets[(offsets[:, 2] > window_m[2]) & (abs(offsets[:, 0]) < window_m[0]), 1]
    roofed = is_closed(2, 1) or min(np.sum(over < 0), np.sum(over > 0)) >= MIN_ANCHORS
    return walls == 4 or (roofed and (base == other.id or (walls >= 2 and not base)))
