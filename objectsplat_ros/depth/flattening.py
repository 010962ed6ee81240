"""Gives each pixel to a plane or leaves it free, whichever fits the images with fewest borders."""

from dataclasses import dataclass

import numpy as np
import torch

from objectsplat_ros.core.kernels import (
    Array,
    Kernel,
    accumulate,
    clamp,
    groups,
    inline,
    lanes,
    real,
)
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.depth.aggregation import aggregate, cheapest
from objectsplat_ros.depth.matching import Match

FREE_COST = 0.25  # what a pixel pays for lying on no plane
DISAGREE_COST = 0.05  # and for a plane that is far from its smooth depth
BORDER, EDGE = 8.0, 6.0
REMEMBERED = 12
ELSEWHERE = 0.03  # of the depth
MIN_AREA, MIN_DISTINCT = 0.02, 0.003  # shares of the image, for a plane to be remembered


@dataclass(frozen=True)
class Flattened:
    """Each is [h, w]."""

    inverse_depth: torch.Tensor
    flat: torch.Tensor  # 1 where the pixel lies on a plane
    runner_up: torch.Tensor  # inverse depth on the best plane that passes somewhere else
    lead: torch.Tensor  # how much more that plane costs


class Flattener:
    """Remembers large planes, so that a floor found once still serves where it is blank."""

    def __init__(self) -> None:
        self._known = np.empty((0, 4))  # n . x + d = 0 in the odom frame, newest first

    def flatten(self, match: Match, found: np.ndarray, odom_from_camera: np.ndarray) -> Flattened:
        """`found` [K, 3] are the planes that this keyframe suggests."""
        known = self._known @ odom_from_camera
        known = known[np.abs(known[:, 3]) > 0.01]
        planes = np.vstack([found, -known[:, :3] / known[:, 3:]]).astype(np.float32)
        smooth, size = match.inverse_depth, match.inverse_depth.shape
        offers = upload(planes.T, smooth.device), match.rays, smooth, match.slack, match.spacing

        costs = smooth.new_empty(*size, len(planes) + 1)
        _label_costs(costs, match.costs, *offers)
        totals = aggregate(costs, match.grey, BORDER, BORDER, EDGE)
        result, counts = smooth.new_empty(4, *size), smooth.new_zeros(2, len(planes) + 1)
        _choose(totals, *offers, match.distinct, result, counts)

        area, support = download(counts)[:, :-1] / smooth.numel()
        large = [
            k
            for k in np.argsort(-area, kind="stable")
            if area[k] > MIN_AREA and support[k] > MIN_DISTINCT
        ]
        self._remember(planes[large], known, odom_from_camera)
        return Flattened(*result)

    def _remember(
        self, planes: np.ndarray, known: np.ndarray, odom_from_camera: np.ndarray
    ) -> None:
        new = np.column_stack([planes, -np.ones(len(planes))])
        new /= np.linalg.norm(planes, axis=1, keepdims=True)
        both = np.vstack([new, known * -np.sign(known[:, 3:])])
        same = (both[:, :3] @ both[:, :3].T > 0.995) & (abs(both[:, 3:] - both[:, 3]) < 0.03)
        kept: list[int] = []
        for index, row in enumerate(same.tolist()):
            if not any(row[earlier] for earlier in kept):
                kept.append(index)
        self._known = both[kept[:REMEMBERED]] @ np.linalg.inv(odom_from_camera)


@inline
def _offer(planes: Array, k: int, x: float, y: float) -> float:
    return planes[0, k] * x + planes[1, k] * y + planes[2, k]


@inline
def _cost_of(costs: Array, offer: float, own: float, slack: float) -> float:
    """Lengths are in sweep planes."""
    at = offer + clamp(own - offer, -0.3 * slack, 0.3 * slack)  # poses are never exact
    if not 0.0 <= at < real(len(costs) - 1):
        return 2.0
    whole = np.uint32(at)
    cost = costs[whole] + (at - real(whole)) * (costs[whole + 1] - costs[whole])
    return max(cost, 0.0) + DISAGREE_COST * min(abs(offer - own) / (3.0 * slack), 1.0)


@Kernel
def _label_costs(
    result: Array,
    costs: Array,
    planes: Array,
    rays: Array,
    smooth: Array,
    slack: Array,
    spacing: float,
) -> None:
    """The matching cost on each plane; the last is the smooth depth's."""
    height, width, count = result.shape
    for v in groups(height):
        for u in lanes(width):
            x, y, own, give = rays[0, v, u], rays[1, v, u], smooth[v, u], slack[v, u] / spacing
            own, here, out = own / spacing - 1.0, costs[v, u], result[v, u]
            for k in range(count - 1):
                out[k] = _cost_of(here, _offer(planes, k, x, y) / spacing - 1.0, own, give)
            out[count - 1] = _cost_of(here, own, own, give) + FREE_COST


@Kernel
def _choose(
    totals: Array,
    planes: Array,
    rays: Array,
    smooth: Array,
    slack: Array,
    spacing: float,
    distinct: Array,
    result: Array,
    counts: Array,
) -> None:
    """The fields of `Flattened`, and for each plane its pixels and those that bear it out."""
    height, width, count = totals.shape
    for v in groups(height):
        for u in lanes(width):
            x, y, own, total = rays[0, v, u], rays[1, v, u], smooth[v, u], totals[v, u]
            label = cheapest(total)
            chosen = _offer(planes, label, x, y) if label < count - 1 else own
            flat = label < count - 1 and chosen > spacing
            if flat:
                accumulate(counts, (0, np.int64(label)), 1.0)
                if distinct[v, u] and abs(chosen - own) < 1.5 * slack[v, u]:
                    accumulate(counts, (1, np.int64(label)), 1.0)
            second, lead = own, 8.0 * BORDER
            for k in range(count - 1):
                offer, extra = _offer(planes, k, x, y), total[k] - total[label]
                if extra < lead and offer > spacing and abs(offer - chosen) > ELSEWHERE * chosen:
                    second, lead = offer, extra
            result[0, v, u], result[1, v, u] = chosen if flat else own, 1.0 if flat else 0.0
            result[2, v, u], result[3, v, u] = second, lead
