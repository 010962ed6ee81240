"""The surface that the surfels show: their rendered depth, fused for meshing."""

from collections.abc import Collection, Iterable

import cv2
import numpy as np
import torch

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.map.pages import Pages
from objectsplat_ros.map.surfel_store import AnchorStore
from objectsplat_ros.settings.mapping import MapSettings
from objectsplat_ros.splat.anchors import render_anchors
from objectsplat_ros.splat.rasterizer import solid_depth
from objectsplat_ros.surface.volume import Scan, Volume

# While mapping, newer renders show newer surfels and soon outweigh the old. Renders of finished
# surfels are all as good as each other.
LIVE_WEIGHT, FINAL_WEIGHT = 3.0, 100.0
USUAL_VOXELS = 60  # a view from this far has weight 1; nearer ones are sharper, and have up to 4
HALVED_FROM_FX = 200  # from here on, half the resolution still has a pixel for each mesh cell


class Surface:
    def __init__(
        self, pages: Pages, anchors: AnchorStore, settings: MapSettings, device: torch.device
    ) -> None:
        self.volume = Volume(pages, "surface", settings.voxel_m, LIVE_WEIGHT, settings.mesh_detail)
        self.changed: set[Tile] = set()  # tiles to mesh again; their reader empties it
        self._anchors, self._settings, self._device = anchors, settings, device

    def fuse(self, keyframe: Keyframe, only: Collection[Tile] | None = None) -> None:
        """Add the surfels' depth at a keyframe's pose, in the colours of its image."""
        assert keyframe.depth_m is not None and keyframe.sigma_m is not None
        voxel_m, far_m = self._settings.voxel_m, max(self._settings.max_range_m, keyframe.far_m)
        step = 2 if keyframe.camera.fx >= HALVED_FROM_FX * self._settings.mesh_detail else 1
        size = keyframe.camera.width // step, keyframe.camera.height // step
        camera, pose = keyframe.camera.resized(*size), keyframe.world_from_camera
        anchors = self._anchors.in_view(camera, pose, far_m)
        if not len(anchors):
            return
        depth_m = solid_depth(render_anchors(anchors, camera, pose, self._device)).numpy(force=True)

        # Where a measurement says otherwise, the render looks through a hole in the surfels or
        # overhangs their silhouette, or the scene has changed since the keyframe.
        measured_m, sigma_m = keyframe.depth_m[::step, ::step], keyframe.sigma_m[::step, ::step]
        agrees = (measured_m == 0) | (np.abs(depth_m - measured_m) < 3 * sigma_m + 2 * voxel_m)
        depth_m = depth_m * (agrees & (depth_m < far_m) & keyframe.usable[::step, ::step])

        weight = (USUAL_VOXELS * voxel_m / np.maximum(depth_m, USUAL_VOXELS * voxel_m / 2)) ** 2
        color = cv2.resize(keyframe.color, size, interpolation=cv2.INTER_AREA)
        color = np.minimum(color * np.float32(np.exp(-keyframe.log_gain) / 255), 1)
        blur_m = np.full_like(depth_m, self.volume.voxel_m / 2)
        scan = Scan(camera, pose, depth_m, blur_m, weight, color, survival=0.6)
        self.changed |= self.volume.integrate(scan, far_m, only)

    def fuse_afresh(self, tiles: Collection[Tile] | None, keyframes: Iterable[Keyframe]) -> None:
        """Replace some tiles, or all, by what the keyframes see of the surfels as they are now."""
        dropped = [t for t in (self.volume.tiles() if tiles is None else tiles) if t in self.volume]
        self.volume.drop(dropped)
        self.changed.update(dropped)
        self.volume.max_weight = FINAL_WEIGHT
        try:
            for keyframe in keyframes:
                self.fuse(keyframe, tiles)
        finally:
            self.volume.max_weight = LIVE_WEIGHT
