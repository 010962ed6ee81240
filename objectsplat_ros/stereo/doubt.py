"""A small network that says how wrong each pixel of stereo's depth may be.

Its cues hold no colour and no length in metres, so it serves a table top as it does a hall.
"""

from itertools import pairwise

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn.functional import avg_pool2d, interpolate

from objectsplat_ros.stereo.confirmation import Testimony
from objectsplat_ros.stereo.matching import Match

CUES = 18
WIDTHS = (16, 16, 24, 32)
WORST = 0.25  # of the depth; a larger error counts as this one


def cues_of(
    match: Match, inverse_depth: np.ndarray, flat: np.ndarray, testimony: Testimony
) -> np.ndarray:
    """[h, w, CUES] for the depth that flattening chose."""
    plane = np.clip(inverse_depth / match.spacing - 0.5, 0, match.costs.shape[2] - 1).astype(int)
    cost = np.take_along_axis(match.costs, plane[..., None], 2)[..., 0]
    log_inverse = np.log(inverse_depth, dtype=np.float32)
    grey = match.grey
    variance = cv2.blur(grey * grey, (3, 3)) - cv2.blur(grey, (3, 3)) ** 2
    square = np.ones((3, 3), np.uint8)
    step = cv2.morphologyEx(log_inverse, cv2.MORPH_GRADIENT, square)
    widest_m, sources = match.baselines(inverse_depth)
    cues = [
        4 * cost - 2,
        4 * (match.typical_cost - cost),
        2 * flat - 1,
        np.log(np.abs(log_inverse - np.log(match.inverse_depth)) + 0.004) / 2 + 2,
        np.log(match.camera.fx * widest_m * inverse_depth + 0.3) - 2,
        np.log(widest_m * inverse_depth + 0.003) + 2,
        2 * sources - 1,
        np.log(np.maximum(variance, 0) + 0.05) / 3,
        np.log(step + 0.002) / 2 + 2,
        np.arcsinh(30 * (log_inverse - cv2.blur(log_inverse, (9, 9)))),
        np.log(np.abs(cv2.Laplacian(log_inverse, cv2.CV_32F)) + 0.0005) / 2 + 2.5,
        np.log1p(plane) - 3,
        match.distinct,
        *(np.log1p(count) for count in vars(testimony).values()),
    ]
    return np.stack(cues, 2, dtype=np.float32)


def _layer(inputs: int, outputs: int, size: int = 3) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, padding=size // 2), nn.ReLU())


class Doubt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(_layer(CUES, 32, 1), _layer(32, WIDTHS[0], 1))
        self.down = nn.ModuleList(_layer(slim, wide) for slim, wide in pairwise(WIDTHS))
        self.up = nn.ModuleList(_layer(wide, slim) for slim, wide in pairwise(WIDTHS))
        self.head = nn.Sequential(_layer(WIDTHS[0], 16, 1), nn.Conv2d(16, 1, 1))

    def forward(self, cues: torch.Tensor) -> torch.Tensor:
        """[B, h, w, CUES] to the log of the mean error over the depth [B, h, w]."""
        levels = [self.stem(cues.permute(0, 3, 1, 2))]
        for down in self.down:
            levels.append(down(avg_pool2d(levels[-1], 2)))
        x = levels.pop()
        for up in reversed(self.up):
            x = levels.pop() + interpolate(up(x), scale_factor=2.0, mode="bilinear")
        return self.head(x)[:, 0] - 3
