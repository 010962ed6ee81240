"""What real cameras and real pose sources get wrong. Each call draws one sequence's strengths."""

import cv2
import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation, Slerp


def degrade(color: np.ndarray, world_from_camera: np.ndarray, rng: Generator) -> np.ndarray:
    """[N, H, W, 3] uint8 with blur, exposure and colour drift, vignetting, noise and JPEG."""
    count, height, width = color.shape[:3]
    severity = 0.0 if rng.random() < 0.1 else rng.uniform(0.4, 1)

    def strength(most: float, chance: float = 0.75) -> float:
        return severity * most * rng.random() ** 1.5 * (rng.random() < chance)

    streaks_px = _image_motion(world_from_camera) * width * strength(0.25)
    streaks_px *= rng.uniform(0.1, 1.3, (count, 1))
    defocus_px, sharpening = strength(1.4) * width / 320, strength(1.0, 0.3)
    gains = strength(0.2) * _drift(rng, count, 1, 2) + strength(0.04) * _drift(rng, count, 3, 4)
    gains = np.exp(gains + strength(0.04) * rng.normal(size=(count, 1)) - strength(0.5, 0.25))
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    vignette = cv2.merge([(1 - strength(0.2) * (x * x + y * y)).astype(np.float32)] * 3)
    # One sheet of noise, cut at a new place for each frame, is far cheaper than fresh noise.
    grain: np.ndarray = rng.standard_normal((2 * height, 2 * width, 4), np.float32)
    grain = cv2.GaussianBlur(grain[..., :3] * 0.6 + grain[..., 3:], (3, 3), rng.uniform(0.3, 0.8))
    grain *= (severity * 0.7 + strength(6)) / grain.std()
    quality = int(98 - strength(70, 1)) if severity and rng.random() < 0.7 else None
    result = np.empty_like(color)
    for k, clean in enumerate(color):
        image = cv2.filter2D(clean, cv2.CV_32F, _streak(streaks_px[k]))
        if defocus_px > 0.3:
            image = cv2.GaussianBlur(image, (0, 0), defocus_px)
        if sharpening:
            image = cv2.addWeighted(image, 1 + sharpening, cv2.blur(image, (3, 3)), -sharpening, 0)
        top, left = rng.integers((height, width))
        image = cv2.transform(image * vignette, np.diag(gains[k]))
        image = cv2.add(image, grain[top : top + height, left : left + width], dtype=cv2.CV_8U)
        if quality:
            encoded = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
            image = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
        result[k] = image
    return result


def perturb(world_from_camera: np.ndarray, rng: Generator, scale: float = 1.0) -> np.ndarray:
    """[N, 4, 4] poses with an error that is partly steady, partly drift and partly jitter.

    A third are exact.
    """
    poses, draw = world_from_camera.copy(), rng.random()
    if draw < 1 / 3:
        return poses
    low, high = ((0.1, 0.002), (0.3, 0.008)) if draw < 0.92 else ((0.3, 0.008), (1.0, 0.02))
    degrees, metres = scale * rng.uniform(low, high)
    jitter, count = rng.uniform(0.1, 0.8), len(poses)
    error = (1 - jitter) ** 0.5 * _drift(rng, count, 6, rng.uniform(2, 8))
    error = (error + jitter**0.5 * rng.normal(size=(count, 6))) / 3**0.5
    error[:, :3] += 0.6 * rng.normal(size=3)  # of the mount, which calibration is not yet sure of
    turns = Rotation.from_rotvec(error[:, :3] * np.radians(degrees)).as_matrix()
    poses[:, :3, :3] = poses[:, :3, :3] @ turns
    poses[:, :3, 3] += error[:, 3:] * metres
    return poses


def mistime(world_from_camera: np.ndarray, rng: Generator) -> np.ndarray:
    """[N, 4, 4] poses as they are a little before or after each image; half are on time.

    This is what calibration leaves of a late or an unsteady clock.
    """
    count, poses = len(world_from_camera), world_from_camera.copy()
    if count < 2 or rng.random() < 0.5:
        return poses
    late = rng.uniform(0, 0.03) * (rng.normal() + 0.5 * rng.normal(size=count))  # in keyframes
    steps = np.arange(count)
    times = (steps + late).clip(0, count - 1)
    poses[:, :3, :3] = Slerp(steps, Rotation.from_matrix(poses[:, :3, :3]))(times).as_matrix()
    poses[:, :3, 3] = np.column_stack([np.interp(times, steps, axis) for axis in poses[:, :3, 3].T])
    return poses


def _drift(rng: Generator, count: int, columns: int, frames: float) -> np.ndarray:
    """Smooth noise of unit variance."""
    margin = int(4 * frames)
    noise = gaussian_filter1d(rng.normal(size=(count + 2 * margin, columns)), frames, axis=0)
    return noise[margin : margin + count] * (2 * np.sqrt(np.pi) * frames) ** 0.5


def _image_motion(poses: np.ndarray) -> np.ndarray:
    """[N, 2] radians by which a point 2 m ahead has moved since the frame before."""
    before = np.concatenate([poses[1:2] if len(poses) > 1 else poses, poses[:-1]])
    ahead = before[:, :3, 3] + 2 * before[:, :3, 2] - poses[:, :3, 3]
    return np.clip(np.einsum("nij,ni->nj", poses[:, :3, :2], ahead) / 2, -0.2, 0.2)


def _streak(length_px: np.ndarray) -> np.ndarray:
    """A line through the kernel's centre, so that the blur shifts nothing."""
    x, y = (np.linspace(-0.5, 0.5, 25)[:, None] * length_px).T
    rows, columns = (np.arange(-r, r + 1)[:, None] for r in np.ceil(np.abs([y[0], x[0]])))
    kernel = np.maximum(1 - np.abs(rows - y), 0) @ np.maximum(1 - np.abs(columns - x), 0).T
    return (kernel / kernel.sum()).astype(np.float32)
