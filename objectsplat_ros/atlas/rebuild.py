"""After keyframes have moved: the stale tiles, made again from the keyframes that see them."""

import sys

import numpy as np

from objectsplat_ros.core.tiles import TILE, Tile, as_tiles
from objectsplat_ros.map.keyframe_store import Entry
from objectsplat_ros.map.pages import Pages
from objectsplat_ros.map.surfel_store import AnchorStore
from objectsplat_ros.quicksplat.loop import QuickSplat
from objectsplat_ros.quicksplat.update import Region
from objectsplat_ros.scene_map import Atlas

AREA_TILES = 8  # how far one rebuild reaches, so that mapping goes on between the parts of a loop
GROUP = 10  # keyframes that are solved together


def rebuild_nearest(atlas: Atlas, quicksplat: QuickSplat, effort: float) -> None:
    """Rebuild the stale area nearest to the robot. It stays stale if anything fails."""
    area = _nearest_area(atlas)
    entries, store = _seeing(atlas, area), atlas.keyframes

    atlas.evidence.volume.drop(area)
    atlas.planning.drop(area)
    for keyframe in store.replay(entries):
        atlas.evidence.integrate(keyframe, area)
        atlas.planning.integrate(keyframe, area)

    solved = AnchorStore(Pages(sys.maxsize), atlas.store.voxel_m)
    for first in range(0, len(entries), GROUP):
        views = list(store.replay(entries[first : first + GROUP]))
        region = Region(views, atlas.evidence, area)
        region.replace(solved, region.solve(quicksplat, views, effort))
    atlas.store.remove(atlas.store.gather(area)["cell"])
    atlas.store.update(solved.gather(solved.tiles()))

    for keyframe in store.replay([entry for entry in entries if entry.has_ids]):
        atlas.labels.revote(keyframe)
        store.store_ids(keyframe)
    for keyframe in store.replay([entry for entry in entries if not entry.has_ids]):
        atlas.labels.observe(keyframe)
    atlas.surface.fuse_afresh(area, store.replay(entries))
    atlas.placement.stale -= area


def _nearest_area(atlas: Atlas) -> set[Tile]:
    stale = np.array(sorted(atlas.placement.stale))
    robot = next(reversed(atlas.keyframes.entries.values())).world_from_camera[:3, 3]
    nearest = stale[
        np.linalg.norm((stale + 0.5) * TILE * atlas.store.voxel_m - robot, axis=1).argmin()
    ]
    return set(as_tiles(stale[np.abs(stale - nearest).max(axis=1) <= AREA_TILES]))


def _seeing(atlas: Atlas, area: set[Tile]) -> list[Entry]:
    tile_m = TILE * atlas.store.voxel_m
    corners_m = np.array(list(area)) * tile_m
    low, high = corners_m.min(axis=0), corners_m.max(axis=0) + tile_m

    def sees(entry: Entry) -> bool:
        eye, camera = entry.world_from_camera[:3, 3], entry.camera
        longest_ray = np.linalg.norm([camera.width / camera.fx, camera.height / camera.fy, 1])
        near = np.linalg.norm(eye - eye.clip(low, high)) < (entry.far_m + tile_m) * longest_ray
        return bool(near) and not area.isdisjoint(atlas.keyframes.tiles(entry))

    return [entry for entry in atlas.keyframes.entries.values() if entry.measured and sees(entry)]
