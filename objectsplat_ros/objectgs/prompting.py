"""Segments a whole image with few prompts, by asking only where no mask has answered yet."""

import cv2
import numpy as np
import torch

from objectsplat_ros.objectgs.sam import MASK_PX, Sam
from objectsplat_ros.objectgs.sighting import resize_ids

_BATCH = 4
_MIN_PIXELS = 10  # on the mask grid
_MIN_QUALITY = 0.55
_WHOLE_MARGIN = 0.1  # a larger reading wins unless it is this much worse than the best
_OUTPUT_PX = 2 * MASK_PX


def segment_image(sam: Sam, color: np.ndarray, known_ids: np.ndarray, budget: int) -> np.ndarray:
    """Instance numbers on a square grid; 0 where SAM is sure of nothing."""
    features = sam.encode(color)
    known = resize_ids(known_ids, MASK_PX, MASK_PX)
    numbers = np.zeros((MASK_PX, MASK_PX), np.int32)
    tried = np.zeros((MASK_PX, MASK_PX), np.uint8)
    found: list[torch.Tensor] = []
    qualities: list[float] = []
    while budget > 0:
        points = _next_points(numbers, known, tried, min(_BATCH, budget))
        if not len(points):
            break
        budget -= len(points)
        logits, quality = _whole_readings(*sam.decode(features, points))
        found += logits
        qualities += quality.tolist()
        numbers = _paint(torch.stack(found), np.array(qualities))
    logits = torch.nn.functional.interpolate(torch.stack(found)[None], _OUTPUT_PX, mode="bilinear")
    return _paint(logits[0], np.array(qualities))


def _next_points(
    numbers: np.ndarray, known: np.ndarray, tried: np.ndarray, count: int
) -> np.ndarray:
    """The middles of the widest regions that have no mask. The map's outlines part regions."""
    edges = np.zeros_like(tried)
    edges[1:] |= known[1:] != known[:-1]
    edges[:, 1:] |= known[:, 1:] != known[:, :-1]
    free = ((numbers == 0) & (edges == 0) & (tried == 0)).astype(np.uint8)
    room = cv2.distanceTransform(np.pad(free, 1), cv2.DIST_L2, 3)[1:-1, 1:-1].copy()
    points = []
    while len(points) < count and room.max() > 1.5:
        row, column = (int(i) for i in np.unravel_index(room.argmax(), room.shape))
        points.append((row, column))
        radius = float(room[row, column])
        cv2.circle(tried, (column, row), int(np.clip(radius, 4, 8)), 1, -1)
        # Its mask will probably cover its surroundings, so the batch looks elsewhere.
        cv2.circle(room, (column, row), int(max(1.5 * radius, 12)), 0, -1)
    return np.array(points)


def _whole_readings(logits: torch.Tensor, iou: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Of each prompt's subpart, part and whole, the largest that is about as good as the best."""
    areas = (logits > 0).sum(dim=(2, 3))
    stability = (logits > 1).sum(dim=(2, 3)) / (logits > -1).sum(dim=(2, 3)).clamp(min=1)
    quality = (iou + stability) / 2 * (areas >= _MIN_PIXELS)
    good = quality >= quality.amax(dim=1, keepdim=True) - _WHOLE_MARGIN
    prompts, choice = torch.arange(len(logits)), (areas * good).argmax(dim=1)
    return logits[prompts, choice], quality[prompts, choice]


def _paint(logits: torch.Tensor, qualities: np.ndarray) -> np.ndarray:
    """One image from overlapping masks: duplicates are dropped, small ones lie on large ones."""
    masks = logits > 0
    flat = masks.flatten(1).float()
    shared = (flat @ flat.T).cpu().numpy()
    areas = shared.diagonal()
    iou = shared / np.maximum(areas + areas[:, None] - shared, 1)
    kept: list[int] = []
    for index in np.argsort(-qualities, kind="stable").tolist():
        if qualities[index] >= _MIN_QUALITY and not (iou[index, kept] > 0.6).any():
            kept.append(index)
    kept.sort(key=lambda index: -areas[index])
    numbers = torch.zeros(masks.shape[1:], dtype=torch.int32, device=masks.device)
    for number, index in enumerate(kept, 1):
        numbers.masked_fill_(masks[index], number)
    return numbers.cpu().numpy()
