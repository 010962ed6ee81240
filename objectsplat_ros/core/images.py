"""Filters and samplers for images [..., H, W] on the device."""

import numpy as np
import torch
from torch.nn.functional import interpolate, pad

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.kernels import (
    Array,
    Floats,
    Kernel,
    barrier,
    clamp,
    floats,
    floor,
    groups,
    inline,
    lanes,
    real,
    threads,
    transform,
)

_LEAST, _MOST, _MEAN = range(3)


def lens_of(camera: Pinhole) -> Floats:
    return floats([camera.fx, camera.fy, camera.cx, camera.cy])


def rays_of(camera: Pinhole, device: torch.device) -> torch.Tensor:
    """`Pinhole.rays` as [3, H, W]."""
    rays = torch.empty(3, camera.height, camera.width, device=device)
    _rays(rays, lens_of(camera))
    return rays


def along(rays: torch.Tensor, vector: tuple[float, ...] | list[float]) -> torch.Tensor:
    """Each ray's product with a vector."""
    return (rays[0] * vector[0]).add_(rays[1], alpha=vector[1]).add_(vector[2])


def project(
    points: torch.Tensor, camera: Pinhole, camera_from_points: np.ndarray
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For points [N, 3]: their pixel in a flattened image, whether in view, and their depth.

    Points out of view get pixel 0, so the result can always index an image.
    """
    pixel, depth = points.new_empty(len(points), dtype=torch.int64), points.new_empty(len(points))
    projection = floats(camera.matrix @ camera_from_points[:3])
    _project(points.contiguous(), projection, camera.height, camera.width, pixel, depth)
    return pixel.clamp(min=0), pixel >= 0, depth


def erode(image: torch.Tensor, radius: int) -> torch.Tensor:
    """The least value in a square. A mask stays a mask."""
    return _filtered(image, radius, _LEAST).to(image.dtype)


def dilate(image: torch.Tensor, radius: int) -> torch.Tensor:
    return _filtered(image, radius, _MOST).to(image.dtype)


def blur(image: torch.Tensor, radius: int) -> torch.Tensor:
    """The mean over a square, mirrored at the border."""
    return _filtered(image, radius, _MEAN)


def majority(mask: torch.Tensor, radius: int) -> torch.Tensor:
    return blur(mask, radius) > 0.5


def median(image: torch.Tensor) -> torch.Tensor:
    """Over 5x5 pixels."""
    padded = padded_by(image, 2, "replicate")
    result = padded.new_empty(len(padded), *image.shape[-2:])
    _median(padded, result)
    return result.view(image.shape)


def padded_by(image: torch.Tensor, radius: int, mode: str) -> torch.Tensor:
    """As float [N, H + 2 radius, W + 2 radius]."""
    planes = image.reshape(-1, *image.shape[-2:]).float()
    return pad(planes, (radius,) * 4, mode).contiguous()


def halved(image: torch.Tensor) -> torch.Tensor:
    """Both sides are even."""
    planes = image.reshape(-1, *image.shape[-2:]).float().contiguous()
    result = planes.new_empty(len(planes), image.shape[-2] // 2, image.shape[-1] // 2)
    _halve(planes, result)
    return result.view(*image.shape[:-2], *result.shape[1:])


def shrunk_to(image: torch.Tensor, height: int, width: int) -> torch.Tensor:
    """The mean under each new pixel."""
    if image.shape[-2:] == (2 * height, 2 * width):
        return halved(image)
    return resized(image, height, width, "area")


def doubled(image: torch.Tensor) -> torch.Tensor:
    """Each pixel of [h, w] four times."""
    height, width = image.shape
    return image[:, None, :, None].expand(-1, 2, -1, 2).reshape(2 * height, 2 * width)


def resized(image: torch.Tensor, height: int, width: int, mode: str = "bilinear") -> torch.Tensor:
    planes = interpolate(
        image.reshape(1, -1, *image.shape[-2:]).float(), (height, width), mode=mode
    )
    return planes.reshape(*image.shape[:-2], height, width)


@inline
def nearest_pixel(m: Array, x: float, y: float, z: float, height: int, width: int) -> tuple:
    """Whether the projection `m` puts a point in an image, its row and column, and its depth."""
    x, y, z = transform(m, x, y, z)
    scale = 1.0 / max(z, 1e-6)
    column, row = x * scale + 0.5, y * scale + 0.5
    seen = (z > 1e-6) & (column >= 0.0) & (row >= 0.0)
    seen &= (column < real(width)) & (row < real(height))
    return seen, np.uint32(row if seen else 0.0), np.uint32(column if seen else 0.0), z


@inline
def bilinear(image: Array, x: float, y: float) -> float:
    """The border goes on outside."""
    height, width = image.shape
    x, y = clamp(x, 0.0, real(width - 1)), clamp(y, 0.0, real(height - 1))
    u, v = min(floor(x), width - 2), min(floor(y), height - 2)
    x, y = x - real(u), y - real(v)
    above = image[v, u] + x * (image[v, u + 1] - image[v, u])
    below = image[v + 1, u] + x * (image[v + 1, u + 1] - image[v + 1, u])
    return above + y * (below - above)


def _filtered(image: torch.Tensor, radius: int, kind: int) -> torch.Tensor:
    planes = image.float().contiguous().view(-1, *image.shape[-2:])
    count, height, width = planes.shape
    result = torch.empty_like(planes)
    _filter(planes, planes.new_empty(count * height, width + 2 * radius), result, radius, kind)
    return result.view(image.shape)


@inline
def mirrored(index: int, size: int) -> int:
    return max(size - 1 - abs(size - 1 - abs(index)), 0)


@inline
def _combined(first: float, second: float, kind: int) -> float:
    if kind == _MEAN:
        return first + second
    return min(first, second) if kind == _LEAST else max(first, second)


@Kernel
def _rays(rays: Array, lens: Floats) -> None:
    fx, fy, cx, cy = lens
    for v in groups(rays.shape[1]):
        for u in lanes(rays.shape[2]):
            rays[0, v, u], rays[1, v, u], rays[2, v, u] = (
                (real(u) - cx) / fx,
                (real(v) - cy) / fy,
                1,
            )


@Kernel
def _project(points: Array, m: Floats, height: int, width: int, pixel: Array, depth: Array) -> None:
    for n in threads(len(points)):
        seen, v, u, z = nearest_pixel(m, points[n, 0], points[n, 1], points[n, 2], height, width)
        pixel[n], depth[n] = np.int64(v) * width + np.int64(u) if seen else -1, z


@Kernel
def _halve(planes: Array, result: Array) -> None:
    count, height, width = result.shape
    for row in groups(count * height):
        plane, v = row // height, row % height
        above, below, out = planes[plane, 2 * v], planes[plane, 2 * v + 1], result[plane, v]
        for u in lanes(width):
            out[u] = (above[2 * u] + above[2 * u + 1] + below[2 * u] + below[2 * u + 1]) * 0.25


@Kernel
def _filter(planes: Array, lines: Array, result: Array, radius: int, kind: int) -> None:
    """Down the columns into a line with mirrored ends, and then along that."""
    count, height, width = planes.shape
    share = 1.0 / real((2 * radius + 1) ** 2) if kind == _MEAN else 1.0
    for row in groups(count * height):
        plane, v, line = planes[row // height], row % height, lines[row]
        middle, out = line[radius:], result[row // height, v]
        for step in range(2 * radius + 1):
            other = plane[mirrored(v + step - radius, height)]
            for u in lanes(width):
                middle[u] = _combined(middle[u], other[u], kind) if step else other[u]
        barrier()
        for u in lanes(radius):
            line[u] = middle[mirrored(u - radius, width)]
            middle[width + u] = middle[mirrored(width + u, width)]
        barrier()
        for step in range(2 * radius + 1):
            other = line[step:]
            for u in lanes(width):
                out[u] = _combined(out[u], other[u] * share, kind) if step else other[u] * share


@Kernel
def _median(padded: Array, result: Array) -> None:
    """The greatest of the 25 values that has at most 12 below it."""
    planes, height, width = result.shape
    for row in groups(planes * height):
        plane, v = row // height, row % height
        out, window = result[plane, v], padded[plane, v : v + 5]
        for u in lanes(width):
            out[u] = -1e30
        for place in range(25):
            tried = window[place // 5, place % 5 :]
            for u in lanes(width):
                below = 0.0
                for a in range(5):
                    for b in range(5):
                        below += 1.0 if window[a, u + b] < tried[u] else 0.0
                out[u] = max(out[u], tried[u] if below < 12.5 else -1e30)
