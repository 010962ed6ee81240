"""The ideal camera that every stage after rectification sees."""

from dataclasses import astuple, dataclass

import numpy as np


@dataclass(frozen=True)
class Pinhole:
    """Optical frame (x right, y down, z forward), with pixel centres at integers as in ROS."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    def is_like(self, other: "Pinhole") -> bool:
        """Allows for drivers that report a slightly different calibration with every image."""
        same_size = (self.width, self.height) == (other.width, other.height)
        return same_size and np.allclose(astuple(self), astuple(other), rtol=0.01)

    def resized(self, width: int, height: int) -> "Pinhole":
        """The same field of view on another pixel grid."""
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return Pinhole(width, height, self.fx * sx, self.fy * sy, cx, cy)

    def with_area(self, pixels: int, multiple: int = 16) -> "Pinhole":
        """The same field of view in about `pixels` pixels, both sides a multiple of `multiple`."""
        scale = (pixels / (self.width * self.height)) ** 0.5 / multiple
        width, height = (max(1, round(side * scale)) for side in (self.width, self.height))
        return self.resized(width * multiple, height * multiple)

    def rays(self, step: int = 1) -> np.ndarray:
        """[H, W, 3] float32 directions with z = 1, so that depth times ray is a point."""
        rows, columns = np.arange(0, self.height, step), np.arange(0, self.width, step)
        rays = np.ones((len(rows), len(columns), 3), np.float32)
        rays[..., 0] = (columns - self.cx) / self.fx
        rays[..., 1] = ((rows - self.cy) / self.fy)[:, None]
        return rays

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Nearest row and column of camera-frame points [N, 3], and which are in view.

        Points out of view get pixel (0, 0), so the result can always index an image.
        """
        z = np.maximum(points[:, 2], 1e-6)
        column = np.rint(points[:, 0] / z * self.fx + self.cx)
        row = np.rint(points[:, 1] / z * self.fy + self.cy)
        seen = (points[:, 2] > 1e-6) & (column >= 0) & (column < self.width)
        seen &= (row >= 0) & (row < self.height)
        return (row * seen).astype(np.intp), (column * seen).astype(np.intp), seen
