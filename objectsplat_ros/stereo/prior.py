"""Frozen DINOv2 features, which tell the stereo network what kind of surface it looks at."""

import torch
from torch.nn.functional import interpolate, layer_norm

from objectsplat_ros.hub import load_pretrained

LAYERS = (4, 8, 12)
PRIOR_WIDTH = 384 * len(LAYERS)
PATCH = 14


class Prior:
    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import Dinov2Model

        self._model = load_pretrained(Dinov2Model, name).to(device).eval()
        self._mean = torch.tensor([0.485, 0.456, 0.406], device=device).view(3, 1, 1)
        self._deviation = torch.tensor([0.229, 0.224, 0.225], device=device).view(3, 1, 1)

    @torch.no_grad()
    def __call__(self, color: torch.Tensor) -> torch.Tensor:
        """Images [N, 3, H, W] from 0 to 1, to features [N, PRIOR_WIDTH, H/16, W/16]."""
        rows, columns = color.shape[2] // 16, color.shape[3] // 16
        pixels = interpolate(color, (rows * PATCH, columns * PATCH), mode="bilinear")
        output = self._model((pixels - self._mean) / self._deviation, output_hidden_states=True)
        tokens = [output.hidden_states[layer][:, 1:] for layer in LAYERS]
        stacked = torch.cat([layer_norm(layer, layer.shape[-1:]) for layer in tokens], 2)
        return stacked.transpose(1, 2).unflatten(2, (rows, columns))
