"""Training of the image prior's head, on features that are worked out once."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn.functional import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    normalize,
    one_hot,
)

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import resized
from objectsplat_ros.core.precision import halved_precision
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.depth.backbone import Backbone
from objectsplat_ros.depth.prior import PARTS, Prior, Shape, grid_camera, views_of
from objectsplat_ros.synthetic.flaws import degrade
from objectsplat_ros.training.fit import Losses, Run, fit, mean_over
from objectsplat_ros.training.rooms import Room, batches, save_arrays

BATCH, VALIDATION_BATCHES = 8, 16
MAX_ZOOM = 1.4
JUMP = 0.03  # of the depth: a step that the surfaces on both sides do not explain is an edge
NAMES = ("features", "color", "rays", "up", "normal", "log_depth", "edges", "parts")

backbone_of = cache(Backbone)  # once in each worker


def write_features(folder: Path, model: str, device: torch.device, seed: int, path: Path) -> None:
    """Each still twice: as it is, and mirrored through a longer lens. Each has its own flaws."""
    finished = folder / f"{path.stem}.done"
    if finished.exists():
        return
    rng, whole = np.random.default_rng([seed, int(path.stem)]), Room.load(path)
    for side, room in enumerate((whole, _zoomed(whole.mirrored(), rng))):
        color = degrade(room.color, room.world_from_camera, rng).transpose(0, 3, 1, 2)
        large, small = views_of(upload(color, device, np.float32), room.camera)
        features = backbone_of(model, device)(large).permute(0, 2, 3, 1)
        rays = grid_camera(room.camera).rays().transpose(2, 0, 1)
        for view, pose in enumerate(room.world_from_camera):
            given = download(features[view].half()), download(small[view].byte()), rays, pose[2, :3]
            truth = _truth(room.camera, room.depth_m[view], room.parts[view])
            arrays = dict(zip(NAMES, (*given, *truth), strict=True))
            save_arrays(folder / f"{path.stem}-{side}{view:03d}.npz", arrays)
    finished.touch()


def _zoomed(room: Room, rng: np.random.Generator) -> Room:
    camera, zoom = room.camera, rng.uniform(1, MAX_ZOOM)
    width, height = round(camera.width / zoom), round(camera.height / zoom)
    left, top = rng.integers((camera.width - width + 1, camera.height - height + 1)).tolist()
    camera = replace(camera, width=width, height=height, cx=camera.cx - left, cy=camera.cy - top)
    images = room.color, room.depth_m, room.parts
    cut = (each[:, top : top + height, left : left + width] for each in images)
    return Room(camera, room.world_from_camera, *cut)


def _truth(camera: Pinhole, depth_m: np.ndarray, parts: np.ndarray) -> list[np.ndarray]:
    """For each cell: its normal, log depth (NaN = unknown), edges, and shares of the parts."""
    grid = grid_camera(camera)
    size = grid.height, grid.width
    inverse = np.where(depth_m > 0, 1 / np.maximum(depth_m.astype(np.float32), 1e-3), 0)
    # Of the slopes on a pixel's two sides, the gentler is on its own surface.
    slopes = []
    for axis in (1, 0):
        steps = np.diff(inverse, axis=axis, prepend=np.inf, append=np.inf)
        before, after = np.delete(steps, -1, axis), np.delete(steps, 0, axis)
        gentler = np.where(np.abs(before) < np.abs(after), before, after)
        slopes.append(
            np.where(np.abs(before - after) < 0.004 * inverse, (before + after) / 2, gentler)
        )
    across, down, rays = slopes[0] * camera.fx, slopes[1] * camera.fy, camera.rays()
    plane = np.stack([across, down, inverse - across * rays[..., 0] - down * rays[..., 1]])
    normal = normalize(
        resized(normalize(-torch.from_numpy(plane), dim=0), *size, mode="area"), dim=0
    )

    smooth, sharp = (
        resized(torch.from_numpy(inverse), *size, mode=m) for m in ("bilinear", "nearest-exact")
    )
    cells = torch.where((smooth - sharp).abs() < JUMP * sharp, smooth, sharp)
    log_depth = torch.where(cells > 0, -cells.log(), torch.nan)
    # A jump between two pixels is an edge between the cells on either side of it.
    edges = []
    for axis, slope in zip((1, 0), slopes, strict=True):
        unexplained = np.diff(inverse, axis=axis, append=0) - (slope + np.roll(slope, -1, axis)) / 2
        jumps = np.delete(np.abs(unexplained) > JUMP * inverse, -1, axis)
        passed = np.insert(jumps.cumsum(axis), 0, 0, axis).astype(np.float32)
        counts = cv2.resize(passed, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        edges.append(np.diff(counts, axis=axis, append=counts.take([-1], axis)) > 0)
    shares = one_hot(torch.from_numpy(parts.astype(np.int64)) + 1, len(PARTS) + 1)[..., 1:]
    shares = resized(shares.permute(2, 0, 1), *size, mode="area")
    return [normal.half().numpy(), log_depth.numpy(), np.stack(edges), shares.half().numpy()]


def _errors(shape: Shape, normal: torch.Tensor, log_depth: torch.Tensor) -> list[torch.Tensor]:
    """Of the normals, of log depth, and of log depth at its best scale. Each is [B, h, w]."""
    off = shape.log_depth[:, 0] - log_depth.nan_to_num()
    known = torch.where(log_depth.isfinite(), off.detach(), torch.nan)
    scale = known.flatten(1).nanmedian(1).values.nan_to_num()[:, None, None]
    return [((shape.normal - normal).square().sum(1) + 1e-5).sqrt(), off, off - scale]


def _losses(shape: Shape, *truth: torch.Tensor) -> Losses:
    normal, log_depth, edges, parts = truth
    known = log_depth.isfinite()
    turn, off, scaled = _errors(shape, normal, log_depth)
    errors = torch.stack([turn, scaled.abs()], 1).detach() + 0.01
    log_errors = shape.log_errors
    slopes = [
        mean_over(
            off[:, ::step, ::step].diff(dim=axis).abs(),
            (log_depth[:, ::step, ::step].diff(dim=axis)).isfinite(),
        )
        for step in (1, 2, 4)
        for axis in (1, 2)
    ]
    both = known[:, None].expand_as(errors)
    return {
        "normal": 2 * mean_over(turn, known) + 0.3 * mean_over((turn + 0.03).log(), known),
        "depth": 3 * mean_over(scaled.abs(), known) + 0.3 * mean_over(off.abs(), known),
        "slopes": 2 * torch.stack(slopes).sum(),
        "errors": 0.2 * mean_over(errors * torch.exp(-log_errors) + log_errors, both),
        "edges": 3 * binary_cross_entropy_with_logits(shape.edges, edges),
        "parts": 0.7 * cross_entropy(shape.parts, parts),
    }


def train_prior(model: Prior, folder: Path, run: Run) -> None:
    def predict(batch: list[torch.Tensor]) -> Shape:
        with halved_precision():
            shape: Shape = model(batch[0].permute(0, 3, 1, 2), *batch[1:4])
        return shape

    def losses_from(step: int) -> Iterator[Losses]:
        for batch in batches(folder, NAMES, BATCH, (run.seed, step), False, run.device):
            yield _losses(predict(batch), *batch[4:])

    held_out = list(
        islice(batches(folder, NAMES, BATCH, (0,), True, run.device), VALIDATION_BATCHES)
    )

    @torch.no_grad()
    def validate() -> dict[str, float]:
        errors = [
            torch.stack(_errors(predict(b), b[4], b[5]))[:, b[5].isfinite()] for b in held_out
        ]
        turn, off, scaled = torch.cat(errors, 1).abs()
        return {
            "normal_median_deg": float(turn.median().rad2deg()),
            "log_depth_error": float(off.mean()),
            "at_true_scale": float(scaled.mean()),
        }

    fit("prior", model, losses_from, validate, run)
