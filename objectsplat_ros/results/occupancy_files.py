"""The occupancy grid as map_server reads it: map.yaml and map.pgm."""

from pathlib import Path

import numpy as np
import yaml

from objectsplat_ros.core.snapshot import Grid

# map_server reads a shade as occupancy (255 - shade) / 255. Unknown's 0.196078 has to stay above
# the free threshold: under the common 0.25 it would come back as free.
FREE_SHADE, UNKNOWN_SHADE, OCCUPIED_SHADE = 254, 205, 0
FREE_THRESHOLD, OCCUPIED_THRESHOLD = 0.1, 0.65


def write_grid(folder: Path, grid: Grid) -> None:
    cells = grid.cells[::-1]  # an image's first row is the grid's last
    shades = np.full(cells.shape, UNKNOWN_SHADE, np.uint8)
    shades[cells == 0], shades[cells > 0] = FREE_SHADE, OCCUPIED_SHADE
    header = f"P5\n{cells.shape[1]} {cells.shape[0]}\n255\n".encode()
    (folder / "map.pgm").write_bytes(header + shades.tobytes())
    description = _description(float(grid.resolution_m), *map(float, grid.origin[:2]))
    text = yaml.safe_dump(description, sort_keys=False, default_flow_style=None)
    (folder / "map.yaml").write_text(text)


def is_our_description(text: bytes) -> bool:
    """Whether a map.yaml is as `write_grid` leaves it. Other tools use other thresholds."""
    try:
        found = yaml.safe_load(text)
        return found == _description(found["resolution"], *found["origin"][:2])
    except (yaml.YAMLError, LookupError, TypeError, ValueError, RecursionError):
        return False


def _description(resolution_m: float, x_m: float, y_m: float) -> dict[str, object]:
    return {
        "image": "map.pgm",
        "mode": "trinary",
        "resolution": resolution_m,
        "origin": [x_m, y_m, 0.0],  # x, y, yaw
        "negate": 0,
        "occupied_thresh": OCCUPIED_THRESHOLD,
        "free_thresh": FREE_THRESHOLD,
    }
