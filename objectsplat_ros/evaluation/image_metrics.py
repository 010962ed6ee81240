"""Scores of rendered views: PSNR of colour, and IoU and boundary IoU of ids."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

MIN_INSTANCE_PIXELS = 100
BAND_SHARE = 0.02  # of the image's diagonal
MAX_PSNR_DB = 100.0


def psnr(color: np.ndarray, true_color: np.ndarray, valid: np.ndarray | None = None) -> float:
    """In dB, of two uint8 images, over the `valid` pixels; NaN if there are none."""
    errors = (color.astype(np.float64) - true_color) / 255
    errors = errors if valid is None else errors[valid]
    if not errors.size:
        return float("nan")
    return float(-10 * np.log10(max(np.mean(errors**2), 10 ** (-MAX_PSNR_DB / 10))))


def instance_ious(ids: np.ndarray, true_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """IoU and boundary IoU of each true instance of at least MIN_INSTANCE_PIXELS.

    The numbers in both images are arbitrary and are matched one to one. Pixels whose truth is 0
    are not judged. Boundary IoU compares the bands just inside the two outlines.
    """
    judged = true_ids > 0
    truths, rows, sizes = np.unique(true_ids[judged], return_inverse=True, return_counts=True)
    found, columns = np.unique(ids[judged], return_inverse=True)
    overlap = np.bincount(rows * len(found) + columns, minlength=len(truths) * len(found))
    overlap = overlap.reshape(len(truths), len(found))
    iou = overlap / (sizes[:, None] + overlap.sum(axis=0) - overlap) * (found > 0)
    truths, iou = truths[sizes >= MIN_INSTANCE_PIXELS], iou[sizes >= MIN_INSTANCE_PIXELS]

    ious, boundary_ious = np.zeros((2, len(truths)))
    for row, column in zip(*linear_sum_assignment(-iou), strict=True):
        if iou[row, column] > 0:
            shown, true = _band((ids == found[column]) & judged), _band(true_ids == truths[row])
            ious[row] = iou[row, column]
            boundary_ious[row] = np.sum(shown & true) / np.sum(shown | true)
    return ious, boundary_ious


def mean_ious(views: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float]:
    """mIoU and boundary IoU of (ids, true_ids) pairs: the mean in each view, then over views."""
    scores = [instance_ious(ids, true_ids) for ids, true_ids in views]
    means = [(ious.mean(), boundary.mean()) for ious, boundary in scores if len(ious)]
    miou, boundary_iou = np.mean(means, axis=0) if means else (np.nan, np.nan)
    return float(miou), float(boundary_iou)


def _band(mask: np.ndarray) -> np.ndarray:
    width_px = max(round(BAND_SHARE * np.hypot(*mask.shape)), 1)
    kernel = np.ones((2 * width_px + 1,) * 2, np.uint8)
    return mask & (cv2.erode(mask.astype(np.uint8), kernel, borderValue=(0,)) == 0)
