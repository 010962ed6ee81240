"""Where in a keyframe the segmenter's effort does most good: all of it, a distant part, or none."""

import cv2
import numpy as np

from objectsplat_ros.core.frames import WHOLE_VIEW, Window
from objectsplat_ros.objectgs.visibility import Visible

_MIN_GAIN = 0.25  # of what the whole view would give if nothing in it were known
_CLOSE_UP_WORTH = 0.6  # it cuts objects off, and so tells less about what is one thing
_CELLS, _WINDOW_CELLS = 20, 9  # along each side of the image


def choose_window(visible: Visible, votes: np.ndarray, views: float) -> Window | None:
    """`votes` is each visible anchor's total. It wants `views` views as sharp as the one on offer.

    A close-up costs SAM the same as the whole view, and resolves the room beyond a doorway.
    """
    zoomed = np.minimum(visible.weights * _CELLS / _WINDOW_CELLS, 1)
    whole_gains, zoomed_gains = (
        np.maximum(w - votes / views, 0) for w in (visible.weights, zoomed)
    )
    height, width = visible.size
    cells = visible.rows * _CELLS // height * _CELLS + visible.columns * _CELLS // width
    totals = cv2.integral(np.bincount(cells, zoomed_gains, _CELLS**2).reshape(_CELLS, _CELLS))
    n = _WINDOW_CELLS
    sums = totals[n:, n:] - totals[:-n, n:] - totals[n:, :-n] + totals[:-n, :-n]
    gains = _CLOSE_UP_WORTH * sums
    if max(gains.max(), whole_gains.sum()) < _MIN_GAIN * visible.weights.sum():
        return None
    if gains.max() <= whole_gains.sum():
        return WHOLE_VIEW
    top, left = (int(i) for i in np.unravel_index(gains.argmax(), gains.shape))
    return left / _CELLS, top / _CELLS, (left + n) / _CELLS, (top + n) / _CELLS


def pixels_of(window: Window, shape: tuple[int, ...]) -> tuple[slice, slice]:
    left, top, right, bottom = np.rint(np.multiply(window, shape[1::-1] * 2)).astype(int)
    return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))
