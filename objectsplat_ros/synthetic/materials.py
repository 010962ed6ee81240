"""Tileable patterns, and the finishes that rooms are made of."""

import colorsys
import functools
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from objectsplat_ros.synthetic.shading import LEVELS, TEXEL_UNIT, TEXELS

_AXIS = np.arange(TEXELS)


class Material(NamedTuple):
    red: float
    green: float
    blue: float
    texture: int = 0
    tile_m: float = 1.0
    contrast: float = 0.0
    mottle: float = 0.0
    gloss: float = 0.0  # reflectance head on; it rises towards grazing angles
    roughness: float = 0.0
    glow: float = 0.0


def _noise(rng: Generator, slope: float, stretch: float = 1.0) -> np.ndarray:
    """Unit variance, with a power-law spectrum."""
    rows, columns = np.fft.fftfreq(TEXELS)[:, None], np.fft.rfftfreq(TEXELS) * stretch
    gain = (rows**2 + columns**2 + 1e-4) ** (-slope / 2)
    image = np.fft.irfft2(gain * np.exp(2j * np.pi * rng.random(gain.shape)))
    return (image - image.mean()) / image.std()


def _blocks(rng: Generator, rows: int, columns: int, shift: float, joint: float) -> np.ndarray:
    row = _AXIS[:, None] * rows // TEXELS
    x = (_AXIS + (row * shift * TEXELS / columns).astype(int)) % TEXELS
    tones = 1 + rng.normal(0, rng.uniform(0.02, 0.18), (rows, columns))
    gap = (_AXIS[:, None] * rows % TEXELS < rows) | (x * columns % TEXELS < columns)
    return np.where(gap, joint, tones[row, x * columns // TEXELS])


def _leaves(rng: Generator) -> np.ndarray:
    """Overlapping shapes of every size, which have the statistics of photographs."""
    colors = 255 * np.array([_color(rng, 0.4) for _ in range(8)]) ** 0.7
    image = np.full((TEXELS, TEXELS, 3), colors[0], np.uint8)
    for size in np.sort(3 / rng.uniform(0.035, 1, rng.integers(30, 400)) ** 1.1)[::-1]:
        x, y = map(int, rng.integers(0, TEXELS, 2))
        color = (colors[rng.integers(8)] * rng.uniform(0.4, 1.1)).tolist()
        axes = (int(size), int(size * rng.uniform(0.2, 1)))
        if rng.random() < 0.4:
            cv2.rectangle(image, (x, y), (x + axes[0], y + axes[1]), color, -1)
        else:
            cv2.ellipse(image, (x, y), axes, rng.uniform(0, 180), 0, 360, color, -1)
    return image / image.mean() * (1 + 0.1 * _noise(rng, 1.3))[..., None]


def _text(rng: Generator) -> np.ndarray:
    image, y = np.full((TEXELS, TEXELS, 3), 240, np.uint8), 0
    while y < TEXELS - 20:
        size = rng.choice([0.35, 0.35, 0.5, 1.1])
        y += int(32 * size + rng.choice([0, 0, 25]))
        words = "".join(rng.choice(list("abcdefghiklmnoprstuHMT    "), rng.integers(5, 40)))
        ink = (200 * _color(rng, 0.3) ** 2 * rng.random()).tolist()
        cv2.putText(image, words, (8, y), 0, size, ink, 1 + int(size), cv2.LINE_AA)
    return image / 220


def _stripes(rng: Generator) -> np.ndarray:
    bands = np.tile(rng.uniform(0.4, 1.5, (4, 1)) * rng.uniform(0.8, 1.2, (4, 3)), (2, 1))
    image = bands[_AXIS * 8 // TEXELS] * np.ones((TEXELS, 1, 1))
    return (image + image.transpose(1, 0, 2)) / 2 if rng.random() < 0.4 else image


def _grain(rng: Generator) -> np.ndarray:
    return 1 + 0.16 * _noise(rng, rng.uniform(0.9, 1.5), rng.uniform(6, 20))


_PATTERNS = {
    "noise": lambda rng: 1 + 0.3 * _noise(rng, rng.uniform(1.0, 1.5)),
    "speckle": lambda rng: 1 + 0.3 * _noise(rng, rng.uniform(0.3, 0.9)),
    "grain": _grain,
    "planks": lambda rng: _grain(rng) * _blocks(rng, 16, 2, rng.uniform(0.2, 0.5), 0.55),
    "tiles": lambda rng: (
        _blocks(rng, 4, 4, 0, rng.choice([0.3, 0.6, 1.4])) + 0.04 * _noise(rng, 1.2)
    ),
    "bricks": lambda rng: _blocks(rng, 16, 5, 0.5, rng.choice([0.4, 1.9])) + 0.1 * _noise(rng, 0.8),
    "stripes": _stripes,
    "leaves": _leaves,
    "text": _text,
}
_VARIANTS, _BANK = 3, 12


@functools.cache
def _pyramid(pattern: int, variant: int) -> np.ndarray:
    rng = np.random.default_rng([pattern, variant])
    image = np.atleast_3d(list(_PATTERNS.values())[pattern](rng)) * np.ones(3)
    image = (image if variant % 2 else image.transpose(1, 0, 2)).clip(0.02, 3).astype(np.float32)
    sides = [TEXELS >> level for level in range(LEVELS)]
    levels = [cv2.resize(image, (n, n), interpolation=cv2.INTER_AREA).reshape(-1, 3) for n in sides]
    return np.rint(np.vstack(levels) * TEXEL_UNIT).astype(np.uint8)


def texels(rng: Generator) -> np.ndarray:
    """A scene's share of a fixed bank of patterns. Bricks lie flat, so theirs are odd variants."""
    return np.vstack(
        [
            _pyramid(pattern, int(rng.integers(_BANK)) | (name == "bricks"))
            for pattern, name in enumerate(_PATTERNS)
            for _ in range(_VARIANTS)
        ]
    )


def _color(rng: Generator, vivid: float, darkest: float = 0.15) -> np.ndarray:
    hue = rng.random() if rng.random() < 0.3 + vivid else rng.uniform(0.04, 0.14)
    saturation = rng.uniform(0.4, 0.85) if rng.random() < vivid else rng.uniform(0, 0.5) ** 2
    return np.array(colorsys.hsv_to_rgb(hue, saturation, rng.uniform(darkest, 0.93))) ** 2.2


def _white(rng: Generator) -> np.ndarray:
    return rng.uniform(0.65, 0.85) * (1 - rng.uniform(-0.02, 0.12) * np.array([0, 0.4, 1.2]))


def _timber(rng: Generator) -> np.ndarray:
    hue, saturation = rng.uniform(0.055, 0.1), rng.uniform(0.22, 0.6)
    return np.array(colorsys.hsv_to_rgb(hue, saturation, rng.uniform(0.3, 0.85))) ** 2.2


# Colour, pattern, range of the tile in metres, range of contrast, and chance of gloss.
_FINISHES = {
    "white": (_white, "noise", (0.5, 2), (0, 0.05), 0.15),
    "paint": (lambda rng: _color(rng, 0.12, 0.55), "noise", (0.4, 2), (0, 0.1), 0.1),
    "lacquer": (lambda rng: _color(rng, 0.3), "noise", (0.4, 2), (0, 0.08), 0.7),
    "black": (lambda rng: np.full(3, rng.uniform(0.01, 0.06)), "noise", (0.3, 1), (0, 0.3), 0.7),
    "metal": (lambda rng: np.full(3, rng.uniform(0.2, 0.55)), "grain", (0.3, 1), (0, 0.3), 1),
    "wood": (_timber, "grain", (0.5, 1.5), (0.2, 1.2), 0.5),
    "planks": (_timber, "planks", (1.2, 3), (0.4, 1.2), 0.7),
    "tiles": (lambda rng: _color(rng, 0.05, 0.4), "tiles", (0.5, 2.4), (0.3, 1), 0.75),
    "panels": (_white, "tiles", (2.4, 2.4), (0.2, 0.6), 0),
    "stone": (lambda rng: _color(rng, 0.1, 0.35), "noise", (0.5, 3), (0.1, 0.8), 0.6),
    "bricks": (_timber, "bricks", (1, 1.6), (0.4, 1), 0),
    "carpet": (lambda rng: _color(rng, 0.15, 0.25), "speckle", (0.5, 2.5), (0.15, 1), 0),
    "fabric": (lambda rng: _color(rng, 0.3), "speckle", (0.2, 1), (0.05, 0.6), 0),
    "stripes": (lambda rng: _color(rng, 0.25, 0.5), "stripes", (0.15, 1), (0.2, 1), 0),
    "print": (lambda rng: _color(rng, 0.1, 0.5) * 0.6, "leaves", (0.3, 1.6), (0.5, 1), 0.25),
    "text": (_white, "text", (0.25, 0.9), (0.6, 1), 0.2),
    "leaf": (
        lambda rng: rng.uniform(0.5, 1.5, 3) * (0.05, 0.14, 0.03),
        "noise",
        (0.2, 1),
        (0, 1),
        0,
    ),
}
_USES: dict[str, dict[str, float]] = {
    "wall": {"white": 11, "paint": 6, "tiles": 1, "bricks": 1, "stripes": 0.5, "print": 0.5,
             "planks": 0.6, "stone": 0.8},
    "floor": {"planks": 5, "carpet": 4, "tiles": 3, "stone": 3, "lacquer": 1, "paint": 1},
    "ceiling": {"white": 10, "panels": 3, "planks": 0.5, "stone": 0.5},
    "board": {"wood": 5, "white": 4, "lacquer": 2, "black": 1, "stone": 0.5},
    "frame": {"metal": 2, "black": 2, "wood": 2, "white": 2},
    "cloth": {"fabric": 7, "stripes": 1, "print": 1, "black": 1, "white": 1},
    "rug": {"carpet": 2, "stripes": 1, "print": 2},
    "picture": {"print": 5, "text": 2, "white": 0.5},
    "thing": {"lacquer": 4, "white": 2, "black": 2, "print": 3, "text": 2, "wood": 1, "metal": 1},
}  # fmt: skip


def choose(rng: Generator, weights: dict[str, float]) -> str:
    running = np.cumsum(list(weights.values()))
    return list(weights)[int(np.searchsorted(running, rng.random() * running[-1]))]


def material(rng: Generator, use: str) -> Material:
    """A random material for a use, such as "wall", or of one finish, such as "wood"."""
    finish = choose(rng, _USES[use]) if use in _USES else use
    color, pattern, tile_m, contrast, glossy = _FINISHES[finish]
    gloss = rng.uniform(0.1, 0.45) if finish == "metal" else rng.uniform(0.015, 0.07)
    red, green, blue = color(rng)
    return Material(
        red,
        green,
        blue,
        texture=list(_PATTERNS).index(pattern) * _VARIANTS + int(rng.integers(_VARIANTS)),
        tile_m=rng.uniform(*tile_m),
        contrast=min(rng.uniform(*contrast), 1.0),
        mottle=rng.uniform(0, 0.06 if finish in ("white", "paint") else 0.25),
        gloss=gloss if rng.random() < glossy else 0.0,
        roughness=0.01 + 0.25 * rng.random() ** 2,
    )
