"""Ways across a floor plan that keep clear of everything on it."""

import itertools

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import dijkstra

from objectsplat_ros.synthetic.scene import CELL_M, Plan

STEP_M = 0.02
CLEARANCE_M = 0.24


class Paths:
    """Routes in the largest open region of a plan, for a camera that passes over low things."""

    def __init__(self, plan: Plan, over_m: float) -> None:
        self._room_m = CELL_M * cv2.distanceTransform(
            (plan.top_m <= over_m).astype(np.uint8), cv2.DIST_L2, 5
        )
        free = self._room_m >= min(CLEARANCE_M, self._room_m.max())
        _, regions = cv2.connectedComponents(free.astype(np.uint8))
        free = regions == np.bincount(regions[free]).argmax()
        rows, columns = np.nonzero(free)
        self.spots = np.stack([columns, rows], axis=1) * CELL_M
        self.room_m = self._room_m[free]
        node = np.full(free.shape, -1)
        node[free] = np.arange(len(rows))
        edges = []
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
            other = node[rows + down, columns + right]
            start = np.flatnonzero(other >= 0)
            cost = np.hypot(down, right) * (1 + 0.15 / self.room_m[start] ** 2)
            edges.append((cost, start, other[start]))
        cost, start, end = map(np.concatenate, zip(*edges, strict=True))
        self._graph = coo_matrix((cost, (start, end)), (len(rows), len(rows))).tocsr()

    def nearest(self, point: np.ndarray) -> int:
        return int(np.square(self.spots - point[:2]).sum(axis=1).argmin())

    def between(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        nodes, goal = [self.nearest(start)], self.nearest(end)
        onward = dijkstra(self._graph, False, goal, return_predecessors=True)[1]
        while nodes[-1] != goal:
            nodes.append(onward[nodes[-1]])
        return self.spots[nodes]

    def through(self, stops: np.ndarray) -> np.ndarray:
        return np.vstack([self.between(*leg) for leg in itertools.pairwise(stops)])

    def is_clear(self, points: np.ndarray) -> bool:
        columns, rows = np.rint(points / CELL_M).astype(int).T
        return bool(self._room_m[rows, columns].min() >= CLEARANCE_M - CELL_M)

    def rounded(self, route: np.ndarray) -> np.ndarray:
        """Evenly spaced, and as smooth as the obstacles allow."""
        route = evenly(route)
        for sigma_m in (0.4, 0.25, 0.15, 0.08):
            smooth = gaussian_filter1d(route, sigma_m / STEP_M, axis=0, mode="nearest")
            if self.is_clear(smooth):
                break
        return evenly(smooth)

    def straightened(self, route: np.ndarray) -> np.ndarray:
        """The corners of a route of straight runs."""
        corners = [route[0]]
        for previous, point in itertools.pairwise(route):
            if not self.is_clear(np.linspace(corners[-1], point, 100)) or (
                np.linalg.norm(point - corners[-1]) > 3
            ):
                corners.append(previous)
        return np.array([*corners, route[-1]])


def evenly(route: np.ndarray) -> np.ndarray:
    travelled = np.append(0, np.linalg.norm(np.diff(route, axis=0), axis=1).cumsum())
    wanted = np.linspace(0, travelled[-1], int(travelled[-1] / STEP_M) + 2)
    return np.stack([np.interp(wanted, travelled, axis) for axis in route.T], axis=1)
