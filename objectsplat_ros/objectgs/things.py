"""Whole things: the detector's boxes, outlined by SAM."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from objectsplat_ros.objectgs.sam import Sam, overlaps, quality_of
from objectsplat_ros.objectgs.sam_encoder import Features
from objectsplat_ros.objectgs.traits import BACKDROPS, DEPICTING, UPHOLSTERED, kind_of

FAINT, SURE, CLEAR = 0.05, 0.1, 0.2  # the detector's scores; SURE is its customary threshold
_SAME_BOX_IOU = 0.7
_MIN_IOU, _MIN_CLEAR_IOU = 0.8, 0.6  # SAM's estimate of its mask, which tells more than the score
_SAME_MASK_IOU = 0.6
_INSIDE = 0.8
_SAME_COLOR = 5.0  # about twice the least difference that people notice


@dataclass(frozen=True)
class Things:
    logits: torch.Tensor  # [T, side, side] SAM's masks
    boxes: np.ndarray  # [T] which box each came from


def outline(
    sam: Sam,
    features: Features,
    color: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    names: np.ndarray,
    budget: int,
) -> Things:
    """`names` has each box's best name, and `scores` how sure the detector is of it."""
    scores = scores * ~np.isin(names, BACKDROPS)
    sized = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    distinct = cv2.dnn.NMSBoxes(sized.tolist(), scores.tolist(), FAINT, _SAME_BOX_IOU)
    chosen = np.array(distinct, int)[:budget]
    if not len(chosen):
        return Things(torch.zeros(0, 1, 1), chosen)
    logits, iou = sam.decode_boxes(features, boxes[chosen])
    needed = np.where(scores[chosen] >= CLEAR, _MIN_CLEAR_IOU, _MIN_IOU)
    good = (iou * (quality_of(logits, iou) > 0)).cpu().numpy() >= needed
    logits = _within(logits, boxes[chosen])
    kept = _wholes(logits > 0, color, good, scores[chosen], names[chosen])
    return Things(logits[kept], chosen[kept])


def _within(logits: torch.Tensor, boxes: np.ndarray) -> torch.Tensor:
    """Where SAM is unsure, its mask spills far out of the box."""
    side = logits.shape[-1]
    centres = (np.arange(side) + 0.5) / side
    margins = 0.05 * (boxes[:, 2:] - boxes[:, :2]) + 1 / side
    low, high = (boxes[:, :2] - margins)[..., None], (boxes[:, 2:] + margins)[..., None]
    x, y = torch.from_numpy((centres > low) & (centres < high)).to(logits.device).unbind(1)
    return torch.where(y[:, :, None] & x[:, None], logits, -logits.abs())


def _wholes(
    masks: torch.Tensor, color: np.ndarray, good: np.ndarray, scores: np.ndarray, names: np.ndarray
) -> list[int]:
    """The masks that are neither a surer one again, nor its part, a group or a picture's."""
    shared, colors = overlaps(masks), _mean_colors(masks, color)
    areas, kinds = shared.diagonal(), np.array([kind_of(name) for name in names])
    pictures = good & (scores >= SURE) & np.isin(names, DEPICTING)
    inside = (shared > _INSIDE * areas[:, None]) & (areas > 2 * areas[:, None])
    depicted = (inside & pictures & (names != names[:, None])).any(axis=1)
    kept: list[int] = []
    for index in np.flatnonzero(good & ~depicted).tolist():  # the surest first
        common, others, area = shared[index, kept], areas[kept], areas[index]
        within, around = common > _INSIDE * area, common > _INSIDE * others
        alike = kinds[kept] == kinds[index]
        again = common > _SAME_MASK_IOU * (area + others - common)
        # A sofa's own cushions have its colour, and those that lie on it seldom do.
        of_a_piece = np.linalg.norm(colors[kept] - colors[index], axis=1) < _SAME_COLOR
        of_a_piece &= np.isin(kinds[kept], UPHOLSTERED)
        is_part = within & (alike | of_a_piece | (scores[index] < SURE))
        is_group = (around & alike).any() or common[~within].sum() > area / 2
        if not (again.any() or is_part.any() or is_group):
            kept.append(index)
    return kept


def _mean_colors(masks: torch.Tensor, color: np.ndarray) -> np.ndarray:
    """[N, 3] in CIELAB, with lightness halved because shading changes it."""
    small = cv2.resize(color, masks.shape[:0:-1], interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(small.astype(np.float32) / 255, cv2.COLOR_RGB2Lab).reshape(-1, 3)
    inside = masks.flatten(1).float().cpu().numpy()
    return inside @ lab / np.maximum(inside.sum(axis=1, keepdims=True), 1) * (0.5, 1, 1)


def nearest_boxes(numbers: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """For each mask from 1 up, the box that is most like its bounds."""
    masks = ((numbers == n).astype(np.uint8) for n in range(1, numbers.max() + 1))
    bounds = np.reshape([cv2.boundingRect(mask) for mask in masks], (-1, 1, 4)) / len(numbers)
    low, size = bounds[..., :2], bounds[..., 2:]
    common = (np.minimum(low + size, boxes[:, 2:]) - np.maximum(low, boxes[:, :2])).clip(0).prod(2)
    iou = common / (size.prod(2) + (boxes[:, 2:] - boxes[:, :2]).prod(1) - common + 1e-9)
    return iou.argmax(axis=1)
