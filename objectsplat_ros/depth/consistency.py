"""How well a new depth image agrees with those of the keyframes before it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import nearest_pixel
from objectsplat_ros.core.kernels import Array, Kernel, groups, lanes
from objectsplat_ros.core.transfer import upload

AGREEMENT = 0.025  # of the depth
APART = 0.03  # of the depth; a view from nearer than this repeats the same mistakes


@dataclass(frozen=True)
class RawDepth:
    """Depth as matched, at half resolution; 0 where pixels are ignored."""

    camera: Pinhole
    odom_from_camera: np.ndarray
    depth_m: torch.Tensor


@dataclass(frozen=True)
class Consistency:
    # [5, h, w] the views that agree, agree from afar, agree closely, see past it, see nearer.
    counts: torch.Tensor
    # [2, h, w] how far behind it those that see the same surface put it, as a share of the depth;
    # and the same without its sign.
    offsets: torch.Tensor
    undisputed: torch.Tensor  # [h, w] bool


def compare(new: RawDepth, rays: torch.Tensor, earlier: Sequence[RawDepth]) -> Consistency:
    sums = rays.new_zeros(8, *new.depth_m.shape)
    if earlier:
        poses = [rigid.invert(other.odom_from_camera) @ new.odom_from_camera for other in earlier]
        views = [
            [*(other.camera.matrix @ pose[:3]).ravel(), np.linalg.norm(pose[:3, 3])]
            for other, pose in zip(earlier, poses, strict=True)
        ]
        depths_m = torch.stack([other.depth_m for other in earlier])
        _compare(sums, rays, new.depth_m, depths_m, upload(views, rays.device, np.float32))
    undisputed = 0.75 * (1 + sums[3]) < sums[0] * sums[0].sqrt()
    return Consistency(sums[:5], sums[5:7] / (sums[7] + 1), undisputed)


@Kernel
def _compare(sums: Array, rays: Array, depth_m: Array, others_m: Array, views: Array) -> None:
    height, width = depth_m.shape
    for v in groups(height):
        for view in range(len(views)):
            m, other_m = views[view], others_m[view]
            for u in lanes(width):
                own = depth_m[v, u]
                x, y = rays[0, v, u] * own, rays[1, v, u] * own
                seen, row, column, z = nearest_pixel(m, x, y, own, height, width)
                if not seen:
                    continue
                excess = other_m[row, column] / max(z, 1e-3) - 1.0
                miss = abs(excess)
                if miss < 3.0 * AGREEMENT:
                    agrees = 1.0 if miss < AGREEMENT else 0.0
                    sums[0, v, u] += agrees
                    sums[1, v, u] += agrees if APART * own < m[12] else 0.0
                    sums[2, v, u] += 1.0 if miss < AGREEMENT / 3.0 else 0.0
                    sums[5, v, u] += excess
                    sums[6, v, u] += miss
                    sums[7, v, u] += 1.0
                if miss > 2.0 * AGREEMENT:
                    sums[3 if excess > 0.0 else 4, v, u] += 1.0
