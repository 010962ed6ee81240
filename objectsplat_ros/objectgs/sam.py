"""SAM 2.1 at a resolution of our choice: an image in, masks for point prompts out."""

import cv2
import numpy as np
import torch

from objectsplat_ros.device import cpu_has_bfloat16
from objectsplat_ros.hub import load_model, load_pretrained

GRID_PX = 128
_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)


def model_dtype(device: torch.device) -> torch.dtype:
    """Half precision where the hardware has it."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if cpu_has_bfloat16() else torch.float32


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
        pixels = torch.from_numpy(square).to(self._device) / 255
        pixels = (pixels - pixels.new_tensor(_MEAN)) / pixels.new_tensor(_STD)
        return self._model.get_image_embeddings(pixels.permute(2, 0, 1)[None].to(self._dtype))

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
