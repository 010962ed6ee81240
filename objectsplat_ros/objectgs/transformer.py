"""The steps that the three image models share."""

from typing import Any

import numpy as np
import torch

from objectsplat_ros.core.attention import attended


def normalised(
    color: np.ndarray, mean: tuple[float, ...], std: tuple[float, ...], device: torch.device
) -> torch.Tensor:
    """An image as a model takes it: [1, 3, H, W]."""
    pixels = torch.from_numpy(color).to(device) / 255
    return ((pixels - pixels.new_tensor(mean)) / pixels.new_tensor(std)).permute(2, 0, 1)[None]


def encoded(layers: Any, tokens: torch.Tensor) -> torch.Tensor:
    """Tokens [B, N, D] after the layers of OWL-ViT's or SigLIP's encoder."""
    for layer in layers:
        block, normed = layer.self_attn, layer.layer_norm1(tokens)
        projected = block.q_proj(normed), block.k_proj(normed), block.v_proj(normed)
        tokens = tokens + block.out_proj(attended(*projected, block.num_heads))
        tokens = tokens + layer.mlp(layer.layer_norm2(tokens))
    return tokens
