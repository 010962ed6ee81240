"""The map's layers, and everything that can be asked of them. Answers are in the map frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.snapshot import Chunk, Grid, MapObject, Snapshot
from objectsplat_ros.core.tiles import Tile, tiles_between
from objectsplat_ros.errors import UserError
from objectsplat_ros.map.edits import Edits
from objectsplat_ros.map.keyframe_store import Entry, KeyframeStore
from objectsplat_ros.map.pages import Pages
from objectsplat_ros.map.placement import Placement
from objectsplat_ros.map.surfel_store import AnchorStore
from objectsplat_ros.map.tsdf import Evidence
from objectsplat_ros.objectgs.labeller import Labeller
from objectsplat_ros.planning.layers import Planning
from objectsplat_ros.settings.planning import PlanningSettings
from objectsplat_ros.settings.tree import Settings
from objectsplat_ros.splat.anchors import render_anchors
from objectsplat_ros.splat.ids import render_ids
from objectsplat_ros.splat.rasterizer import SOLID_ALPHA, solid_depth
from objectsplat_ros.surface.chunks import Chunks, concatenate
from objectsplat_ros.surface.rendered import Surface


class Atlas:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        voxel_m, range_m = settings.map.voxel_m, settings.map.max_range_m
        self.pages = Pages(settings.map.memory_mb << 20, settings.map.page_folder)
        self.keyframes = KeyframeStore(self.pages, settings.map)
        self.placement = Placement(self.keyframes, settings.map)
        self.evidence = Evidence(self.pages, voxel_m, range_m)
        self.store = AnchorStore(self.pages, voxel_m)
        self.edits = Edits(self.store)
        self.surface = Surface(self.pages, self.store, settings.map, device)
        self.chunks = Chunks(self.surface, self.store, self.edits)
        self.planning = Planning(settings.planning, settings.map, self.pages, self.edits)
        self.labels = Labeller(settings.objects, self.store, voxel_m, device)
        self.unsolved: list[Entry] = []  # keyframes in the evidence that have no surfels yet
        self.stamp_ns = 0  # of the newest keyframe that has

    @property
    def map_frame(self) -> str:
        """Empty until the first frame."""
        return self.placement.map_frame

    @property
    def why_no_grid(self) -> str:
        """Empty unless the checks of the poses have withheld the grid."""
        heeded = {"up": self.settings.input.check_up, "poses": self.settings.input.check_poses}
        return " ".join(why for kind, why in self.placement.doubts.items() if why and heeded[kind])

    def snapshot(self, everything: bool = False) -> Snapshot:
        """The chunks that differ from the last snapshot's, or all of them, with emptied ones."""
        chunks = {}
        for tile in self.chunks.outdated(everything):
            if chunk := self.chunks.publish(tile, self.placement.origin, always=everything):
                chunks[tile] = chunk
            self.pages.try_trim()
        changes = self.labels.take_changes()
        return Snapshot(self.map_frame, self.stamp_ns, chunks, self.objects(), changes)

    def objects(self) -> tuple[MapObject, ...]:
        listed = self.labels.listing.objects(self.placement.origin)
        return tuple(found for found in listed if found.id not in self.edits.removed)

    def find(self, text: str) -> list[tuple[int, float]]:
        """Ids and scores of the objects that fit the text, best first."""
        return self.labels.namer.find(text, (found.id for found in self.objects()))

    def anchors(self) -> np.ndarray:
        anchors = self.edits.gather(self.store.tiles())
        anchors["position"] += self.placement.origin
        self.pages.try_trim()
        return anchors

    def render(
        self, camera: Pinhole, map_from_camera: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Colour (uint8), depth in metres and ids (uint32); zeros where there is no surface."""
        pose = self.placement.to_world(map_from_camera)
        anchors = self.edits.apply(self.store.in_view(camera, pose, self.settings.map.max_range_m))
        rendering = render_anchors(anchors, camera, pose, self.device)
        unblended = rendering.color / rendering.alpha.clamp(min=SOLID_ALPHA)[..., None]
        color = (255 * unblended.clamp(0, 1)).round().byte().contiguous().numpy(force=True)
        depth_m = solid_depth(rendering).numpy(force=True)
        self.pages.try_trim()
        return color, depth_m, render_ids(anchors, camera, pose, self.device)

    def grid(self) -> Grid | None:
        """None until ground has been seen, and while `why_no_grid` gives a reason."""
        if self.why_no_grid:
            return None
        entries = [entry for entry in self.keyframes.entries.values() if entry.measured]
        grid = self.planning.occupancy.grid(entries, self.placement.origin)
        self.pages.try_trim()
        return grid

    def grid_problem(self) -> str:
        """What a planner's user should know of the last grid, or nothing. Any thread may ask."""
        return self.why_no_grid or self.planning.occupancy.problem

    def ground_heights(self, xy_map: np.ndarray) -> np.ndarray:
        """[N] of the last grid's ground, or of the nearest ground, at places [N, 2]."""
        origin = self.placement.origin
        return self.planning.occupancy.heights(xy_map - origin[:2]) + origin[2]

    def describe_robot(self, planning: PlanningSettings) -> None:
        """From now on, the grid is for this robot."""
        self.settings = replace(self.settings, planning=planning)
        self.planning.describe_robot(planning)

    def robot_position(self) -> np.ndarray | None:
        """[3] where the robot was at the newest keyframe; None in an empty map."""
        entries = self.keyframes.entries.values()
        if not entries:
            return None
        # The base is fixed to the camera, and only measured keyframes say where.
        base = next((e.stretch["ends"][1] for e in reversed(entries) if e.measured), np.zeros(3))
        pose = next(reversed(entries)).world_from_camera
        return pose[:3, :3] @ base + pose[:3, 3] + self.placement.origin

    def distances(self, points_map: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Signed distance, its gradient, and whether the space is known, at points [N, 3]."""
        answer = self.planning.distances(points_map - self.placement.origin)
        self.pages.try_trim()
        return answer

    def object_chunk(self, object_id: int) -> Chunk:
        object_id, tiles = self._locate(object_id)
        # Its surface may reach a little into tiles that hold none of its anchors.
        around = {t for tile in tiles for t in tiles_between(np.subtract(tile, 1), np.add(tile, 1))}
        origin = self.placement.origin
        return concatenate(self.chunks.build(tile, origin, object_id) for tile in sorted(around))

    def remove_object(self, object_id: int) -> None:
        self.edits.removed.add(self._edit(object_id))

    def recolor_object(self, object_id: int, rgb: Sequence[int]) -> None:
        if len(rgb) != 3 or not all(0 <= value <= 255 for value in rgb):
            raise UserError(f"{list(rgb)} is not a colour. Give red, green and blue, 0 to 255.")
        self.edits.recolored[self._edit(object_id)] = tuple(int(value) for value in rgb)

    def _edit(self, object_id: int) -> int:
        object_id, tiles = self._locate(object_id)
        self.labels.pin(object_id)
        self.store.touch(tiles)
        return object_id

    def _locate(self, object_id: int) -> tuple[int, list[Tile]]:
        """The id that the object has now, after any merges, and its tiles."""
        if 0 < object_id < 2**32:
            current = int(self.labels.resolve(np.array([object_id], np.uint32))[0])
            if current not in self.edits.removed and (tiles := self.labels.tiles_of(current)):
                return current, tiles
        raise UserError(f"The map has no object {object_id}. Take an id from its list of objects.")
