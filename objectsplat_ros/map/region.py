"""The part of the map that some keyframes see, whose anchors one update improves."""

from collections.abc import Sequence

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.images import dilate, project
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.points import Points, positions_of
from objectsplat_ros.core.tiles import TILE, Tile, in_frustum, tiles_in_view
from objectsplat_ros.core.transfer import download, indices
from objectsplat_ros.map.blocks import Only
from objectsplat_ros.map.cell_index import CellIndex, TileIndex
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.splat.anchors import Anchors, camera_from_origin

DEPTH_MARGIN = 6  # voxels behind the measured depth
HOLE_MARGIN = 25  # voxels behind the farthest measured depth, for pixels that have none

_Sight = tuple[Pinhole, np.ndarray, torch.Tensor]  # a camera, its pose, and how deep it reaches


class Region:
    """The cells in the keyframes' views and not far behind their depth, in `only` those tiles.

    It leaves out what the region that it comes `after` has covered, and those before that.
    """

    def __init__(
        self,
        keyframes: Sequence[Keyframe],
        layers: Layers,
        range_m: float,
        only: Only = None,
        after: "Region | None" = None,
    ) -> None:
        self._layers, self._voxel_m = layers, layers.voxel_m
        self._views = [(keyframe, self._reach_m(keyframe, range_m)) for keyframe in keyframes]
        self._sights = [(k.camera, k.world_from_camera, reach_m) for k, reach_m in self._views]
        self._done: list[_Sight] = [*after._done, *after._sights] if after else []
        self._origin = keyframes[0].world_from_camera[:3, 3]
        furthest_m = torch.stack([reach_m.max() for _, reach_m in self._views]).tolist()
        seen: set[Tile] = set()
        for keyframe, far_m in zip(keyframes, furthest_m, strict=True):
            pose = keyframe.world_from_camera
            seen.update(tiles_in_view(keyframe.camera, pose, far_m, TILE * self._voxel_m))
        self.tiles = sorted(seen if only is None else seen.intersection(only))
        self._index = TileIndex(self.tiles, layers.memory.device)
        self._held = [tile for tile in self.tiles if tile in layers.anchors]
        self.points: Points = layers.tsdf.points(sorted(seen))  # those around it too
        self.anchors = layers.anchors.gather(self._held)  # as they are before the update

    def covers(self, cells: torch.Tensor) -> torch.Tensor:
        if not self.tiles:
            return torch.zeros(len(cells), dtype=torch.bool, device=cells.device)
        centres = positions_of(cells, 0.0, self._voxel_m, self._origin)
        covered = self._reached(self._sights, centres) & self._index.has(cells)
        return covered & ~self._reached(self._done, centres) if self._done else covered

    def _reached(self, sights: list[_Sight], points: torch.Tensor) -> torch.Tensor:
        reached = torch.zeros(len(points), dtype=torch.bool, device=points.device)
        for camera, pose, reach_m in sights:
            pixel, seen, depth_m = project(points, camera, camera_from_origin(pose, self._origin))
            reached |= seen & (depth_m < reach_m.take(pixel))
        return reached

    def predecessors(self, anchors: Anchors) -> tuple[torch.Tensor, torch.Tensor]:
        """`CellIndex.nearest` among the anchors from before the update, of which there are some."""
        return CellIndex(self.anchors, self._held, self._index).nearest(anchors)

    def older_views(self, count: int) -> list[Keyframe]:
        """A few earlier keyframes that see the region, drawn at random but repeatably."""
        store, first = self._layers.keyframes, self._views[0][0]
        near = store.near(self._views[len(self._views) // 2][0].world_from_camera)
        older = [entry for entry in near if entry.number < first.number]
        cells = self.points.cell[:: len(self.points) // 256 + 1]
        sample = (download(cells[self.covers(cells)]) + 0.5) * self._voxel_m
        views: list[Keyframe] = []
        for index in np.random.default_rng(first.number).permutation(len(older))[: 16 * count]:
            entry = older[index]
            seen = in_frustum(sample, entry.camera, entry.world_from_camera, entry.far_m, 0.0)
            if len(views) < count and seen.sum() > len(sample) / 5:
                views.append(store.load(entry))
        return views

    def without_disproved(self, anchors: Anchors) -> Anchors:
        """Completed surface stays only where no ray has passed.

        The distance field has voxels only near surfaces, so the views are asked too.
        """
        rows = indices(anchors.completed)
        guessed = anchors[rows]
        # As in `covers`: at the image's edge, a surfel may lie outside though its cell is in view.
        centres = positions_of(guessed.cell, 0.0, self._voxel_m, self._origin)
        passed = torch.zeros_like(rows)
        for keyframe, _ in self._views:
            pose = camera_from_origin(keyframe.world_from_camera, self._origin)
            pixel, seen, depth_m = project(centres, keyframe.camera, pose)
            measured_m, sigma_m = keyframe.depth_m.take(pixel), keyframe.sigma_m.take(pixel)
            confident = seen & ((sigma_m < self._voxel_m) | keyframe.from_sensor)
            passed += confident & (depth_m < measured_m - 3 * sigma_m - 3 * self._voxel_m)
        cells = guessed.cell + (guessed.offset + 0.5).floor().int()
        free = (passed >= min(2, len(self._views))) | self._layers.tsdf.is_free(cells)
        keep = torch.ones(len(anchors), dtype=torch.bool, device=anchors.device)
        return anchors[indices(keep.index_copy_(0, rows, ~free))]

    def replace(self, anchors: Anchors) -> None:
        """Put anchors that it covers in place of those that it had."""
        going = self.covers(self.anchors.cell)
        table = torch.cat([self.anchors.table, anchors.table])
        new = going.new_ones(len(anchors))
        stays, changed = torch.cat([~going, new]), torch.cat([going, new])
        self._layers.anchors.replace(self.tiles, Anchors(table, self._voxel_m), stays, changed)

    def _reach_m(self, keyframe: Keyframe, range_m: float) -> torch.Tensor:
        """The depth to which each pixel's ray belongs to the region."""
        depth_m, sigma_m, voxel_m = keyframe.depth_m, keyframe.sigma_m, self._voxel_m
        known_m = depth_m if keyframe.from_sensor else depth_m * (sigma_m < 3 * voxel_m)
        furthest_m = known_m.max()
        in_holes_m = (furthest_m + HOLE_MARGIN * voxel_m) * (furthest_m > 0)
        behind_m = depth_m + 2 * sigma_m + DEPTH_MARGIN * voxel_m
        reach_m = torch.where(known_m > 0, behind_m, in_holes_m * keyframe.usable)
        return dilate(reach_m.clamp_(max=max(range_m, keyframe.far_m) + DEPTH_MARGIN * voxel_m), 4)
