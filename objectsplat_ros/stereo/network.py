"""Multi-view stereo: a plane sweep over learned features, then two local refinements.

The network never sees a length in metres, so it serves a table top as it does a hall.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import avg_pool2d, normalize, pad

from objectsplat_ros.stereo.layers import Attention, Decoder, VolumeNet, conv2d, doubled
from objectsplat_ros.stereo.matching import Rig, correlate, pool_views
from objectsplat_ros.stereo.prior import PRIOR_WIDTH

PLANES = 48  # plane k lies at inverse depth (k + 1) / PLANES
CONTEXT = (16, 32, 64, 96)  # widths at 1/2, 1/4, 1/8 and 1/16 of the image
PROBES = (-0.12, -0.05, -0.02, 0.0, 0.02, 0.05, 0.12)  # in log depth


@dataclass(frozen=True)
class Features:
    """What is computed once for each image, whichever view it is matched with."""

    fine: torch.Tensor  # [..., 8, H/2, W/2], for matching
    coarse: torch.Tensor  # [..., 16, H/4, W/4], for matching
    look: torch.Tensor  # [..., 16, H/2, W/2], for context


@dataclass(frozen=True)
class Estimate:
    plane_logits: torch.Tensor  # [B, PLANES, H/4, W/4]
    log_depths: list[torch.Tensor]  # [B, 1, H/2, W/2] after the sweep and each refinement
    log_errors: list[torch.Tensor]  # log of the expected error in log depth, likewise
    normal: torch.Tensor  # [B, 3, H/2, W/2] from the image alone


def local_contrast(grey: torch.Tensor, window: int) -> torch.Tensor:
    """Brings out faint texture, whatever the exposure."""

    def blur(image: torch.Tensor) -> torch.Tensor:
        rows = avg_pool2d(image, (1, window), 1, (0, window // 2), count_include_pad=False)
        return avg_pool2d(rows, (window, 1), 1, (window // 2, 0), count_include_pad=False)

    detail = grey - blur(grey)
    return detail / (blur(detail.abs()) + 1.5 / 255)


def slopes(image: torch.Tensor) -> torch.Tensor:
    padded = pad(image, (1, 1, 1, 1), mode="replicate")
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    return torch.cat([across, padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]], 1)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.half_size = nn.Sequential(conv2d(8, 16, halve=True), conv2d(16, 16))
        self.quarter = nn.Sequential(conv2d(16, 32, halve=True), conv2d(32, 32))
        self.eighth = nn.Sequential(conv2d(32, 48, halve=True), conv2d(48, 48))
        self.decoder = Decoder((16, 32, 48))
        self.fine = nn.Conv2d(16, 8, 1)
        self.coarse = nn.Conv2d(32, 16, 1)

    def forward(self, color: torch.Tensor) -> Features:
        """Images [N, 3, H, W] from 0 to 1."""
        grey = color.mean(1, keepdim=True)
        level = grey.mean((2, 3), keepdim=True) + 0.02
        chroma = (color - grey) / (grey + 0.05)
        contrast = [local_contrast(grey, window) for window in (7, 25)]
        x = torch.cat([color / level - 1, 4 * chroma[:, ::2], grey - 0.5, *contrast], 1)
        look = self.half_size(x.contiguous(memory_format=torch.channels_last))
        quarter = self.quarter(look)
        half, quarter, _ = self.decoder([look, quarter, self.eighth(quarter)])
        fine, coarse = self.fine(half).float(), self.coarse(quarter).float()
        return Features(2 * normalize(fine), 2 * normalize(coarse), look)


class Context(nn.Module):
    """What the reference image alone says about shape."""

    def __init__(self) -> None:
        super().__init__()
        self.place = nn.Conv2d(3, CONTEXT[0], 1)
        self.down = nn.ModuleList(conv2d(a, b, halve=True) for a, b in pairwise(CONTEXT))
        self.prior = nn.Conv2d(PRIOR_WIDTH, CONTEXT[-1], 1, bias=False)
        self.bottom = nn.Sequential(
            conv2d(CONTEXT[-1], CONTEXT[-1]),
            Attention(CONTEXT[-1]),
            conv2d(CONTEXT[-1], CONTEXT[-1]),
        )
        self.decoder = Decoder(CONTEXT)

    def forward(
        self, look: torch.Tensor, rig: Rig, prior: torch.Tensor | None
    ) -> list[torch.Tensor]:
        size = look.shape[2:]
        levels = [look + self.place(torch.cat([rig.rays(*size)[:, :2], rig.rise(*size)], 1))]
        for down in self.down:
            levels.append(down(levels[-1]))
        bottom = levels[-1] if prior is None else levels[-1] + self.prior(prior)
        return self.decoder([*levels[:-1], self.bottom(bottom)])


class Refiner(nn.Module):
    """Corrects log depth from matches probed around it, and says how wrong it may still be."""

    WIDTHS = (24, 40, 64, 96)

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv2d(2 * len(PROBES) + 10, self.WIDTHS[0])
        self.down = nn.ModuleList(conv2d(a, b, halve=True) for a, b in pairwise(self.WIDTHS))
        self.guide = nn.ModuleList(
            nn.Conv2d(a, b, 1) for a, b in zip(CONTEXT, self.WIDTHS, strict=True)
        )
        self.bottom = nn.Sequential(conv2d(self.WIDTHS[-1], 96), Attention(96))
        self.decoder = Decoder(self.WIDTHS)
        self.head = nn.Conv2d(self.WIDTHS[0], 2, 3, padding=1)
        nn.init.zeros_(self.head.weight)

    def forward(self, cues: torch.Tensor, context: list[torch.Tensor]) -> torch.Tensor:
        x, levels = cues.contiguous(memory_format=torch.channels_last), []
        for layer, guide, image in zip([self.stem, *self.down], self.guide, context, strict=True):
            x = layer(x) + guide(image)
            levels.append(x)
        return self.head(self.decoder([*levels[:-1], self.bottom(x)])[0]).float()


class StereoNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.context = Context()
        self.normal = nn.Conv2d(CONTEXT[0], 3, 3, padding=1)
        self.trust = nn.Sequential(conv2d(4, 8), conv2d(8, 8), nn.Conv2d(8, 1, 1))
        self.volume = VolumeNet((CONTEXT[2], CONTEXT[3], CONTEXT[3]))
        self.refiners = nn.ModuleList(Refiner() for _ in range(2))

    def forward(self, features: Features, rig: Rig, prior: torch.Tensor | None) -> Estimate:
        """Features are [B, 1 + V, ...], reference first."""
        context = self.context(features.look[:, 0], rig, prior)
        normal = normalize(self.normal(context[0]).float())
        logits, trust = self._sweep(features.coarse, rig, context)
        inverse_depth, spread = summarise(logits)
        log_depths = [-doubled(inverse_depth).log()]
        log_errors = [doubled(spread / inverse_depth + 0.003).log().detach()]
        trust = doubled(trust)
        for refiner in self.refiners:
            log_depth, log_error = log_depths[-1].detach(), log_errors[-1].detach()
            cues = refinement_cues(features.fine, rig, trust, log_depth, log_error)
            step, doubt = refiner(torch.cat([cues, normal], 1), context).chunk(2, 1)
            log_depths.append(log_depth + step * (0.03 + log_error.exp().clamp(max=0.3)))
            log_errors.append((log_error + doubt).clamp(-6.5, 1))
        return Estimate(logits, log_depths, log_errors, normal)

    def _sweep(
        self, features: torch.Tensor, rig: Rig, context: list[torch.Tensor]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Plane logits, and how far each source can be trusted at each pixel."""
        batch, size = len(features), features.shape[3:]
        planes = plane_inverse_depths(features.device).expand(batch, -1, *size)
        scores, seen = correlate(features, rig, planes)
        score, share = scores.mean(2), seen.float().mean(2)
        mean = score.mean(2) / (share + 0.01)
        cues = torch.stack([score.amax(2), mean, share, (rig.parallax(*size) + 0.01).log() / 2], 2)
        trust = self.trust(cues.flatten(0, 1)).float().sigmoid().view(batch, -1, *size)
        pooled, support = pool_views(scores, seen, trust)
        best = (score * trust[:, :, None]).amax(1)
        place = torch.stack([best, torch.asinh(rig.rise(*size) / planes), planes.log() / 2], 1)
        volume = torch.cat([pooled, support, place], 1)
        guides = [context[2], context[3], avg_pool2d(context[3], 2, ceil_mode=True)]
        logits = self.volume(volume.contiguous(memory_format=torch.channels_last_3d), guides)
        return 4 * logits.float().contiguous(), trust


def plane_inverse_depths(device: torch.device) -> torch.Tensor:
    return torch.arange(1, PLANES + 1, device=device).view(1, -1, 1, 1) / PLANES


def summarise(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Inverse depth and its spread. A trimmed mean, so that a second peak does not drag it."""
    planes, chance = plane_inverse_depths(logits.device), logits.softmax(1)
    below = chance.cumsum(1)
    weight = below.clamp(0.2, 0.8) - (below - chance).clamp(0.2, 0.8)
    centre = (weight * planes).sum(1, keepdim=True) / weight.sum(1, keepdim=True)
    return centre, (chance * (planes - centre).abs()).sum(1, keepdim=True)


def refinement_cues(
    features: torch.Tensor,
    rig: Rig,
    trust: torch.Tensor,
    log_depth: torch.Tensor,
    log_error: torch.Tensor,
) -> torch.Tensor:
    size = log_depth.shape[2:]
    probes = torch.cat([log_depth + probe for probe in PROBES], 1)
    scores, seen = correlate(features, rig, torch.exp(-probes))
    pooled, support = pool_views(scores, seen, trust)
    middle = len(PROBES) // 2
    parallax = (rig.parallax(*size) * trust * seen[:, :, middle]).amax(1, keepdim=True)
    relative = log_depth - log_depth.mean((2, 3), keepdim=True)
    # Per radian, so that a slope means the same slant through any lens.
    per_radian = torch.stack([rig.lens[:, 0] * size[1], rig.lens[:, 1] * size[0]], 1) / 4
    geometry = [
        2 * relative,
        torch.asinh(slopes(log_depth) * per_radian[..., None, None]),
        3 * rig.rise(*size) * relative.exp().clamp(max=4),
        log_error / 2 + 1.5,
        (parallax * torch.exp(-log_depth) + 0.003).log() / 2 + 1,
    ]
    return torch.cat([pooled.flatten(1, 2), support[:, :, middle], *geometry], 1)
