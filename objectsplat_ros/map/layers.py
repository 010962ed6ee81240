"""Everything that the map stores, and how a keyframe's measurements enter it."""

from collections.abc import Collection

import torch

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.map.blocks import Only
from objectsplat_ros.map.edits import Edits
from objectsplat_ros.map.free_space import FreeSpace
from objectsplat_ros.map.hits import Hits
from objectsplat_ros.map.hull import Hull
from objectsplat_ros.map.keyframe_store import KeyframeStore
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.map.tsdf import Tsdf
from objectsplat_ros.settings.mapping import MapSettings


class Layers:
    """They hold what was measured, whatever the robot."""

    def __init__(self, settings: MapSettings, device: torch.device) -> None:
        self.voxel_m = voxel_m = settings.voxel_m
        self.memory = memory = Memory(device, settings.memory_mb << 20, settings.page_folder)
        self.keyframes = KeyframeStore(memory, settings)
        self.tsdf, self.free = Tsdf(memory, voxel_m), FreeSpace(memory, voxel_m)
        self.hits, self.hull = Hits(memory, voxel_m), Hull(memory, voxel_m)
        self.anchors = AnchorStore(memory, voxel_m)
        self.edits = Edits(self.anchors)
        tiled = self.tsdf, self.free, self.hits, self.hull, self.anchors
        self.by_name = {layer.name: layer for layer in tiled}

    def integrate(self, keyframe: Keyframe, only: Only = None) -> None:
        if keyframe.shapes:
            self.tsdf.integrate(keyframe, only)
        keyframe = keyframe.as_measured()
        self.free.integrate(keyframe, only)
        self.hull.integrate(keyframe, only)
        ends = self.hits.integrate(keyframe, only)
        if keyframe.from_sensor:  # stereo's rays stop well short of a surface
            self.free.close(*ends)

    def drop(self, tiles: Collection[Tile]) -> None:
        for layer in self.by_name.values():
            layer.drop(tiles)

    def write_back(self) -> None:
        """Bring the pages up to date, so that they hold the whole map."""
        self.keyframes.write_back()
        for layer in self.by_name.values():
            layer.write_back()
