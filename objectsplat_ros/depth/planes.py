"""Level and upright planes that explain a depth image, which carry depth across blank surfaces.

A plane is the vector p with p . ray = inverse depth, in the camera's frame.
"""

import numpy as np

TRIALS = 160
MOST_POINTS = 1200
MIN_SHARE = 0.015  # of the points


def _greedy(
    basis: np.ndarray, inverse: np.ndarray, slack: np.ndarray, trials: np.ndarray, count: int
) -> list[np.ndarray]:
    """Up to `count` coefficient vectors, each refitted to the points that it explains best."""
    fits = np.maximum(1 - ((trials @ basis.T - inverse) / slack) ** 2, 0)
    left, found = np.ones(len(inverse), np.float32), []
    for _ in range(count):
        support = fits @ left
        if support.max() < max(8, MIN_SHARE * len(inverse)):
            break
        plane = trials[support.argmax()]
        for _ in range(3):
            weight = np.maximum(1 - ((basis @ plane - inverse) / slack) ** 2, 0)
            scaled = basis.T * (weight / slack**2)
            normal = scaled @ basis
            # Points on one line leave a direction open; the damping keeps the trial's there.
            damping = 1e-6 * np.trace(normal) * np.eye(len(plane))
            plane = plane + np.linalg.solve(normal + damping, scaled @ (inverse - basis @ plane))
        left *= np.abs(basis @ plane - inverse) > slack
        left *= fits[support.argmax()] == 0
        found.append(plane)
    return found


def find_planes(
    rays: np.ndarray, inverse: np.ndarray, slack: np.ndarray, up: np.ndarray
) -> np.ndarray:
    """[K, 3] from trusted pixels. An edge may support both a level and an upright plane."""
    if len(rays) < 30:
        return np.empty((0, 3))
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(rays))[:MOST_POINTS]
    rays, inverse, slack = rays[chosen], inverse[chosen], slack[chosen]
    sideways = np.linalg.svd(up[None])[2][1:].astype(np.float32)
    rise, ground = rays @ up[:, None].astype(np.float32), rays @ sideways.T

    single = rng.integers(len(rays), size=TRIALS // 2)
    single = single[np.abs(rise[single, 0]) > 0.1]
    level = (
        _greedy(rise, inverse, slack, inverse[single, None] / rise[single], 5)
        if len(single)
        else []
    )

    pairs = rng.integers(len(rays), size=(4 * TRIALS, 2))
    points = ground[pairs] / inverse[pairs][..., None]
    apart = np.linalg.norm(points[:, 0] - points[:, 1], axis=1) * inverse[pairs].mean(1)
    pairs = pairs[(np.abs(np.linalg.det(ground[pairs])) > 0.03) & (apart < 1)][: 2 * TRIALS]
    trials = np.linalg.solve(ground[pairs], inverse[pairs][..., None])[..., 0]
    upright = _greedy(ground, inverse, slack, trials, 10) if len(pairs) else []
    return np.array([*(c * up for c in level), *(c @ sideways for c in upright)]).reshape(-1, 3)
