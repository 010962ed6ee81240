"""Whether a planner could trust an occupancy grid in map_server's format."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml
from scipy import ndimage

from objectsplat_ros.errors import UserError
from objectsplat_ros.evaluation.thinning import CELL_M, cell_keys, first_of_each
from objectsplat_ros.evaluation.truth import TrueView, Truth, build_tree
from objectsplat_ros.planning.reach import clearance_m, passable
from objectsplat_ros.settings.planning import PlanningSettings

COLUMN_M = 0.05
GUARD_M = 0.101  # an occupied cell this near keeps a robot off an obstacle; 10 cm inclusive
CLEARANCE_M = 0.15
ROUTE_MARGIN_M = 0.1  # beyond the radius: where the camera went nearer, a robot need not follow
LOWEST_M = 0.15  # below this, a depth camera's own noise on the floor would pass for obstacles
MIN_OBSTACLE_FRAMES = 3  # what fewer frames measured is taken for a stray reading
LEVEL_DEG = 3.0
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

    def at(self, layer: np.ndarray, xy: np.ndarray) -> np.ndarray:
        """The values of an array shaped like the grid; zero outside it."""
        cells = np.floor(self.to_cells(xy)).astype(np.int64)
        inside = ((cells >= 0) & (cells < layer.shape)).all(axis=1)
        return inside * layer[tuple(cells.T * inside)]

    def is_free(self, xy: np.ndarray) -> np.ndarray:
        return self.at(self.free, xy)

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
    """Each figure that the truth has something to judge for: obstacles, clear floor, a route."""
    floor_z_m = _find_floor(truth) if settings.find_floor else settings.floor_z_m
    if floor_z_m is None:
        return {}
    low_m, high_m = settings.band_low_m, settings.band_high_m
    low_m = max(low_m, LOWEST_M) if high_m > LOWEST_M else low_m

    def columns(points: np.ndarray, above_m: float, below_m: float) -> np.ndarray:
        height_m = points[:, 2] - floor_z_m
        return _column_keys(points[(height_m > above_m) & (height_m < below_m)])

    filled = measured = _repeated(columns(truth.points, low_m, high_m), MIN_OBSTACLE_POINTS)
    if all(view.depth_m is not None for view in truth.views):  # a reference cloud has no frames
        seen = [np.unique(columns(_points(view), low_m, high_m)) for view in truth.views]
        measured = np.intersect1d(filled, _repeated(np.concatenate(seen), MIN_OBSTACLE_FRAMES))
    obstacles = _centres(measured)
    floor = _centres(_repeated(columns(truth.points, -COLUMN_M, COLUMN_M), MIN_FLOOR_POINTS))
    clear = floor[build_tree(_centres(filled)).query(floor)[0] > CLEARANCE_M]
    route = np.array([view.map_from_camera[:2, 3] for view in truth.views])
    route = route[np.unique(_column_keys(route), return_index=True)[1]]  # a halt counts once
    needed_m = round(settings.radius_m + ROUTE_MARGIN_M, 6)
    route = route[build_tree(obstacles).query(route)[0] > needed_m]
    scores = {}
    if len(obstacles):
        exposed = grid.is_free(obstacles) & (grid.clearance_m(obstacles) > GUARD_M)
        scores["false_free"] = float(exposed.mean())
    if len(clear):
        scores["free_found"] = float(grid.is_free(clear).mean())
        scores["false_occupied"] = float(grid.at(grid.occupied, clear).mean())
    if len(route):
        scores["route_open"] = _open_share(grid, route, settings.radius_m)
    return scores


def _open_share(grid: SavedGrid, route: np.ndarray, radius_m: float) -> float:
    """The most of the route's positions that lie in one piece of the space the robot fits in."""
    fits = passable(clearance_m(grid.free, grid.resolution_m), radius_m, grid.resolution_m)
    pieces = grid.at(ndimage.label(fits, np.ones((3, 3)))[0], route)
    return float(np.bincount(pieces[pieces > 0], minlength=1).max() / len(route))


def _find_floor(truth: Truth) -> float | None:
    """Under a base that drives on it, or else the 10 cm layer that holds the most surface."""
    camera_z_m = float(np.median([view.map_from_camera[2, 3] for view in truth.views]))
    z_m = truth.points[:, 2]
    lowest_m = z_m.min()

    def fullest(drop_m: float) -> tuple[float | None, float]:
        levels = ((z_m[z_m < camera_z_m - drop_m] - lowest_m) / CELL_M).astype(np.int64)
        if not len(levels):
            return None, np.inf
        layers = np.convolve(np.bincount(levels), np.ones(5))[2:]
        return float(lowest_m + (layers.argmax() + 0.5) * CELL_M), layers.max()

    if (mount_m := _mount_m(truth)) is not None:
        base_z_m = camera_z_m - mount_m
        if 2 * np.sum(abs(z_m - base_z_m) < COLUMN_M) > fullest(LOW_DROP_M)[1]:
            return base_z_m
    return fullest(TALL_DROP_M if camera_z_m - lowest_m > TALL_CAMERA_M else LOW_DROP_M)[0]


def _mount_m(truth: Truth) -> float | None:
    """The camera's height over the robot's base, if the bag has a base and that stays level."""
    views = [(view.map_from_camera, view.base_from_camera) for view in truth.views]
    pairs = [(pose, mount) for pose, mount in views if mount is not None]
    if not pairs:
        return None
    upright = np.median([pose[2, :3] @ mount[2, :3] for pose, mount in pairs])
    height_m = float(np.median([mount[2, 3] for _, mount in pairs]))
    return height_m if upright > np.cos(np.radians(LEVEL_DEG)) else None


def _points(view: TrueView) -> np.ndarray:
    """What one view measured, thinned like the truth."""
    assert view.depth_m is not None
    judged = view.depth_m > 0
    points = view.map_from_camera[:3, 3] + view.rays(judged) * view.depth_m[judged, None]
    return points[first_of_each(cell_keys(points))]


def _column_keys(points: np.ndarray) -> np.ndarray:
    x, y = np.floor(points[:, :2] / COLUMN_M).T
    return x + 1j * y


def _repeated(keys: np.ndarray, least: int) -> np.ndarray:
    unique, counts = np.unique(keys, return_counts=True)
    return unique[counts >= least]


def _centres(keys: np.ndarray) -> np.ndarray:
    return (np.column_stack([keys.real, keys.imag]) + 0.5) * COLUMN_M
