"""The planners' layers by themselves, under a hand-held depth camera."""

import numpy as np
from support import scenes

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.map.edits import Edits
from objectsplat_ros.map.keyframe_store import Entry
from objectsplat_ros.map.pages import Pages
from objectsplat_ros.map.surfel_store import AnchorStore
from objectsplat_ros.map.tsdf import Evidence
from objectsplat_ros.planning.layers import Planning
from objectsplat_ros.settings.mapping import MapSettings
from objectsplat_ros.settings.planning import PlanningSettings
from objectsplat_ros.splat.anchors import seed
from objectsplat_ros.splat.records import POINT

VOXEL_M = 0.04
EYE = np.array([-1.0, 0.0, 1.2])  # in the scene; the world's zero
SHIFT = np.array([3000.0, -200.0, 7.3])  # from the scene to the map frame
FURNISHED, EMPTY = scenes.Scene(textured=False), scenes.Scene(boxes=(), textured=False)


def keyframe(scene, y=0.0, from_sensor=True, target=(1, 0, 0.6)):
    pose = scenes.look_at(EYE + np.array([0, y, 0]), target)
    color, depth, _ = scenes.render(scene, scenes.CAMERA, pose)
    pose[:3, 3] -= EYE
    sigma = np.full_like(depth, 0.005)
    return Keyframe(0, 0, scenes.CAMERA, color, depth > 0, pose, pose, depth, sigma, from_sensor)


def level_patch(x, y, z, side_m=0.8):
    points = np.zeros(round(side_m / VOXEL_M) ** 2, POINT)
    steps = np.indices((round(side_m / VOXEL_M),) * 2 + (1,)).reshape(3, -1).T
    points["position"] = np.array([x + 0.01, y + 0.01, z]) - EYE + steps * VOXEL_M
    points["cell"], points["normal"] = points["position"] // VOXEL_M, (0, 0, 1)
    return seed(points, VOXEL_M)


class World:
    def __init__(self, *keyframes, budget_bytes=1 << 30, folder="", **settings):
        self.pages, self.settings = Pages(budget_bytes, folder), PlanningSettings(**settings)
        self.anchors = AnchorStore(self.pages, VOXEL_M)
        self.evidence = Evidence(self.pages, VOXEL_M)
        self.entries = []
        self.reopen()
        self.see(*keyframes)

    def reopen(self):
        mapping = MapSettings(voxel_m=VOXEL_M, max_range_m=8.0)
        self.planning = Planning(self.settings, mapping, self.pages, Edits(self.anchors))

    def see(self, *keyframes):
        for view in keyframes:
            view.number, poses = len(self.entries), [view.world_from_camera] * 3
            self.entries.append(Entry(view.number, 0, view.camera, *poses, 0.0, view.from_sensor))
            self.evidence.integrate(view)
            self.planning.integrate(view)
        self.anchors.remove(self.anchors.gather(self.anchors.tiles())["cell"])
        self.anchors.update(seed(self.evidence.points(), VOXEL_M))

    def grid(self):
        return self.planning.occupancy.grid(self.entries, EYE + SHIFT)

    def cells(self, *places):
        grid = self.grid()
        x, y = ((np.array(places) + SHIFT[:2] - grid.origin[:2]) // VOXEL_M).astype(int).T
        return grid.cells[y, x].tolist()

    def distances(self, points):
        return self.planning.distances(np.array(points) - EYE)
