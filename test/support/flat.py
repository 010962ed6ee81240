"""A map that is drawn from boxes and not measured, so that its grid is known exactly."""

from dataclasses import replace

import numpy as np
import torch
from support import parts
from support.mapping import settings

from objectsplat_ros.core.snapshot import Grid
from objectsplat_ros.core.tiles import TILE, tiles_between
from objectsplat_ros.core.transfer import indices
from objectsplat_ros.map import free_space
from objectsplat_ros.scene_map import SceneMap
from objectsplat_ros.splat.anchors import Anchors

CELL_M = 0.04
LOW, HIGH = np.array([-75, -50, 0]), np.array([75, 50, 60])  # the room, in cells


class Flat(SceneMap):
    """A room of 6 by 4 m. All of it has been seen, but for a voxel around each box."""

    def __init__(self, boxes, unmapped_above=None, origin=(0, 0, 0), height_m=1.5):
        super().__init__(settings(planning__band_high_m=height_m), torch.device("cpu"))
        self.placement.origin, self.position = np.array(origin, float), None
        spans = [np.rint(np.divide([box.low, box.high], CELL_M)).astype(int) for box in boxes]
        cells = np.full((HIGH - LOW)[:2], 0, np.int8)
        empty = np.ones(HIGH - LOW, bool)
        for box, (low, high) in zip(boxes, spans, strict=True):
            mapped_m = (unmapped_above or {}).get(box, np.inf)
            surfels = _surfels(low, high, spans)
            surfels.label = box.id
            mapped = indices(surfels.positions(np.zeros(3))[:, 2] < mapped_m)
            parts.put(self.layers.anchors, surfels[mapped])
            empty[tuple(map(slice, (low - LOW - 1).clip(0), (high - LOW + 1).clip(0)))] = False
            if box.high[2] > 0 and box.low[2] < height_m:
                under = tuple(map(slice, (low - LOW)[:2], (high - LOW)[:2]))
                cells[under] = 100 if mapped_m else -1
        corner = self.placement.origin + (LOW - (1, 1, 0)) * CELL_M
        self.drawn = Grid(np.pad(cells.T, 1, constant_values=-1), CELL_M, corner)
        first, last = LOW // TILE, HIGH // TILE
        scores = np.pad(empty, np.column_stack([LOW - first * TILE, (last + 1) * TILE - HIGH]))
        for tile in tiles_between(first, last):
            part = scores[tuple(slice(at, at + TILE) for at in (tile - first) * TILE)]
            page = {"scores": part * np.int8(free_space.HIGHEST)}
            self.layers.memory.pages.put((free_space.LAYER, *tile), page)
        self.labels.restore(self.labels.state())

    def grid(self):
        return self.drawn

    def ground_heights(self, xy):
        return np.full(len(xy), self.drawn.origin[2])

    def robot_position(self):
        return self.position

    def objects(self):
        return tuple(replace(found, name="box") for found in super().objects())

    def find(self, text):
        return [(found.id, 1.0) for found in self.objects() if found.name == text]

    def columns(self, from_m, to_m):
        return slice(*(round(x_m / CELL_M) - LOW[0] + 1 for x_m in (from_m, to_m)))


def _surfels(low, high, spans):
    """On the faces of a box of cells that no other box covers."""
    cells, faces = low + np.indices(high - low).reshape(3, -1).T, []
    for normal in np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)[:2]]):
        covered = [((cells + normal >= a) & (cells + normal < b)).all(axis=1) for a, b in spans]
        faces.append(parts.seeds((cells[~np.any(covered, axis=0)] + 0.5) * CELL_M, normal))
    return Anchors.joined(faces)
