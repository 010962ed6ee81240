"""DINOv2's patch features, frozen.

transformers takes seconds to import and runs every block, so the ten that are needed are run here.
"""

import torch
from torch.nn.functional import (
    gelu,
    interpolate,
    layer_norm,
    linear,
    pixel_unshuffle,
)

from objectsplat_ros.core.attention import attended
from objectsplat_ros.core.precision import model_dtype
from objectsplat_ros.errors import UserError
from objectsplat_ros.hub import load_tensors

PATCH, WIDTH, HEADS = 14, 384, 6
TAPS = (4, 7, 10)  # blocks whose output is used
FEATURES = len(TAPS) * WIDTH
_MEAN, _DEVIATION = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)


class Backbone:
    def __init__(self, name: str, device: torch.device) -> None:
        self._dtype, weights = model_dtype(device), load_tensors(name)
        position = weights.get("embeddings.position_embeddings")
        if position is None or position.shape[2] != WIDTH:
            raise UserError(f"The model '{name}' is not DINOv2-small. Check stereo.prior_model.")
        self._weights = {key: value.to(device, self._dtype) for key, value in weights.items()}
        self._first = (weights["embeddings.cls_token"] + position[:, :1]).to(device)
        side = int(position.shape[1] ** 0.5)
        self._learned = position[:, 1:].mT.reshape(1, WIDTH, side, side).to(device)
        self._positions: dict[tuple[int, int], torch.Tensor] = {}
        self._mean, self._deviation = torch.tensor([_MEAN, _DEVIATION]).to(device)[..., None, None]

    @torch.no_grad()
    def __call__(self, color: torch.Tensor) -> torch.Tensor:
        """[B, FEATURES, H / PATCH, W / PATCH] from RGB [B, 3, H, W] up to 255."""
        patches = pixel_unshuffle((color - self._mean) / self._deviation, PATCH)
        count, _, rows, columns = patches.shape
        x = self._linear(patches.flatten(2).mT, "embeddings.patch_embeddings.projection")
        x = torch.cat([self._first.expand(count, -1, -1), x + self._position(rows, columns)], 1)
        taps = []
        for number in range(TAPS[-1]):
            x = self._block(x, f"encoder.layer.{number}.")
            if number + 1 in TAPS:
                taps.append(layer_norm(x[:, 1:], (WIDTH,)))
        return torch.cat(taps, 2).view(count, rows, columns, FEATURES).permute(0, 3, 1, 2)

    def _position(self, rows: int, columns: int) -> torch.Tensor:
        if (rows, columns) not in self._positions:
            resized = interpolate(self._learned, (rows, columns), mode="bicubic")
            self._positions[rows, columns] = resized.flatten(2).mT.contiguous()
        return self._positions[rows, columns]

    def _block(self, x: torch.Tensor, at: str) -> torch.Tensor:
        normed = self._norm(x, at + "norm1")
        query, key, value = (
            self._linear(normed, f"{at}attention.attention.{name}")
            for name in ("query", "key", "value")
        )
        heard = self._linear(attended(query, key, value, HEADS), at + "attention.output.dense")
        x = x + heard * self._weights[at + "layer_scale1.lambda1"]
        hidden = gelu(self._linear(self._norm(x, at + "norm2"), at + "mlp.fc1"))
        return x + self._linear(hidden, at + "mlp.fc2") * self._weights[at + "layer_scale2.lambda1"]

    def _linear(self, x: torch.Tensor, name: str) -> torch.Tensor:
        weight, bias = self._weights[name + ".weight"], self._weights[name + ".bias"]
        return linear(x.to(self._dtype), weight.flatten(1), bias)

    def _norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        weight, bias = self._weights[name + ".weight"], self._weights[name + ".bias"]
        return layer_norm(x.to(self._dtype), (WIDTH,), weight, bias, 1e-6)
