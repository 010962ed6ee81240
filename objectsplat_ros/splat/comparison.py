"""How far two rasterizers are apart, in values and in gradients, on a generated scene."""

from collections.abc import Callable
from dataclasses import fields

import numpy as np
import torch

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.splat.anchors import facing
from objectsplat_ros.splat.surfels import Rendering, Surfels

Rasterizer = Callable[[Surfels, Pinhole, np.ndarray, torch.Tensor], Rendering]

CAMERA_FROM_WORLD = rigid.from_parts([0.2, -0.1, 0.3], [0.1, -0.3, 0.2, 0.9])


def room_surfels(count: int, camera: Pinhole, extras: int, seed: int = 0) -> list[torch.Tensor]:
    """Surfel values, then extra channels: a rough room in view, with clutter 0.5 to 5 m away."""
    random = np.random.default_rng(seed)
    pixels = random.uniform(-0.05, 1.05, (count, 2)) * [camera.width, camera.height]
    rays = np.ones((count, 3))
    rays[:, :2] = (pixels - [camera.cx, camera.cy]) / [camera.fx, camera.fy]
    to_walls = np.array([1.8, 1.2, 5.0]) / np.abs(rays)
    depths, normals = to_walls.min(1), np.eye(3)[to_walls.argmin(1)]
    # Nearer clutter is rarer, as surfels of one size on real surfaces are.
    clutter = random.random(count) < 0.2
    depths[clutter] = 0.5 + (depths[clutter] - 0.5) * random.random(clutter.sum()) ** (1 / 3)
    normals += random.normal(size=(count, 3)) * np.where(clutter, 2, 0.05)[:, None]
    world_from_camera = rigid.invert(CAMERA_FROM_WORLD)
    normals = normals @ world_from_camera[:3, :3].T / np.linalg.norm(normals, axis=1)[:, None]
    depths += random.normal(0, 0.003, count)
    values = (
        rigid.apply(world_from_camera, rays * depths[:, None]),
        facing(torch.from_numpy(normals)).numpy() * random.uniform(0.5, 2, (count, 1)),
        random.uniform(0.02, 0.03, (count, 2)),
        random.uniform(0.3, 1.1, count).clip(max=1),
        random.random((count, 3)),
        random.random((count, extras)) * (random.random((count, extras)) < 0.5),
    )
    return [torch.tensor(value, dtype=torch.float32) for value in values]


def values_and_gradients(
    rasterizer: Rasterizer, values: list[torch.Tensor], camera: Pinhole
) -> dict[str, np.ndarray]:
    """Every image, and the gradient of each of them, randomly weighted, for every input."""
    leaves = [value.clone().requires_grad_() for value in values]
    rendering = rasterizer(Surfels(*leaves[:5]), camera, CAMERA_FROM_WORLD, leaves[5])
    inputs = [field.name for field in fields(Surfels)] + ["extra"]
    random, results = np.random.default_rng(0), {}
    for name, image in vars(rendering).items():
        results[name] = image.numpy(force=True)
        loss = (image * torch.from_numpy(random.uniform(0.5, 1, image.shape)).to(image)).sum()
        gradients = torch.autograd.grad(loss, leaves, retain_graph=True, materialize_grads=True)
        for source, gradient in zip(inputs, gradients, strict=True):
            results[f"d {name} / d {source}"] = gradient.numpy(force=True)
    return results


def errors(found: dict[str, np.ndarray], wanted: dict[str, np.ndarray]) -> dict[str, float]:
    """Summed error over summed size. Rounding tips a few pixels over thresholds, so not the max."""
    return {
        name: float(np.abs(found[name] - value).sum() / (np.abs(value).sum() + 1e-6))
        for name, value in wanted.items()
    }
