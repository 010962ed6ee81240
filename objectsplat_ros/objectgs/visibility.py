"""Which anchors a keyframe really sees, and where: the depth test behind every vote."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch

from objectsplat_ros.core.images import project
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.core.transfer import download, indices
from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.splat.anchors import Anchors, camera_from_origin, render_anchors
from objectsplat_ros.splat.rasterizer import solid_depth

_SHARP_VOXEL_PX = 5.0  # a voxel this wide in the image gets a full vote


@dataclass(frozen=True)
class Shapes:
    """The visible anchors on the host, to find planes among."""

    positions: np.ndarray  # [V, 3] from the camera, along the world's axes
    normals: np.ndarray  # [V, 3] towards the camera
    colors: np.ndarray  # [V, 3]
    heights_m: np.ndarray  # over the camera, of all the anchors in view, hidden ones too
    depth_m: np.ndarray  # [H, W] what the anchors were tested against; 0 = nothing


class Visible:
    """Majority and probability voting take every view in which the map shows the anchor.

    Correspondence voting takes only views that measured it, as the track of an SfM point does.
    """

    def __init__(self, store: AnchorStore, keyframe: Keyframe, algorithm: str) -> None:
        camera, pose, voxel_m = keyframe.camera, keyframe.world_from_camera, store.voxel_m
        self._store, self.size = store, (camera.height, camera.width)
        self.tiles, rows, self.in_view = anchors_in_view(store, keyframe)
        positions = self.in_view.positions(pose[:3, 3])
        pixels, inside, z = project(positions, camera, camera_from_origin(pose, pose[:3, 3]))

        depth_m, tolerance_m = torch.zeros_like(keyframe.depth_m), torch.full_like(z, 2 * voxel_m)
        if keyframe.from_sensor or algorithm == "correspondence":
            depth_m = keyframe.depth_m
            measured_m = voxel_m + keyframe.sigma_m.take(pixels).clamp_(max=voxel_m)
            if algorithm == "correspondence":  # the measured point fell in the anchor's own cell
                measured_m = torch.full_like(z, voxel_m / 2)
            tolerance_m = torch.where(depth_m.take(pixels) > 0, measured_m, tolerance_m)
        if algorithm != "correspondence" and not (keyframe.from_sensor and bool(depth_m.all())):
            rendered_m = solid_depth(render_anchors(self.in_view, camera, pose))
            depth_m = torch.where(depth_m > 0, depth_m, rendered_m)
        surface_m, normals = depth_m.take(pixels), self.in_view.normals()
        cosines = (normals * positions).sum(1) / positions.norm(dim=1)
        # Depth changes quickly across a slanted surface, so the gap is taken along the normal.
        near = (z - surface_m).abs() * cosines.abs().clamp(min=0.5) < tolerance_m
        seen = indices(inside & keyframe.usable.take(pixels) & (surface_m > 0) & near)

        self.anchors, self._rows = self.in_view[seen], rows[seen]  # a copy to vote on
        weights = (voxel_m * camera.fx / _SHARP_VOXEL_PX / z[seen]).clamp_(0.1, 1)
        places, self.weights = download(torch.stack([pixels[seen].float(), weights]))
        self.rows, self.columns = np.divmod(places.astype(np.int64), camera.width)
        self._geometry = positions, -normals * cosines.sign()[:, None], seen, depth_m

    def __len__(self) -> int:
        return len(self.rows)

    def write(self) -> None:
        """Put `anchors` back into the map."""
        self._store.write(self.tiles, self._rows, self.anchors)

    def sample(self, image: np.ndarray) -> np.ndarray:
        return image[self.rows, self.columns]

    def read(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each anchor's mask in an image of them, and the weight of its vote.

        `weights` are up to 1, as a distant view resolves outlines less well. A vote from the
        very edge of a mask counts half.
        """
        kernel = np.ones((3, 3), np.uint8)
        outlines = cv2.morphologyEx(image.astype(np.float32), cv2.MORPH_GRADIENT, kernel) > 0
        halved = np.where(self.sample(outlines), 0.5, 1).astype(np.float32)
        return self.sample(image), self.weights * halved

    @cached_property
    def shapes(self) -> Shapes:
        positions, normals, seen, depth_m = self._geometry
        own = torch.stack([positions[seen], normals[seen], self.anchors.color])
        parts = own, positions[:, 2], depth_m
        flat = download(torch.cat([part.flatten() for part in parts]))
        own_m, heights_m, image = np.split(flat, np.cumsum([part.numel() for part in parts[:2]]))
        where, facing, colors = own_m.reshape(own.shape)
        return Shapes(where, facing, colors, heights_m, image.reshape(self.size))


def anchors_in_view(
    store: AnchorStore, keyframe: Keyframe
) -> tuple[list[Tile], torch.Tensor, Anchors]:
    """Hidden ones too, with their tiles and their rows in those."""
    far_m = float(np.clip(keyframe.far_m, 200 * store.voxel_m, 600 * store.voxel_m))
    tiles = store.in_view(keyframe.camera, keyframe.world_from_camera, far_m)
    near = store.gather(tiles)
    rows = indices(near.in_view(keyframe.camera, keyframe.world_from_camera, far_m))
    return tiles, rows, near[rows]


def resize_ids(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """The same field of view on another grid, for any integer type."""
    rows = ((np.arange(height) + 0.5) * image.shape[0] / height).astype(np.intp)
    columns = ((np.arange(width) + 0.5) * image.shape[1] / width).astype(np.intp)
    return image[rows][:, columns]
