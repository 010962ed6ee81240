"""Feature correlation between a reference view and its sources, at given depths."""

from dataclasses import dataclass

import torch
from torch.nn.functional import grid_sample, pad

from objectsplat_ros.stereo.matching_cpu import GROUP, correlate_views


@dataclass(frozen=True)
class Rig:
    """A batch of reference views with their sources. Lengths are in units of the near plane."""

    lens: torch.Tensor  # [B, 4] fx, fy, cx, cy, for an image that spans -1 to 1 both ways
    source_from_reference: torch.Tensor  # [B, V, 4, 4]
    present: torch.Tensor  # [B, V] 1 for a source, 0 for padding
    up: torch.Tensor  # [B, 3] against gravity, in the reference's frame

    def rays(self, height: int, width: int) -> torch.Tensor:
        """[B, 3, H, W] with z = 1."""
        fx, fy, cx, cy = self.lens[:, :, None, None].unbind(1)
        x = (torch.arange(width, device=fx.device) * 2 + 1) / width - 1
        y = (torch.arange(height, device=fx.device)[:, None] * 2 + 1) / height - 1
        x, y = torch.broadcast_tensors((x - cx) / fx, (y - cy) / fy)
        return torch.stack([x, y, torch.ones_like(x)], 1)

    def rise(self, height: int, width: int) -> torch.Tensor:
        """[B, 1, H, W] height gained along each ray for one unit of depth."""
        return (self.rays(height, width) * self.up[:, :, None, None]).sum(1, keepdim=True)

    def epipolar_lines(self, height: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
        """A pixel at inverse depth r is seen in a source at start + r * step, homogeneous.

        Returns start [B, V, 3, H, W] and step [B, V, 3].
        """
        fx, fy, cx, cy = self.lens[:, :, None, None].unbind(1)
        x, y, z = self.source_from_reference[:, :, :3].unbind(2)
        projection = torch.stack([fx * x + cx * z, fy * y + cy * z, z], 2)
        rays = self.rays(height, width)[:, None, None]
        return (projection[..., :3, None, None] * rays).sum(3), projection[..., 3]

    def parallax(self, height: int, width: int) -> torch.Tensor:
        """[B, V, H, W] the part of each baseline that lies across the ray."""
        pose = self.source_from_reference
        centre = -(pose[..., :3, :3] * pose[..., :3, 3:]).sum(2)[..., None, None]
        rays = self.rays(height, width)[:, None]
        along = (centre * rays).sum(2) ** 2 / (rays * rays).sum(2)
        return ((centre * centre).sum(2) - along).clamp_min(0).sqrt()


def correlate(
    features: torch.Tensor, rig: Rig, inverse_depth: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Match features [B, 1 + V, C, H, W], reference first, at inverse depths [B, D, H, W].

    Returns scores [B, V, groups, D, H, W], zero where the source does not see the point,
    and where it does [B, V, D, H, W].
    """
    batch, _, channels, height, width = features.shape
    groups = channels // GROUP
    start, step = rig.epipolar_lines(height, width)
    if batch == 1 and not features.is_cuda and not features.requires_grad and rig.present.all():
        scores = torch.empty(start.shape[1], groups, *inverse_depth.shape[1:])
        seen = torch.empty(start.shape[1], *inverse_depth.shape[1:], dtype=torch.bool)
        inputs = pad(features.movedim(2, -1), (0, 0, 1, 1, 1, 1)), start, step, inverse_depth
        correlate_views(*(x[0].contiguous().numpy() for x in inputs), scores.numpy(), seen.numpy())
        return scores[None], seen[None]
    pixel = torch.addcmul(
        start[:, :, :, None], step[..., None, None, None], inverse_depth[:, None, None]
    )
    grid = pixel[:, :, :2] / pixel[:, :, 2:].clamp_min(1e-3)
    seen = (grid.abs().amax(2) < 1) & (pixel[:, :, 2] > 1e-3)
    seen &= rig.present[..., None, None, None] > 0
    grid = torch.where(seen[:, :, None], grid, 2.0).movedim(2, -1)
    sources = features[:, 1:].flatten(0, 1).float().contiguous()
    warped = grid_sample(sources, grid.flatten(0, 1).flatten(1, 2), align_corners=False)
    warped = warped.view(batch, -1, groups, GROUP, *grid.shape[2:5])
    reference = features[:, 0].float().reshape(batch, 1, groups, -1, 1, height, width)
    return (warped * reference).sum(3), seen


def pool_views(
    scores: torch.Tensor, seen: torch.Tensor, trust: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean score [B, groups, D, H, W] under weights [B, V, H, W], and its support."""
    total, weight = torch.zeros_like(scores[:, 0]), torch.zeros_like(scores[:, 0, :1])
    for score, sees, share in zip(scores.unbind(1), seen.unbind(1), trust.unbind(1), strict=True):
        total.addcmul_(score, share[:, None, None])
        weight.addcmul_(sees[:, None].float(), share[:, None, None])
    return total / (weight + 0.05), torch.tanh(weight / 2)
