"""Muon for weight matrices and Adam for the rest, which suits runs of a few thousand steps."""

from collections import defaultdict

import torch
from torch import nn

LEAST_RANK = 8  # thinner matrices are inputs and heads, which Adam handles better
MOMENTUM = 0.9


def orthogonalised(matrices: torch.Tensor) -> torch.Tensor:
    """Pushes the singular values of each matrix [N, R, C] towards 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


class Optimizer:
    def __init__(self, model: nn.Module) -> None:
        self._weights: list[torch.Tensor] = list(model.parameters())
        self._mean = [torch.zeros_like(weight) for weight in self._weights]
        self._square = [torch.zeros_like(weight) for weight in self._weights]
        self._matrices: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, weight in enumerate(self._weights):
            shape = (len(weight), weight.numel() // len(weight))
            if min(shape) >= LEAST_RANK:
                self._matrices[shape].append(index)

    def state(self) -> dict[str, torch.Tensor]:
        """The live tensors by name: copy into them to resume."""
        means = {f"mean.{index}": value for index, value in enumerate(self._mean)}
        return means | {f"square.{index}": value for index, value in enumerate(self._square)}

    @torch.no_grad()
    def step(self, rate: float, count: int) -> None:
        """Apply and clear the gradients; `count` is the number of this step, from 1."""
        weights = self._weights
        grads = [
            torch.zeros_like(w) if w.grad is None else w.grad.nan_to_num_(0, 0, 0) for w in weights
        ]
        norm = torch.stack(torch._foreach_norm(grads)).norm()
        torch._foreach_div_(grads, norm.clamp_min(1e-6))  # one odd room cannot wreck the run
        torch._foreach_lerp_(self._mean, grads, 1 - MOMENTUM)
        torch._foreach_lerp_(self._square, torch._foreach_mul(grads, grads), 0.01)
        spread = torch._foreach_sqrt(torch._foreach_div(self._square, 1 - 0.99**count))
        torch._foreach_add_(spread, 1e-9)
        updates = list(torch._foreach_div(self._mean, spread))
        ahead = torch._foreach_lerp(grads, self._mean, MOMENTUM)
        for shape, members in self._matrices.items():
            stacked = torch.stack([ahead[index].reshape(shape) for index in members])
            steps = orthogonalised(stacked) * (0.2 * max(shape) ** 0.5)  # as large as Adam's
            for index, update in zip(members, steps, strict=True):
                updates[index].copy_(update.reshape(weights[index].shape))
        torch._foreach_mul_(weights, 1 - 0.02 * rate)
        torch._foreach_add_(weights, updates, alpha=-rate)
        for weight in weights:
            weight.grad = None
