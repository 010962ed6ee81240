"""The occupancy grid: where the robot can stand on the ground of its storey.

    columns -> levels -> ground, from where the robot stands -> flags of the band -> cells

Each step is taken again only for the columns whose input changed, but for the ground's.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from objectsplat_ros.core.snapshot import Grid
from objectsplat_ros.core.tiles import TILE, group_by_tile
from objectsplat_ros.map.keyframe_store import Entry
from objectsplat_ros.planning import footing
from objectsplat_ros.planning.band import SEEN_SHARE, Body, survey
from objectsplat_ros.planning.canvas import Canvas
from objectsplat_ros.planning.cells import COARSEST_M, FREE, HALO, SEEN, UNKNOWN, decide, too_steep
from objectsplat_ros.planning.columns import Columns, Place
from objectsplat_ros.planning.ground import find_ground
from objectsplat_ros.planning.track import driven
from objectsplat_ros.settings.planning import PlanningSettings

AHEAD_M = 3.0  # up to here, a camera can tell an overhang from what is behind it
_AROUND = list(itertools.product((-1, 0, 1), repeat=2))


@dataclass(frozen=True)
class _Judged:
    feet: np.ndarray  # [TILE, TILE] FOOT
    seen: np.ndarray  # [TILE, TILE] SEEN
    body: Body

    @cached_property
    def ground_m(self) -> np.ndarray:
        return np.where(self.feet["seen"], self.feet["height_m"], np.nan)

    def looks_like(self, other: "_Judged") -> bool:
        """Whether the two give the same cells."""
        pairs = (self.seen, other.seen), (self.ground_m, other.ground_m)
        return self.body == other.body and all(a.tobytes() == b.tobytes() for a, b in pairs)


class Occupancy:
    def __init__(self, robot: PlanningSettings, columns: Columns, max_range_m: float) -> None:
        self.robot, self.problem = robot, ""
        self._columns, self._voxel_m = columns, columns.voxel_m
        self._ahead_m = min(AHEAD_M, max_range_m)
        self._judged: dict[Place, _Judged] = {}
        self._unsurveyed: set[Place] = set()
        self._undrawn: set[Place] = set()  # outlives a refusal of the extent
        self._canvas, self._start_m = Canvas(), 0.0
        self._grid: Grid | None = None

    def grid(self, entries: Sequence[Entry], origin: np.ndarray) -> Grid | None:
        """The grid in the map frame, where the world's zero is at `origin`; None before ground.

        While nothing changes, the same object is returned. Its cells are never written again.
        """
        self._unsurveyed |= self._columns.update()
        feet, body, self.problem = self._stand(entries, float(origin[2]))
        for place in self._judged.keys() - feet.keys():
            del self._judged[place]
            self._undrawn.add(place)
        for place, own in feet.items():
            old = self._judged.get(place)
            moved = old is None or old.body != body or old.feet.tobytes() != own.tobytes()
            if moved or place in self._unsurveyed:
                assert body is not None
                new = _Judged(own.copy(), survey(self._columns, place, own, body), body)
                if old is None or not old.looks_like(new):
                    self._undrawn.add(place)
                self._judged[place] = new
        self._unsurveyed.clear()
        near = {(i + a, j + b) for i, j in self._undrawn for a, b in _AROUND}
        self._canvas.draw({place: self._patch(place) for place in near})
        self._undrawn.clear()

        cells, old_grid = self._canvas.cells, self._grid
        corner = origin + np.append(self._canvas.low * TILE * self._voxel_m, self._start_m)
        same = (
            old_grid is not None and old_grid.cells is cells and (old_grid.origin == corner).all()
        )
        if cells.size and not same:
            self._grid = Grid(cells, self._voxel_m, corner)
        if feet and not self.problem and not (cells == FREE).any():
            self.problem = (
                "No cell of the occupancy grid is free. The camera has to see the ground, and the "
                "space over it, on its way."
            )
        return self._grid

    def heights(self, xy: np.ndarray) -> np.ndarray:
        """Of the last grid's ground at places [N, 2], all in the world frame."""
        cells = np.pad(np.floor(xy / self._voxel_m).astype(np.int64), ((0, 0), (0, 1)))
        heights_m = np.full(len(xy), self._start_m)
        for tile, rows in group_by_tile(cells // TILE):
            if judged := self._judged.get(tile[:2]):
                heights_m[rows] = judged.feet["height_m"][tuple((cells[rows, :2] % TILE).T)]
        return heights_m

    def _stand(
        self, entries: Sequence[Entry], origin_m: float
    ) -> tuple[dict[Place, np.ndarray], Body | None, str]:
        """The ground's FOOT records by column, the robot on it, and any problem."""
        robot, voxel_m, summaries = self.robot, self._voxel_m, self._columns.summaries
        if not entries or not summaries:
            return {}, None, ""
        segments, entries = driven(entries, robot), footing.on_this_storey(entries)
        cameras = np.array([entry.world_from_camera[:3, 3] for entry in entries])
        start = footing.start_on_track(segments, cameras[-1, 2], voxel_m)
        wheeled = start is not None
        if not robot.find_floor:
            start = np.append(cameras[0, :2], robot.floor_z_m - origin_m)
        elif start is None:
            start = footing.start_under(summaries, cameras, voxel_m)
        if start is None:
            return {}, None, "No floor was seen, so the occupancy grid is all unknown."
        mast_m = np.median(segments["mast_m"] if wheeled else cameras[:, 2] - start[2])
        body = footing.body_of(robot, entries, float(mast_m), self._ahead_m, voxel_m)
        self._start_m = float(start[2] if not robot.find_floor else _rounded(start[2], voxel_m))
        problem = ""
        if voxel_m > COARSEST_M:
            problem = (
                f"Voxels over {COARSEST_M} m cannot tell ground from obstacles, so the occupancy "
                "grid is free only along the robot's track. Lower map.voxel_m."
            )
        elif wheeled and body.sight_m < body.step_m + SEEN_SHARE * (body.height_m - body.step_m):
            problem = (
                f"The camera sees too little of the {robot.band_high_m:g} m over the ground, so "
                "the occupancy grid is free only along the robot's track. Set planning.band_high_m "
                "to the robot's height, or tilt the camera up."
            )
        start = np.append(start[:2], self._start_m)
        return find_ground(summaries, segments, start, body, voxel_m), body, problem

    def _patch(self, place: Place) -> np.ndarray:
        if (own := self._judged.get(place)) is None:
            return np.full((TILE, TILE), UNKNOWN, np.int8)
        seen = self._with_halo(place, lambda each: each.seen, np.zeros((), SEEN))
        ground_m = self._with_halo(place, lambda each: each.ground_m, np.array(np.nan, np.float32))
        body = own.body
        steep = too_steep(ground_m, body.step_m, body.rise_m, body.error_m, self._voxel_m)
        return decide(seen, steep, body.from_sensor, self._voxel_m)[HALO:-HALO, HALO:-HALO]

    def _with_halo(
        self, place: Place, layer: Callable[[_Judged], np.ndarray], missing: np.ndarray
    ) -> np.ndarray:
        plain = np.dtype((np.void, missing.itemsize))  # NumPy copies records field by field
        whole = np.full((3, TILE, 3, TILE), missing.view(plain))
        for a, b in _AROUND:
            if other := self._judged.get((place[0] + a, place[1] + b)):
                whole[a + 1, :, b + 1] = layer(other).view(plain)
        kept = slice(TILE - HALO, 2 * TILE + HALO)
        return whole.reshape(3 * TILE, -1)[kept, kept].copy().view(missing.dtype)


def _rounded(height_m: float, voxel_m: float) -> float:
    return round(height_m / (voxel_m / 4)) * voxel_m / 4
