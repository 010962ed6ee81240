"""Whether a planner could trust an occupancy grid in map_server's format."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml

from objectsplat_ros.errors import UserError
from objectsplat_ros.evaluation.thinning import CELL_M
from objectsplat_ros.evaluation.truth import Truth, build_tree
from objectsplat_ros.settings.planning import PlanningSettings

COLUMN_M = 0.05
GUARD_M = 0.101  # an occupied cell this near keeps a robot off an obstacle; 10 cm inclusive
CLEARANCE_M = 0.15
MIN_OBSTACLE_POINTS, MIN_FLOOR_POINTS = 6, 2
# Table tops are not taken for the floor under a camera that is this high over the lowest surface.
TALL_CAMERA_M, TALL_DROP_M, LOW_DROP_M = 0.6, 0.5, 0.05


@dataclass(frozen=True)
class SavedGrid:
    free: np.ndarray  # [columns (x), rows (y)] bool
    occupied: np.ndarray
    resolution_m: float
    origin: np.ndarray  # x, y and yaw of the outer corner of cell (0, 0)

    def to_cells(self, xy: np.ndarray) -> np.ndarray:
        cos, sin = np.cos(self.origin[2]), np.sin(self.origin[2])
        return (xy - self.origin[:2]) @ np.array([[cos, -sin], [sin, cos]]) / self.resolution_m

    def is_free(self, xy: np.ndarray) -> np.ndarray:
        cells = np.floor(self.to_cells(xy)).astype(np.int64)
        inside = ((cells >= 0) & (cells < self.free.shape)).all(axis=1)
        return inside & self.free[tuple(cells.T * inside)]

    def clearance_m(self, xy: np.ndarray) -> np.ndarray:
        centres = np.argwhere(self.occupied) + 0.5
        return build_tree(centres).query(self.to_cells(xy))[0] * self.resolution_m


def read_grid(path: Path) -> SavedGrid:
    try:
        meta = yaml.safe_load(path.read_bytes())
        encoded = np.fromfile(path.parent / meta["image"], np.uint8)
        shade = cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)[::-1].T / 255
        occupancy = shade if int(meta["negate"]) else 1 - shade
        grid = SavedGrid(
            occupancy < float(meta["free_thresh"]),
            occupancy > float(meta["occupied_thresh"]),
            float(meta["resolution"]),
            np.array(meta["origin"], np.float64).reshape(3),
        )
        if not (grid.resolution_m > 0 and np.isfinite(grid.origin).all()):
            raise ValueError("its resolution or origin is impossible")
    except (OSError, yaml.YAMLError, cv2.error, LookupError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise UserError(
            f"{path} with its image is not a map_server map ({cause:.200}). Mend or remove it."
        ) from None
    return grid


def score_grid(truth: Truth, grid: SavedGrid, settings: PlanningSettings) -> dict[str, float]:
    """false_free where the truth has obstacles, and free_found where it has clear floor."""
    floor_z_m = _find_floor(truth) if settings.find_floor else settings.floor_z_m
    if floor_z_m is None:
        return {}
    height_m = truth.points[:, 2] - floor_z_m
    in_band = (height_m > settings.band_low_m) & (height_m < settings.band_high_m)
    obstacles = _columns(truth.points[in_band], MIN_OBSTACLE_POINTS)
    floor = _columns(truth.points[np.abs(height_m) < COLUMN_M], MIN_FLOOR_POINTS)
    clear = floor[build_tree(obstacles).query(floor)[0] > CLEARANCE_M]
    scores = {}
    if len(obstacles):
        exposed = grid.is_free(obstacles) & (grid.clearance_m(obstacles) > GUARD_M)
        scores["false_free"] = float(exposed.mean())
    if len(clear):
        scores["free_found"] = float(grid.is_free(clear).mean())
    return scores


def _find_floor(truth: Truth) -> float | None:
    """The middle of the 10 cm layer under the camera that holds the most surface."""
    camera_z_m = np.median([view.map_from_camera[2, 3] for view in truth.views])
    z_m = truth.points[:, 2]
    lowest_m = z_m.min()
    drop_m = TALL_DROP_M if camera_z_m - lowest_m > TALL_CAMERA_M else LOW_DROP_M
    levels = ((z_m[z_m < camera_z_m - drop_m] - lowest_m) / CELL_M).astype(np.int64)
    if not len(levels):
        return None
    layers = np.convolve(np.bincount(levels), np.ones(5))[2:]
    return float(lowest_m + (layers.argmax() + 0.5) * CELL_M)


def _columns(points: np.ndarray, least: int) -> np.ndarray:
    """Centres [N, 2] of the upright columns that hold at least so many points."""
    x, y = np.floor(points[:, :2] / COLUMN_M).T
    columns, counts = np.unique(x + 1j * y, return_counts=True)
    filled = columns[counts >= least]
    return (np.column_stack([filled.real, filled.imag]) + 0.5) * COLUMN_M
