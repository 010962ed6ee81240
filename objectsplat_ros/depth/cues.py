"""Candidate depths for each pixel, and the cues by which the network `DepthRefiner` judges them.

Cues hold no colour and no length in metres, so they serve a table top as they do a hall.
"""

import cv2
import numpy as np

from objectsplat_ros.depth.consistency import Testimony
from objectsplat_ros.depth.flattening import Flattened
from objectsplat_ros.depth.matching import Match

CANDIDATES, CUES = 5, 32
GAIN = 30  # the first cues are asinh(GAIN * log(candidate's depth / flattened depth))
BRIDGE_STEP = 4  # pixels that share one fitted plane
BRIDGE_SHARE = 0.06  # of the image's width: how far support reaches


def cues_of(match: Match, flattened: Flattened, testimony: Testimony, up: np.ndarray) -> np.ndarray:
    """[h, w, CUES]. `up` is in the camera's frame."""
    inverse, grey = flattened.inverse_depth, match.grey
    candidates = [
        inverse,
        match.inverse_depth,
        flattened.runner_up,
        cv2.erode(inverse, np.ones((5, 5), np.uint8)),  # a window fattens what stands in front
        bridged(inverse, match.distinct + np.float32(0.1) * testimony.undisputed()),
    ]
    candidates = [np.maximum(each, np.float32(match.spacing)) for each in candidates]
    cost, *other_costs = (_cost_at(match, each) for each in candidates)
    log_inverse = np.log(inverse)
    variance = cv2.blur(grey * grey, (3, 3)) - cv2.blur(grey, (3, 3)) ** 2
    step = cv2.morphologyEx(log_inverse, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    widest_m, sources = match.baselines(inverse)
    rays = match.camera.rays()
    cues = [
        *(np.arcsinh(GAIN * (log_inverse - np.log(each))) for each in candidates[1:]),
        *(np.arcsinh(10 * (each - cost)) for each in other_costs),
        4 * cost - 2,
        4 * (match.typical_cost - cost),
        2 * flattened.flat - 1,
        np.log(flattened.lead + 0.1) / 2 - 1,
        np.log(match.camera.fx * widest_m * inverse + 0.3) - 2,
        np.log(widest_m * inverse + 0.003) + 2,
        2 * sources - 1,
        np.log(np.maximum(variance, 0) + 0.05) / 3,
        np.arcsinh(np.abs(cv2.Laplacian(grey, cv2.CV_32F))) / 2 - 1,
        np.log(step + 0.002) / 2 + 2,
        np.arcsinh(GAIN * (log_inverse - cv2.blur(log_inverse, (9, 9)))),
        np.arcsinh(300 * cv2.Laplacian(inverse, cv2.CV_32F) / inverse) / 2,
        np.log(inverse / match.spacing) - 3,
        2 * (log_inverse - log_inverse.mean()),
        2 * rays @ up.astype(np.float32),
        _facing_up(match, rays, inverse, up),
        match.distinct,
        *(np.log1p(count) for count in testimony.counts()),
        GAIN * testimony.mean_excess,
        GAIN * testimony.mean_miss,
    ]
    return np.stack(cues, 2, dtype=np.float32)


def bridged(inverse_depth: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each pixel on the plane that best fits the weighted pixels around it, as across a gap."""
    height, width = inverse_depth.shape
    y, x = np.mgrid[:height, :width].astype(np.float32) / width
    weight = weight + np.float32(1e-3)
    size = -(-width // BRIDGE_STEP), -(-height // BRIDGE_STEP)
    terms, reach = (x, y, np.float32(1), inverse_depth), BRIDGE_SHARE * size[0]
    sums = np.empty((size[1], size[0], 3, 4))
    for row in range(3):
        for column in range(row, 4):
            product = weight * terms[row] * terms[column]
            small = cv2.resize(product, size, interpolation=cv2.INTER_AREA)
            sums[..., row, column] = cv2.GaussianBlur(small, (0, 0), reach)
        sums[..., row, :row] = sums[..., :row, row]
    damping = np.diag([1e-5, 1e-5, 0]) * sums[..., 2:, 2:3]  # for support along one line
    planes = np.linalg.solve(sums[..., :3] + damping, sums[..., 3:])[..., 0]
    planes = cv2.resize(planes.astype(np.float32), (width, height))
    return planes[..., 0] * x + planes[..., 1] * y + planes[..., 2]


def _cost_at(match: Match, inverse_depth: np.ndarray) -> np.ndarray:
    plane = np.clip(inverse_depth / match.spacing - 0.5, 0, match.costs.shape[2] - 1).astype(int)
    return np.take_along_axis(match.costs, plane[..., None], 2)[..., 0]


def _facing_up(
    match: Match, rays: np.ndarray, inverse_depth: np.ndarray, up: np.ndarray
) -> np.ndarray:
    """The normal's vertical part: 1 on a floor, 0 on a wall, -1 on a ceiling."""
    across = cv2.Sobel(inverse_depth, cv2.CV_32F, 1, 0, scale=match.camera.fx / 8)
    down = cv2.Sobel(inverse_depth, cv2.CV_32F, 0, 1, scale=match.camera.fy / 8)
    along = inverse_depth - across * rays[..., 0] - down * rays[..., 1]
    x, y, z = up.tolist()
    return -(x * across + y * down + z * along) / np.sqrt(across**2 + down**2 + along**2)
