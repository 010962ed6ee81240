"""The network that combines stereo with the image prior.

It does not guess depth. It says how far to trust each piece of evidence in each cell, and the depth
that fits them all is solved for. That is tested against the cost volume, and the whole is repeated.
Depths are logarithms throughout.
"""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import avg_pool2d, interpolate, logsigmoid, max_pool2d, pad

from objectsplat_ros.core.kernels import Array, Kernel, clamp, floor, groups, lanes, real
from objectsplat_ros.core.precision import halved_precision
from objectsplat_ros.depth.cues import asinh
from objectsplat_ros.depth.integration import integrate, terms_of
from objectsplat_ros.depth.prior import CEILING, FLOOR, Shape
from objectsplat_ros.depth.unet import ImageUNet, channels_last, convolution

ROUNDS = 2
NO_ERROR = 0.0  # the log error of a depth that is not there
PIXEL_CUES = 7
_PIXEL_INPUTS, _PIXEL_WIDTH, _WIDTH = 17, 16, 32
_INPUTS = _PIXEL_WIDTH + _WIDTH // 2 + 40
_PROBE = 0.025  # of the depth: costs are compared this far to each side


@dataclass(frozen=True)
class Evidence:
    """Of B keyframes: on the prior's grid [h, w], and for pixels [2h, 2w]."""

    shape: torch.Tensor  # [B, CHANNELS, h, w] the prior's
    rays: torch.Tensor  # [B, 3, h, w]
    # [B, 2, 2, h, w] log depth and its log error: by the level of the floor or the ceiling, and by
    # the stereo of other keyframes.
    hints: torch.Tensor
    stereo: torch.Tensor  # [B, 2, 2h, 2w] the same by this keyframe's
    cues: torch.Tensor  # [B, PIXEL_CUES, 2h, 2w] the first is the mean of `costs`
    costs: torch.Tensor  # [B, 2h, 2w, planes]
    spacing: torch.Tensor  # [B] of those planes


@dataclass(frozen=True)
class Guided:
    """Each is [B, 1, 2h, 2w]."""

    rounds: list[torch.Tensor]  # log depth after each solve
    log_depth: torch.Tensor
    log_error: torch.Tensor  # of its mean error


class Guide(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pixels = nn.Sequential(
            convolution(_PIXEL_INPUTS, _PIXEL_WIDTH, 1), convolution(_PIXEL_WIDTH, _PIXEL_WIDTH, 1)
        )
        self.unet = ImageUNet(_INPUTS, _WIDTH, (24, 40, 56, 64), 15)
        self.spread = nn.Conv2d(_WIDTH, _PIXEL_WIDTH, 1)
        self.judge = nn.Sequential(
            convolution(_PIXEL_WIDTH, _PIXEL_WIDTH, 1), nn.Conv2d(_PIXEL_WIDTH, 4, 1)
        )
        nn.init.zeros_(self.judge.get_parameter("1.weight"))

    def forward(self, evidence: Evidence) -> Guided:
        fixed = _Fixed(evidence)
        x, rounds = fixed.first_guess(), []
        fine, give, memory = (
            _enlarged(x),
            torch.ones_like(x),
            x.new_zeros(1).expand(len(x), _WIDTH // 2, *x.shape[2:]),
        )
        for number in range(ROUNDS + 1):
            x, fine = x.detach(), fine.detach()
            miss = (evidence.stereo[:, :1] - fine) * fixed.has_stereo
            pixel_inputs, inputs = fixed.pixel_inputs(fine, miss), fixed.inputs(x, give, number)
            with halved_precision():
                pixels = self.pixels(channels_last(pixel_inputs))
                parts = [
                    avg_pool2d(pixels, 2),
                    memory.to(pixels.dtype),
                    channels_last(inputs).to(pixels.dtype),
                ]
                features = self.unet.features(channels_last(torch.cat(parts, 1)))
                memory, trust = features[:, : _WIDTH // 2], self.unet.head(features)
                judged = self.judge(pixels + _enlarged(self.spread(features)))
            trust, judged = trust.float().contiguous(), judged.float().contiguous()
            if number < ROUNDS:
                change, give = integrate(*fixed.problem(x, miss, judged[:, :1], trust))
                x = x + change
                rounds.append(fine := _enlarged(x))
        # The grid is too coarse for thin things, which stereo's own pixels may hold.
        own = (judged[:, 1:2] * 2 - 2).sigmoid() * miss + 0.02 * judged[:, 2:3]
        return Guided(rounds, fine + own, judged[:, 3:] - 3)


class _Fixed:
    """What follows from the evidence alone."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, shape = evidence, Shape(evidence.shape)
        self._hints, self._hint_errors = evidence.hints.unbind(2)
        self._has_hint = (self._hint_errors < NO_ERROR).float()
        self.has_stereo = (evidence.stereo[:, 1:] < NO_ERROR).float()
        self._stereo_cost = self._cost_at(evidence.stereo[:, :1])
        self._guess, self._guess_terms = shape.log_depth, terms_of(shape.log_depth)[:, 1:3]
        self._plane_terms = _plane_terms(shape.normal, evidence.rays)
        parts = shape.parts.softmax(1)
        level = (parts[:, FLOOR, None] + parts[:, CEILING, None] + 1e-3).log()
        self._hint_weights = -2 * self._hint_errors - 2 + pad(2 * level, (0, 0, 0, 0, 0, 1))
        steps = [_ahead(shape.normal, axis) - shape.normal for axis in (3, 2)]
        turns = torch.stack(steps, 1).square().sum(2).sqrt()
        self._smooth = 3 * logsigmoid(-shape.edges)
        self._flat = -max_pool2d(10 * turns - self._smooth, 3, 1, 1)
        cell = evidence.rays[:, :1, :1, 1:2] - evidence.rays[:, :1, :1, :1]
        facing = (shape.normal * evidence.rays).sum(1, keepdim=True)
        self._inputs = torch.cat(
            [
                shape.log_errors + 2,
                shape.edges / 3 + 1,
                parts[:, 1:],
                (turns + 0.01).log() / 2 + 1,
                facing.clamp(max=-0.03).neg().log(),
                asinh(50 * self._plane_terms[:, :2]),
                self._has_hint,
                self._hint_errors / 2 + 1,
                (70 * cell).log().expand_as(facing),
            ],
            1,
        )

    def first_guess(self) -> torch.Tensor:
        """The prior's depth, at the scale that most of the evidence gives it."""
        stereo = self._evidence.stereo[..., ::2, ::2]
        offsets = torch.cat([stereo[:, :1], self._hints], 1) - self._guess
        own = (-stereo[:, 1:]).exp() * self.has_stereo[..., ::2, ::2]
        weights = torch.cat([own, (self._hint_weights / 2).exp() * self._has_hint], 1)
        return (
            self._guess + weighted_median(offsets.flatten(1), weights.flatten(1))[..., None, None]
        )

    def pixel_inputs(self, fine: torch.Tensor, miss: torch.Tensor) -> torch.Tensor:
        evidence = self._evidence
        probes = torch.cat([fine, fine - _PROBE, fine + _PROBE], 1)
        here, nearer, further = self._cost_at(probes).split(1, 1)
        near = asinh(50 * miss) / 2
        inputs = [
            near,
            near.abs(),
            evidence.stereo[:, 1:] / 1.5 + 2,
            self.has_stereo,
            evidence.cues[:, 1:],
            3 * here - 1,
            asinh(10 * (here - self._stereo_cost)),
            4 * (evidence.cues[:, :1] - here),
            asinh(10 * (nearer - further)),
            asinh(10 * (nearer + further - 2 * here)),
            (near.abs() - evidence.stereo[:, 1:] / 2 - 2.5).clamp(min=0),
            4 * (evidence.cues[:, :1] - self._stereo_cost),
        ]
        return torch.cat(inputs, 1)

    def inputs(self, x: torch.Tensor, give: torch.Tensor, number: int) -> torch.Tensor:
        terms, hints = terms_of(x)[:, 1:], asinh(50 * (self._hints - x)) * self._has_hint / 2
        slopes, off = asinh(200 * (terms[:, :2] - self._plane_terms[:, :2])) / 2, x - self._guess
        inputs = [
            self._inputs,
            hints,
            hints.abs(),
            slopes,
            slopes.abs(),
            asinh(100 * (terms[:, :2] - self._guess_terms)) / 2,
            asinh(100 * (self._guess_terms - self._plane_terms[:, :2])) / 2,
            asinh(300 * (terms[:, 2:] - self._plane_terms[:, 2:])) / 2,
            asinh(10 * (off - off.mean((2, 3), keepdim=True))),
            asinh(10 * (off - avg_pool2d(off, 7, 1, 3, count_include_pad=False))),
            (give.clamp(min=1e-9).log() / 3 + 2) * (number > 0),
            x - x.mean((2, 3), keepdim=True),
            asinh(20 * (max_pool2d(x, 3, 1, 1) - x)),
            *(torch.full_like(x, number == each) for each in range(ROUNDS + 1)),
        ]
        return torch.cat(inputs, 1)

    def problem(
        self, x: torch.Tensor, miss: torch.Tensor, pixel_trust: torch.Tensor, trust: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Weights and targets of the change in `x`. Zero trust gives sensible ones."""
        hint, own, plane, guess, flat, moves = trust.split([2, 1, 2, 2, 3, 5], 1)
        terms, stereo_error = terms_of(x), self._evidence.stereo[:, 1:]
        weight = _weight(pixel_trust, -2 * stereo_error - (1 + 200 * miss * miss).log())
        weight = weight * self.has_stereo
        pooled = avg_pool2d(torch.cat([weight, weight * miss], 1), 2)
        hint_miss = self._hints - x
        hint = _weight(hint, self._hint_weights - (1 + 200 * hint_miss**2).log()) * self._has_hint
        own = _weight(own, 0.0) + 0.01
        value_weight = pooled[:, :1] + hint.sum(1, keepdim=True) + own
        value = pooled[:, 1:] + (hint * hint_miss).sum(1, keepdim=True) + own * 0.1 * moves[:, :1]

        plane, guess = _weight(plane, 9.5 + self._smooth), _weight(guess, 5.0)
        by_plane = self._plane_terms[:, :2] + 0.002 * moves[:, 1:3]
        by_guess = self._guess_terms + 0.05 * moves[:, 3:]
        slope = (plane * by_plane + guess * by_guess) / (plane + guess)
        flat = _weight(flat, 11 + torch.cat([self._flat, self._flat.amin(1, keepdim=True)], 1))
        targets = (
            value / value_weight,
            slope - terms[:, 1:3],
            self._plane_terms[:, 2:] - terms[:, 3:],
        )
        return torch.cat([value_weight, plane + guess, flat], 1), torch.cat(targets, 1)

    def _cost_at(self, log_depth: torch.Tensor) -> torch.Tensor:
        """At each of the depths [B, N, 2h, 2w]."""
        planes = (-log_depth).exp() / self._evidence.spacing[:, None, None, None] - 1
        planes = planes.contiguous()
        _read_costs(planes, self._evidence.costs.contiguous())
        return planes


@Kernel
def _read_costs(planes: Array, costs: Array) -> None:
    """Each fractional plane is replaced by the cost there."""
    count, depths, height, width = planes.shape
    for line in groups(count * height):
        image, v = line // height, line % height
        for u in lanes(width):
            own = costs[image, v, u]
            for depth in range(depths):
                plane = clamp(planes[image, depth, v, u], 0.0, real(len(own)) - 1.001)
                below = clamp(floor(plane), 0, len(own) - 2)
                share = plane - real(below)
                planes[image, depth, v, u] = own[below] + share * (own[below + 1] - own[below])


def weighted_median(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """[B, 1] of [B, N]."""
    values, order = values.sort(1)
    passed = weights.gather(1, order).cumsum(1)
    return values.gather(1, (passed < passed[:, -1:] / 2).sum(1, keepdim=True))


def _weight(trust: torch.Tensor, log_usual: torch.Tensor | float) -> torch.Tensor:
    return (2 * trust + log_usual).clamp(-12, 19).exp()


def _enlarged(x: torch.Tensor) -> torch.Tensor:
    return interpolate(x, scale_factor=2, mode="bilinear")


def _ahead(image: torch.Tensor, axis: int) -> torch.Tensor:
    """Each cell's next along an axis. The last is its own."""
    size = image.shape[axis]
    return torch.cat([image.narrow(axis, 1, size - 1), image.narrow(axis, size - 1, 1)], axis)


def _plane_terms(normal: torch.Tensor, rays: torch.Tensor) -> torch.Tensor:
    """[B, 5, h, w] the slopes, bends and twist of log depth, if each cell lay on its plane."""

    def facing(normal: torch.Tensor, rays: torch.Tensor) -> torch.Tensor:
        return (normal * rays).sum(1, keepdim=True).clamp(max=-0.03).neg().log()

    slopes = []
    for axis in (3, 2):
        both = (
            facing(n, rays) - facing(n, _ahead(rays, axis)) for n in (normal, _ahead(normal, axis))
        )
        slopes.append((next(both) + next(both)) / 2)
    across, down = slopes
    bends = across * _ahead(across, 3), down * _ahead(down, 2), across * down
    return torch.cat([across, down, *bends], 1)
