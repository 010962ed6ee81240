"""One stable colour for each id."""

import numpy as np
from numpy.typing import ArrayLike

UNLABELLED = (128, 128, 128)


def id_colors(ids: ArrayLike) -> np.ndarray:
    """uint8 RGB [..., 3]. Irrational steps keep neighbouring ids far apart; id 0 is grey."""
    number = np.asarray(ids, np.float64)[..., None]
    hue = number * 0.6180339887498949 % 1
    saturation = 0.55 + 0.4 * (number * 0.7548776662466927 % 1)
    value = 0.7 + 0.3 * (number * 0.5698402909980532 % 1)
    sector = (np.array([5, 3, 1]) + hue * 6) % 6
    rgb = value * (1 - saturation * np.clip(np.minimum(sector, 4 - sector), 0, 1))
    return np.where(number == 0, UNLABELLED, np.rint(rgb * 255)).astype(np.uint8)
