"""Matching cost of every pixel at every plane of a sweep, by normalised cross-correlation.

The kernel here runs on a GPU, and is the reference for its tuned twin in `sweep_cpu`.
"""

import math

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import bilinear
from objectsplat_ros.core.kernels import Array, Kernel, clamp, floor, groups, inline, lanes, real
from objectsplat_ros.core.transfer import upload
from objectsplat_ros.depth import sweep_cpu
from objectsplat_ros.depth.sweep_cpu import HIDDEN, NO_EVIDENCE, NOISE, SEEN_PAST


def homographies(
    camera: Pinhole, sources_from_reference: np.ndarray, planes: np.ndarray
) -> np.ndarray:
    """[D, V, 3, 3] for planes [D, 3], each the vector p with p . ray = inverse depth."""
    turns, shifts = sources_from_reference[:, :3, :3], sources_from_reference[:, :3, 3:]
    lens, back = camera.matrix, np.linalg.inv(camera.matrix)
    warps = lens @ turns @ back + lens @ shifts * (planes @ back)[:, None, None]
    return warps.astype(np.float32)


def sweep(
    reference: torch.Tensor,  # [H, W] grey about zero
    sources: torch.Tensor,  # [V, H, W]
    warps: np.ndarray,  # [D, V, 3, 3] reference pixel to source pixel
    trust: torch.Tensor,  # [V, H/2, W/2]
    surfaces: torch.Tensor,  # [V, H/2, W/2] each source's own inverse depth, in planes; 0 = unknown
    taps: int = 4,  # 2 takes every second pixel of a window, as on a chequerboard
) -> torch.Tensor:
    """[H/2, W/2, D] from 0 to 1, over windows of 6x6 pixels."""
    costs = trust.new_empty(*trust.shape[1:], len(warps))
    arguments = costs, reference, sources, upload(warps, costs.device), trust, surfaces, taps
    (plane_costs if costs.is_cuda else sweep_cpu.plane_costs)(*arguments)
    return costs


@inline
def _warped(h: Array, u: float, v: float) -> tuple[float, float, float]:
    z = h[2, 0] * u + h[2, 1] * v + h[2, 2]
    scale = 1.0 / max(z, 1e-6)
    x, y = h[0, 0] * u + h[0, 1] * v + h[0, 2], h[1, 0] * u + h[1, 1] * v + h[1, 2]
    return x * scale, y * scale, z


@inline
def _in_window(middle: int, step: int, blocks: int) -> int:
    """A window is three blocks of two pixels, and the outermost blocks repeat."""
    return 2 * clamp(middle + step // 2 - 1, 0, blocks - 1) + step % 2


@Kernel
def plane_costs(
    costs: Array,
    reference: Array,
    sources: Array,
    warps: Array,
    trust: Array,
    surfaces: Array,
    taps: int,
) -> None:
    height, width, planes = costs.shape
    stride, share = 4 // taps, 1.0 / real(9 * taps)
    right, bottom = real(2 * width - 2), real(2 * height - 2)
    for line in groups(height * planes):
        v, plane = line // planes, line % planes
        for u in lanes(width):
            mean = square = 0.0
            for a in range(6):
                for b in range(a % stride, 6, stride):
                    own = reference[_in_window(v, a, height), _in_window(u, b, width)]
                    mean, square = mean + own * share, square + own * own * share
            variance = max(square - mean * mean, 0.0) + NOISE
            total, weight = 0.5 * (1.0 - (1.0 - NO_EVIDENCE) * (1.0 - NOISE / variance)), 0.5
            for view in range(len(sources)):
                h = warps[plane, view]
                x, y, z = _warped(h, real(2 * u) + 0.5, real(2 * v) + 0.5)
                if not (z > 0.0 and 1.0 < x < right and 1.0 < y < bottom):
                    continue
                surface = surfaces[view, floor(0.5 * y + 0.25), floor(0.5 * x + 0.25)]
                behind = surface * z / real(plane + 1)
                their = their_square = product = 0.0
                for a in range(6):
                    for b in range(a % stride, 6, stride):
                        row, column = _in_window(v, a, height), _in_window(u, b, width)
                        x, y, z = _warped(h, real(column), real(row))
                        other = bilinear(sources[view], x, y)
                        their, their_square = (
                            their + other * share,
                            their_square + other * other * share,
                        )
                        product += other * (reference[row, column] - mean)
                their_variance = max(their_square - their * their, 0.0) + NOISE
                match = max(product * share / math.sqrt(variance * their_variance), 0.0)
                # A source that matches counts for more: the others may be occluded.
                gain = trust[view, v, u] * (0.6 + 3.0 * match * match * match)
                gain *= 0.1 if behind > HIDDEN else 1.0
                match *= 0.6 if 0.0 < behind < SEEN_PAST else 1.0
                total, weight = total + gain * (1.0 - match), weight + gain
            costs[v, u, plane] = total / weight
