"""A sparse, weighted, truncated signed distance field over pages."""

from collections.abc import Collection
from dataclasses import dataclass

import cv2
import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.tiles import TILE, Tile, group_by_tile, tiles_between, tiles_in_view
from objectsplat_ros.map import fusion
from objectsplat_ros.map.fusion import BLOCK, CHANNELS
from objectsplat_ros.map.packing import Arrays
from objectsplat_ros.map.pages import PageKey, Pages


@dataclass(frozen=True)
class Scan:
    """A depth image and how far to trust it. Images are [H, W] float32."""

    camera: Pinhole
    world_from_camera: np.ndarray
    depth_m: np.ndarray  # 0 = adds nothing and clears nothing
    sigma_m: np.ndarray
    weight: np.ndarray  # 0 = adds no surface, but still clears the space well before it
    color: np.ndarray  # [H, W, 3] 0 to 1
    survival: float  # the share of a voxel's weight that is left after a ray passes through it


class Volume:
    """Distances are positive in free space and measured to each pixel's tangent plane.

    A tile's page holds `blocks` [N, 8, 8, 8, CHANNELS] and `slots`, a cube of indices into them
    with -1 where there is none. `detail` divides the map's voxel and leaves the tile as it is.
    """

    def __init__(
        self, pages: Pages, layer: str, voxel_m: float, max_weight: float, detail: int = 1
    ) -> None:
        self.voxel_m = voxel_m / detail
        self.side = TILE * detail
        self.max_weight = max_weight
        self._pages, self._layer = pages, layer

    def tiles(self) -> list[Tile]:
        return [key[1:] for key in self._pages.keys(self._layer)]

    def __contains__(self, tile: Tile) -> bool:
        return (self._layer, *tile) in self._pages

    def check(self, key: PageKey, page: Arrays) -> None:
        """Raise ValueError for a page of this layer that would lead the kernels out of bounds."""
        if key[0] == self._layer:
            slots, blocks = page["slots"], page["blocks"]
            layout = slots.dtype, slots.shape, blocks.dtype, blocks.shape[1:]
            wanted = np.int16, (self.side // BLOCK,) * 3, np.float32, (BLOCK,) * 3 + (CHANNELS,)
            if layout != wanted or slots.max() >= len(blocks):
                raise ValueError(f"the page {key} is malformed")

    def drop(self, tiles: Collection[Tile]) -> None:
        for tile in tiles:
            self._pages.delete((self._layer, *tile))

    def integrate(
        self, scan: Scan, far_m: float, only: Collection[Tile] | None = None
    ) -> set[Tile]:
        """Fuse a scan, into `only` those tiles if given. Returns the tiles whose window changed."""
        camera = scan.camera
        lens = float(camera.fx), float(camera.fy), float(camera.cx), float(camera.cy)
        pixels = self._pixels(scan, lens)
        far_m = min(far_m, float(scan.depth_m.max())) + 6 * self.voxel_m
        pose = np.ascontiguousarray(scan.world_from_camera)
        self._allocate(fusion.blocks_hit(pixels, lens, pose, self.voxel_m), only)

        camera_from_world = rigid.invert(pose)
        world_from_index = np.diag([self.voxel_m] * 3 + [1.0])
        color = np.ascontiguousarray(scan.color, np.float32)
        changed: set[Tile] = set()
        for tile in tiles_in_view(camera, pose, far_m, self.side * self.voxel_m):
            key = self._layer, *tile
            if (only is not None and tile not in only) or not (page := self._pages.get(key)):
                continue
            corner = np.array(tile) * self.side
            world_from_index[:3, 3] = (corner + 0.5) * self.voxel_m
            voxels = page["slots"], page["blocks"], camera_from_world @ world_from_index
            low, high = fusion.fuse_tile(
                *voxels, self.voxel_m, lens, pixels, color, far_m, self.max_weight, scan.survival
            )
            if high[0] >= 0:
                self._pages.put(key, page)
                low, high = (corner + low - 1) // self.side, (corner + high + 1) // self.side
                changed.update(tiles_between(low, high))
        return changed

    def window(self, tile: Tile) -> np.ndarray:
        """A dense copy of a tile and one voxel more all round: [S, S, S, CHANNELS]."""
        window = np.zeros((self.side + 2,) * 3 + (CHANNELS,), np.float32)
        for other in tiles_between(np.subtract(tile, 1), np.add(tile, 1)):
            if page := self._pages.get((self._layer, *other)):
                x, y, z = ((a - b) * self.side + 1 for a, b in zip(other, tile, strict=True))
                fusion.paste_tile(page["slots"], page["blocks"], window, x, y, z)
        return window

    def at(self, points: np.ndarray) -> np.ndarray:
        """[N, CHANNELS] of the voxels that hold the points; zeros where there is none."""
        cells = np.floor(points / self.voxel_m).astype(np.int64)
        voxels = np.zeros((len(points), CHANNELS), np.float32)
        for tile, rows in group_by_tile(cells // self.side):
            if page := self._pages.get((self._layer, *tile)):
                slots = page["slots"][tuple((cells[rows] % self.side // BLOCK).T)]
                rows, slots = rows[slots >= 0], slots[slots >= 0]
                voxels[rows] = page["blocks"][(slots, *(cells[rows] % BLOCK).T)]
        return voxels

    def _pixels(self, scan: Scan, lens: tuple[float, float, float, float]) -> np.ndarray:
        """What the kernels need of each pixel, side by side, in the order that `fusion` names."""
        depth_m = np.ascontiguousarray(scan.depth_m, np.float32)
        band_m = np.minimum(2 * scan.sigma_m, 6 * self.voxel_m)
        front_m, behind_m = (np.maximum(band_m, voxels * self.voxel_m) for voxels in (3, 2))
        # A voxel is seen through only if the rays beside it pass too, which spares thin objects.
        clear_m = np.where(depth_m > 0, depth_m - 3 * scan.sigma_m - self.voxel_m, np.float32(1e6))
        clear_m = cv2.erode(clear_m, np.ones((7, 7), np.uint8))
        weight = scan.weight * (depth_m > 0)
        channels = depth_m, weight, fusion.slants(depth_m, lens), front_m, behind_m, clear_m
        return np.stack(channels, axis=-1, dtype=np.float32)

    def _allocate(self, blocks: np.ndarray, only: Collection[Tile] | None) -> None:
        across = self.side // BLOCK
        for tile, rows in group_by_tile(blocks // across):
            if only is not None and tile not in only:
                continue
            page = self._pages.get((self._layer, *tile)) or {
                "slots": np.full((across,) * 3, -1, np.int16),
                "blocks": np.empty((0, BLOCK, BLOCK, BLOCK, CHANNELS), np.float32),
            }
            slots, old = page["slots"], page["blocks"]
            wanted = np.zeros(slots.shape, bool)
            wanted[tuple((blocks[rows] % across).T)] = True
            wanted &= slots < 0
            if count := int(wanted.sum()):
                grown = np.concatenate([old, np.zeros((count, *old.shape[1:]), np.float32)])
                slots[wanted] = len(old) + np.arange(count)
                self._pages.put((self._layer, *tile), {"slots": slots, "blocks": grown})
