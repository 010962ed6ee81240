"""Things that stand on the floor."""

import itertools

import numpy as np
from numpy.random import Generator

from objectsplat_ros.synthetic.materials import Material, material
from objectsplat_ros.synthetic.shapes import Piece, turn

_CORNERS = tuple(itertools.product((-1, 1), repeat=2))


def _legs(piece: Piece, rng: Generator, x: float, y: float, z: float, finish: Material) -> None:
    radius, splay, square = rng.uniform(0.009, 0.03), rng.uniform(0.8, 1), rng.random() < 0.5
    for i, j in _CORNERS:
        foot = np.array([i * (x - 0.04), j * (y - 0.04), 0])
        if square:
            piece.box(
                np.subtract(foot, (radius, radius, 0)), np.add(foot, (radius, radius, z)), finish
            )
        else:
            piece.rod(foot, np.add(foot * splay, (0, 0, z)), radius, finish)


def table(rng: Generator, height: float | None = None) -> Piece:
    piece, top, frame = Piece("table"), material(rng, "board"), material(rng, "frame")
    x, y, z = rng.uniform(0.35, 0.95), rng.uniform(0.28, 0.5), height or rng.uniform(0.68, 0.8)
    under, style = z - rng.uniform(0.018, 0.05), rng.random()
    if style < 0.2:
        x = y = rng.uniform(0.3, 0.6)
        piece.drum(x, under, z, top).drum(0.04, 0, under, frame).drum(0.5 * x, 0, 0.02, frame)
        x = y = 0.7 * x
    elif style < 0.4:
        piece.block(2 * x, 2 * y, under, z, top).box((-x, -y, 0), (0.03 - x, y, under), top)
        piece.box((x - rng.choice([0.03, 0.35]), -y, 0), (x, y, under), top)
    else:
        _legs(piece.block(2 * x, 2 * y, under, z, top), rng, x, y, under, frame)
        if style < 0.65:
            piece.block(2 * x - 0.1, 2 * y - 0.1, under - 0.07, under, frame)
    piece.tops.append((x, y, z, 0.8))
    return piece


def low_table(rng: Generator) -> Piece:
    return table(rng, rng.uniform(0.33, 0.5))


def chair(rng: Generator) -> Piece:
    piece, frame, style = Piece("chair"), material(rng, "frame"), rng.random()
    x, z, top = rng.uniform(0.2, 0.25), rng.uniform(0.41, 0.48), rng.uniform(0.78, 1.05)
    seat = material(rng, "cloth" if style < 0.65 else "board")
    if style < 0.3:
        piece.rod((0, 0, 0.08), (0, 0, z), 0.025, frame)
        for k in range(5):
            piece.rod((0, 0, 0.11), turn(k * 1.257) @ (0.29, 0, 0.03), 0.018, frame)
        for i in (-1, 1):
            piece.rod((i * x, 0, z), (i * x, 0, z + 0.22), 0.012, frame)
            piece.cushion((i * x - 0.03, -0.15, z + 0.2), (i * x + 0.03, 0.12, z + 0.24), frame)
    else:
        _legs(piece, rng, x, x, z, frame)
    piece.cushion((-x, -x, z - 0.02), (x, x, z + rng.uniform(0.01, 0.07)), seat, 0.2)
    for i in np.linspace(-0.85, 0.85, 2 if style < 0.75 else 6):
        piece.rod((i * x, x - 0.03, z), (i * x, x + 0.03, top - 0.03), 0.011, frame)
    lower = top - (0.08 if style > 0.75 else rng.uniform(0.18, top - z))
    return piece.cushion((-x, x - 0.03, lower), (x, x + 0.04, top), seat, 0.25)


def sofa(rng: Generator) -> Piece:
    seats, cloth = int(rng.integers(1, 4)), material(rng, "cloth")
    piece = Piece("sofa" if seats > 1 else "armchair")
    x, y, arm = seats * rng.uniform(0.27, 0.34), rng.uniform(0.38, 0.48), rng.uniform(0.07, 0.22)
    lift, back, side = rng.uniform(0.02, 0.16), rng.uniform(0.72, 0.95), rng.uniform(0.5, 0.66)
    soft = rng.uniform(0.12, 0.4)
    _legs(piece, rng, x, y - 0.05, lift + 0.05, material(rng, "frame"))
    piece.box((-x, 0.03 - y, lift), (x, y - 0.03, 0.3), cloth)
    piece.cushion((-x - arm, y - 0.18, lift), (x + arm, y, back - 0.06), cloth, 0.12)
    for left in (-x - arm, x):
        piece.cushion((left, -y, lift), (left + arm, y, side), cloth, soft)
    for left, right in itertools.pairwise(np.linspace(-x, x, seats + 1)):
        piece.cushion((left, -y, 0.28), (right, y - 0.2, 0.46), cloth, soft)
        piece.cushion((left, y - 0.34, 0.42), (right, y - 0.1, back), cloth, soft + 0.1)
        if rng.random() < 0.45:
            piece.cushion((-0.2, -0.07, -0.2), (0.2, 0.07, 0.2), material(rng, "cloth"), 0.55)
            tilt = turn(rng.normal(0, 0.3)) @ turn(-0.4, 0)
            piece.move_last(tilt, (rng.uniform(left + 0.2, right - 0.2), y - 0.45, 0.63))
    return piece


def bed(rng: Generator) -> Piece:
    piece, board, x = Piece("bed"), material(rng, "board"), rng.uniform(0.45, 0.9)
    z, linen = rng.uniform(0.42, 0.6), material(rng, "white")._replace(gloss=0)
    piece.block(2 * x, 2, rng.uniform(0, 0.15), 0.28, board)
    piece.box((-x, 1, 0), (x, 1.05, rng.uniform(0.7, 1.3)), board)
    piece.cushion((-x, -1, 0.25), (x, 1, z), linen, 0.15)
    for left in np.arange(0.05 - x, x - 0.6, 0.72):
        piece.cushion((left, 0.5, z - 0.02), (left + 0.65, 0.95, z + 0.16), linen, 0.6)
    u, v = np.meshgrid(np.linspace(-1, 1, 28), np.linspace(-1.03, rng.uniform(0, 0.5), 28))
    folds = sum(np.sin(a * u + b * v + a * b) for a, b in rng.normal(0, 8, (6, 2)))
    drape = z + 0.04 + 0.008 * folds - 0.3 * np.maximum(np.abs(u), -v / 1.03) ** 60
    return piece.sheet(np.stack([u * (x + 0.05), v * 1.02, drape], -1), material(rng, "cloth"))


def cabinet(rng: Generator, size: tuple[float, float, float] | None = None) -> Piece:
    piece, board, metal = Piece("cabinet"), material(rng, "board"), material(rng, "frame")
    height = rng.uniform(0.45, 1.2) if rng.random() < 0.65 else rng.uniform(1.5, 2.1)
    width, depth, height = size or (rng.uniform(0.4, 1.8), rng.uniform(0.35, 0.62), height)
    x, y, lift = width / 2, depth / 2, rng.uniform(0.01, 0.12)
    piece.block(width, depth, lift, height, board).block(width - 0.06, depth - 0.1, 0, lift, board)
    front = board if rng.random() < 0.7 else material(rng, "board")
    columns, rows = max(1, round(width / rng.uniform(0.4, 0.7))), rng.choice([1, 1, 2, 3, 4])
    gap, handles = rng.uniform(0.001, 0.005), rng.random() < 0.75
    for x0, x1 in itertools.pairwise(np.linspace(-x, x, columns + 1)):
        for z0, z1 in itertools.pairwise(np.linspace(lift, height, rows + 1)):
            piece.box((x0 + gap, -y - 0.02, z0 + gap), (x1 - gap, -y, z1 - gap), front)
            if handles:
                middle, z = (x0 + x1) / 2, min(z1 - 0.07, z0 + 1)
                piece.box((middle - 0.07, -y - 0.045, z), (middle + 0.07, -y, z + 0.014), metal)
    piece.tops.append((x, y, height, max(0.0, min(0.8, 2.2 - height))))
    return piece


def counter(rng: Generator) -> Piece:
    width = rng.uniform(1.2, 3)
    piece = cabinet(rng, (width, 0.58, 0.86))
    piece.block(
        width + 0.02, 0.66, 0.86, 0.9, material(rng, rng.choice(["stone", "wood", "black"]))
    )
    if rng.random() < 0.7:
        upper = cabinet(rng, (width, 0.33, 0.7))
        piece.parts += [(np.add(v, (0, 0.16, 1.45)), f, m) for v, f, m in upper.parts]
        piece.box((-width / 2, 0.32, 0.9), (width / 2, 0.33, 1.5), material(rng, "tiles"))
    return Piece("counter", piece.parts, [(width / 2, 0.28, 0.9, 0.5)])


def shelves(rng: Generator) -> Piece:
    piece, board = Piece("shelves"), material(rng, "board")
    x, y, height = rng.uniform(0.3, 0.9), rng.uniform(0.13, 0.24), rng.uniform(0.8, 2.1)
    if rng.random() < 0.7:
        for left in (-x - 0.02, x):
            piece.box((left, -y, 0), (left + 0.02, y, height), board)
        piece.box((-x, y - 0.01, 0), (x, y, height), board)
    else:
        _legs(piece, rng, x + 0.04, y + 0.04, height, material(rng, "frame"))
    levels, step = np.linspace(
        0.08, height, round(height / rng.uniform(0.3, 0.45)) + 1, retstep=True
    )
    covers = [material(rng, "thing") for _ in range(8)]
    for z in levels:
        piece.block(2 * x, 2 * y, z - 0.022, z, board)
        if z == height or rng.random() < 0.5:
            piece.tops.append((x, y, z, step - 0.03))
            continue
        left, end = -x, rng.uniform(0, x - 0.07)
        while left < end:
            right, top = (
                left + rng.uniform(0.015, 0.06),
                z + min(step, 0.36) * rng.uniform(0.55, 0.85),
            )
            front = rng.uniform(0.01, 0.05) - y
            piece.box((left, front, z), (right - 0.002, y - 0.02, top), covers[rng.integers(8)])
            left = right
    return piece


def crate(rng: Generator) -> Piece:
    width, depth, height = rng.uniform(0.25, (1.1, 0.7, 1.2))
    finish = material(rng, "board" if rng.random() < 0.7 else "thing")
    piece = Piece("box", tops=[(width / 2, depth / 2, height, 0.5)] * (rng.random() < 0.4))
    return piece.block(width, depth, 0, height, finish)


def waste_bin(rng: Generator) -> Piece:
    radius, z = rng.uniform(0.12, 0.28), rng.uniform(0.25, 0.85)
    profile = [(0.8 * radius, 0), (radius, z), (radius - 0.01, z), (0.75 * radius, 0.02), (0, 0.02)]
    return Piece("bin").lathe(profile, material(rng, "thing"))


def plant(rng: Generator, height: float | None = None) -> Piece:
    piece, leaf, height = Piece("plant"), material(rng, "leaf"), height or rng.uniform(0.6, 1.7)
    radius, rim = 0.04 + 0.09 * height, 0.27 * height
    piece.lathe([(0.7 * radius, 0), (radius, rim), (0.9 * radius, rim)], material(rng, "lacquer"))
    piece.lathe([(0, 0.9 * rim), (0.95 * radius, 0.9 * rim)], material(rng, "black"))
    s = np.linspace(0, 1, 5)[:, None, None]
    blade = s * (1, 0, 0.4) - s**2 * (0, 0, 0.5)
    blade = blade + np.sin(np.pi * s) * rng.uniform(0.1, 0.35) * np.array(
        [(0, -1, 0.3), (0, 0, 0), (0, 1, 0.3)]
    )
    length = height * rng.uniform(0.12, 0.25)
    for _ in range(rng.integers(3, 8)):
        base, tip = (
            np.array([0, 0, 0.9 * rim]),
            height * rng.uniform((-0.16, -0.16, 0.6), (0.16, 0.16, 0.95)),
        )
        piece.rod(base, tip, 0.005 * height, leaf)
        for share in rng.uniform(0.35, 1, 7):
            spin = turn(rng.uniform(0, 6.3)) @ turn(rng.uniform(-0.9, 0.4), 1)
            piece.sheet(length * blade, leaf).move_last(spin, base + share * (tip - base))
    return piece


def lamp(rng: Generator, height: float | None = None) -> Piece:
    frame, height = material(rng, "frame"), height or rng.uniform(1.3, 1.8)
    radius, shade = 0.07 + 0.08 * height, material(rng, "white")._replace(glow=rng.choice([0, 3]))
    piece = Piece("lamp").drum(0.7 * radius, 0, 0.02, frame)
    piece.rod((0, 0, 0), (0, 0, height - 0.05), 0.011, frame)
    return piece.lathe(
        [(radius, height - 1.3 * radius), (rng.uniform(0.5, 1) * radius, height)], shade
    )


def stairs(rng: Generator) -> Piece:
    piece, tread, rail = Piece("stairs"), material(rng, "floor"), material(rng, "frame")
    steps, solid = int(rng.integers(4, 12)), rng.random() < 0.6
    for k in range(steps):
        x, z = (k - steps / 2) * 0.27, (k + 1) * 0.18
        piece.box((x, -0.45, 0 if solid else z - 0.05), (x + 0.27, 0.45, z), tread)
        piece.rod((x + 0.13, -0.42, z), (x + 0.13, -0.42, z + 0.9), 0.012, rail)
    return piece.rod((0.13 - steps * 0.135, -0.42, 1.08), (x + 0.13, -0.42, z + 0.9), 0.025, rail)
