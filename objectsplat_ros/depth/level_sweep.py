"""A second sweep, over planes parallel to the ground.

A low camera sees the ground so obliquely that windows which face the camera do not match it, and
smoothing then spreads it over holes and under small obstacles. Here each pixel has to match on its
own, so what is found has really been seen. A plane is the vector p with p . ray = inverse depth.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numba import njit
from torch.nn.functional import pad

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import along, halved, majority, median, mirrored, rays_of, resized
from objectsplat_ros.core.kernels import Array, Kernel, groups, inline, lanes, real
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.depth.matching import vertex
from objectsplat_ros.depth.sources import greedy_cover
from objectsplat_ros.depth.sweep import homographies, sweep

SEARCHED_M = np.geomspace(0.08, 3.0, 53)  # heights of the camera, 7% apart
SPACING, PLANES = 0.03, 17  # of the heights that are tried around a plane, as a share of its own
SOURCES = 3
MIN_GRAZE = 0.06  # along a flatter ray, one window covers more ground than a robot does
FULL_PARALLAX_PX = 12.0
GOOD_COST, GOOD_CONTRAST = 0.45, 0.15
MIN_SHARE = 0.01  # of the image: fewer matches than this are chance


@dataclass(frozen=True)
class Views:
    """A keyframe, and those that it may be matched with."""

    camera: Pinhole
    grey: torch.Tensor  # [H, W]
    greys: list[torch.Tensor]
    from_reference: np.ndarray  # [V, 4, 4]


@dataclass(frozen=True)
class Level:
    """A level surface in one keyframe. Images are at half its resolution."""

    plane: np.ndarray  # [3] at the median height of the matches
    inverse_depth: torch.Tensor  # where each pixel matches best
    matched: torch.Tensor  # bool: it matches there, and not well above or below
    share: float  # of the image that matches on the plane itself


def search(views: Views, down: np.ndarray, guess_m: float) -> np.ndarray | None:
    """The lowest broad plane under the camera that faces against `down`, at half resolution."""
    if not (chosen := _choose(views, down / guess_m)[:2]):
        return None
    camera = views.camera.resized(views.camera.width // 2, views.camera.height // 2)
    greys = [halved(views.greys[index]) for index in chosen]
    small = Views(camera, halved(views.grey), greys, views.from_reference[chosen])
    trust = views.grey.new_ones(len(chosen), camera.height // 2, camera.width // 2)
    costs = _costs(small, down / SEARCHED_M[:, None], trust)
    least, best = costs.min(2)
    good = (least < GOOD_COST) & (costs.mean(2) - least > 2 * GOOD_CONTRAST)
    counts = np.bincount(download((best * good).byte()).ravel(), minlength=len(SEARCHED_M))
    counts[[0, -1]] = 0  # all that lies beyond the sweep gathers here
    votes = np.convolve(counts, [0.5, 1, 0.5], "same")
    peaks = (votes >= np.roll(votes, 1)) & (votes >= np.roll(votes, -1))
    broad = peaks & (votes > max(votes.max() / 2, MIN_SHARE * trust[0].numel()))
    return down / SEARCHED_M[broad][-1] if broad.any() else None


def match_level(views: Views, plane: np.ndarray) -> Level | None:
    """What lies on a plane, or within a fifth of the camera's height of it. None if too little."""
    if not (chosen := _choose(views, plane)):
        return None
    half = views.camera.resized(views.camera.width // 2, views.camera.height // 2)
    greys, poses = [views.greys[index] for index in chosen], views.from_reference[chosen]
    views = replace(views, greys=greys, from_reference=poses)
    worth, device = 4 * _worth(views, half.resized(16, 12), plane)[0], views.grey.device
    trust = resized(upload(worth.reshape(-1, 12, 16), device, np.float32), half.height, half.width)
    costs = _costs(
        views, plane * np.exp(SPACING * (np.arange(PLANES) - PLANES // 2))[:, None], trust
    )
    if not len(costs):
        return None
    found = costs.new_empty(2, *costs.shape[:2])
    _choose_height(costs, found)
    rise, sure = pad(found, (0, 0, half.height - len(costs), 0))

    # Chance matches are scattered, in the image and in height.
    smooth, on_plane = median(rise), along(rays_of(half, device), plane.tolist())
    good = (sure > 0) & ((rise - smooth).abs() < 1.5 * SPACING)
    good &= on_plane > MIN_GRAZE * float(np.linalg.norm(plane))
    matched = majority(good, 2) & (on_plane > 0)
    rises = download(smooth.masked_fill(~matched, torch.nan))
    rises = rises[np.isfinite(rises)]
    if len(rises) < MIN_SHARE * matched.numel():
        return None
    usual = np.median(rises)
    share = np.count_nonzero(np.abs(rises - usual) < 2 * SPACING) / matched.numel()
    level = Level(plane * np.exp(usual), on_plane * smooth.exp(), matched, float(share))
    return level if share >= MIN_SHARE else None


def _costs(views: Views, planes: np.ndarray, trust: torch.Tensor) -> torch.Tensor:
    """[rows, W/2, D] without the rows at the top in which no pixel looks down."""
    camera = views.camera
    sides = np.array([[-camera.cx], [camera.width - camera.cx]]) / camera.fx
    rows = (np.arange(0, camera.height - 4, 2) - camera.cy) / camera.fy
    falls = (sides * planes[0, 0] + rows * planes[0, 1] + planes[0, 2]).max(0) > 0
    if not falls.any():
        return trust.new_empty(0, camera.width // 2, len(planes))
    top = 2 * int(falls.argmax())
    cropped = replace(camera, height=camera.height - top, cy=camera.cy - top)
    warps = homographies(cropped, views.from_reference, planes)
    trust = trust[:, top // 2 :].contiguous()
    greys = torch.stack([each[top:] for each in views.greys])
    return sweep(views.grey[top:], greys, warps, trust, torch.zeros_like(trust))


@inline
def _along_row(costs: Array, u: int, plane: int) -> float:
    """The mean of five pixels, mirrored at the border."""
    total = 0.0
    for column in range(u - 2, u + 3):
        total += costs[np.uint32(mirrored(column, len(costs))), plane]
    return total / 5.0


@Kernel
def _choose_height(costs: Array, found: Array) -> None:
    """The log of the height that matches best, and 1 where it stands out."""
    for v in groups(costs.shape[0]):
        row = costs[v]
        for u in lanes(costs.shape[1]):
            best, cost = 1, 1e6
            for plane in range(1, PLANES - 1):
                here = _along_row(row, u, plane)
                if here < cost:
                    best, cost = plane, here
            shift = vertex(_along_row(row, u, best - 1), cost, _along_row(row, u, best + 1))
            outer = min(_along_row(row, u, 0), _along_row(row, u, PLANES - 1))
            found[0, v, u] = SPACING * (real(best - PLANES // 2) + shift)
            found[1, v, u] = 1.0 if cost < GOOD_COST and outer - cost > GOOD_CONTRAST else 0.0


def _choose(views: Views, plane: np.ndarray) -> list[int]:
    worth, seen = _worth(views, views.camera.resized(8, 12), plane)
    return greedy_cover(worth * seen, SOURCES)


def _worth(views: Views, probes: Pinhole, plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How well each view [V, N] can match the plane where each pixel of `probes` meets it, and
    whether it sees that place. It takes parallax, and yet a patch of much the same size."""
    camera = views.camera
    lens = float(camera.fx), float(camera.fy), camera.cx + 0.5, camera.cy + 0.5
    poses, rays = np.ascontiguousarray(views.from_reference), probes.rays().reshape(-1, 3)
    return _rate_views(poses, rays, np.array(plane, float), lens, (camera.width, camera.height))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _rate_views(
    poses: np.ndarray, rays: np.ndarray, plane: np.ndarray, lens: tuple, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    worth, seen = np.empty((len(poses), len(rays))), np.empty((len(poses), len(rays)), np.bool_)
    least = MIN_GRAZE * np.sqrt(plane[0] ** 2 + plane[1] ** 2 + plane[2] ** 2)
    for view in range(len(poses)):
        m, over = poses[view], 1.0  # the view's height over the plane, as a share of the camera's
        for row, column in np.ndindex(3, 3):
            over += m[row, 3] * m[row, column] * plane[column]
        for n in range(len(rays)):
            inverse = rays[n, 0] * plane[0] + rays[n, 1] * plane[1] + plane[2]
            depth = 1 / max(inverse, least)
            x, y = rays[n, 0] * depth, rays[n, 1] * depth
            a = m[0, 0] * x + m[0, 1] * y + m[0, 2] * depth
            b = m[1, 0] * x + m[1, 1] * y + m[1, 2] * depth
            c = m[2, 0] * x + m[2, 1] * y + m[2, 2] * depth
            x, y, z = a + m[0, 3], b + m[1, 3], c + m[2, 3]
            own, their = a * a + b * b + c * c, x * x + y * y + z * z + 1e-18
            sine = np.sqrt(max(1 - (a * x + b * y + c * z) ** 2 / (own * their), 0))
            nearer = np.sqrt(own / their)
            parallax = min(lens[0] * sine * min(nearer, 1) / FULL_PARALLAX_PX, 1)
            worth[view, n] = parallax * np.exp(-((np.log(nearer**3 * max(over, 1e-3)) / 1.5) ** 2))
            u, v = x / z * lens[0] + lens[2], y / z * lens[1] + lens[3]
            seen[view, n] = z > 1e-6 and 0 <= u < size[0] and 0 <= v < size[1] and inverse > least
    return worth, seen
