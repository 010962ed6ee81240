"""Names as the captions that the text models were trained on."""

from typing import Any

import torch


def caption_tokens(tokenizer: Any, texts: list[str], length: int) -> torch.Tensor:
    """[N, length], padded or cut to that."""
    captions = [f"a photo of a {text.lower()}" for text in texts]
    tokens: torch.Tensor = tokenizer(
        captions, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
    )["input_ids"]
    return tokens
