"""Times the stages of mapping."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator

import torch

from objectsplat_ros.errors import UserError


class Stages:
    """On a GPU, a stage's work may run on into the next one that waits for the device."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)

    @contextlib.contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        """Each stage computes before it writes, so one that fails leaves the map whole."""
        start = time.perf_counter()
        try:
            yield
        except torch.cuda.OutOfMemoryError as error:
            raise UserError(
                f"The GPU ran out of memory in the stage '{name}'. The map is intact; free some "
                "GPU memory, lower map.memory_mb or map.keyframe_pixels, or set device to cpu."
            ) from error
        finally:
            self.seconds[name] += time.perf_counter() - start
