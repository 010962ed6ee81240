"""Gives each pixel to a plane or leaves it free, whichever fits the images with fewest borders."""

from dataclasses import dataclass

import numpy as np
from numba import njit, prange

from objectsplat_ros.depth.aggregation import aggregate
from objectsplat_ros.depth.matching import Match
from objectsplat_ros.depth.planes import find_planes

FREE_COST = 0.25  # what a pixel pays for lying on no plane
DISAGREE_COST = 0.05  # and for a plane that is far from its smooth depth
BORDER, EDGE = 8.0, 6.0
REMEMBERED = 12
ELSEWHERE = 0.03  # of the depth
MIN_AREA, MIN_DISTINCT = 0.02, 0.003  # shares of the image, for a plane to be remembered


@dataclass(frozen=True)
class Flattened:
    """Each is [h, w]."""

    inverse_depth: np.ndarray
    flat: np.ndarray  # bool: the pixel lies on a plane
    runner_up: np.ndarray  # inverse depth on the best plane that passes somewhere else
    lead: np.ndarray  # how much more that plane costs


class Flattener:
    """Remembers large planes, so that a floor found once still serves where it is blank."""

    def __init__(self) -> None:
        self._known = np.empty((0, 4))  # n . x + d = 0 in the odom frame, newest first

    def flatten(self, match: Match, odom_from_camera: np.ndarray, up: np.ndarray) -> Flattened:
        """`up` is in the camera's frame."""
        rays, smooth, distinct = match.camera.rays(), match.inverse_depth, match.distinct
        slack = np.clip(0.35 * match.per_pixel, 0.012 * smooth, 0.05 * smooth)
        known = self._known @ odom_from_camera
        known = known[np.abs(known[:, 3]) > 0.01]
        found = find_planes(rays[distinct], smooth[distinct], slack[distinct], up)
        planes = np.vstack([found, -known[:, :3] / known[:, 3:]]).astype(np.float32)

        offers = np.dstack([rays @ planes.T, smooth])
        spacing = np.float32(match.spacing)
        costs = _label_costs(match.costs, offers / spacing - 1, slack / spacing)
        totals = aggregate(costs, match.grey, BORDER, BORDER, EDGE)
        labels = totals.argmin(2)
        chosen = np.take_along_axis(offers, labels[..., None], 2)[..., 0]
        flat = (labels < len(planes)) & (chosen > spacing)

        agrees = flat & distinct & (np.abs(chosen - smooth) < 1.5 * slack)
        area, support = (
            np.bincount(labels[m], minlength=len(planes)) / flat.size for m in (flat, agrees)
        )
        large = [
            k
            for k in np.argsort(-area, kind="stable")
            if area[k] > MIN_AREA and support[k] > MIN_DISTINCT
        ]
        self._remember(planes[large], known, odom_from_camera)
        inverse_depth = np.where(flat, chosen, smooth)
        return Flattened(inverse_depth, flat, *_runner_up(totals, offers, labels, match.spacing))

    def _remember(
        self, planes: np.ndarray, known: np.ndarray, odom_from_camera: np.ndarray
    ) -> None:
        new = np.column_stack([planes, -np.ones(len(planes))])
        new /= np.linalg.norm(planes, axis=1, keepdims=True)
        kept: list[np.ndarray] = []
        for plane in (*new, *(known * -np.sign(known[:, 3:]))):
            if not any(plane[:3] @ k[:3] > 0.995 and abs(plane[3] - k[3]) < 0.03 for k in kept):
                kept.append(plane)
        self._known = np.reshape(kept[:REMEMBERED], (-1, 4)) @ np.linalg.inv(odom_from_camera)


@njit(cache=True, nogil=True, parallel=True, fastmath=True, error_model="numpy")
def _label_costs(costs: np.ndarray, offers: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """The matching cost at each offered sweep plane [h, w, K]; the last is the smooth depth's."""
    height, width, count = offers.shape
    result = np.empty_like(offers)
    for v in prange(height):
        for u in range(width):
            own, give = offers[v, u, count - 1], 0.3 * slack[v, u]
            for k in range(count):
                offer = offers[v, u, k]
                at = offer + max(-give, min(give, own - offer))  # poses are never exact
                if not 0 <= at < costs.shape[2] - 1:
                    result[v, u, k] = 2
                    continue
                low, high = costs[v, u, int(at)], costs[v, u, int(at) + 1]
                apart = min(abs(offer - own) / (3 * slack[v, u]), 1.0)
                result[v, u, k] = (
                    max(low + (at - int(at)) * (high - low), 0) + DISAGREE_COST * apart
                )
            result[v, u, count - 1] += FREE_COST
    return result


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _runner_up(
    totals: np.ndarray, offers: np.ndarray, labels: np.ndarray, spacing: float
) -> tuple[np.ndarray, np.ndarray]:
    """The cheapest plane's offer that differs from the chosen one, and its extra cost."""
    second, lead = offers[..., -1].copy(), np.full(labels.shape, 8 * BORDER, np.float32)
    for v, u in np.ndindex(labels.shape):
        chosen, least = offers[v, u, labels[v, u]], totals[v, u, labels[v, u]]
        for k in range(offers.shape[2] - 1):
            offer, extra = offers[v, u, k], totals[v, u, k] - least
            if extra < lead[v, u] and offer > spacing and abs(offer - chosen) > ELSEWHERE * chosen:
                second[v, u], lead[v, u] = offer, extra
    return second, lead
