"""Filling rooms, from sparse to cluttered, without blocking the way through them."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from objectsplat_ros.synthetic import clutter, furniture
from objectsplat_ros.synthetic.building import Room
from objectsplat_ros.synthetic.materials import material
from objectsplat_ros.synthetic.models import Model
from objectsplat_ros.synthetic.scene import Builder, outline
from objectsplat_ros.synthetic.shapes import Piece, turn

MOST_FACES = 170_000  # after this many, no more library models
Makers = dict[Callable[[Generator], Piece], float]

_BY_WALLS: Makers = {
    furniture.cabinet: 5,
    furniture.shelves: 3,
    furniture.table: 3,
    furniture.sofa: 3,
    furniture.counter: 1.5,
    furniture.bed: 1,
    furniture.plant: 1.5,
    furniture.lamp: 1,
    furniture.chair: 1,
    furniture.crate: 1.5,
    furniture.waste_bin: 1,
    furniture.stairs: 0.4,
}
_IN_THE_OPEN: Makers = {
    furniture.table: 4,
    furniture.low_table: 2,
    furniture.sofa: 2,
    furniture.chair: 2,
    furniture.crate: 2.5,
    furniture.cabinet: 1.5,
    furniture.waste_bin: 1,
    furniture.plant: 0.5,
    clutter.bag: 0.7,
}
_ON_TOPS: Makers = {
    clutter.vessel: 4,
    clutter.carton: 3,
    clutter.books: 4,
    clutter.bag: 1,
    clutter.monitor: 2,
    clutter.small_plant: 0.7,
    clutter.small_lamp: 0.7,
}
_ON_WALLS: Makers = {
    clutter.picture: 6,
    clutter.switch: 3,
    clutter.television: 0.7,
    clutter.radiator: 1,
    clutter.ledge: 1,
    clutter.pipe: 0.5,
    clutter.closed_door: 2,
}


class Furnisher:
    def __init__(self, builder: Builder, rng: Generator, models: Sequence[Model] = ()) -> None:
        self._builder, self._rng = builder, rng
        self._small = [model for model in models if model.size_m.max() < 0.6]
        self._large = [model for model in models if model.size_m.max() >= 0.6]

    def furnish(self, room: Room, fullness: float) -> None:
        """Fullness is 0 for a nearly empty room and 1 for a crowded one."""
        rng, perimeter = self._rng, 2 * room.size[:2].sum()
        if rng.random() < 0.4:
            width, depth = rng.uniform(0.3, 0.6, 2) * room.size[:2]
            rug = Piece("rug").block(width, depth, 0, 0.012, material(rng, "rug"))
            self._builder.add(rug, room.spot(rng, max(width, depth) / 2 + 0.1))
        for _ in range(1 + int(room.area_m2 * 0.07 * fullness)):
            self._in_the_open(room, fullness)
        for _ in range(1 + int(perimeter * 0.6 * fullness)):
            self._by_a_wall(room, fullness)
        for _ in range(int(room.area_m2 * 0.12 * fullness)):
            self._in_the_open(room, fullness)
        for _ in range(int(perimeter * rng.uniform(0.1, 0.3 + 0.5 * fullness))):
            self._hang(room)

    def _make(self, makers: Makers, models: Sequence[Model] = ()) -> Piece:
        rng = self._rng
        if models and rng.random() < 0.35 and self._builder.face_count < MOST_FACES:
            return clutter.dressed(rng, models[int(rng.integers(len(models)))])
        weights = np.array(list(makers.values()))
        return list(makers)[rng.choice(len(makers), p=weights / weights.sum())](rng)

    def _stand(
        self, piece: Piece, bounds: tuple, at: np.ndarray, yaw: float, fullness: float
    ) -> bool:
        low, high = bounds
        # The back is left out of the test, since it may touch a wall.
        if not self._builder.plan.is_free(outline(low, np.subtract(high, (0, 0.06, 0)), at, yaw)):
            return False
        self._builder.plan.fill(outline(low, high, at, yaw), high[2])
        self._builder.add(piece, at, yaw)
        for top in piece.tops:
            self._cover(top, at, yaw, fullness)
        if piece.tops and piece.name in ("table", "counter"):
            self._builder.tables.append(np.array([*at[:2], piece.tops[0][2], high[:2].max()]))
        return True

    def _in_the_open(self, room: Room, fullness: float) -> None:
        rng, piece = self._rng, self._make(_IN_THE_OPEN, self._large)
        low, high = bounds = piece.bounds()
        for _ in range(8):
            at = room.spot(rng, high[:2].max() + 0.7)
            yaw = rng.integers(4) * np.pi / 2 + rng.normal(0, rng.choice([0.02, 0.6]))
            if self._stand(piece, bounds, at, yaw, fullness):
                radius = np.linalg.norm(high[:2] - low[:2]) / 2
                self._builder.exhibits.append(np.array([*at[:2], high[2], radius]))
                self._seat(piece, high, at, yaw, (0, np.pi))
                return

    def _by_a_wall(self, room: Room, fullness: float) -> None:
        rng, piece = self._rng, self._make(_BY_WALLS, self._large)
        low, high = bounds = piece.bounds()
        for _ in range(8):
            wall = room.walls[rng.integers(4)]
            x = rng.uniform(-1, 1) * max(wall.half_m - high[0] - 0.06, 0)
            span = (x + low[0], x + high[0], 0, high[2])
            at = wall.point(x, -high[1] - rng.uniform(0.02, 0.1))
            in_the_way = high[2] > 1 and not wall.is_bare(*span)
            if not in_the_way and self._stand(piece, bounds, at, wall.yaw, fullness):
                wall.taken.append(span)
                self._seat(piece, high, at, wall.yaw, (0,))
                return

    def _seat(
        self, table: Piece, high: np.ndarray, at: np.ndarray, yaw: float, sides: tuple
    ) -> None:
        if table.name != "table" or high[2] < 0.6:
            return
        rng, plan, chair = self._rng, self._builder.plan, furniture.chair(self._rng)
        low, top = chair.bounds()
        for side in sides:
            for x in (-0.35, 0.35) if high[0] > 0.6 else (0,):
                place = at + turn(yaw + side) @ (x, -high[1] - rng.uniform(0.02, 0.35), 0)
                facing = yaw + side + np.pi + rng.normal(0, 0.25)
                # Only its back needs room: the seat may be under the table.
                back = outline((-0.2, 0.15, 0), (0.2, 0.3, 0), place, facing)
                if rng.random() < 0.8 and plan.is_free(back):
                    self._builder.add(chair, place, facing)
                    plan.fill(outline(low, top, place, facing), top[2])

    def _cover(self, top: tuple, at: np.ndarray, yaw: float, fullness: float) -> None:
        rng, (x, y, z, headroom) = self._rng, top
        placed: list[tuple[np.ndarray, float]] = []
        for _ in range(rng.poisson(fullness * (1 + 14 * x * y + 3 * x))):
            thing = self._make(_ON_TOPS, self._small)
            low, high = thing.bounds()
            slack, radius = np.subtract((x, y), high[:2]), float(high[:2].mean())
            offset = np.append(rng.uniform(-1, 1, 2) * slack, z)
            crowded = any(np.linalg.norm(offset - other) < radius + r for other, r in placed)
            if slack.min() > 0 and high[2] < headroom and not crowded:
                placed.append((offset, radius))
                place, facing = at + turn(yaw) @ offset, yaw + rng.normal(0, 0.3)
                self._builder.add(thing, place, facing)
                self._builder.plan.fill(outline(low, high, place, facing), z + high[2])

    def _hang(self, room: Room) -> None:
        rng, piece = self._rng, self._make(_ON_WALLS)
        low, high = piece.bounds()
        for _ in range(3):
            wall = room.walls[rng.integers(4)]
            slack = wall.half_m - high[0] - 0.1
            x = rng.uniform(-1, 1) * slack
            span = (x + low[0], x + high[0], low[2], high[2])
            if slack > 0 and wall.is_bare(*span):
                wall.taken.append(span)
                self._builder.add(piece, wall.point(x, 0), wall.yaw)
                self._builder.plan.fill(outline(low, high, wall.point(x, 0), wall.yaw), high[2])
                return
