"""The 2D and 3D building blocks of the stereo network."""

from itertools import pairwise

import torch
from torch import nn


def conv2d(inputs: int, outputs: int, halve: bool = False) -> nn.Sequential:
    # An even kernel keeps the halved grid centred as Pinhole.resized expects.
    conv = nn.Conv2d(inputs, outputs, 4 if halve else 3, 2 if halve else 1, 1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Conv3d(nn.Conv3d):
    """3x3x3. For one small volume on a CPU, torch's 2D kernel is several times faster."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.is_cuda or len(x) > 1:
            return super().forward(x)
        stride, count = self.stride[0], x.shape[2]
        slices = nn.functional.pad(x[0].movedim(0, -1), (0, 0, 0, 0, 0, 0, 1, 1))
        stacked = torch.cat([slices[shift : shift + count : stride] for shift in range(3)], 3)
        weight = self.weight.transpose(1, 2).flatten(1, 2)
        result = nn.functional.conv2d(stacked.movedim(3, 1), weight, self.bias, stride, 1)
        return result.movedim(1, -1)[None].movedim(-1, 1)


def conv3d(inputs: int, outputs: int, halve: bool = False) -> nn.Sequential:
    conv = Conv3d(inputs, outputs, 3, 2 if halve else 1, 1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


def doubled(image: torch.Tensor) -> torch.Tensor:
    # Autocast would widen this to float32 and double the memory traffic.
    with torch.autocast(image.device.type, enabled=False):
        return nn.functional.interpolate(image, scale_factor=2.0, mode="bilinear")


class Decoder(nn.Module):
    """The rising half of a U-Net. Levels go in and come out finest first."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(nn.Conv2d(wide, slim, 1) for slim, wide in pairwise(widths))
        self.mix = nn.ModuleList(conv2d(width, width) for width in widths[:-1])

    def forward(self, levels: list[torch.Tensor]) -> list[torch.Tensor]:
        levels = list(levels)
        for index in reversed(range(len(self.mix))):
            coarse = doubled(self.narrow[index](levels[index + 1]))
            levels[index] = self.mix[index](levels[index] + coarse)
        return levels


class Attention(nn.Module):
    """Lets every cell of a coarse image see every other, so planes extend across blank areas."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(
            width, 3, 2 * width, dropout=0.0, batch_first=True, norm_first=True
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        tokens = self.layer(image.flatten(2).transpose(1, 2))
        return tokens.transpose(1, 2).unflatten(2, image.shape[2:])


class VolumeNet(nn.Module):
    """A 3D U-Net from matching scores [B, 8, D, H, W] to a logit for each plane.

    Planes are evenly spaced in inverse depth, so flat surfaces are flat in this volume too.
    """

    WIDTHS = (8, 24, 48, 80)

    def __init__(self, guide_widths: tuple[int, ...]) -> None:
        super().__init__()
        pairs = list(pairwise(self.WIDTHS))
        self.stem = conv3d(8, self.WIDTHS[0])
        self.down = nn.ModuleList(conv3d(slim, wide, halve=True) for slim, wide in pairs)
        self.encode = nn.ModuleList(conv3d(wide, wide) for _, wide in pairs)
        self.guide = nn.ModuleList(
            nn.Conv2d(guide, 2 * wide, 1)
            for guide, (_, wide) in zip(guide_widths, pairs, strict=True)
        )
        self.bottom = nn.Sequential(*(conv3d(self.WIDTHS[-1], self.WIDTHS[-1]) for _ in range(2)))
        self.up = nn.ModuleList(nn.ConvTranspose3d(wide, slim, 2, 2) for slim, wide in pairs)
        self.decode = nn.ModuleList(
            [nn.ReLU(), *(conv3d(slim, slim) for slim in self.WIDTHS[1:-1])]
        )
        self.head = nn.Linear(self.WIDTHS[0], 1, bias=False)

    def forward(self, volume: torch.Tensor, guides: list[torch.Tensor]) -> torch.Tensor:
        x, skips = self.stem(volume), []
        for down, encode, guide, image in zip(
            self.down, self.encode, self.guide, guides, strict=True
        ):
            skips.append(x)
            gate, bias = guide(image)[:, :, None].chunk(2, 1)
            x = down(x)
            x = x + encode(x * gate.sigmoid() + bias)
        x = x + self.bottom(x)
        for index in reversed(range(len(skips))):
            depth, height, width = skips[index].shape[2:]
            x = self.up[index](x)[:, :, :depth, :height, :width]
            x = self.decode[index](x + skips[index])
        return self.head(x.movedim(1, -1))[..., 0]
