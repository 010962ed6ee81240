"""What comes out of the mapper: all that publishers and file writers see, in the map frame."""

from dataclasses import dataclass, field

import numpy as np

ChunkKey = tuple[int, int, int]

CLOUD = np.dtype([("position", "<f8", 3), ("color", "u1", 3), ("label", "<u4"), ("completed", "?")])


@dataclass(frozen=True)
class Mesh:
    vertices: np.ndarray  # [V, 3] float64
    triangles: np.ndarray  # [T, 3] uint32, counter-clockwise seen from free space
    colors: np.ndarray  # [V, 3] uint8
    labels: np.ndarray  # [V] uint32
    completed: np.ndarray  # [V] bool: predicted, not measured


@dataclass(frozen=True)
class Chunk:
    """One cube of the map. With no triangles and no points, it has been emptied."""

    mesh: Mesh
    cloud: np.ndarray  # CLOUD records


EMPTY_CHUNK = Chunk(
    Mesh(
        np.zeros((0, 3)),
        np.zeros((0, 3), np.uint32),
        np.zeros((0, 3), np.uint8),
        np.zeros(0, np.uint32),
        np.zeros(0, bool),
    ),
    np.zeros(0, CLOUD),
)


@dataclass(frozen=True)
class MapObject:
    id: int
    kind: str  # "object" or "structure"
    name: str  # "unknown" where nothing fits
    score: float  # confidence in the name, 0 to 1
    map_from_box: np.ndarray  # the oriented box's centre and axes
    size_m: np.ndarray  # [3] edge lengths
    points: int
    views: int = 0  # segmented keyframes that had a mask of it
    last_seen_ns: int = 0  # the stamp of the newest keyframe that showed it
    rests_on: int = 0  # the id that it stands, lies or hangs on; 0 = not known
    inside: int = 0  # the id that encloses it; 0 = none
    room: int = 0  # 0 = none
    room_name: str = ""


@dataclass(frozen=True)
class Room:
    id: int  # counted apart from the objects' ids
    name: str  # "room" where its objects do not tell
    score: float  # confidence in the name, 0 to 1
    center: np.ndarray  # [3] a point of its floor, far from its outline
    area_m2: float  # of what has been seen
    outline: np.ndarray  # [N, 2] counter-clockwise
    neighbors: tuple[int, ...]  # the rooms that it opens into


@dataclass(frozen=True)
class IdChange:
    kind: str  # "merged": source is now part of target; "split": target was part of source
    source: int
    target: int


@dataclass(frozen=True)
class Grid:
    """Occupancy seen from above: -1 unknown, 0 free, 100 occupied."""

    cells: np.ndarray  # [rows (y), columns (x)] int8
    resolution_m: float
    origin: np.ndarray  # [3] the outer corner of cell (0, 0), at the floor's height


@dataclass(frozen=True)
class Snapshot:
    """The chunks that changed since the last snapshot, or all of them, and every object."""

    map_frame: str
    stamp_ns: int  # of the newest keyframe whose surface is in the map
    chunks: dict[ChunkKey, Chunk] = field(default_factory=dict)
    objects: tuple[MapObject, ...] = ()
    id_changes: tuple[IdChange, ...] = ()
