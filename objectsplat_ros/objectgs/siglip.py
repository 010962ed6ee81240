"""SigLIP's two towers. They are separate so that each process loads only the one it needs."""

import cv2
import numpy as np
import torch

from objectsplat_ros.core.onednn import pack_linears
from objectsplat_ros.core.precision import model_dtype
from objectsplat_ros.hub import load_model, load_pretrained
from objectsplat_ros.objectgs.captions import caption_tokens
from objectsplat_ros.objectgs.transformer import encoded
from objectsplat_ros.objectgs.visibility import resize_ids

_CROP_PX = 224
_CONTEXT = 0.1  # of the object's size, on each side


class ImageTower:
    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import SiglipVisionModel

        self._device, self._dtype = device, model_dtype(device)
        model = load_model(SiglipVisionModel, name).to(device, self._dtype)
        self._model = getattr(model, "vision_model", model)  # which transformers 4 wraps
        pack_linears(self._model.encoder, device)
        if self._dtype == torch.bfloat16:  # in which the exact GELU is the same, and faster
            for layer in self._model.encoder.layers:
                layer.mlp.activation_fn = torch.nn.GELU()

    @torch.inference_mode()
    def embed(self, crops: list[np.ndarray]) -> np.ndarray:
        """A unit vector for each picture that `crop` made."""
        size = (self._model.config.image_size,) * 2
        squares = np.stack([cv2.resize(picture, size) for picture in crops])
        pixels = torch.from_numpy(squares).to(self._device, self._dtype).permute(0, 3, 1, 2)
        model = self._model
        tokens = encoded(model.encoder.layers, model.embeddings(pixels / 127.5 - 1).contiguous())
        return _unit(model.head(model.post_layernorm(tokens)))


class TextTower:
    def __init__(self, name: str) -> None:
        from transformers import PreTrainedTokenizerFast, SiglipTextModel

        self._tokenizer = load_pretrained(PreTrainedTokenizerFast, name)
        self._model = load_model(SiglipTextModel, name)

    @torch.inference_mode()
    def embed(self, texts: list[str]) -> np.ndarray:
        # SigLIP was trained on padded text and reads its result at the last position.
        tokens = caption_tokens(self._tokenizer, texts, self._model.config.max_position_embeddings)
        return np.vstack([_unit(self._model(part).pooler_output) for part in tokens.split(16)])


def crop(color: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The object and a little around it, stretched to a square as SigLIP's own images were."""
    inside = resize_ids(mask, *color.shape[1::-1]).astype(np.uint8)
    left, top, width, height = cv2.boundingRect(inside)
    margin = int(_CONTEXT * max(width, height))
    part = color[
        max(top - margin, 0) : top + height + margin + 1,
        max(left - margin, 0) : left + width + margin + 1,
    ]
    method = cv2.INTER_AREA if min(part.shape[:2]) > _CROP_PX else cv2.INTER_CUBIC
    return cv2.resize(part, (_CROP_PX, _CROP_PX), interpolation=method)


def _unit(vectors: torch.Tensor) -> np.ndarray:
    return torch.nn.functional.normalize(vectors.float(), dim=1).cpu().numpy()
