"""A small network that corrects each of a pixel's candidate depths and says how wrong it may be."""

import torch
from torch.nn.functional import pad

from objectsplat_ros.depth.cues import CANDIDATES, CUES, GAIN
from objectsplat_ros.depth.unet import ImageUNet

WIDTHS = (16, 32, 48, 64, 64)
WORST = 0.25  # of the depth; a larger error counts as this one
MAX_CORRECTION = 0.1  # of the depth

# Both [B, CANDIDATES, h, w]: the logs of depth over the flattened depth, and of its mean error.
Candidates = tuple[torch.Tensor, torch.Tensor]


class DepthRefiner(ImageUNet):
    def __init__(self) -> None:
        super().__init__(CUES, 32, WIDTHS, 2 * CANDIDATES)

    def forward(self, cues: torch.Tensor) -> Candidates:
        """From cues [B, h, w, CUES]."""
        cues = cues.permute(0, 3, 1, 2)
        judged = self.head(self.features(cues))
        correction, log_error = judged.float().contiguous().chunk(2, 1)
        rise = cues[:, : CANDIDATES - 1].float().contiguous().exp()  # sinh is slow on a CPU
        offered = pad((rise - 1 / rise) / (2 * GAIN), (0, 0, 0, 0, 1, 0))
        return offered + MAX_CORRECTION * (correction / 8).tanh(), log_error - 3


def most_certain(candidates: Candidates) -> Candidates:
    """Both parts [B, h, w], for the candidate with the least error."""
    log_error, best = candidates[1].min(1, keepdim=True)
    return candidates[0].gather(1, best)[:, 0], log_error[:, 0]
