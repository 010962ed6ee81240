"""What of an atlas goes into the map file, and how it comes back."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from objectsplat_ros import migration
from objectsplat_ros.core.tiles import as_tiles
from objectsplat_ros.map.file import read_map, write_map
from objectsplat_ros.scene_map import Atlas
from objectsplat_ros.settings.load import find
from objectsplat_ros.settings.tree import Settings

AnyAtlas = TypeVar("AnyAtlas", bound=Atlas)

FIXED_BY_FILE = ("voxel_m", "mesh_detail")  # settings that the stored voxels depend on
_LABELS, _DOUBT = "labels.", "doubt."


def save(atlas: Atlas, path: Path) -> None:
    placement, edits = atlas.placement, atlas.edits
    recolored = [(object_id, *rgb) for object_id, rgb in edits.recolored.items()]
    state = {
        **{name: np.array(getattr(atlas.settings.map, name)) for name in FIXED_BY_FILE},
        "map_frame": np.frombuffer(placement.map_frame.encode(), np.uint8),
        **{
            _DOUBT + kind: np.frombuffer(why.encode(), np.uint8)
            for kind, why in placement.doubts.items()
            if why
        },
        "origin": placement.origin,
        "stamp_ns": np.array(atlas.stamp_ns, np.int64),
        "keyframes": atlas.keyframes.table(),
        "unsolved": np.array([entry.number for entry in atlas.unsolved], np.int64),
        "stale": np.array(sorted(placement.stale), np.int64).reshape(-1, 3),
        "removed": np.array(sorted(edits.removed), np.uint32),
        "recolored": np.array(recolored, np.uint32).reshape(-1, 4),
        **{_LABELS + name: array for name, array in atlas.labels.state().items()},
    }
    write_map(path, state, atlas.pages)


def load(path: Path, settings: Settings, make: Callable[[Settings], AnyAtlas]) -> AnyAtlas:
    with read_map(path) as (version, state, pages):
        fixed = {name: find(f"map.{name}").parse(state[name].item()) for name in FIXED_BY_FILE}
        atlas = make(replace(settings, map=replace(settings.map, **fixed)))
        for key, arrays, packed in pages:
            for layer in (atlas.evidence.volume, atlas.surface.volume, atlas.store, atlas.planning):
                layer.check(key, arrays)
            atlas.pages.put(key, arrays, packed)
            atlas.pages.trim()

        placement, entries = atlas.placement, atlas.keyframes.entries
        table = state["keyframes"]
        atlas.keyframes.restore(migration.with_stretches(table) if version == 1 else table)
        placement.map_frame = state["map_frame"].tobytes().decode()
        for kind in placement.doubts:
            if _DOUBT + kind in state:
                placement.doubts[kind] = state[_DOUBT + kind].tobytes().decode()
        placement.origin = state["origin"].reshape(3)
        placement.stale = set(as_tiles(state["stale"]))
        placement.interrupt()
        atlas.stamp_ns = int(state["stamp_ns"])
        atlas.unsolved = [entries[number] for number in state["unsolved"].tolist()]
        atlas.edits.removed = set(state["removed"].tolist())
        atlas.edits.recolored = {row[0]: tuple(row[1:]) for row in state["recolored"].tolist()}
        ours = (name for name in state if name.startswith(_LABELS))
        atlas.labels.restore({name.removeprefix(_LABELS): state[name] for name in ours})
        atlas.store.touch(atlas.store.tiles())
        if version == 1:
            migration.add_ground(atlas)
    atlas.pages.trim()
    return atlas
