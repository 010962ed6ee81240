"""SAM's mask decoder, in an order that gives the same masks for a third of the work.

A prompt has nine tokens and the image has hundreds, so the image's projections are applied to the
prompt's side of each product.
"""

from typing import Any

import torch
from torch.nn.functional import gelu, layer_norm

from objectsplat_ros.core.attention import attended
from objectsplat_ros.objectgs.sam_encoder import Features


def decoded(
    decoder: Any, features: Features, places: torch.Tensor, prompts: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Logits [P, 4, side, side] and IoU [P, 4] of the four readings of prompts [P, K, D].

    `places` [N, D] encodes where each cell of the image is.
    """
    outputs = decoder.obj_score_token, decoder.iou_token, decoder.mask_tokens
    learned = torch.cat([output.weight for output in outputs]).expand(len(prompts), -1, -1)
    tokens = given = torch.cat([learned, prompts], dim=1)
    image, transformer = features.coarse, decoder.transformer
    for layer in transformer.layers:
        if layer.skip_first_layer_pe:
            tokens = _among_tokens(layer.self_attn, tokens, tokens)
        else:
            tokens = tokens + _among_tokens(layer.self_attn, tokens + given, tokens)
        tokens, placed = layer.layer_norm1(tokens), image + places
        heard = _from_image(layer.cross_attn_token_to_image, tokens + given, placed, image)
        tokens = layer.layer_norm2(tokens + heard)
        tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
        heard = _from_tokens(layer.cross_attn_image_to_token, placed, tokens + given, tokens)
        image = layer.layer_norm4(heard.add_(image))
    final = transformer.final_attn_token_to_image
    heard = _from_image(final, tokens + given, image + places, image)
    tokens = transformer.layer_norm_final_attn(tokens + heard)

    readers = [mlp(tokens[:, k]) for k, mlp in enumerate(decoder.output_hypernetworks_mlps, 2)]
    logits = torch.stack(readers, dim=1) @ _upscaled(decoder, features, image).mT
    side = round(len(places) ** 0.5)
    logits = logits.view(-1, len(readers), side, side, 2, 2, 2, 2).permute(0, 1, 2, 4, 6, 3, 5, 7)
    logits = logits.reshape(-1, len(readers), 4 * side, 4 * side)
    return logits.float(), decoder.iou_prediction_head(tokens[:, 1]).float()


def _among_tokens(block: Any, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    projected = block.q_proj(keys), block.k_proj(keys), block.v_proj(values)
    return block.o_proj(attended(*projected, block.num_attention_heads))


def _from_image(
    block: Any, tokens: torch.Tensor, placed: torch.Tensor, image: torch.Tensor
) -> torch.Tensor:
    """The keys' bias is the same for every cell, so the softmax drops it."""
    heads = block.num_attention_heads
    queries = _by_head(block.scaling * block.q_proj(tokens), block.k_proj.weight, heads)
    heard = ((queries @ placed.mT).softmax(2) @ image).unflatten(1, (heads, -1))
    values = torch.einsum("phtd,hcd->pthc", heard, block.v_proj.weight.unflatten(0, (heads, -1)))
    return block.o_proj(values.flatten(2) + block.v_proj.bias)


def _from_tokens(
    block: Any, placed: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
) -> torch.Tensor:
    """Each head's weights sum to 1, so each carries its share of the output's bias."""
    heads, keys = block.num_attention_heads, block.scaling * block.k_proj(keys)
    odds = _by_head(keys, block.q_proj.weight, heads) @ placed.mT
    odds += _by_head(keys, block.q_proj.bias[:, None], heads)
    weights = odds.unflatten(1, (heads, -1)).softmax(2).flatten(1, 2)
    values = _by_head(block.v_proj(values), block.o_proj.weight.T, heads)
    return weights.mT @ (values + block.o_proj.bias / heads)


def _by_head(tokens: torch.Tensor, weight: torch.Tensor, heads: int) -> torch.Tensor:
    """Each head's part of tokens [P, T, C] times its rows of a weight [C, D]: [P, heads * T, D]."""
    parts = tokens.unflatten(2, (heads, -1)), weight.unflatten(0, (heads, -1))
    return torch.einsum("pthc,hcd->phtd", *parts).flatten(1, 2)


def _upscaled(decoder: Any, features: Features, image: torch.Tensor) -> torch.Tensor:
    """[P, 16 N, 32], in the order of `Features.fine`."""
    norm = decoder.upscale_layer_norm
    middle = _quartered(decoder.upscale_conv1, image, features.middle)
    middle = gelu(layer_norm(middle, norm.normalized_shape, norm.weight, norm.bias, norm.eps))
    return gelu(_quartered(decoder.upscale_conv2, middle, features.fine)).flatten(1, 3)


def _quartered(conv: Any, cells: torch.Tensor, skipped: torch.Tensor) -> torch.Tensor:
    """A transposed convolution whose kernel is its stride is one product."""
    quarters = cells @ conv.weight.permute(0, 2, 3, 1).flatten(1)
    return quarters.unflatten(-1, (4, -1)).add_(skipped + conv.bias)
