"""The CPU rasterizer: Numba kernels behind one autograd function."""

from typing import Any

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.splat.cpu_backward import composite_backward, sum_slots
from objectsplat_ros.splat.cpu_forward import EXTRA, bin_spans, composite
from objectsplat_ros.splat.cpu_projection import COLOR, OPACITY, REACH, Z, project, project_backward
from objectsplat_ros.splat.lanes import TILE_PX
from objectsplat_ros.splat.surfels import Rendering, Surfels


def render_cpu(
    surfels: Surfels, camera: Pinhole, camera_from_world: np.ndarray, extra: torch.Tensor
) -> Rendering:
    values = (
        surfels.means,
        surfels.quats,
        surfels.scales,
        surfels.opacities,
        surfels.colors,
        extra,
    )
    image = _Rasterize.apply(camera, np.array(camera_from_world, np.float64, order="C"), *values)
    channels = image[:, : camera.height, : camera.width].split([3, 2, 3, 1, 1, 1, extra.shape[1]])
    normal, _, color, alpha, distortion, depth, extra = channels
    return Rendering(
        color=color.permute(1, 2, 0),
        alpha=alpha.squeeze(0),
        depth=depth.squeeze(0),
        normal=normal.permute(1, 2, 0),
        distortion=distortion.squeeze(0),
        extra=extra.permute(1, 2, 0),
    )


def _arrays(*tensors: torch.Tensor) -> list[np.ndarray]:
    return [np.ascontiguousarray(tensor.detach().numpy(), np.float32) for tensor in tensors]


def _nearest_first(table: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The visible surfels by depth, then by index. Positive floats sort as their bits do."""
    visible = np.flatnonzero(boxes[:, 1])
    keys = table[visible, Z].view(np.int32).astype(np.int64) << 32 | visible
    return np.sort(keys).astype(np.int32)


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, camera: Pinhole, pose: np.ndarray, *values: torch.Tensor) -> torch.Tensor:
        *surfels, extra = _arrays(*values)
        lens = (float(camera.fx), float(camera.fy), float(camera.cx), float(camera.cy))
        table = np.empty((len(extra), REACH + 1), np.float32)
        boxes = np.zeros((len(extra), 4), np.int32)
        project(*surfels, pose, lens, (camera.width, camera.height), table, boxes)

        rows, columns = -(-camera.height // TILE_PX), -(-camera.width // TILE_PX)
        order = _nearest_first(table, boxes)
        starts, places = bin_spans(boxes, order, 1, rows)
        # Threads take runs of jobs, so the golden ratio gives each rows from all over the image.
        jobs = np.argsort(np.arange(rows) * 0.618034 % 1)
        scene = (table, extra, boxes, starts, order.take(places), jobs, lens)
        image = torch.empty(EXTRA + extra.shape[1], rows * TILE_PX, columns * TILE_PX)
        sources = np.empty(image.shape[1:], np.int32)
        composite(*scene, image.numpy(), sources)
        ctx.save_for_backward(*values[:3], image)
        ctx.pose, ctx.scene, ctx.sources = pose, scene, sources
        return image

    @staticmethod
    def backward(ctx: Any, d_image: torch.Tensor) -> tuple:
        *geometry, image, d_pixels = _arrays(*ctx.saved_tensors, d_image)
        table, extra, boxes, _, slots, _, lens = ctx.scene
        extra_wanted = ctx.needs_input_grad[-1]
        columns = REACH + extra.shape[1] * extra_wanted
        d_slots = np.empty((len(slots), columns), np.float32)
        composite_backward(*ctx.scene, image, ctx.sources, d_pixels, d_slots)
        # Not np.zeros: its pages are copied on the first write, which interrupts the other cores.
        d_table = np.full((len(table), columns), 0, np.float32)
        sum_slots(slots, d_slots, d_table)
        d_geometry = [np.zeros_like(array) for array in geometry]
        project_backward(*geometry, ctx.pose, lens, boxes, d_table, *d_geometry)
        gradients = (*d_geometry, d_table[:, OPACITY], d_table[:, COLOR:REACH])
        d_extra = torch.from_numpy(d_table[:, REACH:]) if extra_wanted else None
        return None, None, *map(torch.from_numpy, gradients), d_extra
