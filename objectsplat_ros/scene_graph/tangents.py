"""Planes that touch a small object, from the outlines of its masks and from a depth camera."""

from collections.abc import Callable

import cv2
import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.snapshot import MapObject
from objectsplat_ros.map.keyframe_store import Entry, KeyframeStore
from objectsplat_ros.scene_graph.surroundings import holds

MIN_PIXELS = 12
POSE_ERROR_M, DEPTH_ERROR_M = 0.002, 0.004
_ANGLES = np.arange(16) * np.pi / 8
_AROUND = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_NONE = np.empty((0, 5))


def tangents(
    item: MapObject,
    entry: Entry,
    keyframes: KeyframeStore,
    resolve: Callable[[np.ndarray], np.ndarray],
    margin_m: float,
) -> np.ndarray:
    """[N, 5] the outward normal, its product with the plane's points, and that one's error.

    All is in the world frame. The item lies within `margin_m` of its box.
    """
    camera, pose = entry.camera, entry.world_from_camera
    centre = rigid.apply(rigid.invert(pose), item.map_from_box[None, :3, 3])
    radius_m = float(np.linalg.norm(item.size_m)) / 2
    (row,), (column,), (in_view,) = camera.project(centre)
    distance_m, ids = centre[0, 2], keyframes.ids(entry)
    if ids is None or not in_view or distance_m < radius_m + margin_m:
        return _NONE
    reach = int((radius_m + 3 * margin_m) * max(camera.fx, camera.fy) / distance_m) + 2
    corner = np.maximum([column - reach, row - reach], 0)
    window = ids[corner[1] : row + reach + 1, corner[0] : column + reach + 1]
    present = np.unique(window[np.diff(window, prepend=0) != 0])
    mask = np.isin(window, present[resolve(present) == item.id]).view(np.uint8)
    count, parts, stats, _ = cv2.connectedComponentsWithStats(mask)
    areas = stats[1:, cv2.CC_STAT_AREA]
    if count < 2 or areas.max() < MIN_PIXELS:
        return _NONE
    mask = np.append(False, areas >= areas.max() / 4)[np.asarray(parts, int)].view(np.uint8)

    pixels = np.argwhere(mask)[:, ::-1]
    along = pixels @ _AROUND.T
    outside = np.rint(pixels[along.argmax(axis=0)] + 2 * _AROUND).astype(int)
    whole = ((outside >= 0) & (outside < window.shape[::-1])).all(axis=1)
    core = np.argwhere(cv2.erode(mask, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))))
    core = core[:: len(core) // 1000 + 1, ::-1] + corner
    asked = np.vstack([outside * whole[:, None] + corner, core])
    beside_m, depths_m = np.split(keyframes.depth_at(entry, *asked.T[::-1]), [len(outside)])
    # Where something nearer borders the mask, the outline is that thing's.
    whole &= (beside_m == 0) | (beside_m > distance_m - radius_m - margin_m)

    edges = along.max(axis=0) + 0.5 + _AROUND @ (corner - (camera.cx, camera.cy))
    normals = np.column_stack([_AROUND * (camera.fx, camera.fy), -edges])[whole] @ pose[:3, :3].T
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    outline = _planes(normals, normals @ pose[:3, 3], POSE_ERROR_M + distance_m / camera.fx / 2)
    if not entry.from_sensor:  # stereo smears a small thing into its background
        return outline
    rays = np.column_stack([core, np.ones(len(core))]) @ np.linalg.inv(camera.matrix).T
    points = rigid.apply(pose, rays * depths_m[:, None])
    points = points[holds(item, points, margin_m)]
    return np.vstack([outline, _facing(points, pose[:3, 3], DEPTH_ERROR_M * max(distance_m, 1))])


def _facing(points: np.ndarray, eye: np.ndarray, error_m: float) -> np.ndarray:
    """The top and the sides that the camera has in view."""
    if len(points) < MIN_PIXELS:
        return _NONE
    normals = np.vstack([np.pad(_AROUND, ((0, 0), (0, 1))), (0, 0, 1)])
    towards = eye - points.mean(axis=0)
    normals = normals[normals @ towards > 0.25 * np.linalg.norm(towards)]
    return _planes(normals, np.sort(points @ normals.T, axis=0)[-1 - len(points) // 20], error_m)


def _planes(normals: np.ndarray, offsets_m: np.ndarray, error_m: float) -> np.ndarray:
    return np.column_stack([normals, offsets_m, np.full(len(normals), error_m)])
