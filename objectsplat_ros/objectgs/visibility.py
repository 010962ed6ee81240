"""Which anchors a keyframe really sees, and where: the depth test behind every vote."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from objectsplat_ros.core import rigid
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.splat.anchors import normals_of, render_anchors
from objectsplat_ros.splat.rasterizer import solid_depth

_SHARP_VOXEL_PX = 5.0  # a voxel this wide in the image gets a full vote


@dataclass(frozen=True)
class Sighting:
    index: np.ndarray  # [V] into the anchors
    rows: np.ndarray
    columns: np.ndarray
    normals: np.ndarray  # [V, 3] in the world frame, towards the camera
    weights: np.ndarray  # [V] up to 1; a distant view resolves outlines less well
    depth_m: np.ndarray  # [H, W] what the anchors were tested against; 0 = nothing

    def sample(self, image: np.ndarray) -> np.ndarray:
        return image[self.rows, self.columns]

    def vote_weights(self, ids: np.ndarray) -> np.ndarray:
        """A vote from the very edge of a mask counts half."""
        kernel = np.ones((3, 3), np.uint8)
        outlines = cv2.morphologyEx(ids.astype(np.float64), cv2.MORPH_GRADIENT, kernel) > 0
        return self.weights * np.where(self.sample(outlines), 0.5, 1)


def sight(
    anchors: np.ndarray, keyframe: Keyframe, voxel_m: float, algorithm: str, device: torch.device
) -> Sighting:
    """Majority and probability voting take every view in which the map shows the anchor.

    Correspondence voting takes only views that measured it, as the track of an SfM point does.
    """
    camera, pose = keyframe.camera, keyframe.world_from_camera
    points = rigid.apply(rigid.invert(pose), anchors["position"])
    rows, columns, inside = camera.project(points)
    index = np.flatnonzero(inside & keyframe.usable[rows, columns])
    rows, columns, z = rows[index], columns[index], points[index, 2]

    depth_m = np.zeros(keyframe.usable.shape, np.float32)
    tolerance_m = np.full(len(index), 2 * voxel_m)
    if keyframe.depth_m is not None and (keyframe.from_sensor or algorithm == "correspondence"):
        assert keyframe.sigma_m is not None
        depth_m = keyframe.depth_m
        measured_m = voxel_m + np.minimum(keyframe.sigma_m[rows, columns], voxel_m)
        tolerance_m = np.where(depth_m[rows, columns] > 0, measured_m, tolerance_m)
    if algorithm != "correspondence" and not depth_m.all():
        rendered_m = solid_depth(render_anchors(anchors, camera, pose, device)).numpy(force=True)
        depth_m = np.where(depth_m > 0, depth_m, rendered_m)
    surface_m = depth_m[rows, columns]

    rays = anchors["position"][index] - pose[:3, 3]
    normals = normals_of(anchors)[index]
    cosines = np.sum(normals * rays, axis=1) / np.linalg.norm(rays, axis=1)
    normals[cosines > 0] *= -1
    # Depth changes quickly across a slanted surface, so the gap is taken along the normal.
    seen = (surface_m > 0) & (abs(z - surface_m) * np.maximum(abs(cosines), 0.5) < tolerance_m)
    weights = np.clip(voxel_m * camera.fx / z / _SHARP_VOXEL_PX, 0.1, 1)
    return Sighting(index[seen], rows[seen], columns[seen], normals[seen], weights[seen], depth_m)


def resize_ids(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """The same field of view on another grid, for any integer type."""
    rows = ((np.arange(height) + 0.5) * image.shape[0] / height).astype(np.intp)
    columns = ((np.arange(width) + 0.5) * image.shape[1] / width).astype(np.intp)
    return image[rows][:, columns]
