"""The kernels that fuse a depth image into a truncated signed distance field."""

import math

import torch

from objectsplat_ros.core.images import erode
from objectsplat_ros.core.kernels import (
    Array,
    Floats,
    Kernel,
    floor,
    groups,
    inline,
    lanes,
    real,
    transform,
)
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.map.blocks import VOXELS
from objectsplat_ros.map.view_box import CREATE, block_at, pixel_of, voxel_of

# A voxel's channels. All but the weight are weighted means, that is, sums divided by the weight.
# A negative weight says that the voxel has been seen to be empty.
WEIGHT, DISTANCE, SQUARE, COLOR, GUESSED, CHANNELS = 0, 1, 2, 3, 6, 7

# A pixel's channels.
DEPTH, PIXEL_WEIGHT, SLANT, FRONT, BEHIND, CLEAR, GUESS = range(7)

MAX_PIXEL_WEIGHT = 4.0
MAX_WEIGHT = 32.0  # bounded, so that the map can change its mind
MAX_SIGMA_VOXELS = 3.0
MIN_SLANT, LOW_SLANT = 0.2, 0.35
SLANT_STEP = 3  # pixels
EMPTIEST = -2.0  # low enough to outvote strays, high enough that a new object shows at once
CONFIRMED_WEIGHT = 8.0


def pixels_of(keyframe: Keyframe, lens: Floats, voxel_m: float) -> torch.Tensor:
    """[7, H, W] what the kernels need of each pixel."""
    depth_m, sigma_m = keyframe.depth_m, keyframe.sigma_m
    pixels = depth_m.new_zeros(7, *depth_m.shape)
    inverse = torch.nn.functional.pad((1 / depth_m).nan_to_num_(posinf=0), (SLANT_STEP,) * 4)
    _describe(pixels, depth_m, sigma_m, inverse, lens, voxel_m, keyframe.far_m)
    if own := keyframe.unguided:
        sure = (own.depth_m > 0) & (own.sigma_m <= MAX_SIGMA_VOXELS * voxel_m)
        pixels[GUESS] = ~sure | ((depth_m - own.depth_m).abs() > 2 * own.sigma_m + voxel_m)
        pixels[CLEAR] = pixels[CLEAR].minimum(torch.where(depth_m > 0, own.depth_m, 1e6))
    # A voxel is seen through only if the rays beside it pass too, which spares thin objects.
    pixels[CLEAR] = erode(pixels[CLEAR], 3)
    return pixels


@inline
def _slope(before: float, here: float, after: float) -> float:
    """The gentler of the two one-sided differences, so that an edge is not taken for a slope."""
    left, right = here - before, after - here
    both = 0.0 if left * right <= 0.0 else left if abs(left) < abs(right) else right
    one = left if before > 0.0 else right if after > 0.0 else 0.0
    return (both if min(before, after) > 0.0 else one) / real(SLANT_STEP)


@Kernel
def _describe(
    pixels: Array,
    depth_m: Array,
    sigma_m: Array,
    inverse: Array,
    lens: Floats,
    voxel_m: float,
    far_m: float,
) -> None:
    """The slant is the distance from a pixel's tangent plane that one metre of depth amounts to."""
    fx, fy, cx, cy = lens
    step = SLANT_STEP
    for v in groups(depth_m.shape[0]):
        above, row, below = inverse[v, step:], inverse[v + step], inverse[v + 2 * step, step:]
        for u in lanes(depth_m.shape[1]):
            here = row[u + step]
            du, dv = _slope(row[u], here, row[u + 2 * step]), _slope(above[u], here, below[u])
            dz = here - du * (real(u) - cx) - dv * (real(v) - cy)
            slant = here / math.sqrt(du * du * fx * fx + dv * dv * fy * fy + dz * dz + 1e-12)
            pixels[SLANT, v, u] = max(slant, MIN_SLANT) if here > 0.0 else 1.0
        for u in lanes(depth_m.shape[1]):
            depth, sigma = depth_m[v, u], sigma_m[v, u]
            sharpness = voxel_m / max(sigma, 1e-6)
            counts = (depth > 0.0) & (depth <= far_m) & (sigma <= MAX_SIGMA_VOXELS * voxel_m)
            pixels[DEPTH, v, u] = depth
            pixels[PIXEL_WEIGHT, v, u] = min(sharpness * sharpness, MAX_PIXEL_WEIGHT) * real(counts)
        for u in lanes(depth_m.shape[1]):
            depth, band = depth_m[v, u], min(2.0 * sigma_m[v, u], 6.0 * voxel_m)
            pixels[FRONT, v, u] = max(band, 3.0 * voxel_m)
            pixels[BEHIND, v, u] = max(band, 2.0 * voxel_m)
            pixels[CLEAR, v, u] = depth - 3.0 * sigma_m[v, u] - voxel_m if depth > 0.0 else 1e6


@Kernel
def mark_surface(
    marks: Array, pixels: Array, voxel_from_camera: Floats, lens: Floats, voxel_m: float
) -> None:
    """The blocks that hold measured surface."""
    fx, fy, cx, cy = lens
    for row in groups((pixels.shape[1] + 1) // 2):
        for column in lanes((pixels.shape[2] + 1) // 2):
            v, u = 2 * row, 2 * column
            if pixels[PIXEL_WEIGHT, v, u] <= 0.0:
                continue
            x, y, step = (
                (real(u) - cx) / fx,
                (real(v) - cy) / fy,
                1.5 * voxel_m / pixels[SLANT, v, u],
            )
            for side in range(-1, 2):
                z = pixels[DEPTH, v, u] + real(side) * step
                i, j, k = transform(voxel_from_camera, x * z, y * z, z)
                inside, block = block_at(marks, floor(i), floor(j), floor(k))
                if inside:
                    marks[block] = CREATE


@inline
def _carve(voxel: Array, gain: float, survival: float) -> None:
    """Carving takes weight and leaves the distance, or silhouettes would grow skirts."""
    had = voxel[WEIGHT]
    left = min(had, had * survival) - max(gain, 0.25) * (1.0 - survival) * 2.0
    if had > 0.0 and voxel[DISTANCE] >= 0.0:
        # A ray that passes along a surface agrees with the voxels in front of it.
        left = max(left, min(had, CONFIRMED_WEIGHT))
    voxel[WEIGHT] = max(left, EMPTIEST)


@Kernel
def fuse(
    pool: Array,
    blocks: Array,
    pixels: Array,
    color: Array,
    camera_from_voxel: Floats,
    lens: Floats,
    voxel_m: float,
    far_m: float,
    brightness: float,  # turns `color` into the map's
    survival: float,  # the share of a voxel's weight that is left after a ray passes through it
) -> None:
    """A pixel of no weight adds no surface, but still clears the space well before it."""
    for row in groups(len(blocks)):
        for index in lanes(VOXELS):
            i, j, k = voxel_of(blocks, row, index)
            x, y, z = transform(camera_from_voxel, i, j, k)
            seen, v, u = pixel_of(x, y, z, lens, pixels.shape[1], pixels.shape[2])
            if not seen or z < voxel_m or z > far_m:
                continue
            depth, slant, behind = pixels[DEPTH, v, u], pixels[SLANT, v, u], pixels[BEHIND, v, u]
            distance = (depth - z) * slant
            if depth <= 0.0 or distance <= -behind:
                continue
            voxel, front = pool[blocks[row, 3], index], pixels[FRONT, v, u]
            gain, seen_through = pixels[PIXEL_WEIGHT, v, u], z < pixels[CLEAR, v, u]
            if distance > front or gain <= 0.0:
                # Over a floor seen at a slant, the rays beside this one end too soon to agree.
                grazes = gain > 1.0 and distance < 1.4 * front and slant < 0.6
                if seen_through or (grazes and pixels[GUESS, v, u] == 0.0):
                    _carve(voxel, gain, survival)
                continue
            # Far along the ray the tangent plane is a guess, and so is an object's far side.
            along = max(2.0 * abs(z - depth) / behind, 1.0)
            gain *= min(2.0 * (1.0 + distance / behind), 1.0) / (along * along)
            had, known = voxel[WEIGHT], voxel[DISTANCE]
            if (
                (seen_through or distance > behind / 2.0)
                and had > 0.0
                and distance - known > voxel_m
            ):
                had *= survival  # the foot of something that has gone
            if distance > 0.0 and slant < LOW_SLANT:
                # Far rays have skimmed this floor and emptied the voxels over it, as they should.
                had = max(had, 0.0)
            share = gain / (max(had, 0.0) + gain + 1e-12)
            voxel[WEIGHT] = min(had + gain, MAX_WEIGHT)
            voxel[DISTANCE] += share * (distance - known)
            voxel[SQUARE] += share * (distance * distance - voxel[SQUARE])
            voxel[GUESSED] += share * (pixels[GUESS, v, u] - voxel[GUESSED])
            for channel in range(3):
                error = real(color[channel, v, u]) * brightness - voxel[COLOR + channel]
                voxel[COLOR + channel] += share * error
