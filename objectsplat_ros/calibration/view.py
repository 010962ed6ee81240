"""What the checks keep of a keyframe: its corners and a coarse depth image."""

from dataclasses import dataclass

import cv2
import numpy as np

from objectsplat_ros.core.camera import Pinhole

PIXELS = 320 * 240
DEPTH_PIXELS = 64 * 48
CORNERS = 250
SPACING = 0.025  # of the image's width, so that no one thing holds most of the corners
PATCH_PX = 25
BORDER_PX = 8
MIN_RESPONSE = 0.002  # of the strongest corner's
DISTINCT = 0.8  # a match's distance over the second best's; repeating texture fails this

_DESCRIBER = cv2.ORB.create(edgeThreshold=BORDER_PX, patchSize=PATCH_PX, nlevels=1)


@dataclass(frozen=True)
class View:
    camera: Pinhole  # of the image that the corners were found in
    grey: np.ndarray  # that image, uint8
    rays: np.ndarray  # [N, 3] towards the corners, with z = 1
    corner_depth_m: np.ndarray  # [N] 0 = unknown
    descriptors: np.ndarray  # [N, 32] uint8
    depth_m: np.ndarray | None  # coarse; 0 = unknown

    @classmethod
    def of(
        cls,
        camera: Pinhole,
        color: np.ndarray,
        depth_m: np.ndarray | None,
        ignore: np.ndarray | None,
        area: int = PIXELS,
    ) -> "View":
        camera = camera.with_area(min(area, PIXELS, camera.width * camera.height))
        size = camera.width, camera.height
        grey = cv2.resize(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY), size, None, 0, 0, cv2.INTER_AREA)
        usable = None
        if ignore is not None:
            usable = cv2.erode(_sampled((~ignore).view(np.uint8), camera), np.ones((9, 9), "u1"))
        pixels, descriptors = _corners(grey, usable)
        rays = np.column_stack([pixels, np.ones(len(pixels))]) @ np.linalg.inv(camera.matrix).T
        if depth_m is None:
            return cls(camera, grey, rays, np.zeros(len(rays)), descriptors, None)
        depth_m = np.nan_to_num(_sampled(depth_m, camera), posinf=0).clip(0)
        # A corner on a silhouette belongs to the nearer side.
        nearest_m = cv2.erode(np.where(depth_m > 0, depth_m, np.inf), np.ones((3, 3), "u1"))
        column, row = pixels.astype(int).T
        at_corners_m = np.where(depth_m[row, column] > 0, nearest_m[row, column], 0)
        coarse_m = _sampled(depth_m, camera.with_area(DEPTH_PIXELS, multiple=1))
        return cls(camera, grey, rays, at_corners_m, descriptors, coarse_m)

    @property
    def depth_camera(self) -> Pinhole:
        assert self.depth_m is not None
        return self.camera.resized(self.depth_m.shape[1], self.depth_m.shape[0])

    def points(self) -> np.ndarray:
        """[h, w, 3] in the camera's frame; zero where there is no depth."""
        assert self.depth_m is not None
        return self.depth_camera.rays() * self.depth_m[..., None]


def match(first: View, second: View) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the corners that look alike. The poses get no say, as they are being checked."""
    if min(len(first.rays), len(second.rays)) < 2:
        return np.zeros(0, int), np.zeros(0, int)
    signs = [np.unpackbits(v.descriptors, axis=1) * np.float32(2) - 1 for v in (first, second)]
    distances = signs[0].shape[1] - signs[0] @ signs[1].T
    rows, best = np.arange(len(distances)), distances.argmin(axis=1)
    mutual, shortest = distances.argmin(axis=0)[best] == rows, distances[rows, best]
    distances[rows, best] = np.inf
    kept = mutual & (shortest < DISTINCT * distances.min(axis=1))
    return rows[kept], best[kept]


def _sampled(image: np.ndarray, camera: Pinhole) -> np.ndarray:
    return cv2.resize(image, (camera.width, camera.height), None, 0, 0, cv2.INTER_NEAREST_EXACT)


def _corners(grey: np.ndarray, usable: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    spacing_px = max(SPACING * grey.shape[1], 3)
    smooth = cv2.GaussianBlur(grey, (3, 3), 0)
    found = cv2.goodFeaturesToTrack(smooth, CORNERS, MIN_RESPONSE, spacing_px, mask=usable)
    # Upright patches tell more apart, and a camera rolls little between keyframes.
    upright = (
        [] if found is None else [cv2.KeyPoint(x, y, PATCH_PX, 0) for x, y in found[:, 0].tolist()]
    )
    described, descriptors = _DESCRIBER.compute(grey, upright)
    if not described:
        return np.zeros((0, 2)), np.zeros((0, 32), np.uint8)
    return np.array([corner.pt for corner in described]), descriptors
