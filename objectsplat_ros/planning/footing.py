"""Where the robot stands, and how its camera sees the ground from there."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial import cKDTree

from objectsplat_ros.map.keyframe_store import Entry
from objectsplat_ros.planning.band import Body
from objectsplat_ros.planning.columns import Place, Summary
from objectsplat_ros.planning.track import REACH, STOREY_M
from objectsplat_ros.settings.planning import PlanningSettings

SENSOR_ERROR, STEREO_ERROR = 0.015, 0.03  # of a height on the ground, as a share of the camera's
BESIDE_M = 0.15  # from the robot's side
NEAR_PATH_M = 0.6
MIN_AREA_CELLS = 150
MAX_SAMPLES = 20_000
CLEARLY_BELOW_M = 0.25
MAX_BELOW = 0.1  # share of the surface: with more than this beneath it, a level is a table
MAX_TABLE_M2 = 10.0  # a broader level is a floor, and what lies beneath it is down the stairs


def on_this_storey(entries: Sequence[Entry]) -> list[Entry]:
    newest_m = entries[-1].world_from_camera[2, 3]
    return [e for e in entries if abs(e.world_from_camera[2, 3] - newest_m) <= STOREY_M]


def start_on_track(segments: np.ndarray, camera_m: float, voxel_m: float) -> np.ndarray | None:
    """The first of the SEGMENTs at the base's present height: it changes less than the last."""
    points = segments["ends"][:, 1]
    points = points[np.abs(points[:, 2] + segments["mast_m"] - camera_m) <= STOREY_M]
    return points[np.abs(points[:, 2] - points[-1, 2]) <= voxel_m][0] if len(points) else None


def start_under(
    summaries: Mapping[Place, Summary], cameras: np.ndarray, voxel_m: float
) -> np.ndarray | None:
    """A point of the floor beneath a carried camera [N, 3]: the lowest broad level by its path."""
    ceiling_m = float(cameras[:, 2].min())
    parts = (summaries[place].top_under(ceiling_m) for place in sorted(summaries))
    points = np.concatenate([np.empty((0, 3)), *parts])
    if len(points) < MIN_AREA_CELLS:
        return None
    points = points[:: (thinning := len(points) // MAX_SAMPLES + 1)]
    apart_m = cKDTree(cameras[:, :2]).query(points[:, :2])[0]
    layers = ((points[:, 2] - points[:, 2].min()) / voxel_m).astype(int)
    area, weight = (
        np.convolve(np.bincount(layers, each), np.ones(3))[1:-1] * thinning
        for each in (None, 1 / (1 + (apart_m / NEAR_PATH_M) ** 2))
    )
    weight *= area >= MIN_AREA_CELLS
    if not weight.any():
        return None
    lowest = int(np.argmax(weight >= weight.max() / 4))
    layer = lowest + int(weight[lowest : lowest + 4].argmax())
    points = points[np.abs(layers - layer) <= 1]
    height_m = float(np.median(points[:, 2]))
    if area[layer] * voxel_m**2 < MAX_TABLE_M2 and _has_underside(summaries, height_m, ceiling_m):
        return None
    nearest = np.linalg.norm(points[:, :2] - cameras[0, :2], axis=1).argmin()
    return np.append(points[nearest, :2], height_m)


def _has_underside(summaries: Mapping[Place, Summary], level_m: float, camera_m: float) -> bool:
    heights_m, counts = np.concatenate([each.surface for each in summaries.values()]).T
    beneath = counts[heights_m < level_m - CLEARLY_BELOW_M].sum()
    return bool(beneath > MAX_BELOW * counts[heights_m < camera_m].sum())


def body_of(
    robot: PlanningSettings, entries: Sequence[Entry], mast_m: float, ahead_m: float, voxel_m: float
) -> Body:
    """Lengths that were measured are rounded, since any change has every cell judged again."""
    from_sensor = 2 * sum(entry.from_sensor for entry in entries) > len(entries)
    mast_m = max(round(mast_m / voxel_m), 1) * voxel_m
    error_m = mast_m * (SENSOR_ERROR if from_sensor else STEREO_ERROR)
    slope = _top_slope(entries)
    # A view that rises shows most far off. One that falls shows most where it first has parallax.
    sight_m = mast_m + slope * (ahead_m if slope > 0 else ahead_m / 3)
    sight_m = round(sight_m / (2 * voxel_m)) * 2 * voxel_m
    rise_m = math.tan(math.radians(robot.slope_deg)) * voxel_m
    heights_m = robot.band_high_m, mast_m, min(sight_m, robot.band_high_m)
    beside = min(1 + BESIDE_M / robot.radius_m, REACH)
    return Body(robot.band_low_m + error_m, error_m, rise_m, beside, *heights_m, from_sensor)


def _top_slope(entries: Sequence[Entry]) -> float:
    """How steeply the top of the view usually rises, whichever side of the image that is."""
    slopes = []
    for entry in entries[:: len(entries) // 64 + 1]:
        camera = entry.camera
        x, y = camera.width / camera.fx / 2, camera.height / camera.fy / 2
        rays = np.array([(x, 0, 1), (-x, 0, 1), (0, y, 1), (0, -y, 1)])
        rays = rays @ entry.world_from_camera[:3, :3].T
        slopes.append(np.max(rays[:, 2] / (np.linalg.norm(rays[:, :2], axis=1) + 1e-6)))
    return float(np.median(slopes))
