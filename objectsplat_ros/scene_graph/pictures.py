"""An object's best picture: its part of the keyframe that shows it largest, whole and sharp."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from objectsplat_ros.core.transfer import download
from objectsplat_ros.map.keyframe_store import Entry, KeyframeStore

SAMPLES = 96  # of an object's surfels
MAX_TRIED, FINALISTS = 48, 3  # keyframes whose depth is read, and whose colour is
AMPLE_SIZE = 0.6  # of the image; nearer views are no better
CONTEXT, MIN_CONTEXT_PX = 0.15, 12  # around the object

Shown = tuple[float, Entry, np.ndarray, float]  # a score, its pixels, and a margin around those


@dataclass(frozen=True)
class Picture:
    color: np.ndarray  # [H, W, 3] uint8 RGB
    stamp_ns: int  # of the image that it is cut from

    def jpeg(self, most_px: int = 10_000) -> bytes:
        bgr, scale = self.color[..., ::-1], most_px / max(self.color.shape[:2])
        if scale < 1:
            size = np.maximum(np.rint(np.multiply(bgr.shape[1::-1], scale)), 1).astype(int).tolist()
            bgr = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
        return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, 88))[1].tobytes()


class Album:
    """Valid until the keyframes change. Nothing is stored, so pictures follow every merge."""

    def __init__(self, keyframes: KeyframeStore, voxel_m: float) -> None:
        self._keyframes, self._voxel_m = keyframes, voxel_m
        self._entries = entries = [entry for entry in keyframes.entries.values() if entry.measured]
        self._poses = np.reshape([entry.world_from_camera for entry in entries], (-1, 4, 4))
        self._far_m = np.array([entry.far_m for entry in entries])
        cameras = [entry.camera for entry in entries]
        lenses = [(c.fx, c.fy, c.cx, c.cy, c.width, c.height) for c in cameras]
        self._lenses = np.reshape(lenses, (-1, 3, 1, 2)).transpose(1, 0, 2, 3)

    def best(self, points: np.ndarray, normals: np.ndarray) -> Picture | None:
        """Of surfels [N, 3] in the world frame. None if no keyframe that is kept shows them."""
        eyes, centre = self._poses[:, :3, 3], points.mean(axis=0)
        reach_m = 1.5 * self._far_m + np.linalg.norm(points - centre, axis=1).max()
        near = np.flatnonzero(np.linalg.norm(eyes - centre, axis=1) < reach_m)
        rays = points - eyes[near, None]
        local, (focal, middle, size) = rays @ self._poses[near, :3, :3], self._lenses[:, near]
        z = local[..., 2].clip(min=1e-3)
        pixels = np.rint(local[..., :2] / z[..., None] * focal + middle)
        framed = ((pixels >= 0) & (pixels < size)).all(axis=2) & (local[..., 2] > 0)
        facing = framed & (np.sum(rays * normals, axis=2) < 0)
        extent = np.where(framed[..., None], pixels / size, np.nan)
        extent = np.fmax.reduce(extent, axis=1) - np.fmin.reduce(extent, axis=1)
        extent = np.nan_to_num(extent) + self._voxel_m * (focal / size)[:, 0] / z.mean(1)[:, None]
        worth = framed.mean(axis=1) * np.sqrt(extent.prod(axis=1)).clip(max=AMPLE_SIZE)

        # Whatever hides a part can only lower this, so few keyframes have to be read.
        at_most = worth * facing.mean(axis=1)
        shown: list[Shown] = []
        for k in np.argsort(-at_most, kind="stable")[:MAX_TRIED]:
            if not at_most[k] or sum(score >= at_most[k] for score, *_ in shown) >= FINALISTS:
                break
            entry, (columns, rows) = self._entries[near[k]], pixels[k, facing[k]].astype(int).T
            depth_m, true_m = self._keyframes.depth_at(entry, rows, columns), z[k, facing[k]]
            if met := np.sum(abs(depth_m - true_m) < 2 * self._voxel_m + 0.05 * true_m):
                margin = self._voxel_m / 2 * entry.camera.fx / true_m.mean()
                shown.append((worth[k] * met / len(points), entry, pixels[k, framed[k]], margin))
        return self._sharpest(sorted(shown, key=lambda each: -each[0])[:FINALISTS])

    def _sharpest(self, shown: Sequence[Shown]) -> Picture | None:
        best, picture = -1.0, None
        for score, entry, pixels, margin in shown:
            low, high = pixels.min(axis=0), pixels.max(axis=0)
            margin += max(CONTEXT * (high - low).max(), MIN_CONTEXT_PX)
            (left, top), (right, bottom) = np.array([low - margin, high + margin], int).clip(0)
            color = download(
                self._keyframes.load(entry).color[:, top : bottom + 1, left : right + 1]
            )
            color = np.ascontiguousarray(color.transpose(1, 2, 0))
            score *= np.sqrt(1 + cv2.Laplacian(color[..., 1], cv2.CV_32F).std())
            if score > best:
                best, picture = score, Picture(color, entry.stamp_ns)
        return picture
