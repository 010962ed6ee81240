"""Which processor does the work."""

import importlib.util

import torch

from objectsplat_ros.errors import UserError
from objectsplat_ros.splat.cuda_build import load_gsplat

_USE_CPU = "or choose the much slower CPU with the setting device=cpu"


def choose_device(name: str = "auto") -> torch.device:
    """For `auto`, CUDA where there is a GPU; one that cannot be used is an error, not the CPU."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(
            f"device is cuda, but torch {torch.__version__} sees no GPU: "
            f"install the NVIDIA driver and a CUDA build of torch, {_USE_CPU}"
        )
    try:
        _require_gpu()
    except UserError as error:
        raise UserError(f"there is a GPU, but {error}, {_USE_CPU}") from error
    return torch.device("cuda")


def _require_gpu() -> None:
    load_gsplat()
    if not importlib.util.find_spec("numba_cuda"):
        major = (torch.version.cuda or "12").partition(".")[0]
        packages = f"numba-cuda 'cuda-bindings=={major}.*'"
        raise UserError(f"numba-cuda is missing: pip install {packages}")
