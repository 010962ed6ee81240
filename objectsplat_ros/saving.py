"""What of a map goes into its file, and how it comes back."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from objectsplat_ros import migration
from objectsplat_ros.core.tiles import as_tiles, tile_array
from objectsplat_ros.device import choose_device
from objectsplat_ros.map.file import read_map, write_map
from objectsplat_ros.map.packing import Arrays
from objectsplat_ros.scene_map import SceneMap
from objectsplat_ros.settings.load import find
from objectsplat_ros.settings.tree import Settings

FIXED_BY_FILE = ("voxel_m", "mesh_detail")  # so that a map opens as it was saved
_LABELS, _SEEN, _ROOMS, _FAULT = "labels.", "seen.", "rooms.", "fault."


def save(scene: SceneMap, path: Path) -> None:
    placement, edits = scene.placement, scene.layers.edits
    recolored = [(object_id, *rgb) for object_id, rgb in edits.recolored.items()]
    state = {
        **{name: np.array(getattr(scene.settings.map, name)) for name in FIXED_BY_FILE},
        "map_frame": np.frombuffer(placement.map_frame.encode(), np.uint8),
        **{
            _FAULT + kind: np.frombuffer(why.encode(), np.uint8)
            for kind, why in placement.faults.items()
            if why
        },
        "origin": placement.origin,
        "stamp_ns": np.array(scene.stamp_ns, np.int64),
        "keyframes": scene.keyframes.table(),
        "unsolved": np.array([entry.number for entry in scene.unsolved], np.int64),
        "stale": tile_array(sorted(placement.stale)),
        "removed": np.array(sorted(edits.removed), np.uint32),
        "recolored": np.array(recolored, np.uint32).reshape(-1, 4),
        "renamed": np.frombuffer(json.dumps(list(edits.renamed.items())).encode(), np.uint8),
        **_prefixed(_LABELS, scene.labels.state()),
        **_prefixed(_SEEN, scene.graph.sightings.state()),
        **_prefixed(_ROOMS, scene.graph.rooms.state()),
    }
    scene.layers.write_back()
    write_map(path, state, scene.layers.memory.pages)


def load(path: Path, settings: Settings) -> SceneMap:
    """Into pages on the host, and within the memory budget."""
    with read_map(path) as (version, stored, pages):
        state = migration.state_of(version, stored)
        fixed = {name: find(f"map.{name}").parse(state[name].item()) for name in FIXED_BY_FILE}
        settings = replace(settings, map=replace(settings.map, **fixed))
        scene = SceneMap(settings, choose_device(settings.device))
        layers, placement = scene.layers, scene.placement
        for key, arrays, packed in migration.pages_of(version, pages):
            if layer := layers.by_name.get(key[0]):
                if not layer.is_sound(key[1:], arrays):
                    raise ValueError(f"the page {key} is malformed")
                layers.memory.changes.mark(key[0], [key[1:]])
            layers.memory.pages.put(key, arrays, packed)
            layers.memory.settle()

        scene.keyframes.restore(state["keyframes"])
        placement.map_frame = state["map_frame"].tobytes().decode()
        for kind in placement.faults:
            if _FAULT + kind in state:
                placement.faults[kind] = state[_FAULT + kind].tobytes().decode()
        placement.origin = state["origin"].reshape(3)
        placement.stale = set(as_tiles(state["stale"]))
        placement.interrupt()
        scene.stamp_ns = int(state["stamp_ns"])
        scene.unsolved = [scene.keyframes.entries[n] for n in state["unsolved"].tolist()]
        layers.edits.removed = set(state["removed"].tolist())
        layers.edits.recolored = {row[0]: tuple(row[1:]) for row in state["recolored"].tolist()}
        scene.labels.restore(_part(_LABELS, state))
        if version < 4:
            migration.count_views(scene.keyframes, scene.graph.sightings)
        else:
            renamed = json.loads(state["renamed"].tobytes())
            layers.edits.renamed = {int(i): str(name) for i, name in renamed}
            scene.graph.sightings.restore(_part(_SEEN, state))
            scene.graph.rooms.restore(_part(_ROOMS, state))
        if version == 1:
            migration.add_ground(layers)
        layers.memory.settle()
    return scene


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def _part(prefix: str, state: Arrays) -> Arrays:
    return {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}
