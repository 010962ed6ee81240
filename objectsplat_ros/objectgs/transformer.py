"""The steps that the three image models share."""

from typing import Any

import numpy as np
import torch

from objectsplat_ros.core.attention import attended
from objectsplat_ros.core.precision import cpu_has_bfloat16

_USUAL_TOKENS = 256


def normalised(
    color: np.ndarray, mean: tuple[float, ...], std: tuple[float, ...], device: torch.device
) -> torch.Tensor:
    """An image as a model takes it: [1, 3, H, W]."""
    pixels = torch.from_numpy(color).to(device) / 255
    return ((pixels - pixels.new_tensor(mean)) / pixels.new_tensor(std)).permute(2, 0, 1)[None]


def pack_weights(model: torch.nn.Module, device: torch.device) -> None:
    """In bfloat16 on a CPU, lay the linear layers' weights out for oneDNN just once."""
    if device.type != "cpu" or not cpu_has_bfloat16():
        return
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, torch.nn.Linear) and child.weight.dtype == torch.bfloat16:
                setattr(parent, name, _PackedLinear(child))


class _PackedLinear(torch.nn.Module):
    def __init__(self, given: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(given.weight.detach(), _USUAL_TOKENS)
        self._bias = given.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")


def encoded(layers: Any, tokens: torch.Tensor) -> torch.Tensor:
    """Tokens [B, N, D] after the layers of OWL-ViT's or SigLIP's encoder."""
    for layer in layers:
        block, normed = layer.self_attn, layer.layer_norm1(tokens)
        projected = block.q_proj(normed), block.k_proj(normed), block.v_proj(normed)
        tokens = tokens + block.out_proj(attended(*projected, block.num_heads))
        tokens = tokens + layer.mlp(layer.layer_norm2(tokens))
    return tokens
