"""The analytic gradient of CPU compositing.

It replays each tile front to back. What lies behind a surfel is the finished image less what lay
before it, so the forward pass stores no lists. Each row of tiles writes only to its own slots,
which are summed in one order: the result does not depend on the number of threads.
"""

import numpy as np
from numba import prange

from objectsplat_ros.splat import footprint
from objectsplat_ros.splat.cpu_forward import (
    ALPHA,
    BLEND_OFFSET,
    BLEND_Z,
    DEPTH,
    DISTORTION,
    EXTRA,
    FROM_BLEND,
    Lanes,
    absorb,
    bin_spans,
    cover,
    median_depth,
    scratch,
    set_pixels,
)
from objectsplat_ros.splat.cpu_projection import (
    BLENDED,
    COLOR,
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
from objectsplat_ros.splat.lanes import LANES, TILE_PX, any_lane, load, spread, total, where


@inlined
def _add_along_rays(
    d_slots: np.ndarray, place: int, column: int, d_product: Lanes, pixels: np.ndarray
) -> None:
    d_slots[place, column] += total(d_product * load(pixels, 2))
    d_slots[place, column + 1] += total(d_product * load(pixels, 3))
    d_slots[place, column + 2] += total(d_product)


@serial
def _replay_tile(
    table: np.ndarray,
    extra: np.ndarray,
    members: np.ndarray,
    places: np.ndarray,
    pixels: np.ndarray,
    sums: np.ndarray,
    d_sums: np.ndarray,
    d_slots: np.ndarray,
) -> None:
    # Sum of weight * d_weight over the surfels still to come. Distortion is quadratic in weights.
    behind = load(sums, DISTORTION) * load(d_sums, DISTORTION)
    for channel in range(len(sums)):
        behind = behind + load(sums, channel) * load(d_sums, channel)
    d_distortion = load(d_sums, DISTORTION) * 2
    # Weights, and weighted depths, before the surfel less those after it.
    balance, z_balance = 0 - load(sums, ALPHA), 0 - load(sums, BLEND_Z)
    light = spread(1)
    for place in places:
        i = members[place]
        alpha, on_plane, u, v, inverse, dx, dy = cover(table, i, pixels)
        weight, left = absorb(light, alpha)
        light = left
        if not any_lane(weight > 0):
            if not any_lane(left > 0):
                break
            continue
        z = table[i, Z]
        d_weight = load(d_sums, ALPHA) + d_distortion * (balance * z - z_balance)
        d_z = weight * d_distortion * (balance + weight)
        balance, z_balance = balance + weight * 2, z_balance + weight * (z + z)
        for channel in range(BLENDED):
            d_weight = d_weight + load(d_sums, channel) * table[i, NORMAL + channel]
        for channel in range(extra.shape[1]):
            if extra[i, channel] != 0:
                d_weight = d_weight + load(d_sums, EXTRA + channel) * extra[i, channel]
        behind = behind - weight * d_weight
        d_log_alpha = weight * d_weight - behind * alpha / (1 - alpha)
        d_log_alpha = where((weight > 0) & (alpha < footprint.MAX_ALPHA), d_log_alpha, 0)

        d_slots[place, OPACITY] += total(d_log_alpha) / table[i, OPACITY]
        d_screen = where(on_plane, 0, d_log_alpha) * footprint.LOW_PASS
        d_slots[place, PIXEL] += total(d_screen * dx)
        d_slots[place, PIXEL + 1] += total(d_screen * dy)
        d_plane = 0 - d_log_alpha * inverse
        d_u, d_v = where(on_plane, d_plane * u, 0), where(on_plane, d_plane * v, 0)
        _add_along_rays(d_slots, place, U, d_u, pixels)
        _add_along_rays(d_slots, place, V, d_v, pixels)
        d_away = where(on_plane, d_u * u + d_v * v, 0)
        d_slots[place, NORMAL] += total(weight * load(d_sums, 0) - d_away * load(pixels, 2))
        d_slots[place, NORMAL + 1] += total(weight * load(d_sums, 1) - d_away * load(pixels, 3))
        d_slots[place, NORMAL + 2] += total(weight * load(d_sums, 2) - d_away)
        d_slots[place, OFFSET] += total(weight * load(d_sums, BLEND_OFFSET))
        d_slots[place, Z] += total(d_z)
        for column in range(COLOR, REACH):
            d_slots[place, column] += total(weight * load(d_sums, column - NORMAL))
        for channel in range(d_slots.shape[1] - REACH):
            d_slots[place, REACH + channel] += total(weight * load(d_sums, EXTRA + channel))


@serial
def _depth_backward(
    table: np.ndarray,
    members: np.ndarray,
    sources: np.ndarray,
    pixels: np.ndarray,
    sums: np.ndarray,
    d_sums: np.ndarray,
    d_slots: np.ndarray,
) -> None:
    """Hand each depth's gradient on to the plane that it came from."""
    for lane in range(LANES):
        depth, d_depth = sums[DEPTH, lane], d_sums[DEPTH, lane]
        d_sums[DEPTH, lane] = 0
        if depth == 0 or d_depth == 0:
            continue
        ray = (pixels[2, lane], pixels[3, lane], np.float32(1))
        source = sources[lane // TILE_PX, lane % TILE_PX]
        if source == FROM_BLEND:
            facing = sums[0, lane] * ray[0] + sums[1, lane] * ray[1] + sums[2, lane]
            d_sums[BLEND_OFFSET, lane] = d_depth / facing
            for axis in range(3):
                d_sums[axis, lane] -= d_depth / facing * depth * ray[axis]
            continue
        facing = median_depth(table, members[source], ray[0], ray[1])[1]
        if facing == 0:
            d_slots[source, Z] += d_depth
            continue
        d_slots[source, OFFSET] += d_depth / facing
        for axis in range(3):
            d_slots[source, NORMAL + axis] -= d_depth / facing * depth * ray[axis]


@inlined
def _read_tile(image: np.ndarray, top: int, left: int, tile: np.ndarray) -> None:
    for channel in range(len(image)):
        for row in range(TILE_PX):
            for step in range(TILE_PX):
                value = image[channel, np.uint64(top + row), np.uint64(left + step)]
                tile[channel, row * TILE_PX + step] = value


@serial
def _replay_row(
    table: np.ndarray,
    extra: np.ndarray,
    boxes: np.ndarray,
    members: np.ndarray,
    top: int,
    lens: Lens,
    image: np.ndarray,
    sources: np.ndarray,
    d_image: np.ndarray,
    d_slots: np.ndarray,
) -> None:
    columns = image.shape[2] // TILE_PX
    starts, places = bin_spans(boxes, members, 0, columns)
    pixels, sums, d_sums = scratch(4), scratch(len(image)), scratch(len(image))
    d_slots.fill(0)
    for column in range(columns):
        left = column * TILE_PX
        set_pixels(pixels, top, left, lens)
        _read_tile(image, top, left, sums)
        _read_tile(d_image, top, left, d_sums)
        tile_sources = sources[top : top + TILE_PX, left : left + TILE_PX]
        _depth_backward(table, members, tile_sources, pixels, sums, d_sums, d_slots)
        listed = places[starts[column] : starts[column + 1]]
        _replay_tile(table, extra, members, listed, pixels, sums, d_sums, d_slots)


@threaded
def composite_backward(
    table: np.ndarray,
    extra: np.ndarray,
    boxes: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    jobs: np.ndarray,
    lens: Lens,
    image: np.ndarray,
    sources: np.ndarray,
    d_image: np.ndarray,
    d_slots: np.ndarray,
) -> None:
    """Fill d_slots: the table's columns before REACH, then extra's if there is room for them."""
    for job in prange(len(jobs)):
        row = jobs[job]
        members, d_row = (
            slots[starts[row] : starts[row + 1]],
            d_slots[starts[row] : starts[row + 1]],
        )
        _replay_row(
            table, extra, boxes, members, row * TILE_PX, lens, image, sources, d_image, d_row
        )


@serial
def sum_slots(slots: np.ndarray, d_slots: np.ndarray, d_table: np.ndarray) -> None:
    for slot, i in enumerate(slots):
        for column in range(d_slots.shape[1]):
            d_table[np.uint64(i), column] += d_slots[slot, column]
