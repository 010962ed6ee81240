"""What a region's keyframes say about any point in space, including where nothing was measured."""

import math

import numpy as np
import torch

from objectsplat_ros.core import rigid
from objectsplat_ros.core.keyframe import Keyframe, resampled
from objectsplat_ros.core.transfer import upload

CUES = 14
AHEAD = 5
COLOR = slice(8, 11)
TOWARDS_CAMERA = slice(11, 14)
SIZE = (160, 120)  # one size for every camera, so that all views are sampled in one pass
CPU_POINTS = 8192


class ViewCues:
    """Positions are in voxels from `origin`."""

    def __init__(self, views: list[Keyframe], origin: np.ndarray, voxel_m: float) -> None:
        images, projections, centres = [], [], []
        for view in views:
            small = resampled(view, view.camera.resized(*SIZE))
            color = small.color * (math.exp(-view.log_gain) / 255)
            images.append(torch.cat([torch.stack([small.depth_m, small.sigma_m]) / voxel_m, color]))
            pose = view.world_from_camera.copy()
            pose[:3, 3] = (pose[:3, 3] - origin) / voxel_m
            projections.append(small.camera.matrix @ rigid.invert(pose)[:3])
            centres.append(pose[:3, 3])
        self._images = torch.stack(images).permute(0, 2, 3, 1).contiguous()
        self._projections, self._centres = (
            upload(values, self._images.device, np.float32) for values in (projections, centres)
        )

    @torch.no_grad()
    def at(self, positions: torch.Tensor, reach: float) -> torch.Tensor:
        """[N, CUES] for cells that extend `reach` voxels from `positions` [N, 3]."""
        parts = [positions] if positions.is_cuda else positions.split(CPU_POINTS)
        return torch.cat([self._at(part, reach) for part in parts])

    def _at(self, positions: torch.Tensor, reach: float) -> torch.Tensor:
        width, height = SIZE
        x, y, z = (self._projections[..., :3] @ positions.T + self._projections[..., 3:]).unbind(1)
        column, row = (x / z.clamp_min(0.1)).round(), (y / z.clamp_min(0.1)).round()
        seen = (z > 0.1) & (column >= 0) & (column < width) & (row >= 0) & (row < height)
        first = torch.arange(len(z), device=z.device)[:, None] * (width * height)
        pixel = torch.where(seen, row * width + column, 0).long() + first
        sample = self._images.view(-1, 5).index_select(0, pixel.flatten()).view(*z.shape, 5)
        depth, sigma, color = sample[..., 0], sample[..., 1], sample[..., 2:]
        seen &= depth > 0

        slack = sigma + reach
        ahead = (depth - z) / slack  # positive in front of the measured surface
        sure = seen * (reach / slack)
        close = sure / (1 + ahead * ahead) ** 2
        weight = close / (close.sum(0) + 1e-6)
        mean_color = (weight[..., None] * color).sum(0)
        mismatch = (weight * (color - mean_color).abs().sum(2)).sum(0)
        sight = weight.T @ self._centres - positions * weight.sum(0)[:, None]
        scalars = [
            seen.sum(0).log1p(),
            close.sum(0).log1p(),
            (sure * (ahead - 1).clamp(0, 2)).sum(0).log1p(),  # seen through
            (seen * (-ahead - 1).clamp(0, 1)).sum(0).log1p(),  # hidden
            (weight * ahead.clamp(-3, 3)).sum(0),
            (weight * ((depth - z) / reach).clamp(-6, 6)).sum(0) / 2,
            (weight * sure).sum(0) * 2,
            mismatch.sqrt() * 2,
        ]
        towards = torch.nn.functional.normalize(sight)
        return torch.cat([torch.stack(scalars, 1), mean_color, towards], 1)
