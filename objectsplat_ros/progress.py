"""How far a run has come: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable

from tqdm import tqdm

LINE_PERIOD_S = 10.0


def say(text: str) -> None:
    """Print above the bar, and at once even where the output goes to a file."""
    tqdm.write(text)
    sys.stdout.flush()


class Progress:
    def __init__(self, images: int, log: Callable[[str], object]) -> None:
        self._bar = tqdm(total=images, unit="image", leave=False, disable=None)
        self._images, self._log = images, log
        self._done = 0
        self._started_at = self._said_at = time.monotonic()

    def advance(self) -> None:
        self._bar.update()
        self._done += 1
        now = time.monotonic()
        if self._bar.disable and (self._done == 1 or now - self._said_at >= LINE_PERIOD_S):
            self._said_at = now
            share = self._done / max(self._images, self._done)
            self._log(
                f"{share:.0%}: {self._done} of {self._images} images in "
                f"{now - self._started_at:.0f} s"
            )

    def finishing(self) -> None:
        if self._bar.disable:
            self._log(f"Read {self._done} images. Finishing the map.")
        else:
            self._bar.set_description("finishing")

    def close(self) -> None:
        self._bar.close()
