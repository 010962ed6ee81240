"""The box of a thing that is only a few voxels large, fitted to the planes that touch it.

How far an upright box or cylinder reaches along a normal is linear in its centre and its sizes. So
each yaw is one small least-squares problem, and the shape that fits best wins.
"""

from dataclasses import replace

import numpy as np

from objectsplat_ros.core.snapshot import MapObject

MAX_VOXELS, MAX_M = 10, 0.4  # of the longest side; anchors describe anything larger well enough
MIN_PLANES = 20  # more than one outline gives
MAX_MISFIT = 2.5  # the median residual, in expected errors
TAPER = 0.08  # of the width: how far the rims are expected to differ from the waist
OBLONG = 0.15  # and its half sides from each other, so that an unseen depth is like the width
_YAWS = np.radians(np.arange(0, 90, 3))
_ROUNDS = 4
# The unknowns. Those of the horizontal are from the rough box's centre; sides are halves.
X, Y, TOP, BOTTOM, ALONG, ACROSS, TOP_TAPER, BOTTOM_TAPER = range(8)


def is_small(item: MapObject, voxel_m: float) -> bool:
    return item.kind == "object" and item.size_m.max() < min(MAX_VOXELS * voxel_m, MAX_M)


def fitted(
    rough: MapObject, planes: np.ndarray, level_m: float, voxel_m: float
) -> MapObject | None:
    """It stands on a surface at `level_m`. None if the planes, as `tangents` gives them, clash."""
    if len(planes) < MIN_PLANES:
        return None
    centre, normals, errors_m = rough.map_from_box[:3, 3], planes[:, :3], planes[:, 4]
    reaches = _reaches(normals) / errors_m[:, None]
    measured = (planes[:, 3] - normals @ centre) / errors_m

    width_m = rough.size_m[:2].mean()
    guess = np.array([0, 0, rough.size_m[2] / 2, level_m - centre[2], *[width_m / 2] * 2, 0, 0])
    spread_m = np.array([*[voxel_m] * 3, voxel_m / 10, *[width_m] * 2, *[TAPER * width_m] * 2])
    oblong = (np.eye(8)[ALONG] - np.eye(8)[ACROSS]) / (OBLONG * width_m)
    trust = np.diag(spread_m**-2.0) + np.outer(oblong, oblong)
    trust *= max(len(planes) / 32, 1)  # the errors of like views do not average out
    weights = np.ones(reaches.shape[:2])
    for _ in range(_ROUNDS):
        weighted = (reaches * weights[..., None]).transpose(0, 2, 1)
        sides = weighted @ reaches + trust, weighted @ measured + trust @ guess
        shapes = np.linalg.solve(sides[0], sides[1][..., None])
        residuals = (reaches @ shapes)[..., 0] - measured
        weights = 1 / (1 + (residuals / 2) ** 2)
    shapes = shapes[..., 0]
    surprise = np.sum((shapes - guess) @ trust * (shapes - guess), axis=1)
    best = int(np.argmin(surprise - 4 * np.log(weights).sum(axis=1)))
    shape, is_round = shapes[best], best == len(_YAWS)
    half_m = shape[[ALONG, ALONG if is_round else ACROSS]]
    size_m = np.append(2 * half_m, shape[TOP] - shape[BOTTOM])
    if np.median(abs(residuals[best])) > MAX_MISFIT or size_m.min() < -voxel_m / 4:
        return None
    size_m, yaw = size_m.clip(min=voxel_m / 10), 0.0 if is_round else _YAWS[best]
    if size_m[1] > size_m[0]:
        size_m, yaw = size_m[[1, 0, 2]], yaw - np.pi / 2
    pose = np.eye(4)
    pose[:2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
    pose[:3, 3] = centre + np.append(shape[[X, Y]], shape[BOTTOM] + size_m[2] / 2)
    return replace(rough, map_from_box=pose, size_m=size_m)


def _reaches(normals: np.ndarray) -> np.ndarray:
    """[shapes, N, unknowns]: a box at each yaw, then a cylinder."""
    x, y, z = normals.T
    sideways, cosines, sines = np.hypot(x, y), np.cos(_YAWS)[:, None], np.sin(_YAWS)[:, None]
    reaches = np.zeros((len(_YAWS) + 1, len(normals), 8))
    reaches[..., :ALONG] = np.column_stack([x, y, z.clip(min=0), z.clip(max=0)])
    reaches[:-1, :, ALONG] = abs(x * cosines + y * sines)
    reaches[:-1, :, ACROSS] = abs(y * cosines - x * sines)
    reaches[-1, :, ALONG] = sideways
    # A plane that leans touches a rim, which on a bottle or a bowl is narrower than the waist.
    reaches[..., TOP_TAPER] = -sideways * (2 * z).clip(0, 1)
    reaches[..., BOTTOM_TAPER] = -sideways * (-2 * z).clip(0, 1)
    return reaches
