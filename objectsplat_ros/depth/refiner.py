"""A small network that corrects each of a pixel's candidate depths and says how wrong it may be."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import avg_pool2d, interpolate, pad

from objectsplat_ros.depth.cues import CANDIDATES, CUES, GAIN

WIDTHS = (16, 32, 48, 64, 64)
WORST = 0.25  # of the depth; a larger error counts as this one
MAX_CORRECTION = 0.1  # of the depth

# Both [B, CANDIDATES, h, w]: the logs of depth over the flattened depth, and of its mean error.
Candidates = tuple[torch.Tensor, torch.Tensor]


def _layer(inputs: int, outputs: int, size: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2)
    nn.init.kaiming_normal_(convolution.weight, a=0.5)
    return nn.Sequential(convolution, nn.ReLU(inplace=True))


class DepthRefiner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = _layer(CUES, 32, 1)
        self.narrow = _layer(32, WIDTHS[0], 1)
        self.down = nn.ModuleList(_layer(slim, wide) for slim, wide in pairwise(WIDTHS))
        self.mix = nn.ModuleList(_layer(wide, wide) for wide in WIDTHS[1:])
        self.up = nn.ModuleList(nn.Conv2d(wide, slim, 1) for slim, wide in pairwise(WIDTHS))
        self.whole = _layer(WIDTHS[-1], WIDTHS[-1], 1)
        self.widen = _layer(WIDTHS[0], 32)
        self.hidden = _layer(32, 32, 1)
        self.head = nn.Conv2d(32, 2 * CANDIDATES, 1)
        nn.init.zeros_(self.head.weight)

    def forward(self, cues: torch.Tensor) -> Candidates:
        """From cues [B, h, w, CUES]."""
        cues = cues.permute(0, 3, 1, 2)
        own = self.stem(cues)
        levels = [self.narrow(own)]
        for down in self.down:
            levels.append(down(avg_pool2d(levels[-1], 2, ceil_mode=True)))
        x = levels.pop()
        x = x + self.whole(x.mean((2, 3), keepdim=True))  # a bad pose spoils the whole image
        for mix, up in zip(reversed(self.mix), reversed(self.up), strict=True):
            skip = levels.pop()
            x = skip + interpolate(up(x + mix(x)), skip.shape[2:], mode="bilinear")
        judged = self.head(self.hidden(own + self.widen(x)))
        correction, log_error = judged.float().contiguous().chunk(2, 1)
        rise = cues[:, : CANDIDATES - 1].float().contiguous().exp()  # sinh is slow on a CPU
        offered = pad((rise - 1 / rise) / (2 * GAIN), (0, 0, 0, 0, 1, 0))
        return offered + MAX_CORRECTION * (correction / 8).tanh(), log_error - 3


def most_certain(candidates: Candidates) -> Candidates:
    """Both parts [B, h, w], for the candidate with the least error."""
    log_error, best = candidates[1].min(1, keepdim=True)
    return candidates[0].gather(1, best)[:, 0], log_error[:, 0]
