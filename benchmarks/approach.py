"""What finding poses costs on a drawn floor of 8 m rooms, crossed from corner to corner.

python benchmarks/approach.py
"""

import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np

from objectsplat_ros.core.snapshot import Grid
from objectsplat_ros.goals.approach import approach

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
from support.flat import CELL_M, Flat
from support.scenes import Box


def floor(side_m: float) -> Grid:
    """Its last room holds the object."""
    along = np.arange(round(side_m / CELL_M)) % 200
    wall, door = along < 3, (along > 80) & (along < 110)
    cells = np.int8(100) * ((wall[:, None] & ~door) | (~door[:, None] & wall))
    cells[-100:, -100:] = 0
    return Grid(cells, CELL_M, np.array([3 - side_m, 2 - side_m, 0]))


def main() -> None:
    flat = Flat([Box((1.0, -0.2, 0), (1.4, 0.2, 0.5), 1)])
    approach(flat, 1, (0, 0))  # compiles
    for side_m in (50, 100, 200):
        flat.drawn, start = floor(side_m), (5 - side_m, 4 - side_m)
        began = time.process_time()
        best = approach(flat, 1, start)[1][0]
        seconds = time.process_time() - began
        tracemalloc.start()
        approach(flat, 1, start)
        peak_mb = tracemalloc.get_traced_memory()[1] >> 20
        tracemalloc.stop()
        print(
            f"{side_m} x {side_m} m: {seconds:.1f} s, {peak_mb} MB, a way of {best.travel_m:.0f} m"
        )


if __name__ == "__main__":
    main()
