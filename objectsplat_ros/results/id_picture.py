"""An image of ids for people: each object in its colour, with its name and id written on it."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from objectsplat_ros.objectgs.colors import id_colors

MAX_NAME = 24  # characters
MIN_PIXELS = 16


def id_picture(ids: np.ndarray, names: Mapping[int, str]) -> np.ndarray:
    """RGB. Larger objects are labelled first. Where a name has no room, the id stands alone."""
    picture, taken = Image.fromarray(id_colors(ids)), np.zeros(ids.shape, bool)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(max(ids.shape[1] // 55, 10))
    present, numbers, counts = np.unique(ids, return_inverse=True, return_counts=True)
    numbers = numbers.reshape(ids.shape) + 1
    spans = ndimage.find_objects(numbers)
    for index in np.argsort(-counts, kind="stable")[: np.sum(counts >= MIN_PIXELS)]:
        if (name := names.get(object_id := int(present[index]))) is None:
            continue
        depth = ndimage.distance_transform_cdt(np.pad(numbers[spans[index]] == index + 1, 1))
        deepest = np.argwhere(depth == depth.max())
        middle = deepest[len(deepest) // 2] - 1 + [part.start for part in spans[index]]
        for text in (f"{' '.join(name[:MAX_NAME].split())} {object_id}", str(object_id)):
            left, top, right, bottom = map(int, draw.textbbox((0, 0), text, font, stroke_width=1))
            size = np.array([bottom - top, right - left])
            y, x = (middle - size // 2).clip(0, (ids.shape - size).clip(0)).tolist()
            if not (room := taken[y : y + size[0], x : x + size[1]]).any():
                room[:] = True
                place = x - left, y - top
                draw.text(place, text, "white", font, stroke_width=1, stroke_fill="black")
                break
    return np.asarray(picture)
