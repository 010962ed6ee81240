"""A second sweep, over planes parallel to the ground.

A low camera sees the ground so obliquely that windows which face the camera do not match it, and
smoothing then spreads it over holes and under small obstacles. Here each pixel has to match on its
own, so what is found has really been seen. A plane is the vector p with p . ray = inverse depth.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.depth.matching import homographies, sweep
from objectsplat_ros.depth.sources import greedy_cover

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
    grey: np.ndarray  # [H, W]
    greys: list[np.ndarray]
    from_reference: np.ndarray  # [V, 4, 4]
    device: torch.device


@dataclass(frozen=True)
class Level:
    """A level surface in one keyframe. Images are at half its resolution."""

    plane: np.ndarray  # [3] at the median height of the matches
    inverse_depth: np.ndarray  # where each pixel matches best
    matched: np.ndarray  # bool: it matches there, and not well above or below
    share: float  # of the image that matches on the plane itself


def search(views: Views, down: np.ndarray, guess_m: float) -> np.ndarray | None:
    """The lowest broad plane under the camera that faces against `down`, at half resolution."""
    if not (chosen := _choose(views, down / guess_m)[:2]):
        return None
    camera = views.camera.resized(views.camera.width // 2, views.camera.height // 2)
    grey, *greys = (
        cv2.resize(each, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
        for each in (views.grey, *(views.greys[index] for index in chosen))
    )
    small = Views(camera, grey, greys, views.from_reference[chosen], views.device)
    trust = np.ones((len(chosen), camera.height // 2, camera.width // 2), np.float32)
    costs = _costs(small, down / SEARCHED_M[:, None], trust)
    least = costs.min(0)
    good = (least < GOOD_COST) & (costs.mean(0) - least > 2 * GOOD_CONTRAST)
    counts = np.bincount(costs.argmin(0)[good], minlength=len(SEARCHED_M))
    counts[[0, -1]] = 0  # all that lies beyond the sweep gathers here
    votes = np.convolve(counts, [0.5, 1, 0.5], "same")
    peaks = (votes >= np.roll(votes, 1)) & (votes >= np.roll(votes, -1))
    broad = peaks & (votes > max(votes.max() / 2, MIN_SHARE * trust[0].size))
    return down / SEARCHED_M[broad][-1] if broad.any() else None


def match_level(views: Views, plane: np.ndarray) -> Level | None:
    """What lies on a plane, or within a fifth of the camera's height of it. None if too little."""
    if not (chosen := _choose(views, plane)):
        return None
    half = views.camera.resized(views.camera.width // 2, views.camera.height // 2)
    greys, poses = [views.greys[index] for index in chosen], views.from_reference[chosen]
    views = replace(views, greys=greys, from_reference=poses)
    worth = 4 * _worth(views, half.resized(16, 12), plane)[0].astype(np.float32)
    trust = np.stack([cv2.resize(w.reshape(12, 16), (half.width, half.height)) for w in worth])
    steps = np.arange(PLANES) - PLANES // 2
    costs = _costs(views, plane * np.exp(SPACING * steps)[:, None], trust)
    if not costs.size:
        return None
    costs = np.stack([cv2.blur(each, (5, 1)) for each in costs])
    best = costs[1:-1].argmin(0)[None] + 1
    below, cost, above = (np.take_along_axis(costs, best + k, 0)[0] for k in (-1, 0, 1))
    shift = np.clip((below - above) / (2 * np.maximum(below + above - 2 * cost, 1e-6)), -0.5, 0.5)
    good = (cost < GOOD_COST) & (np.minimum(costs[0], costs[-1]) - cost > GOOD_CONTRAST)
    rise = (SPACING * (steps[best[0]] + shift)).astype(np.float32)
    good, rise = (np.pad(each, ((half.height - len(each), 0), (0, 0))) for each in (good, rise))

    # Chance matches are scattered, in the image and in height.
    smooth = cv2.medianBlur(rise, 5)
    good &= np.abs(rise - smooth) < 1.5 * SPACING
    on_plane = half.rays() @ plane.astype(np.float32)
    good &= on_plane > MIN_GRAZE * np.linalg.norm(plane)
    matched = cv2.medianBlur(good.view(np.uint8), 5).view(bool) & (on_plane > 0)
    if matched.mean() < MIN_SHARE:
        return None
    usual = np.median(smooth[matched])
    share = float(np.mean(matched & (np.abs(smooth - usual) < 2 * SPACING)))
    level = Level(plane * np.exp(usual), on_plane * np.exp(smooth), matched, share)
    return level if share >= MIN_SHARE else None


def _costs(views: Views, planes: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """[D, rows, W/2] without the rows at the top in which no pixel looks down."""
    camera = views.camera
    sides = np.array([[-camera.cx], [camera.width - camera.cx]]) / camera.fx
    rows = (np.arange(0, camera.height - 4, 2) - camera.cy) / camera.fy
    falls = (sides * planes[0, 0] + rows * planes[0, 1] + planes[0, 2]).max(0) > 0
    if not falls.any():
        return np.empty((len(planes), 0, camera.width // 2), np.float32)
    top = 2 * int(falls.argmax())
    cropped = replace(camera, height=camera.height - top, cy=camera.cy - top)
    warps = homographies(cropped, views.from_reference, planes)
    trust = np.ascontiguousarray(trust[:, top // 2 :])
    greys = np.stack([each[top:] for each in views.greys])
    return sweep(views.grey[top:], greys, warps, trust, np.zeros_like(trust), views.device)


def _choose(views: Views, plane: np.ndarray) -> list[int]:
    worth, seen = _worth(views, views.camera.resized(8, 12), plane)
    return greedy_cover(worth * seen, SOURCES)


def _worth(views: Views, probes: Pinhole, plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How well each view [V, N] can match the plane where each pixel of `probes` meets it, and
    whether it sees that place. It takes parallax, and yet a patch of much the same size."""
    rays, least = probes.rays().reshape(-1, 3), MIN_GRAZE * np.linalg.norm(plane)
    points = rays / np.maximum(rays @ plane, least)[:, None]
    turns, shifts = views.from_reference[:, :3, :3], views.from_reference[:, None, :3, 3]
    centres = -(shifts @ turns)
    sight = points - centres
    own_m, their_m = np.linalg.norm(points, axis=1), np.linalg.norm(sight, axis=2) + 1e-9
    sine = np.sqrt(np.maximum(1 - ((sight * points).sum(2) / (own_m * their_m)) ** 2, 0))
    parallax_px = views.camera.fx * sine * np.minimum(own_m / their_m, 1)
    area = (own_m / their_m) ** 3 * np.maximum(1 - centres @ plane, 1e-3)
    worth = np.minimum(parallax_px / FULL_PARALLAX_PX, 1) * np.exp(-((np.log(area) / 1.5) ** 2))
    seen = views.camera.project((points @ turns.transpose(0, 2, 1) + shifts).reshape(-1, 3))[2]
    return worth, seen.reshape(worth.shape) & (rays @ plane > least)
