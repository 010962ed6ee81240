"""Things that lie on furniture or hang on walls."""

import numpy as np
from numpy.random import Generator

from objectsplat_ros.synthetic import furniture
from objectsplat_ros.synthetic.materials import material
from objectsplat_ros.synthetic.models import Model
from objectsplat_ros.synthetic.shapes import Piece, turn


def vessel(rng: Generator) -> Piece:
    radius, height = rng.uniform(0.03, 0.1), rng.uniform(0.07, 0.35)
    radii = radius * np.interp(np.linspace(0, 3, 7), range(4), rng.uniform((0.6, 0.9, 0.5, 0.2), 1))
    profile = np.stack([radii, np.linspace(0, height, 7)], axis=1)
    return Piece("vase").lathe(profile, material(rng, "thing"))


def carton(rng: Generator) -> Piece:
    width, depth, height = rng.uniform(0.05, (0.4, 0.3, 0.3))
    return Piece("box").block(width, depth, 0, height, material(rng, "thing"))


def books(rng: Generator) -> Piece:
    piece, z = Piece("books"), 0.0
    for height in rng.uniform(0.003, 0.04, rng.integers(1, 5)):
        width, depth = rng.uniform((0.14, 0.2), (0.22, 0.3))
        piece.block(width, depth, z, z + height, material(rng, "picture"))
        piece.move_last(turn(rng.normal(0, 0.2)), (0, 0, 0))
        z += height
    return piece


def bag(rng: Generator) -> Piece:
    x, y, z = rng.uniform(0.05, (0.25, 0.18, 0.35))
    cloth = material(rng, "cloth")
    return Piece("bag").cushion((-x, -y, 0), (x, y, z), cloth, rng.uniform(0.4, 1))


def _screen(piece: Piece, rng: Generator, x: float, z: float) -> Piece:
    glass = material(rng, "black")._replace(gloss=0.04, contrast=0)
    if rng.random() < 0.35:
        glass = material(rng, "picture")._replace(glow=rng.uniform(0.3, 2))
    piece.box((-x, -0.04, z), (x, 0, z + 1.15 * x), material(rng, "black"))
    return piece.box(
        (0.012 - x, -0.042, z + 0.015), (x - 0.012, -0.03, z + 1.15 * x - 0.012), glass
    )


def monitor(rng: Generator) -> Piece:
    frame = material(rng, "frame")
    piece = Piece("monitor").block(0.22, 0.16, 0, 0.012, frame)
    piece.box((-0.03, 0, 0), (0.03, 0.025, 0.25), frame)
    return _screen(piece, rng, rng.uniform(0.2, 0.4), rng.uniform(0.06, 0.16))


def small_plant(rng: Generator) -> Piece:
    return furniture.plant(rng, rng.uniform(0.2, 0.5))


def small_lamp(rng: Generator) -> Piece:
    return furniture.lamp(rng, rng.uniform(0.3, 0.55))


def dressed(rng: Generator, model: Model) -> Piece:
    """A library model in new materials."""
    soft = any(word in model.name for word in ("sofa", "couch", "bed", "chair"))
    use = "thing" if model.size_m.max() < 0.6 else "cloth" if soft else "board"
    if "plant" in model.name:
        use = "leaf"
    finishes = [material(rng, use), material(rng, "frame"), material(rng, use)]
    stretch = rng.uniform(0.88, 1.12, 3)
    vertices, piece = model.vertices * stretch, Piece(model.name)
    largest_first = np.argsort(np.argsort(-np.bincount(model.parts)))[model.parts] % 3
    for k in np.unique(largest_first):
        piece.parts.append((vertices, model.faces[largest_first == k], finishes[k]))
    return piece


# Hanging pieces have their back at y = 0 and are at their height already.


def picture(rng: Generator) -> Piece:
    x, half, z = rng.uniform(0.12, 0.65), rng.uniform(0.15, 0.45), rng.uniform(1.3, 1.7)
    rim, thick = rng.uniform(0.003, 0.05), rng.uniform(0.003, 0.035)
    art = material(rng, "picture")
    if rng.random() < 0.06:
        art = art._replace(gloss=0.85, roughness=0.0)  # a mirror
    piece = Piece("picture").box((-x, -thick, z - half), (x, 0, z + half), material(rng, "frame"))
    return piece.box((rim - x, -thick - 0.002, z - half + rim), (x - rim, 0, z + half - rim), art)


def television(rng: Generator) -> Piece:
    return _screen(Piece("television"), rng, rng.uniform(0.4, 0.75), rng.uniform(0.9, 1.3))


def switch(rng: Generator) -> Piece:
    z, finish = rng.choice([0.3, 1.1, 1.4]), material(rng, "frame")
    return Piece("switch").box((-0.04, -0.012, z), (0.04, 0, z + rng.uniform(0.08, 0.13)), finish)


def radiator(rng: Generator) -> Piece:
    piece, finish = Piece("radiator"), material(rng, "white")
    x, z = rng.uniform(0.25, 0.7), rng.uniform(0.55, 0.85)
    for left in np.arange(-x, x, 0.06):
        piece.box((left, -0.11, 0.14), (left + 0.04, -0.02, z), finish)
    return piece.box((-x, -0.07, 0.17), (x, 0, z - 0.03), finish)


def ledge(rng: Generator) -> Piece:
    x, z = rng.uniform(0.3, 0.8), rng.uniform(1.1, 1.8)
    piece = Piece("shelf").box((-x, -0.24, z - 0.03), (x, 0, z), material(rng, "board"))
    for left in rng.uniform(0.1 - x, x - 0.1, rng.integers(1, 6)):
        piece.parts += [(np.add(v, (left, -0.12, z)), f, m) for v, f, m in vessel(rng).parts]
    return piece


def pipe(rng: Generator) -> Piece:
    radius = rng.uniform(0.008, 0.05)
    return Piece("pipe").rod((0, -0.06, 0), (0, -0.06, 4.5), radius, material(rng, "frame"))


def closed_door(rng: Generator) -> Piece:
    piece, leaf, trim = Piece("door"), material(rng, "board"), material(rng, "board")
    piece.box((-0.42, -0.012, 0.01), (0.42, 0, 2.02), leaf)
    for low, high in (
        ((-0.5, 0), (-0.425, 2.03)),
        ((0.425, 0), (0.5, 2.03)),
        ((-0.5, 2.03), (0.5, 2.1)),
    ):
        piece.box((low[0], -0.03, low[1]), (high[0], 0, high[1]), trim)
    if rng.random() < 0.5:
        for z0, z1 in ((0.15, 0.85), (1.0, 1.88)):
            piece.box((-0.28, -0.022, z0), (0.28, 0, z1), leaf)
    return piece.box((0.24, -0.07, 1.02), (0.37, 0, 1.04), material(rng, "metal"))
