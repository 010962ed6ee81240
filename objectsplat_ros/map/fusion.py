"""Numba kernels that fuse depth images into blocks of voxels."""

import numpy as np
from numba import njit

BLOCK = 8

# A voxel's channels. All but the weight are weighted means, that is, sums divided by the weight.
# A negative weight says that the voxel has been seen to be empty.
WEIGHT, DISTANCE, SQUARE, COLOR, CHANNELS = 0, 1, 2, 3, 6

# A pixel's channels.
DEPTH, PIXEL_WEIGHT, SLANT, FRONT, BEHIND, CLEAR = range(6)

MIN_SLANT = 0.2
EMPTIEST = -2.0  # low enough to outvote strays, high enough that a new object shows at once
CONFIRMED_WEIGHT = 8.0


@njit(cache=True, nogil=True, inline="always")
def _slope(before: float, here: float, after: float) -> float:
    """The gentler of the two one-sided differences, so that an edge is not taken for a slope."""
    left, right = here - before, after - here
    if before == 0:
        return right if after > 0 else 0.0
    if after == 0:
        return left
    return 0.0 if left * right <= 0 else left if abs(left) < abs(right) else right


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def slants(depth_m: np.ndarray, lens: tuple[float, float, float, float]) -> np.ndarray:
    """For each pixel, the distance from its tangent plane that one metre of depth amounts to."""
    fx, fy, cx, cy = lens
    height, width = depth_m.shape
    step = 3
    inverse = np.zeros((height + 2 * step, width + 2 * step), np.float32)  # linear on a plane
    for v in range(height):
        for u in range(width):
            if depth_m[v, u] > 0:
                inverse[v + step, u + step] = 1 / depth_m[v, u]
    result = np.ones((height, width), np.float32)
    for v in range(height):
        for u in range(width):
            here = inverse[v + step, u + step]
            if here > 0:
                du = _slope(inverse[v + step, u], here, inverse[v + step, u + 2 * step]) / step
                dv = _slope(inverse[v, u + step], here, inverse[v + 2 * step, u + step]) / step
                dz = here - du * (u - cx) - dv * (v - cy)
                slant = here / np.sqrt((du * fx) ** 2 + (dv * fy) ** 2 + dz**2)
                result[v, u] = max(slant, MIN_SLANT)
    return result


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def blocks_hit(
    pixels: np.ndarray,
    lens: tuple[float, float, float, float],
    world_from_camera: np.ndarray,
    voxel_m: float,
) -> np.ndarray:
    """[N, 3] indices of the blocks that hold measured surface, with few repeats."""
    fx, fy, cx, cy = lens
    height, width = pixels.shape[:2]
    pose = world_from_camera / (BLOCK * voxel_m)
    found = np.empty((3 * (height // 2 + 1) * (width // 2 + 1), 3), np.int64)
    recent = np.full(4096, -1, np.int64)
    count = 0
    for v in range(0, height, 2):
        for u in range(0, width, 2):
            if pixels[v, u, PIXEL_WEIGHT] <= 0:
                continue
            x, y = (u - cx) / fx, (v - cy) / fy
            for side in range(-1, 2):
                z = pixels[v, u, DEPTH] + side * 1.5 * voxel_m / pixels[v, u, SLANT]
                for axis in range(3):
                    along = pose[axis, 0] * x + pose[axis, 1] * y + pose[axis, 2]
                    found[count, axis] = np.floor(along * z + pose[axis, 3])
                i, j, k = found[count, 0], found[count, 1], found[count, 2]
                bucket = (i & 15) << 8 | (j & 15) << 4 | k & 15
                n = recent[bucket]
                if n < 0 or found[n, 0] != i or found[n, 1] != j or found[n, 2] != k:
                    recent[bucket] = count
                    count += 1
    return found[:count]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def fuse_tile(
    slots: np.ndarray,
    blocks: np.ndarray,
    camera_from_index: np.ndarray,
    voxel_m: float,
    lens: tuple[float, float, float, float],
    pixels: np.ndarray,
    color: np.ndarray,
    far_m: float,
    max_weight: float,
    survival: float,
) -> np.ndarray:
    """Update a tile's voxels in place. Returns the lowest and highest index that changed."""
    fx, fy, cx, cy = lens
    height, width = pixels.shape[:2]
    m = camera_from_index
    radius = 0.87 * BLOCK * voxel_m
    pad_u = radius * np.hypot(fx, max(abs(cx), abs(width - cx)) + 1)
    pad_v = radius * np.hypot(fy, max(abs(cy), abs(height - cy)) + 1)
    changed = np.empty((2, 3), np.int64)
    changed[0], changed[1] = 1 << 20, -1
    for bi, bj, bk in np.ndindex(slots.shape):
        if slots[bi, bj, bk] < 0:
            continue
        x, y, z = transform(m, bi * BLOCK + 3.5, bj * BLOCK + 3.5, bk * BLOCK + 3.5)
        uz, vz = x * fx + (cx + 0.5) * z, y * fy + (cy + 0.5) * z
        if z < -radius or z > far_m + radius or uz < -pad_u or uz > width * z + pad_u:
            continue
        if vz < -pad_v or vz > height * z + pad_v:
            continue
        n = slots[bi, bj, bk]
        for a, b, c in np.ndindex(BLOCK, BLOCK, BLOCK):
            i, j, k = bi * BLOCK + a, bj * BLOCK + b, bk * BLOCK + c
            x, y, z = transform(m, i, j, k)
            if z < voxel_m or z > far_m:
                continue
            column, row = x / z * fx + cx + 0.5, y / z * fy + cy + 0.5
            if column < 0 or column >= width or row < 0 or row >= height:
                continue
            u, v = int(column), int(row)
            distance = (pixels[v, u, DEPTH] - z) * pixels[v, u, SLANT]
            behind = pixels[v, u, BEHIND]
            if pixels[v, u, DEPTH] <= 0 or distance <= -behind:
                continue
            had, gain = blocks[n, a, b, c, WEIGHT], pixels[v, u, PIXEL_WEIGHT]
            seen_through = z < pixels[v, u, CLEAR]
            if distance > pixels[v, u, FRONT] or gain <= 0:
                # Carving takes weight and leaves the distance, or silhouettes would grow skirts.
                # Over a floor seen at a slant, the rays beside this one end too soon to agree.
                just_above = gain > 1 and distance < 1.4 * pixels[v, u, FRONT]
                if not (seen_through or (just_above and pixels[v, u, SLANT] < 0.6)):
                    continue
                left = min(had, had * survival) - max(gain, 0.25) * (1 - survival) * 2
                if had > 0 and blocks[n, a, b, c, DISTANCE] >= 0:
                    # A ray that passes along a surface agrees with the voxels in front of it.
                    left = max(left, min(had, CONFIRMED_WEIGHT))
                blocks[n, a, b, c, WEIGHT] = max(left, EMPTIEST)
                if had <= 0:
                    continue
            else:
                # Far along the ray the tangent plane is a guess, and so is an object's far side.
                gain /= max(2 * abs(z - pixels[v, u, DEPTH]) / behind, 1.0) ** 2
                gain *= min(2 * (1 + distance / behind), 1.0)
                known = blocks[n, a, b, c, DISTANCE]
                outside = seen_through or distance > behind / 2
                if outside and had > 0 and distance - known > voxel_m:
                    had *= survival  # the foot of something that has gone
                share = gain / (max(had, 0.0) + gain)
                blocks[n, a, b, c, WEIGHT] = min(had + gain, max_weight)
                blocks[n, a, b, c, DISTANCE] += share * (distance - known)
                blocks[n, a, b, c, SQUARE] += share * (distance**2 - blocks[n, a, b, c, SQUARE])
                for channel in range(3):
                    error = color[v, u, channel] - blocks[n, a, b, c, COLOR + channel]
                    blocks[n, a, b, c, COLOR + channel] += share * error
            for axis, index in enumerate((i, j, k)):
                changed[0, axis] = min(changed[0, axis], index)
                changed[1, axis] = max(changed[1, axis], index)
    return changed


@njit(cache=True, nogil=True, inline="always")
def transform(m: np.ndarray, i: float, j: float, k: float) -> tuple[float, float, float]:
    return (
        m[0, 0] * i + m[0, 1] * j + m[0, 2] * k + m[0, 3],
        m[1, 0] * i + m[1, 1] * j + m[1, 2] * k + m[1, 3],
        m[2, 0] * i + m[2, 1] * j + m[2, 2] * k + m[2, 3],
    )


@njit(cache=True, nogil=True)
def paste_tile(
    slots: np.ndarray, blocks: np.ndarray, window: np.ndarray, x: int, y: int, z: int
) -> None:
    """Copy what fits of a tile into a dense cube, with the tile's first voxel at (x, y, z)."""
    size = len(window)
    for bi, bj, bk in np.ndindex(slots.shape):
        n = slots[bi, bj, bk]
        if n < 0:
            continue
        i, j, k = x + bi * BLOCK, y + bj * BLOCK, z + bk * BLOCK
        for a in range(max(0, -i), min(BLOCK, size - i)):
            for b in range(max(0, -j), min(BLOCK, size - j)):
                for c in range(max(0, -k), min(BLOCK, size - k)):
                    for channel in range(CHANNELS):
                        window[i + a, j + b, k + c, channel] = blocks[n, a, b, c, channel]
