"""Corner tracks, from the matches that the checks have made."""

from collections import deque

import cv2
import numpy as np

from objectsplat_ros.calibration.shot import Shot
from objectsplat_ros.calibration.steps import SPAN
from objectsplat_ros.depth.tracks import Corners

WINDOW_PX = (9, 9)
MAX_REFINEMENT_PX = 2.5


class Linker:
    def __init__(self) -> None:
        self._recent: deque[tuple[Shot, Corners]] = deque(maxlen=SPAN)
        self._issued = 0

    def add(self, shot: Shot) -> Corners:
        view = shot.view
        pixels = (view.rays @ view.camera.matrix.T)[:, :2].astype(np.float32)
        ids = np.full(len(pixels), -1)
        for earlier, known in list(self._recent)[:: 1 - SPAN]:
            old, new = shot.after(earlier).corners
            free = (ids[new] < 0) & ~np.isin(known.ids[old], ids)
            if not free.any():
                continue
            old, new = old[free], new[free]
            # Corners are found at whole pixels, and not at quite the same point each time.
            refined, found, _ = cv2.calcOpticalFlowPyrLK(
                *(earlier.view.grey, view.grey, known.pixels[old], pixels[new]),
                winSize=WINDOW_PX,
                maxLevel=0,
                flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
            )
            kept = (found[:, 0] > 0) & (np.hypot(*(refined - pixels[new]).T) < MAX_REFINEMENT_PX)
            ids[new[kept]], pixels[new[kept]] = known.ids[old[kept]], refined[kept]
        ids = np.where(ids < 0, self._issued + np.arange(len(ids)), ids)
        self._issued += len(ids)
        self._recent.append((shot, Corners(ids, pixels)))
        return self._recent[-1][1]
