"""How well "A on B" and the like hold, from 0 for not at all to 1."""

from collections.abc import Iterator, Mapping

import numpy as np

from objectsplat_ros.core.snapshot import MapObject
from objectsplat_ros.scene_graph.surroundings import bottom_m, in_box_frame, top_m

NEAR_M = 0.8  # between boxes
OVER_M = 1.5  # between a box and one above it
LOOSELY = 0.9
_STACK = 4  # objects

Listed = Mapping[int, MapObject]


def on(item: MapObject, other: MapObject, listed: Listed) -> float:
    """A mug on a tray on a table is on the table, but not on the floor."""
    if item.rests_on == other.id:
        return 1.0
    return LOOSELY * (other.kind == "object" and other.id in _holders(item, listed))


def inside(item: MapObject, other: MapObject, listed: Listed) -> float:
    """Loosely, where it lies low on something whose walls were not all seen."""
    if item.inside == other.id:
        return 1.0
    sunk = item.map_from_box[2, 3] < top_m(other) - item.size_m[2] / 4
    return LOOSELY * (other.kind == "object" and sunk and other.id in _holders(item, listed))


def under(item: MapObject, other: MapObject, listed: Listed) -> float:
    """Under its top, as a box is under a table whose legs reach the floor too."""
    lower = top_m(item) < top_m(other) and item.map_from_box[2, 3] < other.map_from_box[2, 3]
    held = other.id in _holders(item, listed)
    return float(lower and not held and _overlaps(item, other))


def above(item: MapObject, other: MapObject, listed: Listed) -> float:
    return float(bottom_m(item) > other.map_from_box[2, 3] and _overlaps(item, other))


def near(item: MapObject, other: MapObject, listed: Listed) -> float:
    """Not through a wall. The nearer, the better."""
    gap_m = float(np.linalg.norm(_gaps_m(item, other)))
    apart = item.room and other.room and item.room != other.room and other.kind == "object"
    return 0.0 if gap_m > NEAR_M or apart else 1 - gap_m / NEAR_M / 4


def pairs_in_reach(ids: list[int], others: list[int], listed: Listed) -> Iterator[tuple[int, int]]:
    """All for which any relation can hold, so that a large map needs few tests."""
    boxes = [listed[each] for each in (*ids, *others)]
    poses = np.reshape([each.map_from_box for each in boxes], (-1, 4, 4))
    sizes_m = np.reshape([each.size_m for each in boxes], (-1, 3, 1))
    halves_m = (abs(poses[:, :3, :3]) @ sizes_m)[..., 0] / 2
    low, high = poses[:, :3, 3] - halves_m, poses[:, :3, 3] + halves_m + (NEAR_M, NEAR_M, OVER_M)
    for n, one in enumerate(ids):
        meets = ((low[n] <= high[len(ids) :]) & (low[len(ids) :] <= high[n])).all(axis=1)
        yield from ((one, others[k]) for k in np.flatnonzero(meets).tolist() if others[k] != one)


def _holders(item: MapObject, listed: Listed) -> list[int]:
    holders: list[int] = []
    while len(holders) < _STACK and (holder := listed.get(item.inside or item.rests_on)):
        holders += [holder.id, item.rests_on]
        item = holder
    return holders


def _gaps_m(item: MapObject, other: MapObject) -> np.ndarray:
    """Along the axes of whichever box parts them more."""

    def along(a: MapObject, b: MapObject) -> np.ndarray:
        half_m = abs(a.map_from_box[:3, :3].T @ b.map_from_box[:3, :3]) @ b.size_m / 2
        return (abs(in_box_frame(a, b.map_from_box[:3, 3])) - a.size_m / 2 - half_m).clip(0)

    return max(along(item, other), along(other, item), key=np.linalg.norm)  # type: ignore[arg-type]


def _overlaps(item: MapObject, other: MapObject) -> bool:
    """From above, either has its centre over the other, or a hand's breadth from it."""
    return any(
        (abs(in_box_frame(a, b.map_from_box[:3, 3])) < a.size_m / 2 + 0.1)[:2].all()
        for a, b in ((item, other), (other, item))
    )
