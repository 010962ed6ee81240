"""A map of surfaces and objects, and all that can be asked of it. Answers are in the map frame."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.snapshot import Chunk, Grid, MapObject, Room, Snapshot
from objectsplat_ros.core.tiles import TILE, Tile, tiles_around, tiles_between
from objectsplat_ros.core.transfer import download, indices
from objectsplat_ros.errors import UserError
from objectsplat_ros.map.anchor_store import MARGIN_CELLS
from objectsplat_ros.map.keyframe_store import Entry
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.map.placement import Placement
from objectsplat_ros.objectgs.labeller import Labeller
from objectsplat_ros.planning.columns import Columns
from objectsplat_ros.planning.occupancy import Occupancy
from objectsplat_ros.scene_graph import queries
from objectsplat_ros.scene_graph.graph import SceneGraph
from objectsplat_ros.scene_graph.pictures import SAMPLES, Album, Picture
from objectsplat_ros.scene_graph.surroundings import NORMAL, POSITION, Surroundings
from objectsplat_ros.scene_graph.words import checked_name, fit_of_name
from objectsplat_ros.settings.planning import PlanningSettings
from objectsplat_ros.settings.tree import Settings
from objectsplat_ros.splat.anchors import render_anchors
from objectsplat_ros.splat.ids import render_ids
from objectsplat_ros.splat.rasterizer import SOLID_ALPHA, solid_depth
from objectsplat_ros.surface.chunks import build_chunks, concatenate, part_of
from objectsplat_ros.surface.distance import Distances


class SceneMap:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.layers = Layers(settings.map, device)
        self.keyframes = self.layers.keyframes
        self.placement = Placement(self.keyframes, settings.map)
        self.labels = Labeller(settings.objects, self.layers.anchors)
        self.graph = SceneGraph(self.layers, self.labels)
        self.unsolved: list[Entry] = []  # keyframes that are fused, and have no surfels yet
        self.stamp_ns = 0  # of the newest keyframe that has
        self._occupancy = Occupancy(
            settings.planning, Columns(self.layers), settings.map.max_range_m
        )

    @property
    def map_frame(self) -> str:
        """Empty until the first frame."""
        return self.placement.map_frame

    @property
    def why_no_grid(self) -> str:
        """Empty unless the checks of the poses have withheld the grid."""
        heeded = {"up": self.settings.input.check_up, "poses": self.settings.input.check_poses}
        return " ".join(why for kind, why in self.placement.faults.items() if why and heeded[kind])

    @property
    def has_surface(self) -> bool:
        """Any that the user has not removed."""
        edits = self.layers.edits
        return any(len(edits.records([tile])) for tile in edits.store.tiles())

    def snapshot(self) -> Snapshot:
        """The whole map. A `Subscriber` gives what changes."""
        chunks = self.chunks(tiles_around(self.layers.anchors.tiles()))
        return Snapshot(self.map_frame, self.stamp_ns, chunks, self.objects())

    def chunks(self, tiles: Iterable[Tile]) -> dict[Tile, Chunk]:
        """Of those of the tiles that hold anything."""
        place = self.placement.origin, self.settings.map.mesh_detail
        return dict(build_chunks(self.layers.edits, sorted(tiles), *place))

    def objects(self) -> tuple[MapObject, ...]:
        return self.graph.update(self.placement.origin)[0]

    def rooms(self) -> tuple[Room, ...]:
        return self.graph.update(self.placement.origin)[1]

    def find(self, text: str) -> list[tuple[int, float]]:
        """Ids and scores of the objects that fit the text, best first. It may name places too."""
        objects, renamed = self.objects(), self.layers.edits.renamed
        ids = [found.id for found in objects]

        def named(phrase: str) -> dict[int, float]:
            scores = dict(self.labels.namer.find(phrase, (i for i in ids if i not in renamed)))
            given = ((i, fit_of_name(phrase, renamed[i])) for i in ids if i in renamed)
            return scores | {object_id: fit for object_id, fit in given if fit}

        return queries.find(text, objects, named)

    def pictures(self, ids: Iterable[int]) -> Iterator[Picture | None]:
        """The best of each object; None where no keyframe that is kept shows it."""
        album = Album(self.keyframes, self.layers.voxel_m)
        around = Surroundings(self.layers.edits, np.zeros(3))
        for object_id, tiles in map(self._locate, ids):
            own = around.sample(object_id, tiles, SAMPLES)
            yield album.best(own[:, POSITION], own[:, NORMAL])

    def anchors(self, tiles: Iterable[Tile] | None = None) -> np.ndarray:
        """ANCHOR records, of some tiles or of all."""
        anchors = self.layers.edits.records(self.layers.anchors.tiles() if tiles is None else tiles)
        anchors["position"] += self.placement.origin
        return anchors

    def render(
        self, camera: Pinhole, map_from_camera: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Colour (uint8), depth in metres and ids (uint32); zeros where there is no surface."""
        pose, far_m = self.placement.to_world(map_from_camera), self.settings.map.max_range_m
        anchors = self.layers.edits.gather(self.layers.anchors.in_view(camera, pose, far_m))
        anchors = anchors[indices(anchors.in_view(camera, pose, far_m))]
        rendering = render_anchors(anchors, camera, pose)
        unblended = rendering.color / rendering.alpha.clamp(min=SOLID_ALPHA)[..., None]
        color = download((255 * unblended.clamp(0, 1)).round().byte().contiguous())
        return color, download(solid_depth(rendering)), render_ids(anchors, camera, pose)

    def grid(self) -> Grid | None:
        """None until ground has been seen, and while `why_no_grid` gives a reason."""
        if self.why_no_grid:
            return None
        entries = [entry for entry in self.keyframes.entries.values() if entry.measured]
        return self._occupancy.grid(entries, self.placement.origin)

    def grid_problem(self) -> str:
        """What a planner's user should know of the last grid, or nothing. Any thread may ask."""
        return self.why_no_grid or self._occupancy.problem

    def ground_heights(self, xy_map: np.ndarray) -> np.ndarray:
        """[N] of the last grid's ground, or of the nearest ground, at places [N, 2]."""
        origin = self.placement.origin
        return self._occupancy.heights(xy_map - origin[:2]) + origin[2]

    def describe_robot(self, planning: PlanningSettings) -> None:
        """From now on, the grid is for this robot."""
        self.settings, self._occupancy.robot = replace(self.settings, planning=planning), planning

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
        layers, most_m = self.layers, self.settings.planning.max_distance_m
        points = np.asarray(points_map, np.float64) - self.placement.origin
        return Distances(layers.edits, layers.free, most_m).at(points)

    def object_chunk(self, object_id: int) -> Chunk:
        return next(self.object_chunks([object_id]))

    def object_chunks(self, ids: Iterable[int]) -> Iterator[Chunk]:
        """A tile that several of them share is meshed once."""
        located = [(i, self._reached_by(i, tiles)) for i, tiles in map(self._locate, ids)]
        chunks = self.chunks(set().union(*(tiles for _, tiles in located)))
        for object_id, tiles in located:
            yield concatenate(part_of(chunks[t], object_id) for t in sorted(tiles & chunks.keys()))

    def _reached_by(self, object_id: int, tiles: list[Tile]) -> set[Tile]:
        """An object's surface may reach a little into tiles that hold none of its anchors."""
        reached: set[Tile] = set()
        for tile in tiles:
            anchors = self.layers.anchors.records([tile])
            cells = anchors["cell"][anchors["label"] == object_id]
            low, high = cells.min(axis=0) - MARGIN_CELLS, cells.max(axis=0) + MARGIN_CELLS
            reached.update(tiles_between(low // TILE, high // TILE))
        return reached

    def remove_object(self, object_id: int) -> None:
        self.layers.edits.removed.add(self._edit(object_id))

    def recolor_object(self, object_id: int, rgb: Sequence[int]) -> None:
        if len(rgb) != 3 or not all(0 <= value <= 255 for value in rgb):
            raise UserError(f"{list(rgb)} is not a colour. Give red, green and blue, 0 to 255.")
        self.layers.edits.recolored[self._edit(object_id)] = tuple(int(value) for value in rgb)

    def rename_object(self, object_id: int, name: str) -> None:
        """An empty name gives the naming back to the models."""
        name, renamed = checked_name(name), self.layers.edits.renamed
        object_id = self._edit(object_id)
        renamed.pop(object_id, None)
        if name:
            renamed[object_id] = name

    def merge_objects(self, ids: Sequence[int]) -> int:
        """The others become part of the first, whose id is returned."""
        target, *sources = dict.fromkeys(self._locate(each)[0] for each in ids) or [0]
        if not sources:
            raise UserError("A merge needs at least two objects that are not one already.")
        edits = self.layers.edits
        for source in sources:
            self.labels.merge_by_hand(source, target)
            for kept in (edits.renamed, edits.recolored):
                if source in kept:
                    kept.setdefault(target, kept.pop(source))  # type: ignore[arg-type]
        return self._edit(target)

    def _edit(self, object_id: int) -> int:
        object_id, tiles = self._locate(object_id)
        self.labels.pin(object_id)
        self.layers.anchors.touch(tiles)
        return object_id

    def _locate(self, object_id: int) -> tuple[int, list[Tile]]:
        """The id that the object has now, after any merges, and its tiles."""
        current = self.labels.current(int(object_id))
        if current not in self.layers.edits.removed and (tiles := self.labels.tiles_of(current)):
            return current, tiles
        raise UserError(f"The map has no object {object_id}. Take an id from its list of objects.")
