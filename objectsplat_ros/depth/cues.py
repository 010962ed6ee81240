"""Candidate depths for each pixel, and the cues by which the refiner judges them.

Cues hold no colour and no length in metres, so they serve a table top as they do a hall.
"""

import math
from functools import lru_cache

import cv2
import numpy as np
import torch

from objectsplat_ros.core.images import (
    along,
    blur,
    dilate,
    erode,
    lens_of,
    nearest_pixel,
    padded_by,
    resized,
)
from objectsplat_ros.core.kernels import Array, Floats, Kernel, floats, groups, inline, lanes, real
from objectsplat_ros.core.transfer import upload
from objectsplat_ros.depth.consistency import Consistency
from objectsplat_ros.depth.flattening import Flattened
from objectsplat_ros.depth.matching import Match

CANDIDATES, CUES = 5, 32
GAIN = 30  # the first cues are asinh(GAIN * log(candidate's depth / flattened depth))
BRIDGE_STEP = 4  # pixels that share one fitted plane
BRIDGE_SHARE = 0.06  # of the image's width: how far support reaches


def cues_of(
    match: Match, flattened: Flattened, consistency: Consistency, up: np.ndarray
) -> torch.Tensor:
    """[h, w, CUES]. `up` is in the camera's frame."""
    inverse, grey, camera = flattened.inverse_depth, match.grey, match.camera
    offers = [
        inverse,
        match.inverse_depth,
        flattened.runner_up,
        erode(inverse, 2),  # a window fattens what stands in front
        bridged(inverse, match.distinct + 0.1 * consistency.undisputed),
    ]
    candidates = torch.stack(offers).clamp_(min=match.spacing)
    planes = (candidates / match.spacing - 0.5).clamp_(0, match.costs.shape[2] - 1).long()
    costs = match.costs.permute(2, 0, 1).gather(0, planes)
    log_inverse = inverse.log()
    mean, square = blur(torch.stack([grey, grey * grey]), 1)
    step = dilate(log_inverse, 1) - erode(log_inverse, 1)

    widest_m, sources, grey_bend, bend, facing_up = local = grey.new_empty(5, *grey.shape)
    projections = camera.matrix @ match.sources_from_reference[:, :3]
    views = upload(projections.reshape(-1, 12), grey.device, np.float32), match.across_m
    around = padded_by(torch.stack([grey, inverse]), 1, "reflect")
    _local_cues(local, around, match.rays, *views, lens_of(camera), floats(up))

    cues = [
        asinh(GAIN * (log_inverse - candidates[1:].log())),
        asinh(10 * (costs[1:] - costs[0])),
        4 * costs[0] - 2,
        4 * (match.typical_cost - costs[0]),
        2 * flattened.flat - 1,
        (flattened.lead + 0.1).log() / 2 - 1,
        (camera.fx * widest_m * inverse + 0.3).log() - 2,
        (widest_m * inverse + 0.003).log() + 2,
        2 * sources - 1,
        ((square - mean * mean).clamp_(min=0) + 0.05).log() / 3,
        asinh(grey_bend.abs()) / 2 - 1,
        (step + 0.002).log() / 2 + 2,
        asinh(GAIN * (log_inverse - blur(log_inverse, 4))),
        asinh(300 * bend / inverse) / 2,
        log_inverse - (math.log(match.spacing) + 3),
        2 * (log_inverse - log_inverse.mean()),
        along(match.rays, (2 * up).tolist()),
        facing_up,
        match.distinct.float(),
        (consistency.counts + 1).log_(),
        GAIN * consistency.offsets,
    ]
    by_cue = torch.cat([each.reshape(-1, grey.numel()) for each in cues])
    return by_cue.T.contiguous().view(*grey.shape, CUES)


def asinh(values: torch.Tensor) -> torch.Tensor:
    """Torch's own is ten times slower on a CPU."""
    return (values.square().add_(1).sqrt_() + values.abs()).log_().copysign_(values)


def bridged(inverse_depth: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Each pixel on the plane that best fits the weighted pixels around it, as across a gap."""
    height, width = inverse_depth.shape
    position, down, across, damping = _bridge(height, width, inverse_depth.device)
    terms = torch.cat([position, inverse_depth[None]])
    sums = (down @ ((position * (weight + 1e-3))[:, None] * terms @ across)).double()
    # Cramer's rule: the normal equations are too small for a solver.
    rows = sums[:, :3] + damping * sums[2, 2]
    adjugate = torch.linalg.cross(rows.roll(-1, 0), rows.roll(1, 0), dim=1)
    planes = (adjugate * sums[:, 3:]).sum(0) / (adjugate[0] * rows[0]).sum(0)
    return (resized(planes, height, width) * position).sum(0)


@lru_cache(maxsize=2)
def _bridge(height: int, width: int, device: torch.device) -> tuple[torch.Tensor, ...]:
    """Each pixel's (x, y, 1); matrices that pool rows and columns; and damping."""
    reach = BRIDGE_SHARE * -(-width // BRIDGE_STEP)

    def pooling(side: int) -> np.ndarray:
        size = -(-side // BRIDGE_STEP), side
        means = cv2.resize(np.eye(side, dtype=np.float32), size, interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(means, (0, 1), reach)

    y, x = np.mgrid[:height, :width] / width
    position = np.stack([x - x.mean(), y - y.mean(), np.ones_like(x)])
    damping = np.diag([1e-5, 1e-5, 0])[..., None, None]  # for support along one line
    arrays = position, pooling(height).T, pooling(width), damping
    return tuple(upload(array, device, np.float32) for array in arrays)


@inline
def _laplacian(padded: Array, v: int, u: int) -> float:
    beside = padded[v, u + 1] + padded[v + 2, u + 1] + padded[v + 1, u] + padded[v + 1, u + 2]
    return beside - 4.0 * padded[v + 1, u + 1]


@Kernel
def _local_cues(
    result: Array,
    around: Array,
    rays: Array,
    projections: Array,
    across_m: Array,
    lens: Floats,
    up: Floats,
) -> None:
    """The widest baseline of the sources that see a point, and their share; the Laplacians of grey
    and of inverse depth; and the normal's vertical part: 1 on a floor, 0 on a wall."""
    p, height, width = around[1], result.shape[1], result.shape[2]
    for v in groups(height):
        for u in lanes(width):
            x, y, inverse = rays[0, v, u], rays[1, v, u], p[v + 1, u + 1]
            z, widest_m, count = 1.0 / inverse, 0.0, 0.0
            for view in range(len(projections)):
                if nearest_pixel(projections[view], x * z, y * z, z, height, width)[0]:
                    widest_m, count = max(widest_m, across_m[view, v, u]), count + 1.0
            result[0, v, u], result[1, v, u] = widest_m, count / real(len(projections))
            result[2, v, u], result[3, v, u] = _laplacian(around[0], v, u), _laplacian(p, v, u)

            falling, rising = p[v + 2, u + 2] - p[v, u], p[v, u + 2] - p[v + 2, u]
            across = (falling + rising + 2.0 * (p[v + 1, u + 2] - p[v + 1, u])) * lens[0] / 8.0
            down = (falling - rising + 2.0 * (p[v + 2, u + 1] - p[v, u + 1])) * lens[1] / 8.0
            ahead = inverse - across * x - down * y
            length = math.sqrt(across * across + down * down + ahead * ahead)
            result[4, v, u] = -(up[0] * across + up[1] * down + up[2] * ahead) / length
