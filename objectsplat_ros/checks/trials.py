"""Small jobs with known answers, for kernels, rasterizer and models. A wrong answer is raised."""

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import dilate
from objectsplat_ros.core.transfer import upload
from objectsplat_ros.depth.backbone import PATCH, Backbone
from objectsplat_ros.errors import UserError
from objectsplat_ros.objectgs.owl import Detector, DetectorText, logits
from objectsplat_ros.objectgs.sam import GRID_PX, Sam
from objectsplat_ros.objectgs.siglip import ImageTower, TextTower
from objectsplat_ros.splat.rasterizer import render
from objectsplat_ros.splat.surfels import Surfels

_SIDE_PX = 256


def render_a_surfel(device: torch.device) -> None:
    """One that faces the camera from 2 m."""
    values = ([[0, 0, 2]], [[1, 0, 0, 0]], [[0.3, 0.3]], [0.9], [[1, 0, 0]])
    surfels = Surfels(*(torch.tensor(each, dtype=torch.float32, device=device) for each in values))
    depth_m = float(
        render(surfels, Pinhole(32, 32, 32.0, 32.0, 16.0, 16.0), np.eye(4)).depth[16, 16]
    )
    if not abs(depth_m - 2) < 0.01:
        raise UserError(f"On {device}, a surface at 2 m is rendered at {depth_m:.3g} m.")


def run_a_kernel(device: torch.device) -> None:
    """One whose threads wait for each other."""
    spot = torch.zeros(5, 200, device=device)
    spot[2, 128] = 1
    if (count := int(dilate(spot, 1).sum())) != 9:
        raise UserError(f"On {device}, a kernel widens one pixel to {count} and not to 9.")


def _red_square() -> np.ndarray:
    color = np.full((_SIDE_PX, _SIDE_PX, 3), 255, np.uint8)
    middle = slice(_SIDE_PX // 4, -_SIDE_PX // 4)
    color[middle, middle, 1:] = 0
    return color


def box_a_square(model: str, device: torch.device) -> None:
    boxes, descriptors = Detector(model, device).detect(_red_square())
    best = logits(descriptors, DetectorText(model).embed(["red square"])).argmax()
    if not np.allclose(boxes[best], (0.25, 0.25, 0.75, 0.75), atol=0.1):
        raise UserError(f"On {device}, it finds no box for a plain square.")


def segment_a_square(model: str, device: torch.device) -> None:
    sam = Sam(model, _SIDE_PX, device)
    masks, _ = sam.decode(sam.encode(_red_square()), np.array([[GRID_PX // 2, GRID_PX // 2]]))
    shares = (masks[0] > 0).float().mean((1, 2))
    if not ((shares - 0.25).abs() < 0.1).any():
        raise UserError(f"On {device}, it finds no mask for a plain square.")


def name_a_square(model: str, device: torch.device) -> None:
    (seen,) = ImageTower(model, device).embed([_red_square()])
    right, wrong = TextTower(model).embed(["red square", "green tree"]) @ seen
    if not right > wrong:
        raise UserError(f"On {device}, it takes a red square for a green tree.")


def describe_a_square(model: str, device: torch.device) -> None:
    """Two patches inside it must be more alike than one inside and one outside."""
    side = _SIDE_PX // PATCH * PATCH
    color = upload(_red_square()[None, :side, :side].transpose(0, 3, 1, 2), device, np.float32)
    features = Backbone(model, device)(color)[0]
    inside, beside, outside = features[:, 8, 8], features[:, 9, 9], features[:, 1, 1]
    if not (inside - beside).norm() < (inside - outside).norm():
        raise UserError("It does not tell a red square from its background.")
