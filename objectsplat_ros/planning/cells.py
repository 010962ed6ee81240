"""The rule for a cell: occupied, free or unknown, from what was seen over it and around it."""

from functools import cache

import cv2
import numpy as np

from objectsplat_ros.core.tiles import in_cells

UNKNOWN, FREE, OCCUPIED = -1, 0, 100

# A cell's flags. The band runs from a step over its ground to the robot's height.
GROUND = 1 << 0  # ground that the robot can reach was seen here
DRIVEN = 1 << 1  # the base has been here
BESIDE = 1 << 2  # its side passed close by
SURFEL = 1 << 3  # a surfel lies in the band
TALL = 1 << 4  # and one lies well into it
REMOVED = 1 << 5  # a surfel of an object that the user removed does
SUSPECT = 1 << 6  # rays ended in the band, and none has passed there since
SOLID = 1 << 7  # those of many keyframes did
GONE = 1 << 8  # rays ended in the band, and later ones or the robot passed there
THIN = 1 << 9  # the band may hold something that stereo missed
DROP = 1 << 10  # rays passed through where the ground should be
CLEAR = 1 << 11  # enough of the band was seen to be empty
PARTLY_CLEAR = 1 << 12  # enough for a cell that the robot has been beside

# What was seen over a cell. A bit of the last two stands for two layers of voxels in the band.
SEEN = np.dtype(
    [
        ("flags", "<u2"),
        ("struck", "<u4"),  # the layers with solid surface
        ("unseen", "<u4"),  # those that were not seen to be empty
    ]
)

HALO = 16  # cells: how far a cell's neighbours bear on it
NEAR = 1.5  # a surfel and the rays that made it may be in neighbouring cells
COARSEST_M = 0.12  # a larger voxel holds the ground and a low obstacle as one surface
# The next lengths are in cells, or in FINEST_M if cells are larger.
CRACK = 2.3  # no wheel falls into a gap in the seen ground of this radius
MARGIN = 2  # the ground's edge is known only this well
ONWARD = 3  # a surface may go on this far where no ray has shown that it ends
SLIVER = 3  # a narrower strip of free cells is of no use, and often an error
RUN = 12  # a slope has to last this far to each side; one step does not


def decide(seen: np.ndarray, steep: np.ndarray, from_sensor: bool, voxel_m: float) -> np.ndarray:
    """The cells [x, y], right from HALO cells inside the edge on."""

    flags = seen["flags"].copy()

    def has(flag: int) -> np.ndarray:
        return flags & flag > 0

    driven, measured = has(DRIVEN), _grown(has(SUSPECT), NEAR)
    # Surfels outlast what has moved away, until their region is solved again.
    stands = has(SURFEL) & np.where(driven, has(SOLID), measured | ~_grown(has(GONE), NEAR))
    pitfall = ~driven & (has(DROP) & ~has(GROUND) | steep)
    if from_sensor:
        occupied = stands = stands | has(SOLID) & ~_grown(has(REMOVED), NEAR)
    else:  # stereo's stray surfels keep a cell from being free, but do not claim an obstacle
        sure = has(SUSPECT) | _grown(has(SOLID), NEAR)
        occupied = stands & has(TALL) & (has(SOLID) | sure & ~has(GROUND))

    crack, margin, sliver = (in_cells(length, voxel_m) for length in (CRACK, MARGIN, SLIVER))
    ground = _shrunk(_grown(has(GROUND) | driven, crack), crack)
    empty = ~has(SUSPECT) & (has(CLEAR) & ~has(THIN) | has(BESIDE) & has(PARTLY_CLEAR))
    empty &= ~_onward(seen, round(in_cells(ONWARD, voxel_m))) & (voxel_m <= COARSEST_M)
    free = (_shrunk(ground, max(margin, NEAR)) & empty | driven & ~has(SOLID)) & ~stands & ~pitfall
    free &= _grown(_shrunk(free, sliver), sliver) | driven
    return np.select([occupied | pitfall, free], [OCCUPIED, FREE], UNKNOWN).astype(np.int8)


def too_steep(
    height_m: np.ndarray, step_m: float, rise_m: float, error_m: float, voxel_m: float
) -> np.ndarray:
    """Where ground [x, y] (NaN = none) keeps rising by over `rise_m` a cell, or steps too high.

    Both sides of such a step are ground if there is a way round.
    """
    highest_m = cv2.dilate(np.nan_to_num(height_m, nan=-np.inf), _disc(CRACK))
    steep = highest_m - height_m > step_m + error_m + CRACK * rise_m
    run = max(round(in_cells(RUN, voxel_m)), 1)
    diagonal = round(run / np.sqrt(2))
    for way in ((run, 0), (0, run), (diagonal, diagonal), (diagonal, -diagonal)):
        ahead_m = np.roll(height_m, np.negative(way), (0, 1)) - height_m
        behind_m, most_m = np.roll(ahead_m, way, (0, 1)), rise_m * np.hypot(*way) + error_m
        steep |= (np.minimum(ahead_m, behind_m) > most_m) | (
            np.maximum(ahead_m, behind_m) < -most_m
        )
    return steep


def _onward(seen: np.ndarray, cells: int) -> np.ndarray:
    """Where surface may have gone on through unseen voxels, as the far end of a shelf does."""
    layers, unseen = np.pad(seen["struck"], 1), seen["unseen"].copy()
    for _ in range(cells):
        beside = layers[:-2, 1:-1] | layers[2:, 1:-1] | layers[1:-1, :-2] | layers[1:-1, 2:]
        layers[1:-1, 1:-1] |= beside & unseen
    return layers[1:-1, 1:-1] > 0


def _grown(cells: np.ndarray, radius: float) -> np.ndarray:
    return cv2.dilate(cells.view(np.uint8), _disc(radius)).view(bool)


def _shrunk(cells: np.ndarray, radius: float) -> np.ndarray:
    return ~_grown(~cells, radius)


@cache
def _disc(radius: float) -> np.ndarray:
    span = slice(-int(radius), int(radius) + 1)
    return (np.hypot(*np.mgrid[span, span]) <= radius).astype(np.uint8)
