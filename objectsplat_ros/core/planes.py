"""Level and upright planes that explain the points of one view.

Points are given in the camera's frame by their rays [N, 3] with z = 1, their inverse depth, and its
slack: the error up to which they lie on a plane. A plane is the vector p with p . ray = inverse.
"""

import numpy as np
from numba import njit

TRIALS = 160
MIN_POINTS, MOST_POINTS = 30, 1200
MIN_SHARE = 0.015  # of the points
ON_AXIS = np.cos(np.radians(10))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _greedy(points: np.ndarray, trials: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` pairs (a, b), each refitted to the points that it explains best.

    `points` has the rows x, y and z. A point is on a plane where |a x + b y - z| < 1.
    """
    x, y, z, one = points[0], points[1], points[2], np.float32(1)
    left, found = np.ones(len(x), np.float32), np.empty((count, 2))
    for index in range(count):
        best, most = -1, np.float32(max(8, MIN_SHARE * len(x)))
        for trial in range(len(trials)):
            support, first, second = np.float32(0), trials[trial, 0], trials[trial, 1]
            for n in range(len(x)):
                miss = first * x[n] + second * y[n] - z[n]
                support += left[n] * max(one - miss * miss, np.float32(0))
            if support > most:
                best, most = trial, support
        if best < 0:
            return found[:index]
        a, b = np.float64(trials[best, 0]), np.float64(trials[best, 1])
        for _ in range(3):
            xx = xy = yy = xe = ye = 0.0
            for n in range(len(x)):
                error = z[n] - a * x[n] - b * y[n]
                weight = max(1 - error * error, 0.0)
                xx, xy, yy = (
                    xx + weight * x[n] ** 2,
                    xy + weight * x[n] * y[n],
                    yy + weight * y[n] ** 2,
                )
                xe, ye = xe + weight * x[n] * error, ye + weight * y[n] * error
            # Points on one line leave a direction open; the damping keeps the trial's there.
            xx, yy = xx + 1e-6 * (xx + yy), yy + 1e-6 * (xx + yy)
            determinant = xx * yy - xy * xy
            a, b = a + (yy * xe - xy * ye) / determinant, b + (xx * ye - xy * xe) / determinant
        for n in range(len(x)):
            tried = trials[best, 0] * x[n] + trials[best, 1] * y[n]
            left[n] *= min(abs(a * x[n] + b * y[n] - z[n]), abs(tried - z[n])) >= 1
        found[index, 0], found[index, 1] = a, b
    return found


def _fit(
    basis: np.ndarray, inverse: np.ndarray, slack: np.ndarray, trials: np.ndarray, count: int
) -> np.ndarray:
    """Coefficients [K, 2] of the `basis` [N, 2]."""
    points = np.ascontiguousarray(np.vstack([basis.T, inverse]) / slack, np.float32)
    return _greedy(points, np.ascontiguousarray(trials, np.float32), count)


def _sample(*values: np.ndarray) -> tuple[np.random.Generator, list[np.ndarray]]:
    rng, count = np.random.default_rng(0), len(values[0])
    chosen = rng.choice(count, min(count, MOST_POINTS), replace=False)
    return rng, [each[chosen] for each in values]


def level_planes(
    rays: np.ndarray, inverse: np.ndarray, slack: np.ndarray, up: np.ndarray
) -> np.ndarray:
    """[K, 3], the best supported first."""
    if len(rays) < MIN_POINTS:
        return np.empty((0, 3))
    rng, (rays, inverse, slack) = _sample(rays, inverse, slack)
    rise, single = rays @ up, rng.integers(len(rays), size=TRIALS // 2)
    single = single[np.abs(rise[single]) > 0.1]
    trials = np.outer(inverse[single] / rise[single], (1, 0))
    return _fit(np.outer(rise, (1, 0)), inverse, slack, trials, 5)[:, :1] * up


def upright_planes(
    rays: np.ndarray, inverse: np.ndarray, slack: np.ndarray, up: np.ndarray
) -> np.ndarray:
    if len(rays) < MIN_POINTS:
        return np.empty((0, 3))
    rng, (rays, inverse, slack) = _sample(rays, inverse, slack)
    sideways = np.linalg.svd(up[None])[2][1:]
    ground, pairs = (
        rays @ sideways.T.astype(np.float32),
        rng.integers(len(rays), size=(4 * TRIALS, 2)),
    )
    points = ground[pairs] / inverse[pairs][..., None]
    apart = np.linalg.norm(points[:, 0] - points[:, 1], axis=1) * inverse[pairs].mean(1)
    pairs = pairs[(np.abs(np.linalg.det(ground[pairs])) > 0.03) & (apart < 1)][: 2 * TRIALS]
    trials = np.linalg.solve(ground[pairs], inverse[pairs][..., None])[..., 0]
    return _fit(ground, inverse, slack, trials, 10) @ sideways


def room_planes(
    rays: np.ndarray, inverse: np.ndarray, slack: np.ndarray, up: np.ndarray, axes: np.ndarray
) -> np.ndarray:
    """Level and upright ones, as an edge may support both.

    Near one of the walls' `axes` [A, 3] they are square to it: the few edges of a blank wall
    place it well and turn it badly.
    """
    upright = upright_planes(rays, inverse, slack, up)
    askew = np.abs(upright @ axes.T).max(1, initial=0) < ON_AXIS * np.linalg.norm(upright, axis=1)
    square = (level_planes(rays, inverse, slack, normal) for normal in (up, *axes))
    return np.vstack([*square, upright[askew]])
