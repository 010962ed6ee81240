"""The attention of every pretrained image model."""

import torch
from torch.nn.functional import scaled_dot_product_attention


def attended(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, heads: int
) -> torch.Tensor:
    """Attention among tokens [B, N, D]."""
    query, key, value = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    if query.dtype == torch.bfloat16:  # in which torch's fused kernel for a CPU is half as fast
        heard = (query * query.shape[3] ** -0.5 @ key.mT).softmax(3) @ value
    else:
        heard = scaled_dot_product_attention(query, key, value)
    return heard.transpose(1, 2).flatten(2)
