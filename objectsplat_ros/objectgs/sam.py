"""SAM 2.1 at a resolution of our choice: an image in, masks for points and boxes out."""

from copy import deepcopy

import cv2
import numpy as np
import torch

from objectsplat_ros.core.onednn import pack_linears
from objectsplat_ros.core.precision import model_dtype
from objectsplat_ros.hub import load_model, load_pretrained
from objectsplat_ros.objectgs.sam_decoder import decoded
from objectsplat_ros.objectgs.sam_encoder import Features, ImageEncoder
from objectsplat_ros.objectgs.transformer import normalised

GRID_PX = 128
_MIN_SHARE = 4 / GRID_PX**2
_STABLE_LOGIT, _STABLE_SHARE = 0.05, 0.98  # SAM's own
_PROMPTS_IN_CACHE = 6  # more at once are slower on a CPU
_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)


def quality_of(logits: torch.Tensor, iou: torch.Tensor) -> torch.Tensor:
    """Of masks [..., side, side], from 0 to 1: SAM's own estimate, and how crisp the edge is."""
    is_seen = (logits > 0).float().mean(dim=(-2, -1)) >= _MIN_SHARE
    return (iou + _stability(logits, 1)) / 2 * is_seen


def overlaps(masks: torch.Tensor) -> np.ndarray:
    """The pixels [N, N] that each pair of masks [N, H, W] shares."""
    flat = masks.flatten(1).float()
    return (flat @ flat.T).cpu().numpy()


class Sam:
    """Images are stretched to a square, so points and masks cover the whole field of view."""

    @torch.no_grad()
    def __init__(self, name: str, image_px: int, device: torch.device) -> None:
        from transformers import Sam2Config, Sam2Model

        self._image_px = image_px // 64 * 64
        config = load_pretrained(Sam2Config, name)
        config.prompt_encoder_config.image_size = self._image_px
        self._device, self._dtype = device, model_dtype(device)
        model = load_model(Sam2Model, name, config=config).to(device)
        # Half precision would move a prompt by a pixel or two.
        self._prompt_encoder = deepcopy(model.prompt_encoder)
        places = model.get_image_wide_positional_embeddings()[0].flatten(1).T
        self._places = places.to(self._dtype).contiguous()
        self._encoder = ImageEncoder(model.to(self._dtype), self._image_px)
        pack_linears(model.vision_encoder.backbone, device)
        self._decoder = model.mask_decoder

    @torch.inference_mode()
    def encode(self, color: np.ndarray) -> Features:
        shrinks = min(color.shape[:2]) > self._image_px
        method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        square = cv2.resize(color, (self._image_px, self._image_px), interpolation=method)
        return self._encoder(normalised(square, _MEAN, _STD, self._device).to(self._dtype))

    @torch.inference_mode()
    def decode(self, features: Features, points: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Three readings of each point [P, 2], given as (row, column) on a grid of GRID_PX.

        Returns their logits [P, 3, side / 4, side / 4] and SAM's estimates of their IoU [P, 3].
        """
        xy = self._pixels((points[:, None, ::-1] + 0.5) / GRID_PX)
        logits, iou = self._decode(features, xy, torch.ones_like(xy[..., 0]).int(), None)
        return logits[:, 1:], iou[:, 1:]

    @torch.inference_mode()
    def decode_boxes(
        self, features: Features, boxes: np.ndarray
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The one reading [P, side / 4, side / 4] of each `Window` [P, 4], and its IoU [P].

        As in SAM itself, the best of the other three stands in for one whose edge is soft.
        """
        logits, iou = self._decode(features, None, None, self._pixels(boxes))
        is_crisp = _stability(logits[:, 0], _STABLE_LOGIT) >= _STABLE_SHARE
        chosen = torch.arange(len(iou)), torch.where(is_crisp, 0, iou[:, 1:].argmax(dim=1) + 1)
        return logits[chosen], iou[chosen]

    def _pixels(self, shares: np.ndarray) -> torch.Tensor:
        return torch.tensor(shares * self._image_px - 0.5, dtype=torch.float32)[None].to(
            self._device
        )

    def _decode(
        self, features: Features, *prompts: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Of points, their labels, and boxes."""
        tokens = self._prompt_encoder(*prompts, None)[0][0].to(self._dtype)
        parts = tokens.split(_PROMPTS_IN_CACHE if self._device.type == "cpu" else len(tokens))
        found = [decoded(self._decoder, features, self._places, part) for part in parts]
        return torch.cat([logits for logits, _ in found]), torch.cat([iou for _, iou in found])


def _stability(logits: torch.Tensor, margin: float) -> torch.Tensor:
    return (logits > margin).sum(dim=(-2, -1)) / (logits > -margin).sum(dim=(-2, -1)).clamp(min=1)
