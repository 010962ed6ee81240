"""SAM 2.1 at a resolution of our choice: an image in, masks for points and boxes out."""

import cv2
import numpy as np
import torch

from objectsplat_ros.core.precision import model_dtype
from objectsplat_ros.hub import load_model, load_pretrained

GRID_PX = 128
_MIN_SHARE = 4 / GRID_PX**2
_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)


def normalised(
    color: np.ndarray, mean: tuple[float, ...], std: tuple[float, ...], device: torch.device
) -> torch.Tensor:
    """An image as a model takes it: [1, 3, H, W]."""
    pixels = torch.from_numpy(color).to(device) / 255
    return ((pixels - pixels.new_tensor(mean)) / pixels.new_tensor(std)).permute(2, 0, 1)[None]


def quality_of(logits: torch.Tensor, iou: torch.Tensor) -> torch.Tensor:
    """Of masks [..., side, side], from 0 to 1: SAM's own estimate, and how crisp the edge is."""
    stability = (logits > 1).sum(dim=(-2, -1)) / (logits > -1).sum(dim=(-2, -1)).clamp(min=1)
    return (iou + stability) / 2 * ((logits > 0).float().mean(dim=(-2, -1)) >= _MIN_SHARE)


def overlaps(masks: torch.Tensor) -> np.ndarray:
    """The pixels [N, N] that each pair of masks [N, H, W] shares."""
    flat = masks.flatten(1).float()
    return (flat @ flat.T).cpu().numpy()


class Sam:
    """Images are stretched to a square, so points and masks cover the whole field of view."""

    def __init__(self, name: str, image_px: int, device: torch.device) -> None:
        from transformers import Sam2Config, Sam2Model

        self._image_px = image_px // 64 * 64
        config = load_pretrained(Sam2Config, name)
        config.prompt_encoder_config.image_size = self._image_px
        config.vision_config.backbone_feature_sizes = [[self._image_px >> k] * 2 for k in (2, 3, 4)]
        self._device, self._dtype = device, model_dtype(device)
        self._model = load_model(Sam2Model, name, config=config).to(device, self._dtype)

    @torch.inference_mode()
    def encode(self, color: np.ndarray) -> list[torch.Tensor]:
        shrinks = min(color.shape[:2]) > self._image_px
        method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        square = cv2.resize(color, (self._image_px, self._image_px), interpolation=method)
        pixels = normalised(square, _MEAN, _STD, self._device)
        return self._model.get_image_embeddings(pixels.to(self._dtype))

    @torch.inference_mode()
    def decode(
        self, features: list[torch.Tensor], points: np.ndarray
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Three readings of each point [P, 2], given as (row, column) on a grid of GRID_PX.

        Returns their logits [P, 3, side / 4, side / 4] and SAM's estimates of their IoU [P, 3].
        """
        xy = (points[:, ::-1] + 0.5) * (self._image_px / GRID_PX) - 0.5
        prompts = torch.tensor(xy, dtype=torch.float32, device=self._device)[None, :, None]
        output = self._model(image_embeddings=features, input_points=prompts)
        return output.pred_masks[0].float(), output.iou_scores[0].float()

    @torch.inference_mode()
    def decode_boxes(
        self, features: list[torch.Tensor], boxes: np.ndarray
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """As `decode`, with the one reading of each box [P, 4], given as a `Window`."""
        corners = torch.tensor(boxes * self._image_px - 0.5, dtype=torch.float32)
        output = self._model(
            image_embeddings=features,
            input_boxes=corners.to(self._device)[None],
            multimask_output=False,
        )
        return output.pred_masks[0].float(), output.iou_scores[0].float()
