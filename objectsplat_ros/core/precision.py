"""Half precision, where the hardware has it."""

import torch


def cpu_has_bfloat16() -> bool:
    """Emulated, it is slower than float32. Older versions of torch cannot tell."""
    capabilities: dict = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16"))


def model_dtype(device: torch.device) -> torch.dtype:
    """For pretrained models."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if cpu_has_bfloat16() else torch.float32


def halved_precision() -> torch.autocast:
    """For our own networks over images, on a CPU. On a GPU they are small enough as they are."""
    return torch.autocast("cpu", torch.bfloat16, cpu_has_bfloat16())
