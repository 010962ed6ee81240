"""The shell of a building: a grid of rooms with doorways, windows and lights."""

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from objectsplat_ros.synthetic.materials import Material, material
from objectsplat_ros.synthetic.scene import TALL_M, Builder, outline
from objectsplat_ros.synthetic.shapes import Piece, turn

HALF_WALL_M, OUTER_WALL_M, DOOR_M = 0.07, 0.2, 2.05
NORTH, WEST, SOUTH, EAST = range(4)


@dataclass
class Wall:
    """In its own frame x runs along it, the room is at negative y, and the origin is mid-wall."""

    at: np.ndarray
    yaw: float
    half_m: float
    doors: list[tuple[float, float]] = field(default_factory=list)  # from x, to x
    taken: list[tuple[float, float, float, float]] = field(default_factory=list)  # and z, z

    def point(self, x: float, y: float, z: float = 0) -> np.ndarray:
        return self.at + turn(self.yaw) @ (x, y, z)

    def is_bare(self, x0: float, x1: float, z0: float, z1: float) -> bool:
        return not any(x0 < b and a < x1 and z0 < d and c < z1 for a, b, c, d in self.taken)


class Room:
    def __init__(self, low: np.ndarray, high: np.ndarray, rng: Generator) -> None:
        self.low, self.high, self.size = low, high, high - low
        self.area_m2 = self.size[0] * self.size[1]
        self.hub = self.spot(rng, 0.3 * self.size[:2].min() + 0.1)
        centre = (low + high) / 2 * (1, 1, 0)
        self.walls = []
        for side in range(4):
            yaw = side * np.pi / 2
            at = centre + turn(yaw) @ (0, self.size[1 - side % 2] / 2, 0)
            self.walls.append(Wall(at, yaw, self.size[side % 2] / 2))

    def spot(self, rng: Generator, margin_m: float) -> np.ndarray:
        margin = np.minimum(margin_m, 0.49 * self.size)
        return rng.uniform(self.low + margin, self.high - margin) * (1, 1, 0)


def lay_out(
    rng: Generator, widths_m: np.ndarray, depths_m: np.ndarray
) -> tuple[Builder, list[Room]]:
    """Rooms in rows, each with a doorway to every neighbour."""
    xs, ys = (0.5 + np.cumsum([0, *sides]) for sides in (widths_m, depths_m))
    builder, rooms = Builder((xs[-1] + 0.5, ys[-1] + 0.5)), {}
    height = 2.3 + 1.7 * rng.random() ** 2.5
    for j, i in np.ndindex(len(depths_m), len(widths_m)):
        low = np.array([xs[i] + HALF_WALL_M, ys[j] + HALF_WALL_M, 0])
        top = height + rng.choice([0, 0, 0.3])
        high = np.array([xs[i + 1] - HALF_WALL_M, ys[j + 1] - HALF_WALL_M, top])
        room = rooms[i, j] = Room(low, high, rng)
        builder.plan.top_m[builder.plan.cells(outline(low, high))] = 0
        builder.hubs.append(room.hub)
        builder.plan.keep_clear(room.hub, room.spot(rng, 0.8))
        for neighbour, side in (((i - 1, j), WEST), ((i, j - 1), SOUTH)):
            if neighbour in rooms:
                _join(builder, rng, room, rooms[neighbour], side)
    paint, floor, trim = material(rng, "wall"), material(rng, "floor"), material(rng, "board")
    lamplight = _tint(rng.uniform(-0.05, 0.3))
    for room in rooms.values():
        if rng.random() < 0.4:
            paint, floor = material(rng, "wall"), material(rng, "floor")
        low, high = room.low - HALF_WALL_M, room.high + HALF_WALL_M
        builder.add(Piece("floor").box(low, high * (1, 1, 0), floor))
        ceiling = material(rng, "ceiling")
        builder.add(Piece("ceiling").box((*low[:2], room.high[2]), high, ceiling))
        skirting_m, daylit = rng.choice([0, 0.06, 0.1, 0.14]), False
        for wall in room.walls:
            finish = paint if rng.random() < 0.85 else material(rng, "wall")
            daylit |= _raise_wall(builder, rng, room, wall, finish, trim, skirting_m)
        _odd_shapes(builder, rng, room, paint, ceiling)
        _ceiling_lights(
            builder, rng, room, lamplight * (0.05 if daylit and rng.random() < 0.3 else 1)
        )
    return builder, list(rooms.values())


def _tint(warmth: float) -> np.ndarray:
    return np.exp(warmth * np.array([0.7, 0, -1.1]))


def _join(builder: Builder, rng: Generator, room: Room, other: Room, side: int) -> None:
    wall = room.walls[side]
    half = min(rng.uniform(0.43, 0.55 if rng.random() < 0.65 else 1.3), wall.half_m - 0.15)
    x = rng.uniform(-1, 1) * (wall.half_m - half - 0.12)
    gap = outline((x - half, -0.1, 0), (x + half, 0.25, 0), wall.at, wall.yaw)
    builder.plan.top_m[builder.plan.cells(gap)] = 0
    for owner, face, middle in ((room, wall, x), (other, other.walls[(side + 2) % 4], -x)):
        face.doors.append((middle - half, middle + half))
        face.taken.append((middle - half - 0.1, middle + half + 0.1, 0, DOOR_M + 0.1))
        builder.plan.keep_clear(face.point(middle, 0), face.point(middle, -0.6))
        builder.plan.keep_clear(face.point(middle, -0.6), owner.hub)


def _raise_wall(
    builder: Builder,
    rng: Generator,
    room: Room,
    wall: Wall,
    finish: Material,
    trim: Material,
    skirting_m: float,
) -> bool:
    """Returns whether it has a window."""
    holes = [(x0, x1, 0.0, DOOR_M) for x0, x1 in wall.doors]
    glazed = not holes and wall.half_m > 0.9 and rng.random() < 0.33
    if glazed:
        count = 1 + int(wall.half_m > 1.8 and rng.random() < 0.5)
        bay = wall.half_m / count
        half, sill = min(rng.uniform(0.4, 1.3), bay - 0.3), rng.choice([0.15, 0.8, 0.9, 1.1])
        middles = (2 * np.arange(count) + 1 - count) * bay + rng.uniform(-1, 1) * (
            bay - half - 0.25
        )
        holes = [(x - half, x + half, sill, room.high[2] - 0.3) for x in middles]
        power, style = room.area_m2 * rng.uniform(0.3, 1.3) / count, rng.integers(1 << 30)
        for hole in holes:
            _window(builder, np.random.default_rng(style), wall, hole, power)
    piece, thick = Piece("wall"), HALF_WALL_M if wall.doors else OUTER_WALL_M
    left, end, top = -wall.half_m - HALF_WALL_M, wall.half_m + HALF_WALL_M, room.high[2]
    for x0, x1, z0, z1 in [*holes, (end, end, 0, top)]:
        piece.box((left, 0, 0), (x0, thick, top), finish)
        if skirting_m:
            piece.box((left, -0.014, 0), (x1 if z0 else x0, 0, skirting_m), trim)
        if z0 > 0:
            piece.box((x0, 0, 0), (x1, thick, z0), finish)
        if z1 < top:
            piece.box((x0, 0, z1), (x1, thick, top), finish)
        left = x1
    builder.add(piece, wall.at, wall.yaw)
    for x0, x1 in wall.doors if skirting_m else ():
        frame = Piece("door frame")
        frame.box((x0 - 0.07, -0.02, DOOR_M - 0.01), (x1 + 0.07, thick, DOOR_M + 0.07), trim)
        for x in (x0 - 0.07, x1 - 0.01):
            frame.box((x, -0.02, 0), (x + 0.08, thick, DOOR_M - 0.01), trim)
        builder.add(frame, wall.at, wall.yaw)
    return glazed


def _window(builder: Builder, rng: Generator, wall: Wall, hole: tuple, power: float) -> None:
    x0, x1, z0, z1 = hole
    wall.taken.append((x0 - 0.1, x1 + 0.1, z0, z1))
    piece, frame, sky = Piece("window"), material(rng, "frame"), _tint(rng.uniform(-0.15, 0.05))
    glow = float(np.clip(np.pi * power / ((x1 - x0) * (z1 - z0)), 3, 20)) * rng.uniform(0.3, 1)
    pane = Material(*(0.8 * sky))._replace(tile_m=3, contrast=rng.random(), glow=glow)
    piece.box((x0, 0.14, z0), (x1, 0.16, z1), pane)
    for x in np.linspace(x0, x1 - 0.05, rng.integers(2, 5)):
        piece.box((x, 0.09, z0), (x + 0.05, 0.14, z1), frame)
    for z in np.linspace(z0, z1 - 0.05, rng.integers(2, 4)):
        piece.box((x0, 0.095, z), (x1, 0.14, z + 0.05), frame)
    piece.box((x0 - 0.04, -0.05, z0 - 0.03), (x1 + 0.04, 0.1, z0 + 0.004), frame)
    if rng.random() < 0.3:
        slat, pitch = material(rng, "white")._replace(glow=1.0), rng.uniform(0.04, 0.1)
        for z in np.arange(rng.uniform(z0, z1 - 0.3), z1, pitch):
            piece.box((x0, 0.05, z), (x1, 0.055, z + 0.8 * pitch), slat)
    builder.add(piece, wall.at, wall.yaw)
    if rng.random() < 0.4:
        cloth, width = material(rng, "cloth")._replace(glow=0.2), rng.uniform(0.35, 0.8)
        for left in (x0 - 0.2, x1 + 0.2 - width):
            x, z = np.meshgrid(np.linspace(left, left + width, 48), (0.05, z1 + 0.15))
            y = 0.03 * np.sin(45 * x + 2 * np.sin(13 * x + z)) - 0.09
            builder.add(Piece("curtain").sheet(np.stack([x, y, z], -1), cloth), wall.at, wall.yaw)
    axes, centre = turn(wall.yaw).T, wall.point((x0 + x1) / 2, -0.13, (z0 + z1) / 2)
    builder.light(centre, axes[0] * (x1 - x0) / 2, axes[2] * (z1 - z0) / 2, -axes[1], power * sky)


def _odd_shapes(
    builder: Builder, rng: Generator, room: Room, paint: Material, ceiling: Material
) -> None:
    """Cut corners, pillars, beams and roof slopes."""
    top = room.high[2]
    for wall in room.walls:
        style, bare = rng.random(), not wall.taken
        x, y = rng.uniform(0.12, 0.5), rng.uniform(0.12, 0.4)
        if style < 0.1 and bare:
            at, yaw = wall.point(wall.half_m, 0), wall.yaw - rng.uniform(0.5, 1.1)
            piece, reach = Piece("wall"), rng.uniform(0.4, 0.9)
            across = reach * np.array([-1 / np.tan(wall.yaw - yaw), 0, 0]), (0, -reach, 0)
            base = np.array(across) @ turn(wall.yaw).T + at
            corner = np.vstack([base, at])
            inside = corner + 0.15 * (room.hub - at) / np.linalg.norm(room.hub - at)
            if builder.plan.is_free(inside):
                builder.add(piece.sheet(np.stack([base, np.add(base, (0, 0, top))]), paint))
                builder.plan.fill(corner, TALL_M)
        elif style < 0.3:
            inset = y + (0.06 if style < 0.25 else rng.uniform(1, 2))
            at = wall.point(rng.uniform(-1, 1) * (wall.half_m - x), -inset)
            if builder.plan.is_free(outline((-x, -y, 0), (x, y, 0), at, wall.yaw)):
                back = y + 0.06 * (style < 0.25)
                builder.add(Piece("wall").box((-x, -y, 0), (x, back, top), paint), at, wall.yaw)
                builder.plan.fill(outline((-x, -y, 0), (x, back, 0), at, wall.yaw), TALL_M)
        elif style < 0.36 and bare:
            knee, run = rng.uniform(1.95, 2.1), rng.uniform(0.4, 0.75)
            slope = [[(x, 0, knee), (x, -run, top)] for x in (-wall.half_m, wall.half_m)]
            builder.add(Piece("ceiling").sheet(np.array(slope), ceiling), wall.at, wall.yaw)
    if rng.random() < 0.2:
        for x in np.arange(room.low[0] + rng.uniform(0, 1), room.high[0] - 0.2, rng.uniform(1, 3)):
            low, high = (x, room.low[1], top - 0.18), (x + 0.2, room.high[1], top)
            builder.add(Piece("beam").box(low, high, ceiling))


def _ceiling_lights(builder: Builder, rng: Generator, room: Room, tint: np.ndarray) -> None:
    count = min(int(rng.integers(1, 3) + room.area_m2 / 25), 4)
    style, frame = rng.random(), material(rng, "frame")
    x, y = rng.uniform(0.1, 0.6), rng.uniform(0.06, 0.3)
    glowing = Material(*(0.8 * tint / tint[1]))._replace(glow=25 * tint[1])
    for _ in range(count):
        at = np.add(room.spot(rng, 0.9), (0, 0, room.high[2]))
        rgb = tint * room.area_m2 / count * rng.uniform(0.15, 0.5)
        piece = Piece("lamp")
        if style < 0.45:
            piece.block(2 * x + 0.04, 2 * y + 0.04, -0.04, 0, frame)
            builder.add(piece.block(2 * x, 2 * y, -0.05, 0, glowing), at)
            builder.light(np.add(at, (0, 0, -0.06)), (x, 0, 0), (0, y, 0), (0, 0, -1), rgb)
            continue
        # A globe's light comes from just under it, so the globe shades the ceiling above.
        radius = 0.07 + y / 3
        drop = radius if style < 0.7 else rng.uniform(radius, max(radius, room.high[2] - 2.2))
        piece.rod((0, 0, 0), (0, 0, -drop), 0.006, frame)
        piece.cushion(
            (-radius, -radius, -drop - radius / 2),
            (radius, radius, radius / 2 - drop),
            glowing,
            0.9,
        )
        builder.add(piece, at)
        at = np.add(at, (0, 0, -drop - radius - 0.1))
        builder.light(at, (0.3, 0, 0), (0, 0.3, 0), (0, 0, 0), 1.5 * rgb)
    for _ in range(rng.integers(0, 4)):
        side = rng.uniform(0.1, 0.5)
        vent = Piece("vent").block(side, side, -rng.uniform(0.01, 0.06), 0, material(rng, "frame"))
        builder.add(vent, np.add(room.spot(rng, 0.4), (0, 0, room.high[2])))
