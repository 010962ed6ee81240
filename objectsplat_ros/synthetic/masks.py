"""True instance masks, spoilt in the ways in which the segmenter's are."""

import cv2
import numpy as np

_GRID_PX = 112  # SAM's masks at the default size
_WOBBLE = 0.008  # of the image's width: how far outlines stray
_MISSED, _HALVED, _JOINED = 0.1, 0.1, 0.05  # chances for each instance


def flawed(ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Coarse, with wandering outlines; some are missing, in two or joined to a neighbour."""
    height, width = ids.shape
    rows, columns = (np.indices((_GRID_PX,) * 2) + 0.5) / _GRID_PX
    wobble = cv2.resize(rng.normal(0, _WOBBLE * width, (12, 12, 2)), (_GRID_PX,) * 2)
    rows = (rows * height + wobble[..., 0]).astype(int).clip(0, height - 1)
    columns = (columns * width + wobble[..., 1]).astype(int).clip(0, width - 1)
    coarse = ids[rows, columns]
    present = np.unique(coarse[coarse > 0])
    numbers = dict(zip(present.tolist(), 1 + 2 * rng.permutation(len(present)), strict=True))
    masks = np.zeros(coarse.shape, np.int32)
    for instance, number in numbers.items():
        mask, fate = coarse == instance, rng.random()
        rim = (cv2.dilate(mask.astype(np.uint8), np.ones((3, 3))) > 0) & ~mask
        if fate < _MISSED:
            continue
        masks[mask] = number
        if fate < _MISSED + _HALVED:
            along = rng.normal() * rows + rng.normal() * columns
            masks[mask & (along > np.median(along[mask]))] = number + 1
        elif fate < _MISSED + _HALVED + _JOINED and rim.any():
            masks[mask] = numbers.get(int(rng.choice(coarse[rim])), number)
    return masks
