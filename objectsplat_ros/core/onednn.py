"""Layers whose weights are laid out for oneDNN just once, for inference on an x86 CPU."""

from typing import TypeVar

import torch
from torch import nn

from objectsplat_ros.core.precision import cpu_has_bfloat16, model_dtype

_USUAL_TOKENS = 256
_X86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")

Model = TypeVar("Model", bound=nn.Module)


def pack_linears(model: nn.Module, device: torch.device) -> None:
    """Those in bfloat16. In float32 it gains nothing."""
    if device.type == "cpu" and cpu_has_bfloat16():
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.Linear) and child.weight.dtype == torch.bfloat16:
                    setattr(parent, name, _Linear(child))


def with_packed_convolutions(model: Model, device: torch.device) -> Model:
    """The model on the device. It can no longer be trained."""
    if device.type == "cpu" and _X86:
        for name, child in model.named_children():
            layers = list(child) if isinstance(child, nn.Sequential) else [child]
            if [type(layer) for layer in layers] in ([nn.Conv2d], [nn.Conv2d, nn.ReLU]):
                setattr(model, name, _Convolution(layers, model_dtype(device)))
            else:
                with_packed_convolutions(child, device)
    return model.to(device)


class _Linear(nn.Module):
    def __init__(self, given: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(given.weight.detach(), _USUAL_TOKENS)
        self._bias = given.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")


class _Convolution(nn.Module):
    """With the ReLU that may follow it."""

    def __init__(self, layers: list, dtype: torch.dtype) -> None:
        super().__init__()
        given, self._after = layers[0], "relu" if layers[1:] else "none"
        self._shape = given.padding, given.stride, given.dilation, given.groups
        weight, self._bias = (each.detach().to(dtype) for each in (given.weight, given.bias))
        self._weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self._shape)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        given = x.to(self._bias.dtype), self._weight, self._bias, *self._shape
        return torch.ops.mkldnn._convolution_pointwise(*given, self._after, [], "")
