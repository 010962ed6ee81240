"""Segments what the detector missed with few points, by asking only where no mask has answered."""

import cv2
import numpy as np
import torch

from objectsplat_ros.objectgs.sam import GRID_PX, Sam, overlaps, quality_of
from objectsplat_ros.objectgs.sam_encoder import Features
from objectsplat_ros.objectgs.visibility import resize_ids

_BATCH = 4
_MIN_QUALITY = 0.55
_MIN_DETAIL_QUALITY = 0.65
_WHOLE_MARGIN = 0.15  # a larger reading wins unless it is this much worse than the best
_BACKDROP_SHARE = 0.06  # of the image; a mask this large may have swallowed small things
_DETAIL_PROMPTS = 0.25  # share of the budget that looks for them
_MAX_WHOLE_SHARE = 0.1  # a mask inside a larger one than this is a thing of its own, not a part
_OUTPUT_PX = 2 * GRID_PX


def segment_rest(
    sam: Sam,
    features: Features,
    things: torch.Tensor,
    color: np.ndarray,
    known_ids: np.ndarray,
    budget: int,
) -> np.ndarray:
    """Instance numbers on a square grid; 0 where SAM is sure of nothing.

    The masks `things` are numbered from 1, in their order.
    """
    known = resize_ids(known_ids, GRID_PX, GRID_PX)
    tried = np.zeros((GRID_PX, GRID_PX), np.uint8)
    found: list[torch.Tensor] = []
    qualities: list[float] = []
    numbers = _paint(things, found, qualities, GRID_PX)
    covering = budget - int(_DETAIL_PROMPTS * budget)
    while len(points := _open_points(numbers, known, tried, min(_BATCH, covering - len(found)))):
        logits, quality = _whole_readings(*sam.decode(features, points))
        found += logits
        qualities += quality.tolist()
        numbers = _paint(things, found, qualities, GRID_PX)

    numbers[numbers <= len(things)] = 0  # what stands out within a thing is mostly its part
    if len(points := _detail_points(numbers, known, color, budget - covering)):
        backdrops = np.bincount(numbers.ravel())[numbers[tuple(points.T)]] / numbers.size
        logits, quality = _whole_readings(*sam.decode(features, points), backdrops / 5)
        found += logits
        qualities += (quality * (quality > _MIN_DETAIL_QUALITY)).tolist()
    return _without_specks(_paint(things, found, qualities, _OUTPUT_PX))


def _open_points(
    numbers: np.ndarray, known: np.ndarray, tried: np.ndarray, count: int
) -> np.ndarray:
    """The middles of the widest regions that have no mask, parted along the map's outlines."""
    room = np.minimum(_room((numbers == 0) & (tried == 0)), _room(~_edges(known)) + 2)
    points: list[tuple[int, int]] = []
    while len(points) < count and room.max() > 1.5:
        row, column = (int(i) for i in np.unravel_index(room.argmax(), room.shape))
        points.append((row, column))
        radius = float(room[row, column])
        cv2.circle(tried, (column, row), int(np.clip(radius, 4, 8)), (1,), -1)
        # Its mask will probably cover its surroundings, so the batch looks elsewhere.
        cv2.circle(room, (column, row), int(max(1.5 * radius, 12)), (0,), -1)
    return np.array(points)


def _detail_points(
    numbers: np.ndarray, known: np.ndarray, color: np.ndarray, count: int
) -> np.ndarray:
    """Spots that stand out well inside a large mask: a lamp on the ceiling, a cup on a table."""
    small = cv2.resize(color, (GRID_PX, GRID_PX), interpolation=cv2.INTER_AREA)
    contrast = cv2.absdiff(small, cv2.medianBlur(small, 21)).max(axis=2).astype(np.float32)
    contrast = cv2.GaussianBlur(contrast, (0, 0), 1.0)
    _, regions, areas = np.unique(known, return_inverse=True, return_counts=True)
    backdrops = np.bincount(numbers.ravel())[numbers]
    contrast *= np.where(areas[regions.reshape(known.shape)] < backdrops / 10, 2, 1)
    large = (numbers > 0) & (backdrops > _BACKDROP_SHARE * numbers.size)
    closed = cv2.medianBlur(numbers.astype(np.uint8), 5)
    contrast *= large & (_room(~_edges(closed)) > 2.5)
    points: list[tuple[int, int]] = []
    while len(points) < count and contrast.max() > 6:
        row, column = (int(i) for i in np.unravel_index(contrast.argmax(), contrast.shape))
        points.append((row, column))
        cv2.circle(contrast, (column, row), 10, (0,), -1)
    return np.array(points)


def _edges(ids: np.ndarray) -> np.ndarray:
    edges = np.zeros(ids.shape, bool)
    edges[1:] |= ids[1:] != ids[:-1]
    edges[:, 1:] |= ids[:, 1:] != ids[:, :-1]
    return edges


def _room(free: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the nearest that is not free, or to the image's border."""
    padded = np.pad(free.astype(np.uint8), 1)
    return cv2.distanceTransform(padded, cv2.DIST_L2, 3)[1:-1, 1:-1].copy()


def _whole_readings(
    logits: torch.Tensor, iou: torch.Tensor, max_shares: np.ndarray | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Of each prompt's subpart, part and whole, the largest that is about as good as the best."""
    areas = (logits > 0).float().mean(dim=(2, 3))
    quality = quality_of(logits, iou)
    if max_shares is not None:
        quality = quality * (areas <= iou.new_tensor(max_shares)[:, None])
    good = quality >= quality.amax(dim=1, keepdim=True) - _WHOLE_MARGIN
    prompts, choice = torch.arange(len(logits)), (areas * good).argmax(dim=1)
    return logits[prompts, choice], quality[prompts, choice]


def _paint(
    things: torch.Tensor, found: list[torch.Tensor], qualities: list[float], side_px: int
) -> np.ndarray:
    """One image from overlapping masks: duplicates and parts go, small ones lie on large ones."""
    count = len(things)
    if not count + len(found):
        return np.zeros((side_px, side_px), np.int32)
    logits = torch.stack([*things, *found])[None]
    masks = torch.nn.functional.interpolate(logits, side_px, mode="bilinear")[0] > 0
    shared = overlaps(masks)
    areas, quality = shared.diagonal(), np.array([0.0] * count + qualities)
    iou = shared / np.maximum(areas + areas[:, None] - shared, 1)
    inside = (shared > 0.8 * areas[:, None]) & (areas > 1.6 * areas[:, None])
    wholes = (quality >= _MIN_QUALITY) & (areas < _MAX_WHOLE_SHARE * side_px**2)
    is_part = (inside & wholes & (quality > quality[:, None] - 0.1)).any(axis=1)
    is_part |= shared[:, :count].sum(axis=1) > areas / 2
    kept: list[int] = []
    for index in np.argsort(-quality, kind="stable").tolist():
        if quality[index] >= _MIN_QUALITY and not (is_part[index] or any(iou[index, kept] > 0.6)):
            kept.append(index)
    numbers = torch.zeros(masks.shape[1:], dtype=torch.int32, device=masks.device)
    for layer in (kept, range(count)):
        for index in sorted(layer, key=lambda index: -areas[index]):
            numbers.masked_fill_(masks[index], index + 1)
    return numbers.cpu().numpy()


def _without_specks(numbers: np.ndarray) -> np.ndarray:
    """Drop the hairlines and crumbs that are left of a mask where others lie on it."""
    cleaned = np.zeros_like(numbers)
    for number in np.unique(numbers[numbers > 0]):
        mask = (numbers == number).astype(np.uint8)
        mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        _, parts, stats, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
        areas = stats[:, cv2.CC_STAT_AREA]
        areas[0] = 0
        cleaned[(areas > areas.max() / 20)[parts]] = number
    return cleaned
