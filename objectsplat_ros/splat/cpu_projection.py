"""Surfels to the table that the CPU compositor reads, and gradients back again.

With tangents t0 and t1, normal n and centre c in the camera frame, the ray r meets a surfel at
(r.U, r.V) / r.n standard deviations from its centre, for U = t1 x c / s0 and V = t0 x c / s1.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import njit, prange

from objectsplat_ros.splat.footprint import EDGE_SIGMAS, LOW_PASS, MIN_ALPHA, NEAR_M, PLANE_REACH
from objectsplat_ros.splat.lanes import TILE_PX

# The table's columns. The BLENDED ones from NORMAL on are composited; REACH has no gradient.
U, V, PIXEL, OPACITY, NORMAL, OFFSET, Z, COLOR, REACH = 0, 3, 6, 8, 9, 12, 13, 14, 17
BLENDED = REACH - NORMAL

Vector = tuple[float, float, float]
Lens = tuple[float, float, float, float]  # fx, fy, cx, cy

inlined: Callable = njit(cache=True, nogil=True, error_model="numpy", forceinline=True)
serial: Callable = njit(cache=True, nogil=True, error_model="numpy")
threaded: Callable = njit(cache=True, nogil=True, error_model="numpy", parallel=True)


@inlined
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def _add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inlined
def _times(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inlined
def _get(array: np.ndarray, row: int, first: int) -> Vector:
    x, y, z = array[row, first], array[row, first + 1], array[row, first + 2]
    return np.float64(x), np.float64(y), np.float64(z)


@inlined
def _put(array: np.ndarray, row: int, first: int, a: Vector) -> None:
    array[row, first], array[row, first + 1], array[row, first + 2] = a


@inlined
def _rotate(pose: np.ndarray, a: Vector) -> Vector:
    return _dot(_get(pose, 0, 0), a), _dot(_get(pose, 1, 0), a), _dot(_get(pose, 2, 0), a)


@inlined
def _rotate_back(pose: np.ndarray, a: Vector) -> Vector:
    two = _add(_times(_get(pose, 0, 0), a[0]), _times(_get(pose, 1, 0), a[1]))
    return _add(two, _times(_get(pose, 2, 0), a[2]))


@inlined
def _frame(means: np.ndarray, quats: np.ndarray, i: int, pose: np.ndarray) -> tuple:
    """Centre, tangents and camera-facing normal in the camera frame."""
    w, (x, y, z) = np.float64(quats[i, 0]), _get(quats, i, 1)
    k = 2 / (w * w + x * x + y * y + z * z)
    t0 = _rotate(pose, (1 - k * (y * y + z * z), k * (x * y + w * z), k * (x * z - w * y)))
    t1 = _rotate(pose, (k * (x * y - w * z), 1 - k * (x * x + z * z), k * (y * z + w * x)))
    centre = _add(_rotate(pose, _get(means, i, 0)), (pose[0, 3], pose[1, 3], pose[2, 3]))
    normal = _cross(t0, t1)
    return centre, t0, t1, _times(normal, -1.0 if _dot(normal, centre) > 0 else 1.0)


@inlined
def _tile_span(
    pixel: float, a: float, b: float, rise: Vector, sigmas: float, size: int
) -> tuple[int, int]:
    """Tiles along one image axis under the ellipse of `sigmas`, or under the low-pass disc."""
    scale = sigmas**2 / (rise[2] ** 2 - sigmas**2 * (rise[0] ** 2 + rise[1] ** 2))
    middle = -scale * (a * rise[0] + b * rise[1])
    half = math.sqrt(middle**2 + scale * (a * a + b * b))
    least = sigmas / math.sqrt(LOW_PASS)
    low = max(np.ceil(pixel + min(middle - half, -least)), 0.0)
    high = min(np.floor(pixel + max(middle + half, least)), size - 1.0)
    return (int(low) // TILE_PX, int(high) // TILE_PX + 1) if low <= high else (0, 0)


@threaded
def project(
    means: np.ndarray,
    quats: np.ndarray,
    scales: np.ndarray,
    opacities: np.ndarray,
    colors: np.ndarray,
    pose: np.ndarray,
    lens: Lens,
    size: tuple[int, int],
    table: np.ndarray,
    boxes: np.ndarray,
) -> None:
    """Fill the table, and the zeroed boxes [N, 4] with tile columns and rows (from, before)."""
    fx, fy, cx, cy = lens
    for i in prange(len(means)):
        centre, t0, t1, normal = _frame(means, quats, i, pose)
        s0, s1, z = scales[i, 0], scales[i, 1], centre[2]
        rise = (s0 * t0[2], s1 * t1[2], z)
        nearest = z - EDGE_SIGMAS * math.sqrt(rise[0] ** 2 + rise[1] ** 2)
        if not (nearest > NEAR_M and opacities[i] > MIN_ALPHA and s0 > 0 and s1 > 0):
            continue
        x, y = centre[0] / z, centre[1] / z
        sigmas = min(math.sqrt(2 * math.log(opacities[i] / MIN_ALPHA)), EDGE_SIGMAS)
        a, b = fx * s0 * (t0[0] - x * t0[2]), fx * s1 * (t1[0] - x * t1[2])
        left, right = _tile_span(fx * x + cx, a, b, rise, sigmas, size[0])
        a, b = fy * s0 * (t0[1] - y * t0[2]), fy * s1 * (t1[1] - y * t1[2])
        top, bottom = _tile_span(fy * y + cy, a, b, rise, sigmas, size[1])
        if left == right or top == bottom:
            continue
        boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3] = left, right, top, bottom
        _put(table, i, U, _times(_cross(t1, centre), 1 / s0))
        _put(table, i, V, _times(_cross(t0, centre), 1 / s1))
        _put(table, i, PIXEL, (fx * x + cx, fy * y + cy, np.float64(opacities[i])))
        _put(table, i, NORMAL, normal)
        _put(table, i, COLOR, _get(colors, i, 0))
        table[i, OFFSET], table[i, Z] = _dot(normal, centre), z
        table[i, REACH] = EDGE_SIGMAS * max(s0, s1) + PLANE_REACH * z


@threaded
def project_backward(
    means: np.ndarray,
    quats: np.ndarray,
    scales: np.ndarray,
    pose: np.ndarray,
    lens: Lens,
    boxes: np.ndarray,
    d_table: np.ndarray,
    d_means: np.ndarray,
    d_quats: np.ndarray,
    d_scales: np.ndarray,
) -> None:
    for i in prange(len(means)):
        if boxes[i, 1] == 0:
            continue
        centre, t0, t1, normal = _frame(means, quats, i, pose)
        d_u = _times(_get(d_table, i, U), 1 / scales[i, 0])
        d_v = _times(_get(d_table, i, V), 1 / scales[i, 1])
        d_t0, d_t1 = _cross(centre, d_v), _cross(centre, d_u)
        d_scales[i, 0] = -_dot(d_t1, t1) / scales[i, 0]
        d_scales[i, 1] = -_dot(d_t0, t0) / scales[i, 1]

        z = centre[2]
        d_x, d_y = d_table[i, PIXEL] * lens[0] / z, d_table[i, PIXEL + 1] * lens[1] / z
        d_z = d_table[i, Z] - (d_x * centre[0] + d_y * centre[1]) / z
        d_centre = _add(_cross(d_u, t1), _cross(d_v, t0))
        d_centre = _add(_add(d_centre, (d_x, d_y, d_z)), _times(normal, d_table[i, OFFSET]))
        _put(d_means, i, 0, _rotate_back(pose, d_centre))

        # The axes' gradients add up to a torque, which turns the quaternion.
        d_normal = _add(_get(d_table, i, NORMAL), _times(centre, d_table[i, OFFSET]))
        torque = _add(_add(_cross(t0, d_t0), _cross(t1, d_t1)), _cross(normal, d_normal))
        w, axis = quats[i, 0], _get(quats, i, 1)
        torque = _times(_rotate_back(pose, torque), 2 / (w * w + _dot(axis, axis)))
        d_quats[i, 0] = -_dot(torque, axis)
        _put(d_quats, i, 1, _add(_times(torque, w), _cross(torque, axis)))
