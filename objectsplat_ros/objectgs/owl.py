"""OWL-ViT, the detector: boxes for an image, and embeddings of text to score them with."""

import cv2
import numpy as np
import torch
from torch.nn.functional import elu, normalize

from objectsplat_ros.core.onednn import pack_linears
from objectsplat_ros.core.precision import model_dtype
from objectsplat_ros.hub import load_model, load_pretrained
from objectsplat_ros.objectgs.captions import caption_tokens
from objectsplat_ros.objectgs.transformer import encoded, normalised

_MEAN = (0.4815, 0.4578, 0.4082)
_STD = (0.2686, 0.2613, 0.2758)


def logits(descriptors: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """The log odds [..., T] that a box holds each text. The mean descriptor gives their mean."""
    return descriptors[..., :-1] @ texts.T + descriptors[..., -1:]


class Detector:
    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import OwlViTForObjectDetection

        model = load_model(OwlViTForObjectDetection, name)
        del model.owlvit.text_model
        self._side = model.num_patches_width
        self._patch_px = model.config.vision_config.patch_size
        self._box_bias = model.compute_box_bias(self._side, self._side).to(device)
        self._device, self._dtype = device, model_dtype(device)
        self._model = model.to(device, self._dtype)
        pack_linears(model.owlvit.vision_model.encoder, device)

    @torch.inference_mode()
    def detect(self, color: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A box [N, 4] for each patch, as a `Window`, and its descriptor [N, D + 1] for `logits`.

        The model was trained on images padded to a square. Leaving the padding's patches out
        halves the work.
        """
        shape = np.array(color.shape[:2])
        rows, columns = np.maximum(np.rint(self._side * shape / shape.max()), 1).astype(int)
        places = torch.arange(self._side**2, device=self._device).view(self._side, -1)
        places = places[:rows, :columns].flatten()
        size = int(columns) * self._patch_px, int(rows) * self._patch_px
        picture = cv2.resize(color, size, interpolation=cv2.INTER_CUBIC)
        features = self._encode(normalised(picture, _MEAN, _STD, self._device), places)

        head = self._model.class_head
        centres, sizes = (
            (self._model.box_head(features).float() + self._box_bias[places]).sigmoid().chunk(2, 1)
        )
        parts = normalize(head.dense0(features).float()), head.logit_shift(features).float()
        descriptors = torch.cat(parts, 1) * (elu(head.logit_scale(features).float()) + 1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1).cpu().numpy()
        return (boxes * self._side / ([columns, rows] * 2)).clip(0, 1), descriptors.cpu().numpy()

    def _encode(self, pixels: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        vision = self._model.owlvit.vision_model
        embeddings, positions = vision.embeddings, vision.embeddings.position_embedding.weight
        patches = embeddings.patch_embedding(pixels.to(self._dtype))[0].flatten(1).T
        tokens = torch.cat(
            [embeddings.class_embedding + positions[:1], patches + positions[1:][places]]
        )
        tokens = encoded(vision.encoder.layers, vision.pre_layernorm(tokens[None]))[0]
        tokens = vision.post_layernorm(tokens)
        return self._model.layer_norm(tokens[1:] * tokens[:1])


class DetectorText:
    def __init__(self, name: str) -> None:
        from transformers import CLIPTokenizer, OwlViTForObjectDetection

        self._tokenizer = load_pretrained(CLIPTokenizer, name)
        model = load_model(OwlViTForObjectDetection, name).owlvit
        self._model, self._projection = model.text_model, model.text_projection

    @torch.inference_mode()
    def embed(self, texts: list[str]) -> np.ndarray:
        tokens = caption_tokens(self._tokenizer, texts, self._model.config.max_position_embeddings)
        pooled = torch.cat([self._model(part).pooler_output for part in tokens.split(64)])
        return normalize(self._projection(pooled)).numpy()
