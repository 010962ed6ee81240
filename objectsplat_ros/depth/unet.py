"""The small U-Net over images behind the depth networks."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import avg_pool2d, interpolate


def convolution(inputs: int, outputs: int, size: int = 3) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2)
    nn.init.kaiming_normal_(layer.weight, a=0.5)
    return nn.Sequential(layer, nn.ReLU(inplace=True))


def channels_last(x: torch.Tensor) -> torch.Tensor:
    """The layout in which convolutions are fastest."""
    return x.contiguous(memory_format=torch.channels_last)


class ImageUNet(nn.Module):
    """`width` is that of a pixel's own features, and `widths` those of each level. The head
    starts at zero."""

    def __init__(self, inputs: int, width: int, widths: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.stem = convolution(inputs, width, 1)
        self.narrow = convolution(width, widths[0], 1)
        self.down = nn.ModuleList(convolution(slim, wide) for slim, wide in pairwise(widths))
        self.mix = nn.ModuleList(convolution(wide, wide) for wide in widths[1:])
        self.up = nn.ModuleList(nn.Conv2d(wide, slim, 1) for slim, wide in pairwise(widths))
        self.whole = convolution(widths[-1], widths[-1], 1)
        self.widen = convolution(widths[0], width)
        self.hidden = convolution(width, width, 1)
        self.head = nn.Conv2d(width, outputs, 1)
        nn.init.zeros_(self.head.weight)

    def features(self, inputs: torch.Tensor) -> torch.Tensor:
        own = self.stem(inputs)
        levels = [self.narrow(own)]
        for down in self.down:
            levels.append(down(avg_pool2d(levels[-1], 2, ceil_mode=True)))
        x = levels.pop()
        x = x + self.whole(x.mean((2, 3), keepdim=True))  # a bad pose spoils the whole image
        for mix, up in zip(reversed(self.mix), reversed(self.up), strict=True):
            skip = levels.pop()
            x = skip + interpolate(up(x + mix(x)), skip.shape[2:], mode="bilinear")
        return self.hidden(own + self.widen(x))
