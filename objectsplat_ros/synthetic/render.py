"""Pictures of a scene: path-traced, then exposed as a camera would."""

import importlib
from collections.abc import Iterator

import cv2
import numpy as np

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.synthetic.bvh import Bvh
from objectsplat_ros.synthetic.passes import SMOOTHING
from objectsplat_ros.synthetic.scene import Scene
from objectsplat_ros.synthetic.shading import World


def render(
    scene: Scene, camera: Pinhole, poses: np.ndarray, samples: int, device: str = "cpu"
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Linear radiance [H, W, 3], depth along z and instance ids for each pose."""
    run = importlib.import_module(f"{__package__}.kernels_{str(device).partition(':')[0]}")
    tree, world = Bvh(*map(run.to_device, scene.tree)), World(*map(run.to_device, scene.world))
    size, pixels = (camera.width, camera.height), camera.width * camera.height
    batch = max(1, min(len(poses), run.PIXELS_AT_ONCE // pixels))
    seen, light, spare, radiance = (
        run.empty((batch * pixels, n), np.float32) for n in (7, 9, 9, 3)
    )
    hits, depth_m = run.empty(batch * pixels, np.int32), run.empty(batch * pixels, np.float32)
    table = _views(camera, poses)
    instance_of = np.append(scene.instance_of, np.int32(0))  # a miss is triangle -1
    for start in range(0, len(poses), batch):
        views = run.to_device(table[start : start + batch])
        count = views.shape[0] * pixels
        run.launch(run.gather, count, *size, tree, world, views, samples, seen, hits, light)
        for there, back in SMOOTHING:
            run.launch(run.smooth, count, *size, *there, seen, light, spare)
            run.launch(run.smooth, count, *size, *back, seen, spare, light)
        run.launch(run.compose, count, *size, tree, world, views, seen, light, radiance, depth_m)
        shape = (-1, camera.height, camera.width)
        yield from zip(
            run.to_host(radiance)[:count].reshape(*shape, 3).copy(),
            run.to_host(depth_m)[:count].reshape(shape).copy(),
            instance_of[run.to_host(hits)[:count]].reshape(shape),
            strict=True,
        )


def _views(camera: Pinhole, poses: np.ndarray) -> np.ndarray:
    right, down = poses[:, :3, 0] / camera.fx, poses[:, :3, 1] / camera.fy
    corner = poses[:, :3, 2] - camera.cx * right - camera.cy * down
    return np.ascontiguousarray(np.hstack([poses[:, :3, 3], corner, right, down]), np.float32)


class Exposure:
    """Automatic exposure and white balance that lag behind the view, and a tone curve."""

    def __init__(self, rng: np.random.Generator, frames_per_keyframe: float = 1) -> None:
        self._level = rng.uniform(0.17, 0.36)
        self._rate = min(rng.choice([0.03, 0.1, 0.25]) / frames_per_keyframe, 1)
        self._balance = rng.uniform(0.4, 0.85)
        self._log_mean: np.ndarray | None = None
        linear = (np.arange(256) / 160) ** 2
        knee = rng.uniform(2.5, 6)
        shoulder = linear / (1 + linear**knee) ** (1 / knee)
        curve = (shoulder / shoulder[-1]) ** (1 / 2.2)
        curve += rng.uniform(0, 0.6) * (curve * curve * (3 - 2 * curve) - curve)
        self._curve = np.rint(255 * curve).astype(np.uint8)

    def develop(self, radiance: np.ndarray) -> np.ndarray:
        root = cv2.sqrt(radiance)
        log_mean = np.log(np.array(cv2.mean(root)[:3]) + 1e-3)
        if self._log_mean is None:
            self._log_mean = log_mean
        self._log_mean = self._log_mean + self._rate * (log_mean - self._log_mean)
        level = np.clip(self._log_mean.mean(), log_mean.mean() - 0.35, log_mean.mean() + 0.35)
        cast = np.clip(self._log_mean - self._log_mean.mean(), -0.1, 0.1) * self._balance
        gain = 160 * self._level**0.5 * np.exp(-level - cast)
        return cv2.LUT(cv2.convertScaleAbs(cv2.transform(root, np.diag(gain))), self._curve)
