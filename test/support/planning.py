"""The planners' layers by themselves, under a hand-held depth camera."""

from dataclasses import replace

import numpy as np
from support import parts, scenes

from objectsplat_ros.core.transfer import CPU
from objectsplat_ros.map.keyframe_store import Entry
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.planning.columns import Columns
from objectsplat_ros.planning.occupancy import Occupancy
from objectsplat_ros.settings.mapping import MapSettings
from objectsplat_ros.settings.planning import PlanningSettings
from objectsplat_ros.splat.anchors import seed
from objectsplat_ros.surface.distance import Distances

VOXEL_M = 0.04
EYE = np.array([-1.0, 0.0, 1.2])  # in the scene; the world's zero
SHIFT = np.array([3000.0, -200.0, 7.3])  # from the scene to the map frame
FURNISHED, EMPTY = scenes.Scene(textured=False), scenes.Scene(boxes=(), textured=False)


def keyframe(scene, y=0.0, from_sensor=True, target=(1, 0, 0.6)):
    pose = scenes.look_at(EYE + np.array([0, y, 0]), target)
    color, depth, _ = scenes.render(scene, scenes.CAMERA, pose)
    pose[:3, 3] -= EYE
    return parts.keyframe_of(scenes.CAMERA, pose, color, depth, sensor=from_sensor)


def level_patch(x, y, z, side_m=0.8):
    steps = np.indices((round(side_m / VOXEL_M),) * 2 + (1,)).reshape(3, -1).T
    return parts.seeds(np.array([x + 0.01, y + 0.01, z]) - EYE + steps * VOXEL_M)


class World:
    def __init__(self, *keyframes, memory_mb=1024, folder="", **settings):
        mapping = MapSettings(voxel_m=VOXEL_M, memory_mb=memory_mb, page_folder=folder)
        self.layers, self.settings = Layers(mapping, CPU), PlanningSettings(**settings)
        self.entries = []
        self.reopen()
        self.see(*keyframes)

    def reopen(self):
        self.occupancy = Occupancy(self.settings, Columns(self.layers), 8.0)

    def see(self, *keyframes):
        for view in keyframes:
            number, poses = len(self.entries), [view.world_from_camera] * 3
            self.entries.append(Entry(number, 0, view.camera, *poses, 0.0, view.from_sensor))
            self.layers.integrate(replace(view, number=number))
        self.layers.anchors.drop(self.layers.anchors.tiles())
        self.put(seed(self.layers.tsdf.points(self.layers.tsdf.tiles())))

    def put(self, anchors):
        parts.put(self.layers.anchors, anchors)

    def grid(self):
        return self.occupancy.grid(self.entries, EYE + SHIFT)

    def cells(self, *places):
        grid = self.grid()
        x, y = ((np.array(places) + SHIFT[:2] - grid.origin[:2]) // VOXEL_M).astype(int).T
        return grid.cells[y, x].tolist()

    def distances(self, points):
        field = Distances(self.layers.edits, self.layers.free, self.settings.max_distance_m)
        return field.at(np.array(points) - EYE)
