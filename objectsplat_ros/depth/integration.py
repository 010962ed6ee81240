"""The image that best fits weighted values, slopes and bends: one sparse least-squares problem.

It is solved exactly, on the host, as the normal equations of a small grid have a narrow band.
"""

from itertools import product
from typing import Any

import numpy as np
import torch
from scipy.linalg import cho_solve_banded, cholesky_banded
from torch.nn.functional import pad

from objectsplat_ros.core.transfer import download, upload

# Each term of a cell compares it with those to its right and below.
STENCILS = np.zeros((6, 3, 3), np.float32)
STENCILS[0, 0, 0] = 1  # its value
STENCILS[1, 0, :2] = STENCILS[2, :2, 0] = -1, 1  # slopes across and down
STENCILS[3, 0, :] = STENCILS[4, :, 0] = 1, -2, 1  # bends
STENCILS[5, :2, :2] = (1, -1), (-1, 1)  # twist
_TAPS = [[(v, u, float(each[v, u])) for v, u in np.argwhere(each).tolist()] for each in STENCILS]


def terms_of(image: torch.Tensor) -> torch.Tensor:
    """[B, 6, h, w] from [B, 1, h, w]. Those that reach over the border mean nothing."""
    x = pad(image, (0, 2, 0, 2), "replicate")
    across, down = x.diff(dim=3), x.diff(dim=2)
    terms = image, across, down, across.diff(dim=3), down.diff(dim=2), across.diff(dim=2)
    return torch.cat([term[..., : image.shape[2], : image.shape[3]] for term in terms], 1)


def integrate(weights: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The image [B, 1, h, w] whose terms are nearest to `targets`, and how far each cell would
    give under an even pull, which is large far from any value. Only the first has gradients.

    Both arguments are [B, 6, h, w], and every value needs a weight above zero.
    """
    image, give = _Integrate.apply(weights, targets)
    return image, give


def _inside(height: int, width: int) -> np.ndarray:
    inside = np.zeros((len(STENCILS), height, width), np.float32)
    for own, stencil in zip(inside, STENCILS, strict=True):
        down, across = np.argwhere(stencil).max(0)
        own[: height - down, : width - across] = 1
    return inside


class _System:
    """The factored normal equations of one image. Cells are numbered down the columns, since
    most images are wider than high."""

    def __init__(self, weights: np.ndarray) -> None:
        self._weights = weights = weights.astype(np.float64) * _inside(*weights.shape[1:])
        height, count = weights.shape[1], weights[0].size
        band = np.zeros((2 * height + 1, count), order="F")
        for weight, taps in zip(self._flat(weights), self._taps(), strict=True):
            for (first, one), (second, other) in product(taps, taps):
                if first <= second:
                    band[second - first, first:] += one * other * weight[: count - first]
        self._factor = cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)

    def pull_of(self, targets: np.ndarray) -> np.ndarray:
        pull = np.zeros(targets[0].size)
        for weighted, taps in zip(self._flat(self._weights * targets), self._taps(), strict=True):
            for offset, factor in taps:
                pull[offset:] += factor * weighted[: len(pull) - offset]
        return pull.reshape(targets.shape[:0:-1]).T

    def solve(self, pulls: np.ndarray) -> np.ndarray:
        """For images [N, h, w]."""
        solved = cho_solve_banded((self._factor, True), self._flat(pulls).T, check_finite=False)
        return solved.T.reshape(pulls.swapaxes(1, 2).shape).swapaxes(1, 2)

    def _taps(self) -> list[list[tuple[int, float]]]:
        height = self._weights.shape[1]
        return [[(u * height + v, factor) for v, u, factor in taps] for taps in _TAPS]

    @staticmethod
    def _flat(images: np.ndarray) -> np.ndarray:
        return images.swapaxes(1, 2).reshape(len(images), -1)


class _Integrate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weights: torch.Tensor, targets: torch.Tensor) -> tuple:
        context.systems, solved = [], []
        for own_weights, own_targets in download(torch.stack([weights, targets], 1)):
            context.systems.append(system := _System(own_weights))
            pull = system.pull_of(own_targets)
            solved.append(system.solve(np.stack([pull, np.ones_like(pull)])))
        image, give = (
            each.clone() for each in upload(solved, weights.device, np.float32).split(1, 1)
        )
        context.save_for_backward(weights, targets, image)
        context.mark_non_differentiable(give)
        return image, give

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor, _: torch.Tensor) -> tuple:
        weights, targets, image = context.saved_tensors
        pairs = zip(context.systems, download(gradient), strict=True)
        response = upload([system.solve(own) for system, own in pairs], image.device)
        response = terms_of(response).float() * upload(_inside(*image.shape[2:]), image.device)
        return response * (targets - terms_of(image)), response * weights
