"""Flat Gaussians as tensors, and what rendering them gives."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Surfels:
    """Activated float32 values, in a frame whose origin is near the cameras."""

    means: torch.Tensor  # [N, 3]
    quats: torch.Tensor  # [N, 4] wxyz, normalised on use; the third axis is the normal
    scales: torch.Tensor  # [N, 2] standard deviations in metres
    opacities: torch.Tensor  # [N] 0 to 1
    colors: torch.Tensor  # [N, 3] 0 to 1


@dataclass(frozen=True)
class Rendering:
    """Everything but depth is blended by alpha and not normalised; the background is zero."""

    color: torch.Tensor  # [H, W, 3]
    alpha: torch.Tensor  # [H, W]
    depth: torch.Tensor  # [H, W] z where the ray meets the blended surfel plane; 0 = nothing
    normal: torch.Tensor  # [H, W, 3] in the camera frame, facing the camera
    distortion: torch.Tensor  # [H, W] metres: how far the ray's weights are spread in depth
    extra: torch.Tensor  # [H, W, E]
