"""Front-to-back compositing on the CPU, a whole tile for each surfel at once.

A row of tiles is one job. A slot is one surfel's place in one row's list, nearest first.
"""

from typing import Any

import numpy as np
from numba import prange

from objectsplat_ros.splat import footprint
from objectsplat_ros.splat.cpu_projection import (
    BLENDED,
    NORMAL,
    OFFSET,
    OPACITY,
    PIXEL,
    REACH,
    Lens,
    U,
    V,
    Z,
    inlined,
    serial,
    threaded,
)
from objectsplat_ros.splat.lanes import LANES, TILE_PX, any_lane, load, spread, store, where

# The image's channels: the table's blended columns, these, then the extra channels.
ALPHA, DISTORTION, DEPTH, EXTRA = BLENDED, BLENDED + 1, BLENDED + 2, BLENDED + 3
BLEND_OFFSET, BLEND_Z = OFFSET - NORMAL, Z - NORMAL
FROM_BLEND = -1  # in `sources`, which otherwise holds the slot that gave a pixel its depth

Lanes = Any  # exists only inside kernels


@serial
def bin_spans(boxes: np.ndarray, members: np.ndarray, axis: int, bins: int) -> tuple:
    """Where each bin's list starts, and the lists: the places in `members` of what touches it."""
    starts = np.zeros(bins + 1, np.int64)
    for member in members:
        for index in range(boxes[member, 2 * axis], boxes[member, 2 * axis + 1]):
            starts[index + 1] += 1
    ends = np.empty(bins, np.int64)
    for index in range(bins):
        ends[index] = starts[index]
        starts[index + 1] += starts[index]
    places = np.empty(starts[bins], np.int32)
    for place, member in enumerate(members):
        for index in range(boxes[member, 2 * axis], boxes[member, 2 * axis + 1]):
            places[ends[index]] = place
            ends[index] += 1
    return starts, places


@serial
def scratch(rows: int) -> np.ndarray:
    """Zeros [rows, LANES] that start on a cache line."""
    block = np.zeros((rows + 1) * LANES, np.float32)
    skip = -np.int64(block.ctypes.data) % 64 // 4
    return block[skip : skip + rows * LANES].reshape(rows, LANES)


@inlined
def set_pixels(pixels: np.ndarray, top: int, left: int, lens: Lens) -> None:
    """Rows of `pixels`: column, row, and the ray's x and y."""
    for lane in range(LANES):
        pixels[0, lane], pixels[1, lane] = left + lane % TILE_PX, top + lane // TILE_PX
    store(pixels, 2, (load(pixels, 0) - lens[2]) / lens[0])
    store(pixels, 3, (load(pixels, 1) - lens[3]) / lens[1])


@inlined
def along_rays(table: np.ndarray, i: int, column: int, pixels: np.ndarray) -> Lanes:
    x, y = load(pixels, 2), load(pixels, 3)
    return x * table[i, column] + (y * table[i, column + 1] + table[i, column + 2])


@inlined
def cover(table: np.ndarray, i: int, pixels: np.ndarray) -> tuple:
    """A surfel's alpha over a tile, then the terms that its gradient needs."""
    inverse = 1 / along_rays(table, i, NORMAL, pixels)
    u, v = along_rays(table, i, U, pixels) * inverse, along_rays(table, i, V, pixels) * inverse
    dx, dy = load(pixels, 0) - table[i, PIXEL], load(pixels, 1) - table[i, PIXEL + 1]
    on_plane, on_screen = u * u + v * v, (dx * dx + dy * dy) * footprint.LOW_PASS
    squared = where(on_plane < on_screen, on_plane, on_screen)
    # exp(-squared / 2) as the 16th power of a short series; by 12 it is under MIN_ALPHA.
    x = where(squared < 12, squared, 12) * (-1 / 32)
    falloff = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    for _ in range(4):
        falloff = falloff * falloff
    alpha = falloff * table[i, OPACITY]
    alpha = where(alpha < footprint.MAX_ALPHA, alpha, footprint.MAX_ALPHA)
    alpha = where(alpha < footprint.MIN_ALPHA, 0, alpha)
    return alpha, on_plane < on_screen, u, v, inverse, dx, dy


@inlined
def absorb(light: Lanes, alpha: Lanes) -> tuple:
    """A surfel's weight and the light left behind it. A finished pixel has none of either."""
    weight = light * alpha
    left = light - weight
    going = left > footprint.MIN_TRANSMITTANCE
    return where(going, weight, 0), where(going, left, 0)


@inlined
def median_depth(table: np.ndarray, i: int, x: float, y: float) -> tuple:
    """Depth on one surfel, and the ray's product with its normal: 0 where the centre is used."""
    facing = table[i, NORMAL] * x + table[i, NORMAL + 1] * y + table[i, NORMAL + 2]
    depth = table[i, OFFSET] / facing
    if abs(depth - table[i, Z]) < table[i, REACH]:
        return depth, facing
    return table[i, Z], np.float32(0)


@serial
def _composite_tile(
    table: np.ndarray,
    extra: np.ndarray,
    members: np.ndarray,
    places: np.ndarray,
    pixels: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Leaves the place of each pixel's median surfel in the depth channel."""
    light, median = spread(1), spread(-1)
    covered, distortion = spread(0), spread(0)
    for place in places:
        i = members[place]
        weight, left = absorb(light, cover(table, i, pixels)[0])
        if any_lane(weight > 0):
            distortion = distortion + weight * (covered * table[i, Z] - load(sums, BLEND_Z))
            covered = covered + weight
            median = where((weight > 0) & (light > 0.5), place, median)
            for channel in range(BLENDED):
                store(sums, channel, load(sums, channel) + weight * table[i, NORMAL + channel])
            for channel in range(extra.shape[1]):
                if extra[i, channel] != 0:
                    blend = load(sums, EXTRA + channel) + weight * extra[i, channel]
                    store(sums, EXTRA + channel, blend)
        elif not any_lane(left > 0):
            break
        light = left
    store(sums, ALPHA, covered)
    store(sums, DISTORTION, distortion * 2)
    store(sums, DEPTH, median)


@serial
def _composite_row(
    table: np.ndarray,
    extra: np.ndarray,
    boxes: np.ndarray,
    members: np.ndarray,
    top: int,
    lens: Lens,
    image: np.ndarray,
    sources: np.ndarray,
) -> None:
    columns = image.shape[2] // TILE_PX
    starts, places = bin_spans(boxes, members, 0, columns)
    pixels, sums = scratch(4), scratch(len(image))
    for column in range(columns):
        left = column * TILE_PX
        set_pixels(pixels, top, left, lens)
        for channel in range(len(sums)):
            store(sums, channel, spread(0))
        listed = places[starts[column] : starts[column + 1]]
        _composite_tile(table, extra, members, listed, pixels, sums)
        for lane in range(LANES):
            source, depth = int(sums[DEPTH, lane]), np.float32(0)
            if source >= 0:
                x, y = pixels[2, lane], pixels[3, lane]
                depth = median_depth(table, members[source], x, y)[0]
                facing = sums[0, lane] * x + sums[1, lane] * y + sums[2, lane]
                blend = sums[BLEND_OFFSET, lane] / min(facing, np.float32(-footprint.MIN_FACING))
                if abs(blend - depth) < footprint.BLEND_TOLERANCE * depth:
                    source, depth = FROM_BLEND, blend
            sums[DEPTH, lane] = depth
            sources[top + lane // TILE_PX, left + lane % TILE_PX] = source
        for channel in range(len(sums)):
            for row in range(TILE_PX):
                for step in range(TILE_PX):
                    value = sums[channel, row * TILE_PX + step]
                    image[channel, np.uint64(top + row), np.uint64(left + step)] = value


@threaded
def composite(
    table: np.ndarray,
    extra: np.ndarray,
    boxes: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    jobs: np.ndarray,
    lens: Lens,
    image: np.ndarray,
    sources: np.ndarray,
) -> None:
    """Fill image [EXTRA + E, H, W] and sources [H, W], whose sides are whole tiles."""
    for job in prange(len(jobs)):
        row = jobs[job]
        members = slots[starts[row] : starts[row + 1]]
        _composite_row(table, extra, boxes, members, row * TILE_PX, lens, image, sources)
