"""Every keyframe that the map keeps: a small entry, and its images on the device or in a page."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.poses import gap_m
from objectsplat_ros.core.tiles import TILE, Tile, tiles_between, tiles_in_view
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.map import keyframe_codec
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.map.packing import Arrays
from objectsplat_ros.map.pages import PageKey
from objectsplat_ros.settings.mapping import MapSettings

RECENT_REGIONS = 3  # regions' worth of keyframes that stay on the device
CROWD = 12  # keyframes that are kept around one viewpoint
CROWD_STEPS = 4  # the size of a viewpoint, in keyframe spacings
ALWAYS_KEPT = 5  # the newest of a crowd: enough to carve away, in a rebuild, what has since moved

# The way that the robot's base came to a keyframe.
STRETCH = np.dtype(
    [
        ("ends", "<f8", (2, 3)),  # where it was before and is now, in the camera's frame
        ("radius_m", "<f8"),  # how far to each side it certainly passed; 0 = not known
        ("axle_m", "<f8"),  # its height over the level that the keyframe saw; NaN = none
        ("run", "<i8"),  # the number of its run's first keyframe
    ]
)


@dataclass(eq=False)
class Entry:
    number: int
    stamp_ns: int
    camera: Pinhole
    odom_from_camera: np.ndarray
    world_from_camera: np.ndarray
    claimed: np.ndarray  # world_from_camera as the localiser had it, jitter included
    travelled_m: float
    from_sensor: bool
    measured: bool = False  # until then, stereo holds its images
    has_ids: bool = False
    far_m: float = 0.0
    log_gain: float = 0.0
    stretch: np.ndarray = field(default_factory=lambda: np.zeros((), STRETCH))


ENTRY = np.dtype(
    [
        *((name, "<i8") for name in ("number", "stamp_ns")),
        ("camera", "<f8", 6),
        *((name, "<f8", (4, 4)) for name in ("odom_from_camera", "world_from_camera", "claimed")),
        ("travelled_m", "<f8"),
        *((name, "?") for name in ("from_sensor", "measured", "has_ids")),
        *((name, "<f8") for name in ("far_m", "log_gain")),
        ("stretch", STRETCH),
    ]
)


_PLACED = ("odom_from_camera", "world_from_camera", "from_sensor", "far_m", "log_gain")


class KeyframeStore:
    def __init__(self, memory: Memory, settings: MapSettings) -> None:
        self.entries: dict[int, Entry] = {}  # in the order of their numbers
        self.next_number = 0
        self._pages, self._device, self._settings = memory.pages, memory.device, settings
        # The newest have no page yet, and stay on the device for the stages that follow.
        self._newest: OrderedDict[int, Keyframe] = OrderedDict()
        self.tile_m = TILE * settings.voxel_m
        self._by_stamp: dict[int, Entry] = {}
        self._by_place: defaultdict[Tile, dict[int, Entry]] = defaultdict(dict)

    def __iter__(self) -> Iterator[Keyframe]:
        return self.replay([entry for entry in self.entries.values() if entry.measured])

    def replay(self, entries: Sequence[Entry]) -> Iterator[Keyframe]:
        """One keyframe at a time, so that memory does not grow with their number."""
        return map(self.load, entries)

    def register(self, entry: Entry) -> None:
        self.entries[entry.number] = self._by_stamp[entry.stamp_ns] = entry
        self._by_place[self._place(entry.world_from_camera)][entry.number] = entry
        self.next_number = entry.number + 1

    def store(self, keyframe: Keyframe) -> Keyframe:
        """Keep the images of a registered keyframe, in place of any that it had. Returns it as it
        lies in the map."""
        entry = self.entries[keyframe.number]
        if entry.measured:
            keyframe = replace(keyframe, ids=self.ids(entry))
            self._pages.delete(_key(entry))
        entry.measured, entry.far_m = True, min(keyframe.far_m, self._settings.max_range_m)
        self._newest[entry.number] = keyframe
        while len(self._newest) > RECENT_REGIONS * self._settings.region_keyframes:
            self._write(next(iter(self._newest.values())))
            self._newest.popitem(last=False)
        return self.load(entry)

    def store_ids(self, number: int, ids: np.ndarray) -> None:
        self._amend(self.entries[number], keyframe_codec.encode_ids(ids), ids=ids)
        self.entries[number].has_ids = True

    def store_depth(self, entry: Entry, depth_m: torch.Tensor) -> None:
        self._amend(entry, keyframe_codec.encode_depth(depth_m), depth_m=depth_m)

    def _amend(self, entry: Entry, encoded: Arrays, **images: Any) -> None:
        if page := self._pages.get(_key(entry)):
            self._pages.put(_key(entry), page | encoded)
        if entry.number in self._newest:
            self._newest[entry.number] = replace(self._newest[entry.number], **images)

    def store_marks(self, keyframe: Keyframe) -> None:
        """Of a keyframe that has its page. The images there stay as they are."""
        key, marks = _key(self.entries[keyframe.number]), keyframe_codec.encode(keyframe)
        self._pages.put(key, marks | (self._pages.get(key) or {}))

    def write_back(self) -> None:
        """Give every measured keyframe its page."""
        for keyframe in self._newest.values():
            self._write(keyframe)

    def load(self, entry: Entry) -> Keyframe:
        placed: dict[str, Any] = {name: getattr(entry, name) for name in _PLACED}
        if keyframe := self._newest.get(entry.number):
            return replace(keyframe, **placed)
        page = self._pages.get(_key(entry))
        assert page is not None
        images = keyframe_codec.decode(page, self._device)
        return Keyframe(entry.number, entry.stamp_ns, entry.camera, **placed, **images)

    def ids(self, entry: Entry) -> np.ndarray | None:
        """`load(entry).ids`, without decoding the rest."""
        if keyframe := self._newest.get(entry.number):
            return keyframe.ids
        return keyframe_codec.decode_ids(self._pages.get(_key(entry)) or {})

    def shapes(self, entry: Entry) -> bool:
        """`load(entry).shapes`, without decoding the rest."""
        if keyframe := self._newest.get(entry.number):
            return keyframe.shapes
        return keyframe_codec.decode_shapes(self._pages.get(_key(entry)) or {})

    def depth_at(self, entry: Entry, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Of a few pixels, on the host, and the same before and after a save."""
        if page := self._pages.get(_key(entry)):
            return keyframe_codec.decode_depth(page["depth"][rows, columns])
        pixels = upload(rows * entry.camera.width + columns, self._device)
        codes = keyframe_codec.depth_codes(self._newest[entry.number].depth_m.take(pixels))
        return keyframe_codec.decode_depth(download(codes))

    def _write(self, keyframe: Keyframe) -> None:
        if (key := _key(self.entries[keyframe.number])) not in self._pages:
            self._pages.put(key, keyframe_codec.encode(keyframe))

    def at_stamp(self, stamp_ns: int) -> Entry | None:
        return self._by_stamp.get(stamp_ns)

    def forget_stamps(self) -> None:
        """For when the clock restarts, and may repeat them."""
        self._by_stamp.clear()

    def near(self, world_from_camera: np.ndarray) -> list[Entry]:
        """The measured keyframes taken within a tile or two of a pose, oldest first."""
        place = np.array(self._place(world_from_camera))
        places = (self._by_place.get(tile, {}) for tile in tiles_between(place - 1, place + 1))
        found = (entry for entries in places for entry in entries.values() if entry.measured)
        return sorted(found, key=lambda entry: entry.number)

    def tiles(self, entry: Entry) -> list[Tile]:
        """Every tile that the keyframe may have changed."""
        far_m = entry.far_m + 8 * self._settings.voxel_m
        return tiles_in_view(entry.camera, entry.world_from_camera, far_m, self.tile_m)

    def move(self, entry: Entry, world_from_camera: np.ndarray) -> None:
        del self._by_place[self._place(entry.world_from_camera)][entry.number]
        entry.world_from_camera = world_from_camera.copy()
        self._by_place[self._place(world_from_camera)][entry.number] = entry

    def thin_around(self, entries: Sequence[Entry], spared: Sequence[Entry]) -> None:
        """Where too many keyframes share the viewpoint of one of these, retire a redundant one."""
        spacing_m = self._settings.keyframe_distance_m
        lever_m = spacing_m / np.radians(self._settings.keyframe_angle_deg)
        for entry in entries:
            near = [other for other in self.near(entry.world_from_camera) if other not in spared]
            poses = np.array([other.world_from_camera for other in near]).reshape(-1, 4, 4)
            close = gap_m(poses, entry.world_from_camera, lever_m) < CROWD_STEPS * spacing_m
            crowd, poses = [near[index] for index in np.flatnonzero(close)], poses[close]
            if len(crowd) > CROWD:
                gaps_m = gap_m(poses[:, None], poses, lever_m)
                to_newer_m = np.where(np.tri(len(crowd), dtype=bool), np.inf, gaps_m).min(axis=1)
                uses = [other.has_ids + self.shapes(other) for other in crowd]
                worth = to_newer_m + spacing_m * np.array(uses)
                self._retire(crowd[worth[:-ALWAYS_KEPT].argmin()])

    def _retire(self, entry: Entry) -> None:
        self._pages.delete(_key(entry))
        self._newest.pop(entry.number, None)
        del self.entries[entry.number]
        del self._by_place[self._place(entry.world_from_camera)][entry.number]
        if self._by_stamp.get(entry.stamp_ns) is entry:
            del self._by_stamp[entry.stamp_ns]

    def table(self) -> np.ndarray:
        """The measured entries, for the map file."""
        return np.array([astuple(e) for e in self.entries.values() if e.measured], ENTRY)

    def restore(self, table: np.ndarray) -> None:
        for row in table.astype(ENTRY, casting="no"):
            number, stamp_ns, camera, *rest, stretch = row.tolist()
            width, height, *lens = camera.tolist()
            entry = Entry(number, stamp_ns, Pinhole(int(width), int(height), *lens), *rest)
            entry.stretch[()] = stretch
            if _key(entry) not in self._pages:
                raise ValueError(f"keyframe {entry.number} has no images")
            self.register(entry)

    def _place(self, pose: np.ndarray) -> Tile:
        i, j, k = (int(value // self.tile_m) for value in pose[:3, 3])
        return i, j, k


def _key(entry: Entry) -> PageKey:
    return "keyframe", entry.number, 0, 0
