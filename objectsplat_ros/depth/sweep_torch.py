"""The costs of `sweep.sweep_costs` in tensor operations: for a GPU, and as its reference."""

import numpy as np
import torch
from torch.nn.functional import avg_pool2d, grid_sample, pad

from objectsplat_ros.depth.sweep import HIDDEN, NO_EVIDENCE, SEEN_PAST

PLANES_AT_ONCE = 16


def _window_mean(images: torch.Tensor) -> torch.Tensor:
    return avg_pool2d(pad(avg_pool2d(images, 2), (1, 1, 1, 1), "replicate"), 3, stride=1)


def _project(
    homographies: torch.Tensor, columns: torch.Tensor, rows: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Column, row and depth [V, D, h, w] in each source."""
    h = homographies.transpose(0, 1)[..., None, None]
    x, y, z = (h[:, :, :, 0] * columns + h[:, :, :, 1] * rows[:, None] + h[:, :, :, 2]).unbind(2)
    return x / z.clamp_min(1e-6), y / z.clamp_min(1e-6), z


def _sample(images: torch.Tensor, x: torch.Tensor, y: torch.Tensor, mode: str) -> torch.Tensor:
    height, width = images.shape[1:]
    grid = torch.stack([x * (2 / (width - 1)) - 1, y * (2 / (height - 1)) - 1], 4).clamp(-1, 1)
    return grid_sample(images[:, None], grid.flatten(1, 2), mode, "border", True).view_as(x)


def sweep_costs_on(device: torch.device, *arrays: np.ndarray, noise: float) -> torch.Tensor:
    """`arrays` are the reference, the sources as plain grey, homographies, trust and surfaces."""
    reference, sources, homographies, trust, surfaces = (
        torch.from_numpy(array).to(device) for array in arrays
    )
    height, width = reference.shape
    rows, columns = (torch.arange(side, device=device).float() for side in (height, width))
    planes = torch.arange(1, len(homographies) + 1, device=device)[:, None, None]
    mean = _window_mean(reference[None])
    variance = (_window_mean(reference[None] ** 2) - mean**2).clamp_min(0) + noise
    unseen = 1 - (1 - NO_EVIDENCE) * (1 - noise / variance)
    costs = []
    for h, plane in zip(
        *(each.split(PLANES_AT_ONCE) for each in (homographies, planes)), strict=True
    ):
        warped = _sample(sources, *_project(h, columns, rows)[:2], "bilinear")
        other_mean = _window_mean(warped)
        other = (_window_mean(warped**2) - other_mean**2).clamp_min(0) + noise
        covariance = _window_mean(warped * reference) - other_mean * mean
        match = (covariance * (variance * other).rsqrt()).clamp_min(0)

        x, y, z = _project(h, columns[::2] + 0.5, rows[::2] + 0.5)
        seen = (z > 0) & (x > 1) & (x < width - 2) & (y > 1) & (y < height - 2)
        behind = _sample(surfaces, x / 2 - 0.25, y / 2 - 0.25, "nearest") * z / plane
        gain = seen * trust[:, None] * (0.6 + 3 * match**3) * torch.where(behind > HIDDEN, 0.1, 1)
        match *= torch.where((behind > 0) & (behind < SEEN_PAST), 0.6, 1)
        costs.append(((gain * (1 - match)).sum(0) + 0.5 * unseen) / (gain.sum(0) + 0.5))
    return torch.cat(costs)
