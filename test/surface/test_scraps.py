"""Which small pieces a mesh keeps."""

import numpy as np
import pytest

from objectsplat_ros.surface.scraps import without_scraps

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], float)
WALL = 5 + 20 * SQUARE


@pytest.mark.parametrize(
    ("corner", "label", "completed", "tile", "stays"),
    [
        ((6, 6, 6), 1, 0, 0, False),  # a shaving of the wall
        ((6, 6, 6), 2, 0, 0, True),  # a small thing on it
        ((15, 15, 20), 0, 0, 0, True),  # a measured obstacle that stands clear
        ((15, 15, 20), 0, 1, 0, False),  # a guess that does
        ((31, 15, 20), 0, 1, 0, True),  # it may go on in the next tile
        ((6, 6, 6), 0, 0, 1, True),  # the wall is in another tile
    ],
)
def test_a_small_piece_stays_if_it_is_an_object_or_an_obstacle(
    corner, label, completed, tile, stays
):
    triangles = np.array([[0, 1, 2], [0, 2, 3], [4, 5, 6], [4, 6, 7]])
    marks = (np.repeat(pair, 4) for pair in ((0, tile), (1, label), (0, completed)))
    kept = without_scraps(triangles, np.vstack([WALL, SQUARE + corner]), *marks)
    assert np.array_equal(kept, triangles[: 2 + 2 * stays])
