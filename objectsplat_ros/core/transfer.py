"""Arrays to the device and back. Each download waits for the device, so gather them."""

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike

CPU = torch.device("cpu")


def upload(values: ArrayLike, device: torch.device, dtype: DTypeLike | None = None) -> torch.Tensor:
    """A copy that does not wait for the device. CUDA has read the host's memory on return."""
    return torch.from_numpy(np.array(values, dtype, order="C")).to(device, non_blocking=True)


def download(values: torch.Tensor) -> np.ndarray:
    """On the CPU, this shares the tensor's memory."""
    return values.detach().cpu().numpy()


def indices(mask: torch.Tensor) -> torch.Tensor:
    """Where a mask, flattened, is set. The host has to wait for their number."""
    return mask.flatten().nonzero()[:, 0]
