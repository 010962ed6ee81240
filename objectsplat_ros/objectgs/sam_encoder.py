"""SAM's image encoder, on transformers' layers, less the work whose results nothing reads."""

from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.functional import interpolate, max_pool2d

from objectsplat_ros.core.attention import attended


class Features(NamedTuple):
    """A row for each of the image's N cells of 16 pixels, with its quarters and their quarters."""

    coarse: torch.Tensor  # [N, 256]
    middle: torch.Tensor  # [N, 4, 64]
    fine: torch.Tensor  # [N, 4, 4, 32]


class ImageEncoder:
    def __init__(self, model: Any, image_px: int) -> None:
        self._model, self._hiera = model, model.vision_encoder.backbone
        self._side = image_px // 16
        self._positions = self._hiera._get_pos_embed((4 * self._side,) * 2).detach().contiguous()
        for block in self._hiera.blocks:
            block.attn = _WindowAttention(block.attn)

    def __call__(self, pixels: torch.Tensor) -> Features:
        model, side, stages = self._model, self._side, []
        tokens = (self._hiera.patch_embed(pixels) + self._positions).contiguous()
        for number, block in enumerate(self._hiera.blocks):
            tokens = block(tokens)
            if number in self._hiera.stage_ends:
                stages.append(tokens.permute(0, 3, 1, 2))
        laterals = zip(model.vision_encoder.neck.convs[::-1], stages, strict=True)
        fine, middle, coarse, coarsest = (conv(stage) for conv, stage in laterals)
        coarse = (coarse + interpolate(coarsest, scale_factor=2))[0].flatten(1).T
        coarse = coarse + model.no_memory_embedding[0] + model.prompt_encoder.no_mask_embed.weight
        middle = model.mask_decoder.conv_s1(middle).view(-1, side, 2, side, 2)
        fine = model.mask_decoder.conv_s0(fine).view(-1, side, 2, 2, side, 2, 2)
        return Features(
            coarse.contiguous(),
            middle.permute(1, 3, 2, 4, 0).reshape(side**2, 4, -1),
            fine.permute(1, 4, 2, 5, 3, 6, 0).reshape(side**2, 4, 4, -1),
        )


class _WindowAttention(nn.Module):
    """transformers works the attention out twice."""

    def __init__(self, given: Any) -> None:
        super().__init__()
        self._given = given

    def forward(self, hidden_states: torch.Tensor, **_: object) -> torch.Tensor:
        given = self._given
        query, key, value = given.qkv(hidden_states).chunk(3, dim=3)
        if given.query_stride:
            query = max_pool2d(query.permute(0, 3, 1, 2), given.query_stride).permute(0, 2, 3, 1)
        flat = query.flatten(1, 2), key.flatten(1, 2), value.flatten(1, 2)
        return given.proj(attended(*flat, given.num_attention_heads)).view(query.shape)
