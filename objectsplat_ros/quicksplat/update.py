"""The part of the map that some keyframes see, which is solved afresh from the evidence."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import cv2
import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import TILE, Tile, in_frustum, tiles_in_view
from objectsplat_ros.map.keyframe_store import KeyframeStore
from objectsplat_ros.map.surfel_store import AnchorStore, join, select
from objectsplat_ros.map.tsdf import Evidence
from objectsplat_ros.objectgs.voting import inherit
from objectsplat_ros.quicksplat.loop import QuickSplat
from objectsplat_ros.splat.records import cell_keys

MAX_POINTS = 60_000  # a larger region is solved in pieces
DEPTH_MARGIN = 6  # voxels behind the measured depth
HOLE_MARGIN = 25  # voxels behind the farthest measured depth, for pixels that have none
CONTEXT = 4  # voxels that are solved around a region and not kept, so that it has no seam

_AROUND = np.array(list(itertools.product((-1, 0, 1), repeat=3)))


class Region:
    """The cells in the keyframes' views and not far behind their depth, in `only` those tiles."""

    def __init__(
        self,
        keyframes: Sequence[Keyframe],
        evidence: Evidence,
        only: Collection[Tile] | None = None,
    ) -> None:
        self._evidence, self._voxel_m = evidence, evidence.voxel_m
        self._views = [(keyframe, self._reach_m(keyframe)) for keyframe in keyframes]
        seen: set[Tile] = set()
        for keyframe, reach_m in self._views:
            pose, far_m = keyframe.world_from_camera, float(reach_m.max())
            seen.update(tiles_in_view(keyframe.camera, pose, far_m, TILE * self._voxel_m))
        self._tiles = sorted(seen if only is None else seen.intersection(only))
        self._tile_keys = cell_keys(np.array(self._tiles).reshape(-1, 3))

        points = evidence.points(self._tiles)
        inside = self.covers(points["cell"])
        context = _dilate(points["cell"][inside] // CONTEXT)
        # Context may lie in tiles that no view touches.
        tiles = np.unique(cell_keys(context // (TILE // CONTEXT)), return_index=True)[1]
        around = {tuple(tile) for tile in (context[tiles] // (TILE // CONTEXT)).tolist()}
        points = np.concatenate([points, evidence.points(sorted(around.difference(self._tiles)))])
        self.points = points[np.isin(cell_keys(points["cell"] // CONTEXT), cell_keys(context))]

    def covers(self, cells: np.ndarray) -> np.ndarray:
        covered = np.zeros(len(cells), bool)
        undecided = np.flatnonzero(np.isin(cell_keys(cells // TILE), self._tile_keys))
        for keyframe, reach_m in self._views:
            row, column, seen, depth_m = _project(
                keyframe, (cells[undecided] + 0.5) * self._voxel_m
            )
            seen &= depth_m < reach_m[row, column]
            covered[undecided[seen]] = True
            undecided = undecided[~seen]
        return covered

    def older_views(self, store: KeyframeStore, count: int) -> list[Keyframe]:
        """A few earlier keyframes that see the region, drawn at random but repeatably."""
        first = self._views[0][0]
        near = store.near(self._views[len(self._views) // 2][0].world_from_camera)
        older = [entry for entry in near if entry.number < first.number]
        sample = self.points["position"][:: len(self.points) // 64 + 1]
        views: list[Keyframe] = []
        for index in np.random.default_rng(first.number).permutation(len(older))[: 16 * count]:
            entry = older[index]
            seen = in_frustum(sample, entry.camera, entry.world_from_camera, entry.far_m, 0.0)
            if len(views) < count and seen.sum() > len(sample) / 5:
                views.append(store.load(entry))
        return views

    def solve(self, quicksplat: QuickSplat, views: list[Keyframe], effort: float) -> np.ndarray:
        """The region's new anchors. Nothing in the map changes."""
        pieces = []
        for points, low, high in _pieces(self.points, np.full(3, -np.inf), np.full(3, np.inf)):
            solved = quicksplat.reconstruct(points, views, effort)
            ours = ((solved["cell"] >= low) & (solved["cell"] < high)).all(axis=1)
            pieces.append(select(solved, ours & self.covers(solved["cell"])))
        anchors = join(pieces)
        guessed = np.flatnonzero(anchors["completed"])
        keep = np.ones(len(anchors), bool)
        keep[guessed] = ~self._is_free(anchors["position"][guessed])
        return select(anchors, keep)

    def replace(self, store: AnchorStore, anchors: np.ndarray) -> None:
        """Put new anchors in place of the region's old ones, whose votes they inherit."""
        old = store.gather(self._tiles)
        inherit(anchors, old, self._voxel_m)
        gone = old["cell"][~np.isin(cell_keys(old["cell"]), cell_keys(anchors["cell"]))]
        store.remove(gone[self.covers(gone)])
        store.update(anchors)

    def _is_free(self, positions: np.ndarray) -> np.ndarray:
        """The evidence has voxels only near surfaces, so the views are asked too."""
        passed = np.zeros(len(positions), int)
        for keyframe, _ in self._views:
            assert keyframe.depth_m is not None and keyframe.sigma_m is not None
            row, column, seen, depth_m = _project(keyframe, positions)
            measured_m, sigma_m = keyframe.depth_m[row, column], keyframe.sigma_m[row, column]
            confident = seen & (keyframe.from_sensor | (sigma_m < self._voxel_m))
            passed += confident & (depth_m < measured_m - 3 * sigma_m - 3 * self._voxel_m)
        return (passed >= min(2, len(self._views))) | self._evidence.is_free(positions)

    def _reach_m(self, keyframe: Keyframe) -> np.ndarray:
        """The depth to which each pixel's ray belongs to the region."""
        assert keyframe.depth_m is not None and keyframe.sigma_m is not None
        depth_m, voxel_m = keyframe.depth_m, self._voxel_m
        known = (depth_m > 0) & (keyframe.from_sensor | (keyframe.sigma_m < 3 * voxel_m))
        if not known.any():
            return np.zeros_like(depth_m)
        behind_m = depth_m + 2 * keyframe.sigma_m + DEPTH_MARGIN * voxel_m
        in_holes_m = np.float32(depth_m[known].max() + HOLE_MARGIN * voxel_m)
        reach_m = np.where(known, behind_m, in_holes_m * keyframe.usable)
        limit_m = max(self._evidence.max_range_m, keyframe.far_m) + DEPTH_MARGIN * voxel_m
        return cv2.dilate(np.minimum(reach_m, limit_m), np.ones((9, 9), np.uint8))


def _project(keyframe: Keyframe, positions: np.ndarray) -> tuple[np.ndarray, ...]:
    """Row, column, whether in view, and depth."""
    points = rigid.apply(rigid.invert(keyframe.world_from_camera), positions)
    return *keyframe.camera.project(points), points[:, 2]


def _dilate(cells: np.ndarray) -> np.ndarray:
    cells = cells[np.unique(cell_keys(cells), return_index=True)[1]]
    cells = (cells[:, None] + _AROUND).reshape(-1, 3)
    return cells[np.unique(cell_keys(cells), return_index=True)[1]]


def _pieces(
    points: np.ndarray, low: np.ndarray, high: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Points in halves until they are few enough, each with context and the cells that it owns."""
    if len(points) > MAX_POINTS:
        axis = np.ptp(points["cell"], axis=0).argmax()
        along = points["cell"][:, axis]
        middle, split = (int(along.min()) + int(along.max())) // 2, np.arange(3) == axis
        yield from _pieces(points[along < middle + CONTEXT], low, np.where(split, middle, high))
        yield from _pieces(points[along >= middle - CONTEXT], np.where(split, middle, low), high)
    elif len(points):
        yield points, low, high
