"""The map's rooms, with ids that last while they grow."""

from dataclasses import replace

import cv2
import numpy as np
from scipy import ndimage

from objectsplat_ros.core.snapshot import Room
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.map.packing import Arrays
from objectsplat_ros.scene_graph.floor_plan import FloorPlan, Storey
from objectsplat_ros.scene_graph.partition import borders, partition
from objectsplat_ros.scene_graph.room_names import by_shape

REACH_M = 1.0  # from a room's open space, to what stands in its unseen parts
UNDER_FLOOR_M = 0.25  # what is lower belongs to the storey below


class Rooms:
    """Everything is in the world frame. A room keeps the id of the one whose centre it holds."""

    def __init__(self, layers: Layers) -> None:
        self.plan = FloorPlan(layers)
        self.shapes: list[Room] = []  # named by their shape alone
        self._storeys: list[tuple[Storey, np.ndarray]] = []  # with the nearest room's id by cell
        self._next_id = 1
        self._centres: dict[int, np.ndarray] = {}  # the largest room first

    def redraw(self) -> None:
        storeys, self.shapes, self._storeys = self.plan.storeys(), [], []
        earlier = np.array(list(self._centres), int)
        centres = np.reshape(list(self._centres.values()), (-1, 3))
        homes = _homes(storeys, centres)
        for index, storey in enumerate(storeys):
            numbers, clearance_m = partition(storey)
            nearest = _spread(numbers, REACH_M / storey.cell_m)
            ids, here = np.zeros(numbers.max() + 1, np.uint32), homes == index
            heirs = nearest[storey.cells_at(centres[here, :2])]
            for number, room_id in zip(heirs.tolist(), earlier[here].tolist(), strict=True):
                if number and not ids[number]:
                    ids[number] = room_id
            for number in np.flatnonzero(ids == 0)[1:]:
                ids[number], self._next_id = self._next_id, self._next_id + 1
            doors = ids[borders(numbers)[0]]
            for number, span in enumerate(ndimage.find_objects(numbers), 1):
                cells, own = numbers[span] == number, int(ids[number])
                others = tuple(sorted(doors[:, ::-1][doors == own].tolist()))
                room = replace(_shape(storey, span, cells), id=own, neighbors=others)
                self.shapes.append(by_shape(room, 2 * np.quantile(clearance_m[span][cells], 0.9)))
            self._storeys.append((storey, ids[nearest]))
        self._centres = {r.id: r.center for r in sorted(self.shapes, key=lambda r: -r.area_m2)}
        self.shapes.sort(key=lambda room: room.id)

    def holding(self, probes: np.ndarray) -> np.ndarray:
        """For each group of points [N, P, 3], the room that has most of them, or 0."""
        points = probes.reshape(-1, 3)
        homes = _homes([storey for storey, _ in self._storeys], points)
        found: np.ndarray = np.zeros(len(points), np.uint32)
        for index, (storey, ids) in enumerate(self._storeys):
            found[homes == index] = ids[storey.cells_at(points[homes == index, :2])]
        found = found.reshape(probes.shape[:2])
        votes = (found[:, :, None] == found[:, None]).sum(axis=2) * (found > 0)
        return found[np.arange(len(found)), votes.argmax(axis=1)]

    def state(self) -> Arrays:
        return {
            "next_id": np.array(self._next_id, np.int64),
            "ids": np.array(list(self._centres), np.int64),
            "centres": np.reshape(list(self._centres.values()), (-1, 3)),
        }

    def restore(self, state: Arrays) -> None:
        self._next_id = int(state["next_id"])
        centres = state["centres"].reshape(-1, 3)
        self._centres = dict(zip(state["ids"].tolist(), centres, strict=True))


def _homes(storeys: list[Storey], points: np.ndarray) -> np.ndarray:
    return np.searchsorted([each.floor_m - UNDER_FLOOR_M for each in storeys], points[:, 2]) - 1


def _spread(numbers: np.ndarray, cells: float) -> np.ndarray:
    """Each room grown by so many cells, up to the others."""
    if not numbers.any():
        return numbers
    apart, nearest = cv2.distanceTransformWithLabels(
        (numbers == 0).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return numbers[numbers > 0][nearest - 1] * (apart <= cells)


def _shape(storey: Storey, span: tuple[slice, slice], cells: np.ndarray) -> Room:
    padded = np.pad(cells, 1).view(np.uint8)
    first_m = storey.corner_m + (np.array([part.start for part in span]) - 0.5) * storey.cell_m
    depth = cv2.distanceTransform(padded, cv2.DIST_L2, 3)
    deepest = np.argwhere(depth > 0.9 * depth.max())
    middle = deepest[np.linalg.norm(deepest - deepest.mean(axis=0), axis=1).argmin()]
    contours = cv2.findContours(padded, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    corners = cv2.approxPolyDP(max(contours, key=cv2.contourArea), 1.5, True)[:, 0, ::-1]
    if cv2.contourArea(corners.copy(), oriented=True) < 0:
        corners = corners[::-1]
    center = np.append(first_m + middle * storey.cell_m, storey.floor_m)
    area_m2 = float(cells.sum() * storey.cell_m**2)
    return Room(0, "", 0.0, center, area_m2, first_m + corners * storey.cell_m, ())
