"""Our quicker ways through the pretrained models give what transformers gives."""

import numpy as np
import pytest
import torch
from transformers import Sam2Config, Sam2Model, SiglipVisionModel

from objectsplat_ros.hub import load_model, load_pretrained
from objectsplat_ros.objectgs import sam, siglip
from objectsplat_ros.objectgs.transformer import normalised
from objectsplat_ros.settings.objects import ObjectSettings

CPU, SIDE_PX = torch.device("cpu"), 256
PRECISIONS = pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1e-3), (torch.bfloat16, 0.05)], ids=["full", "half"]
)


def drawing(side_px):
    rows, columns = np.indices((side_px, side_px)) / side_px
    color = np.dstack([200 * rows, 150 + 0 * rows, 200 * columns]).astype(np.uint8)
    color[np.hypot(rows - 0.3, columns - 0.65) < 0.2] = 230, 30, 30
    color[(abs(rows - 0.75) < 0.1) & (abs(columns - 0.3) < 0.2)] = 20, 20, 90
    return color


@PRECISIONS
@torch.inference_mode()
def test_sam(dtype, error, monkeypatch):
    monkeypatch.setattr(sam, "model_dtype", lambda _: dtype)
    name, color = ObjectSettings().mask_model, drawing(SIDE_PX)
    config = load_pretrained(Sam2Config, name)
    config.prompt_encoder_config.image_size = SIDE_PX
    config.vision_config.backbone_feature_sizes = [[SIDE_PX >> k] * 2 for k in (2, 3, 4)]
    theirs, ours = load_model(Sam2Model, name, config=config), sam.Sam(name, SIDE_PX, CPU)
    pixels, features = normalised(color, sam._MEAN, sam._STD, CPU), ours.encode(color)

    points = np.array([[38, 83], [96, 40]])
    boxes = np.array([[0.45, 0.1, 0.85, 0.5], [0.1, 0.65, 0.5, 0.85]])
    xy = torch.tensor((points[:, ::-1] + 0.5) * SIDE_PX / sam.GRID_PX - 0.5).float()
    corners = torch.tensor(boxes * SIDE_PX - 0.5).float()
    for (logits, iou), given in (
        (ours.decode(features, points), {"input_points": xy[None, :, None]}),
        (
            ours.decode_boxes(features, boxes),
            {"input_boxes": corners[None], "multimask_output": False},
        ),
    ):
        true = theirs(pixel_values=pixels, **given)
        true_logits = true.pred_masks.view(logits.shape)
        assert (logits - true_logits).norm() < error * true_logits.norm()
        assert (iou - true.iou_scores.view(iou.shape)).abs().max() < error


@PRECISIONS
@torch.inference_mode()
def test_siglip(dtype, error, monkeypatch):
    monkeypatch.setattr(siglip, "model_dtype", lambda _: dtype)
    name, color = ObjectSettings().name_model, drawing(224)
    pixels = normalised(color, (0.5,) * 3, (0.5,) * 3, CPU)
    true = load_model(SiglipVisionModel, name)(pixel_values=pixels).pooler_output[0]
    (ours,) = siglip.ImageTower(name, CPU).embed([color])
    assert np.linalg.norm(ours - (true / true.norm()).numpy()) < error
