"""Which processor does the work."""

import torch

from objectsplat_ros.errors import UserError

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
    _load_gsplat()
    return torch.device("cuda")


def _load_gsplat() -> None:
    """gsplat compiles its kernels on first use, which takes minutes and fails in many ways."""
    try:
        from gsplat.cuda._backend import _C as kernels
    except Exception as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = next((line for line in lines if "error:" in line or "error " in line), lines[0])
        raise UserError(
            f"there is a GPU, but gsplat cannot be loaded or compiled ({cause.strip()[-300:]}): "
            f"install gsplat, ninja, a C++ compiler and the CUDA toolkit of your torch, {_USE_CPU}"
        ) from error
    if kernels is None:
        raise UserError(
            "there is a GPU, but gsplat cannot compile without nvcc: "
            f"install the CUDA toolkit of your torch or set CUDA_HOME, {_USE_CPU}"
        )


def cpu_has_bfloat16() -> bool:
    """Emulated, it is slower than float32. Older versions of torch cannot tell."""
    capabilities: dict = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16"))
