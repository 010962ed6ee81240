"""From which side an object can be seen.

A line of sight is open only where the map shows it to be, so a wall hides what is behind it
whether it was mapped or not.
"""

import numpy as np
from scipy.spatial import cKDTree

from objectsplat_ros.core.snapshot import Grid
from objectsplat_ros.core.tiles import TILE, as_tiles, cell_keys
from objectsplat_ros.planning.reach import is_free
from objectsplat_ros.scene_map import SceneMap

SHELL_M = 0.4  # rays stop short of a surface by their error, so this much before it may be unseen
MAX_SURFELS = 2000
LINES = 32  # that are tried from one place, and surfels kept for each metre of the object


class Sight:
    """Lines from places [N, 3] on the ground to the surfels of one object, in the map frame.

    A line ends at a surfel's lookout: the first open point in front of it.
    """

    def __init__(
        self, scene: SceneMap, grid: Grid, object_id: int, points: np.ndarray, normals: np.ndarray
    ) -> None:
        self._grid, self._origin = grid, scene.placement.origin
        self._voxel_m, self._top_m = scene.settings.map.voxel_m, scene.settings.planning.band_high_m
        self._free = scene.layers.free
        some = thinned(points, MAX_SURFELS)
        points, normals = points[some], normals[some]
        seen, lookouts = self._look_out(scene, object_id, points, normals)
        across_m = np.ptp(points[:, :2], axis=0).sum()
        kept = seen[thinned(points[seen], int(LINES * max(across_m, 1)))]
        self._points, self._normals, self._lookouts = points[kept], normals[kept], lookouts[kept]
        self._from_above = cKDTree(self._points[:, :2])

    def squareness(self, places: np.ndarray) -> np.ndarray:
        """From 0, where the object is edge on or turned away, to 1 for the best of the places."""
        nearest = self._nearest(places)
        towards = places[:, None, :2] - self._points[nearest, :2]
        towards /= np.linalg.norm(towards, axis=2, keepdims=True) + 1e-9
        cosines = (towards * self._normals[nearest, :2]).sum(axis=2).clip(0)
        shown = (cosines**4).sum(axis=1)  # one face head on counts more than two from their corner
        # A rug has no front, whatever the noise in its normals says.
        return shown / max(shown.max(), 0.1 * nearest.shape[1], 1)

    def in_view(self, places: np.ndarray) -> np.ndarray:
        """Looking from the robot's top, or level: a short robot has a pose for a cup on a table."""
        nearest = self._nearest(places)
        found = np.zeros(len(places), bool)
        for heights_m in (places[:, None, 2] + self._top_m, self._lookouts[nearest, 2]):
            eyes = np.repeat(places[:, None], nearest.shape[1], axis=1)
            eyes[..., 2] = heights_m
            facing = ((eyes - self._points[nearest]) * self._normals[nearest]).sum(axis=2) > 0
            place, line = np.nonzero(facing & ~found[:, None])
            clear = self._between(eyes[place, line], self._lookouts[nearest[place, line]])
            found[place[clear]] = True
        return found

    def _nearest(self, places: np.ndarray) -> np.ndarray:
        nearest = self._from_above.query(places[:, :2], LINES)[1]
        return nearest[:, : len(self._points)]

    def _look_out(
        self, scene: SceneMap, object_id: int, points: np.ndarray, normals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the surfels that reach open space before anything else, and lookouts."""
        steps_m = np.arange(self._voxel_m, SHELL_M + 2 * self._voxel_m, self._voxel_m / 2)
        walks = points[:, None] + normals[:, None] * steps_m[:, None]
        world = walks - self._origin
        tiles = (world // (TILE * self._voxel_m)).astype(np.int64)
        keys, blocked = cell_keys(tiles), np.zeros(walks.shape[:2], bool)
        for key in np.unique(keys):
            here = keys == key
            anchors = scene.layers.edits.records(as_tiles(tiles[here][:1]))
            others = cKDTree(anchors["position"][anchors["label"] != object_id])
            apart_m = others.query(world[here], distance_upper_bound=0.75 * self._voxel_m)[0]
            blocked[here] = np.isfinite(apart_m)
        usable = self._open(walks) & ~np.logical_or.accumulate(blocked, axis=1)
        taken, seen = usable.argmax(axis=1), np.flatnonzero(usable.any(axis=1))
        if len(seen):
            # The shell is about as thick all round. A longer walk may have crossed an unseen wall.
            seen = seen[steps_m[taken[seen]] <= np.median(steps_m[taken[seen]]) + self._voxel_m]
        return seen, walks[np.arange(len(walks)), taken]

    def _between(self, eyes: np.ndarray, lookouts: np.ndarray) -> np.ndarray:
        longest_m = np.linalg.norm(lookouts - eyes, axis=1).max(initial=0)
        shares = np.linspace(0, 1, 2 + int(2 * longest_m / self._voxel_m))[:, None]
        lines = eyes[:, None] + shares * (lookouts - eyes)[:, None]
        return np.logical_and.reduce(self._open(lines), axis=1)

    def _open(self, points: np.ndarray) -> np.ndarray:
        """Over a free cell, where no wall stands, or in space that rays have passed through."""
        clear = is_free(self._grid, points[..., :2])
        clear[~clear] = self._free.at(points[~clear] - self._origin)
        return clear


def thinned(points: np.ndarray, most: int) -> np.ndarray:
    """The indices of at most so many points [N, 3], evenly spread. Earlier ones are preferred."""
    kept, cell_m = np.arange(len(points)), 0.02
    while len(kept) > most:
        cell_m *= max(1.15, (len(kept) / most) ** 0.2)
        cells = ((points[kept] - points[0]) // cell_m).astype(np.int64)
        kept = kept[np.sort(np.unique(cell_keys(cells), return_index=True)[1])]
    return kept
