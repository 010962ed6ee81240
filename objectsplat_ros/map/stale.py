"""Which part of the map to make again first, once keyframes have moved."""

import numpy as np

from objectsplat_ros.core.tiles import Tile, as_tiles, tile_array
from objectsplat_ros.map.keyframe_store import Entry, KeyframeStore

AREA_TILES = 8  # how far one rebuild reaches, so that mapping goes on between the parts of a loop


def nearest_stale_area(stale: set[Tile], store: KeyframeStore) -> tuple[set[Tile], list[Entry]]:
    """The stale tiles around the one nearest to the robot, and the keyframes that see them."""
    tiles, tile_m = tile_array(sorted(stale)), store.tile_m
    robot = next(reversed(store.entries.values())).world_from_camera[:3, 3]
    nearest = tiles[np.linalg.norm((tiles + 0.5) * tile_m - robot, axis=1).argmin()]
    tiles = tiles[np.abs(tiles - nearest).max(axis=1) <= AREA_TILES]
    area, low, high = (
        set(as_tiles(tiles)),
        tiles.min(axis=0) * tile_m,
        (tiles.max(axis=0) + 1) * tile_m,
    )

    def sees(entry: Entry) -> bool:
        eye, camera = entry.world_from_camera[:3, 3], entry.camera
        longest_ray = np.linalg.norm([camera.width / camera.fx, camera.height / camera.fy, 1])
        near = np.linalg.norm(eye - eye.clip(low, high)) < (entry.far_m + tile_m) * longest_ray
        return bool(near) and not area.isdisjoint(store.tiles(entry))

    return area, [entry for entry in store.entries.values() if entry.measured and sees(entry)]
