"""What one image says about shape: a small head on frozen DINOv2 features."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import avg_pool2d, interpolate, normalize, pixel_shuffle, pixel_unshuffle

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.depth.backbone import FEATURES, PATCH
from objectsplat_ros.depth.unet import channels_last, convolution

PARTS = ("other", "floor", "wall", "ceiling")
FLOOR, WALL, CEILING = map(PARTS.index, ("floor", "wall", "ceiling"))
PATCHES = 300  # that an image is resized to
CELLS = 4  # of the result, along a patch
CHANNELS = 12
_WIDTHS, _VIEW = (160, 64, 32), 8


@dataclass(frozen=True)
class Shape:
    """Views of one tensor [B, CHANNELS, h, w]."""

    values: torch.Tensor

    @property
    def normal(self) -> torch.Tensor:
        """Unit, in the camera's frame, and facing it."""
        return self.values[:, :3]

    @property
    def log_depth(self) -> torch.Tensor:
        """Its scale is a guess."""
        return self.values[:, 3:4]

    @property
    def log_errors(self) -> torch.Tensor:
        """Mean errors of the normal, and of log depth once its scale is right."""
        return self.values[:, 4:6]

    @property
    def edges(self) -> torch.Tensor:
        """Logits that depth jumps on the way to the next cell across, and down."""
        return self.values[:, 6:8]

    @property
    def parts(self) -> torch.Tensor:
        """Logits of PARTS."""
        return self.values[:, 8:]


def prior_camera(camera: Pinhole) -> Pinhole:
    """The image that the backbone is given."""
    return camera.with_area(PATCHES * PATCH**2, PATCH)


def views_of(color: torch.Tensor, camera: Pinhole) -> tuple[torch.Tensor, torch.Tensor]:
    """Float images [B, 3, H, W] at the sizes that the backbone and the head take."""
    seen, grid = prior_camera(camera), grid_camera(camera)
    sizes = (seen.height, seen.width), (2 * grid.height, 2 * grid.width)
    large, small = (interpolate(color, size, mode="bilinear", antialias=True) for size in sizes)
    return large, small


def grid_camera(camera: Pinhole) -> Pinhole:
    """A pixel of it is a cell of the result."""
    seen = prior_camera(camera)
    return camera.resized(seen.width // PATCH * CELLS, seen.height // PATCH * CELLS)


class Prior(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        wide, middle, slim = _WIDTHS
        self.stem = nn.Sequential(nn.Dropout(0.1), nn.Conv2d(FEATURES, wide, 1))
        self.place = nn.Sequential(convolution(_VIEW, wide, 1), nn.Conv2d(wide, wide, 1))
        self.local = nn.ModuleList(nn.Conv2d(wide, wide, 3, 1, 1, groups=10) for _ in range(2))
        self.attend = nn.ModuleList(
            nn.TransformerEncoderLayer(wide, 4, 2 * wide, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.fine = convolution(12 + _VIEW, slim)
        self.coarse = convolution(4 * slim, middle, 1)
        self.to_middle, self.to_slim = nn.Conv2d(wide, 4 * middle, 1), nn.Conv2d(middle, slim, 1)
        self.middle = nn.ModuleList(convolution(middle, middle) for _ in range(2))
        self.slim = nn.ModuleList(convolution(slim, slim) for _ in range(2))
        self.head = nn.Conv2d(slim, CHANNELS + 1, 1)
        self.head.weight.data *= 0.1
        self.head.get_parameter("bias").data[5:9] = -2  # errors are small, and edges are rare

    def forward(
        self, features: torch.Tensor, color: torch.Tensor, rays: torch.Tensor, up: torch.Tensor
    ) -> Shape:
        """`color` [B, 3, 2h, 2w] is up to 255, `rays` are [B, 3, h, w], and `up` [B, 3] is in the
        camera's frame."""
        up, sight = up[..., None, None], normalize(rays)
        rise = (sight * up).sum(1, keepdim=True)
        view = torch.cat([2 * rays[:, :2], 3 * rise, (8 * rise).tanh(), up.expand_as(rays)], 1)
        view = torch.cat([view, (rise.abs() + 0.03).log() / 2], 1)
        x = self.stem(features) + self.place(avg_pool2d(view, CELLS))
        for local, attend in zip(self.local, self.attend, strict=True):
            x = (x + local(x)).permute(0, 2, 3, 1)
            x = attend(x.flatten(1, 2)).view(x.shape).permute(0, 3, 1, 2)

        color = (color + 8).log()
        color = 4 * (color - _doubled(avg_pool2d(color, 8), 8))
        fine = self.fine(channels_last(torch.cat([pixel_unshuffle(color.tanh(), 2), view], 1)))
        x = pixel_shuffle(self.to_middle(x), 2) + self.coarse(pixel_unshuffle(fine, 2))
        for layer in self.middle:
            x = x + layer(x)
        x = _doubled(self.to_slim(x)) + fine
        for layer in self.slim:
            x = x + layer(x)
        level, vertical, rest = self.head(x).float().contiguous().split([3, 1, CHANNELS - 3], 1)
        # The vertical part is told apart, so that walls and floors are easily made exact.
        level = level - 0.1 * sight
        normal = level + (vertical - (level * up).sum(1, keepdim=True)) * up
        return Shape(torch.cat([normalize(normal), rest], 1))


def _doubled(x: torch.Tensor, factor: int = 2) -> torch.Tensor:
    return interpolate(x, scale_factor=factor, mode="bilinear")
