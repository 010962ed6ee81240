"""Poses from which the robot faces an object: near it, within reach, and on its open side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from objectsplat_ros.core import rigid
from objectsplat_ros.core.snapshot import Grid, MapObject
from objectsplat_ros.errors import UserError
from objectsplat_ros.goals.sight import Sight, thinned
from objectsplat_ros.map.records import normals_of
from objectsplat_ros.planning.reach import Reach, cells_of, contains
from objectsplat_ros.scene_map import SceneMap
from objectsplat_ros.settings.load import find

MAX_POSES, MAX_MATCHES = 5, 20
# Gaps lie between the robot's rim and the object, seen from above.
BEST_GAP_M, MAX_GAP_M = 0.3, 1.2  # the middle of a double bed is just in range
SPARE_M = 0.1  # clearance beyond the radius that is worth having, as controllers miss a goal
APART_M = 0.4  # between poses, so that what blocks one spares the next
FACED_M = 0.75  # a pose faces this much of a large object, from its nearest part on
# Heights over the ground that belong to its storey: no floor above is lower than a door's lintel.
STOREY_M = (-0.1, 2.2)
# What a pose would give, in metres off the best gap, to be square on and to save a metre of way.
SQUARE_ON_M, PER_METRE_M = 0.5, 0.03
WORSE_M = 0.5  # poses that cost this much more than the best are not offered
MAX_PLACES, BATCH = 3000, 32


@dataclass(frozen=True)
class Goal:
    map_from_base: np.ndarray  # on the ground, with x towards the object
    distance_m: float  # to the object's surface, seen from above
    route: np.ndarray  # [N, 3] the way there from the start

    @property
    def travel_m(self) -> float:
        return float(np.linalg.norm(np.diff(self.route, axis=0), axis=1).sum())


def approach(
    scene: SceneMap,
    wanted: int | str,
    start_xy: Sequence[float] | None = None,
    radius_m: float | None = None,
) -> tuple[MapObject, list[Goal]]:
    """The object with an id, or the best fit to a text that can be reached, and goals, best first.

    Raises UserError with the reason where there is none.
    """
    if start_xy is not None and not (len(start_xy) == 2 and np.isfinite(start_xy).all()):
        raise UserError("The start must be two finite numbers: x and y in the map frame.")
    if radius_m is None:
        radius_m = scene.settings.planning.radius_m
    radius_m = float(find("planning.radius_m").parse(radius_m))
    matches, grid = _matches(scene, wanted), scene.grid()
    if grid is None:
        raise UserError(
            scene.why_no_grid
            or "There is no grid, as no ground has been seen. Map some ground first."
        )
    start = _robot_xy(scene, grid) if start_xy is None else np.array(start_xy, float)
    reach, reasons = Reach(grid, start, radius_m), []
    for match in matches:
        try:
            return match, _Search(scene, grid, reach, match).goals()
        except UserError as reason:
            reasons.append(str(reason))
    others = " The other objects that fit the text have no pose either." if reasons[1:] else ""
    raise UserError(reasons[0] + others)


def _matches(scene: SceneMap, wanted: int | str) -> list[MapObject]:
    objects = {found.id: found for found in scene.objects()}
    if isinstance(wanted, str):
        if fits := scene.find(wanted)[:MAX_MATCHES]:
            return [objects[object_id] for object_id, _ in fits]
        raise UserError(f"Nothing in the map fits {wanted!r:.80}.")
    if (object_id := scene.labels.current(wanted)) not in objects:
        raise UserError(f"The map has no object {wanted}. Take an id from its list of objects.")
    return [objects[object_id]]


def _robot_xy(scene: SceneMap, grid: Grid) -> np.ndarray:
    """A carried camera may be held over furniture. Its bearer then stands at the nearest edge."""
    position = scene.robot_position()
    if position is None:
        raise UserError("The map does not say where the robot is. Give a start.")
    cell, arm = cells_of(grid, position[:2]), round(0.5 / grid.resolution_m)
    steps = np.mgrid[-arm : arm + 1, -arm : arm + 1].reshape(2, -1).T
    steps = steps[contains(grid, cell + steps)]
    steps = steps[grid.cells[tuple((cell + steps).T)] <= 0]
    if not (contains(grid, cell) and len(steps)):
        return position[:2]
    return position[:2] + steps[np.hypot(*steps.T).argmin(), ::-1] * grid.resolution_m


class _Search:
    """For one object. Places are points on the ground, at the centres of cells."""

    def __init__(self, scene: SceneMap, grid: Grid, reach: Reach, target: MapObject) -> None:
        self._scene, self._reach = scene, reach
        self._name = f"Object {target.id} ({target.name!r:.80})"
        points, normals = _surfels(scene, target.id)
        level = self._on_this_storey(points, scene.settings.planning.band_high_m)
        self._from_above = cKDTree(points[level, :2])
        self._sight = Sight(scene, grid, target.id, points[level], normals[level])

    def goals(self) -> list[Goal]:
        reach = self._reach
        cells, distances_m = self._near()
        places, clearances_m = self._places(cells), reach.clearance_m[tuple(cells.T)]
        costs_m = (
            abs(distances_m - reach.radius_m - BEST_GAP_M)
            + 2 * (reach.radius_m + SPARE_M - clearances_m).clip(0)
            + SQUARE_ON_M * (1 - self._sight.squareness(places))
            + PER_METRE_M * reach.effort_m(cells)
        )
        roomy = clearances_m >= reach.radius_m
        # On a bare track, rounding may leave no cell with the whole radius from unknown ones.
        for allowed in (roomy, ~roomy & reach.off_obstacles(cells)):
            if chosen := self._choose(places, np.where(allowed, costs_m, np.inf)):
                return [self._goal(cells[index], distances_m[index]) for index in chosen]
        raise UserError(
            f"{self._name} is not in open view from any place near it where the robot can stand: "
            "a wall, an obstacle or unseen space lies between. Map the side that it faces."
        )

    def _places(self, cells: np.ndarray) -> np.ndarray:
        xy = self._reach.centres(cells)
        return np.column_stack([xy, self._scene.ground_heights(xy)])

    def _on_this_storey(self, points: np.ndarray, robot_m: float) -> np.ndarray:
        """Which surfels belong with the nearest ground that the robot can reach."""
        outline = self._reach.outline
        nearest = outline.data[outline.query(points[:, :2])[1]]
        heights_m = points[:, 2] - self._scene.ground_heights(nearest)
        level = (heights_m > STOREY_M[0]) & (heights_m < max(STOREY_M[1], robot_m))
        if not level.any():
            height_m = heights_m[abs(heights_m).argmin()]
            where = "above the robot's ground: on another storey, or too high to face"
            if height_m < 0:
                where = "below the robot's ground: on another storey"
            raise UserError(f"{self._name} is {abs(height_m):.1f} m {where}.")
        return level

    def _near(self) -> tuple[np.ndarray, np.ndarray]:
        """Cells within reach that are near enough, and their distances from the object."""
        reach, most_m = self._reach, self._reach.radius_m + MAX_GAP_M
        cells = reach.within(self._from_above.mins - most_m, self._from_above.maxes + most_m)
        apart_m = self._from_above.query(reach.centres(cells), distance_upper_bound=most_m)[0]
        near = np.flatnonzero(np.isfinite(apart_m))
        if not len(near):
            least_m = reach.outline.query(self._from_above.data)[0].min()
            raise UserError(
                f"{self._name} cannot be reached: over ground seen to be free, a robot of "
                f"{reach.radius_m:g} m radius gets no nearer than {least_m:.2f} m, and a pose must "
                f"be within {most_m:g} m. Map or clear the way to it."
            )
        near = near[np.argsort(-reach.clearance_m[tuple(cells[near].T)], kind="stable")]
        near = near[thinned(self._places(cells[near]), MAX_PLACES)]
        return cells[near], apart_m[near]

    def _choose(self, places: np.ndarray, costs_m: np.ndarray) -> list[int]:
        """The cheapest places with a view. Views are dear, so only those needed are checked."""
        waiting = np.argsort(costs_m, kind="stable")[: np.isfinite(costs_m).sum()]
        chosen: list[int] = []
        while len(waiting) and len(chosen) < MAX_POSES:
            batch = waiting[:BATCH]
            seeing = batch[self._sight.in_view(places[batch])]
            waiting = np.concatenate([seeing, waiting[BATCH:]])
            if len(seeing):
                chosen.append(int(seeing[0]))
                apart = np.linalg.norm(places[waiting] - places[chosen[-1]], axis=1) >= APART_M
                waiting = waiting[apart & (costs_m[waiting] < costs_m[chosen[0]] + WORSE_M)]
        return chosen

    def _goal(self, cell: np.ndarray, distance_m: float) -> Goal:
        route = self._places(self._reach.route(cell))
        faced = self._from_above.query_ball_point(route[-1, :2], distance_m + FACED_M)
        x, y = self._from_above.data[faced].mean(axis=0) - route[-1, :2]
        half_turn = np.arctan2(y, x) / 2
        pose = rigid.from_parts(route[-1], (0, 0, np.sin(half_turn), np.cos(half_turn)))
        return Goal(pose, float(distance_m), route)


def _surfels(scene: SceneMap, object_id: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions in the map frame, and normals. A tile at a time, as a floor may be a building's."""
    tiles, points, normals = scene.labels.tiles_of(object_id), [], []
    for tile in tiles:
        anchors = scene.layers.edits.records([tile])
        anchors = anchors[anchors["label"] == object_id][:: 1 + len(tiles) // 100]
        points.append(anchors["position"] + scene.placement.origin)
        normals.append(normals_of(anchors))
    return np.concatenate(points), np.concatenate(normals)
