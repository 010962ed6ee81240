"""Makes keyframes that see one surface agree on it.

A flaw in a pose moves all of a keyframe's depth the same way, and most where it is least sure. So
each keyframe has one unknown, its lean: the multiple of its expected error to add to its depth.
All leans are solved together, as a keyframe that is fitted to the map inherits the first one's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import resized
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.transfer import download

WIDTH, HEIGHT = 64, 48
STEP = 4  # between the pixels that are looked for in other views
MAX_SHARE = 0.1  # of the depth: a larger expected error counts as this one
LEAN_SIGMA = 1.25  # the standard deviation of errors whose mean size is 1
PATCHES = 24  # in a view, that err independently
PARTNERS = 24  # that one keyframe is compared with
MIN_OVERLAP = 0.1  # of a view
BEND, SAME_NORMAL = 0.04, 0.8  # the most bend of inverse depth, and the least cosine
SURE_VOXELS, APART_VOXELS, LEAST_VOXELS = 4.0, 6.0, 0.25  # errors: most, beyond belief, and least
OUTLIERS = (4.0, 2.0, 2.0, 2.0)  # in expected errors, for each round


@dataclass(frozen=True)
class Glance:
    """A keyframe's depth at low resolution, on the host. Images are flattened."""

    camera: Pinhole
    world_from_camera: np.ndarray
    reach: np.ndarray  # [N, 3] from the camera to the surface, along the world's axes
    normal: np.ndarray  # [N, 3] zero on an edge, or where depth is not sure
    share: np.ndarray  # [N] expected error over depth

    @staticmethod
    def of(keyframe: Keyframe, voxel_m: float) -> "Glance":
        camera, pose = keyframe.camera.resized(WIDTH, HEIGHT), keyframe.world_from_camera
        images = torch.stack([(1 / keyframe.depth_m).nan_to_num(posinf=0), _share(keyframe)])
        inverse, share = download(resized(images, HEIGHT, WIDTH))
        rays, (down, across) = camera.rays(), np.gradient(inverse)
        across, down = across * camera.fx, down * camera.fy
        plane = np.dstack([across, down, inverse - across * rays[..., 0] - down * rays[..., 1]])
        sound = np.abs(cv2.Laplacian(inverse, -1)) < BEND * inverse
        sound &= share < SURE_VOXELS * voxel_m * inverse
        plane *= (sound / (np.linalg.norm(plane, axis=2) + 1e-9))[..., None]
        vectors = np.stack([rays / np.maximum(inverse, 1e-2)[..., None], plane]).reshape(2, -1, 3)
        reach, normal = vectors @ pose[:3, :3].T.astype(np.float32)
        return Glance(camera, pose, reach, normal, share.ravel())


class Agreement:
    """Between each of the first `count` glances and any that overlap it."""

    def __init__(self, glances: Sequence[Glance], count: int, voxel_m: float) -> None:
        self._count, self._total = count, len(glances)
        stack = _Stack(glances)
        compared = [stack.compare(own, voxel_m) for own in range(count)]
        self._pairs = np.hstack([pairs for pairs, _ in compared])
        self._miss, self._worth, *self._slopes = np.hstack([values for _, values in compared])

    @property
    def discord(self) -> float:
        """The median distance between two views of a surface, over the one that they expect."""
        return float(np.median(np.abs(self._miss))) if len(self._miss) else 0.0

    def changes(self, leans: np.ndarray) -> np.ndarray:
        """What to add to the first `count` keyframes' leans, which their depth already holds."""
        count, total, pairs, slopes = self._count, self._total, self._pairs, np.array(self._slopes)
        changes, cells = np.zeros(total), (pairs[:, None] * total + pairs).ravel()
        normal: np.ndarray
        for outlier in OUTLIERS:
            miss = self._miss + (slopes * changes[pairs]).sum(0)
            weighted = slopes * self._worth / (1 + (miss / outlier) ** 2)
            normal = np.bincount(cells, (weighted[:, None] * slopes).ravel(), total**2)
            pull = np.bincount(pairs.ravel(), (weighted * self._miss).ravel(), total)
            normal = normal.reshape(total, total)[:count, :count] + np.eye(count) / LEAN_SIGMA**2
            changes[:count] = -np.linalg.solve(normal, pull[:count] + leans / LEAN_SIGMA**2)
        return changes[:count]


def leant(keyframe: Keyframe, lean: float) -> torch.Tensor:
    """Its depth with a lean."""
    return keyframe.depth_m * (lean * _share(keyframe)).exp()


def _share(keyframe: Keyframe) -> torch.Tensor:
    return (keyframe.sigma_m / keyframe.depth_m.clamp(min=1e-3)).clamp_(max=MAX_SHARE)


class _Stack:
    def __init__(self, glances: Sequence[Glance]) -> None:
        poses = np.stack([each.world_from_camera for each in glances])
        lenses = np.stack([each.camera.matrix for each in glances])
        self._eyes = (poses[:, :3, 3] - poses[0, :3, 3]).astype(np.float32)
        self._to_image = (poses[:, :3, :3] @ lenses.swapaxes(1, 2)).astype(np.float32)
        self._values = np.vstack([np.column_stack([g.reach, g.normal, g.share]) for g in glances])

    def compare(self, own: int, voxel_m: float) -> tuple[np.ndarray, np.ndarray]:
        """For places that a glance shares with another: both their numbers [2, M]; and [4, M] the
        distance between them, its weight, and its slopes by each lean, in expected errors."""
        mine = self._values.reshape(-1, HEIGHT, WIDTH, 7)[own, 1::STEP, 1::STEP].reshape(-1, 7)
        mine = mine[mine[:, 3:6].any(1)]
        others = self._partners(own, mine[::5, :3])
        seen, rows = self._look(own, mine[:, :3], others)
        view, point = np.nonzero(seen)
        mine, theirs, other = mine[point], self._values[rows[view, point]], others[view]
        normal = theirs[:, 3:6]
        vectors = mine[:, :3], theirs[:, :3], self._eyes[own] - self._eyes[other], mine[:, 3:6]
        first, second, between, cosine = (np.einsum("ij,ij->i", normal, each) for each in vectors)
        miss_m, slopes_m = between + first - second, [first * mine[:, 6], -second * theirs[:, 6]]
        expected_m = np.sqrt(slopes_m[0] ** 2 + slopes_m[1] ** 2 + (LEAST_VOXELS * voxel_m) ** 2)
        miss, *slopes = np.stack([miss_m, *slopes_m]) / expected_m
        worth = np.full_like(miss, PATCHES * STEP**2 / (WIDTH * HEIGHT) / max(len(others), 1))
        same = (cosine > SAME_NORMAL) & (np.abs(miss_m) < APART_VOXELS * voxel_m)
        pairs = np.stack([np.full_like(other, own), other])
        return pairs[:, same], np.stack([miss, worth, *slopes])[:, same]

    def _partners(self, own: int, probes: np.ndarray) -> np.ndarray:
        """Spread over all that overlap, since neighbours in time share their errors."""
        everyone = np.arange(len(self._eyes))
        seen = self._look(own, probes, everyone)[0].sum(1)
        others = everyone[(seen > MIN_OVERLAP * len(probes)) & (everyone != own)]
        return others[np.linspace(0, len(others) - 1, min(len(others), PARTNERS)).astype(int)]

    def _look(self, own: int, reach: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, ...]:
        """[V, N] whether each of the others has each point in view, and its row of the values."""
        sight = reach + (self._eyes[own] - self._eyes[others])[:, None]
        x, y, z = np.moveaxis(sight @ self._to_image[others], 2, 0)
        column, row = (np.rint(each / np.maximum(z, 1e-3)).astype(int) for each in (x, y))
        seen = (z > 1e-3) & (column >= 0) & (column < WIDTH) & (row >= 0) & (row < HEIGHT)
        return seen, (others[:, None] * HEIGHT + row) * WIDTH + column
