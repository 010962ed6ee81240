"""Map files of earlier versions, as today's. See docs/map-file.md."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from objectsplat_ros.core.images import doubled, halved, rays_of
from objectsplat_ros.core.keyframe import GroundMarks, Keyframe
from objectsplat_ros.depth.ground import SURE, GroundTracker
from objectsplat_ros.depth.level_sweep import Views
from objectsplat_ros.depth.matching import grey_of
from objectsplat_ros.depth.residual import CHECKED, unexplained
from objectsplat_ros.depth.sources import choose_sources
from objectsplat_ros.map import tsdf
from objectsplat_ros.map.keyframe_store import ENTRY, KeyframeStore
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.map.packing import Arrays
from objectsplat_ros.map.pages import PageKey
from objectsplat_ros.scene_graph.sightings import Sightings

BEFORE, AFTER = 12, 4  # keyframes that one is matched with

Page = tuple[PageKey, Arrays, bytes]


def state_of(version: int, state: Arrays) -> Arrays:
    if version < 2:  # each keyframe gets a stretch of no width
        names = [name for name in ENTRY.names or () if name != "stretch"]
        table = np.zeros(len(state["keyframes"]), ENTRY)
        table[names] = state["keyframes"][names]
        state = state | {"keyframes": table}
    if version < 3:
        state = {name.replace("doubt.", "fault."): array for name, array in state.items()}
    return state


def pages_of(version: int, pages: Iterator[Page]) -> Iterator[Page]:
    """The layer `surface` was rendered from the surfels, from which the mesh is now made."""
    for (layer, i, j, k), arrays, packed in pages:
        layer = tsdf.LAYER if layer == "evidence" else layer
        if version < 4 and layer == tsdf.LAYER:  # nothing was guessed
            blocks = np.pad(arrays["blocks"], [(0, 0)] * 4 + [(0, 1)])
            yield (layer, i, j, k), arrays | {"blocks": blocks}, b""
        elif version >= 3 or layer != "surface":
            yield (layer, i, j, k), arrays, packed


def count_views(keyframes: KeyframeStore, sightings: Sightings) -> None:
    """Before version 4, views were not counted. The masks of the keyframes that were kept tell."""
    for entry in keyframes.entries.values():
        if entry.has_ids and (ids := keyframes.ids(entry)) is not None:
            sightings.add_masks(entry, ids)


def add_ground(layers: Layers) -> None:
    """Version 1 has no hits and no hull. They are made from its keyframes."""
    window: deque[tuple[Keyframe, torch.Tensor] | None] = deque([None] * AFTER, BEFORE + 1 + AFTER)
    tracker = GroundTracker()
    views = ((each, grey_of(each.color.float(), each.usable)) for each in layers.keyframes)
    for newest in itertools.chain(views, [None] * AFTER):
        window.append(newest)
        if (middle := window[-1 - AFTER]) is None:
            continue
        keyframe, grey = middle
        if not keyframe.from_sensor and keyframe.far_m > 0:
            alike = [other for other in window if other and other[0].camera == keyframe.camera]
            keyframe = replace(keyframe, ground=_marks(keyframe, grey, alike, tracker))
            layers.keyframes.store_marks(keyframe)
        layers.hits.integrate(keyframe)
        layers.hull.integrate(keyframe)


def _marks(
    keyframe: Keyframe,
    grey: torch.Tensor,
    window: Sequence[tuple[Keyframe, torch.Tensor]],
    tracker: GroundTracker,
) -> GroundMarks:
    """As stereo makes them, but ground counts only where the stored depth has it too."""
    camera, depth_m = keyframe.camera, keyframe.depth_m[::2, ::2]
    half = camera.resized(camera.width // 2, camera.height // 2)
    others, greys = zip(*window, strict=True)
    relative = np.linalg.inv([o.world_from_camera for o in others]) @ keyframe.world_from_camera
    ground = tracker.find(keyframe, Views(camera, grey, list(greys), relative))
    typical_m = float(keyframe.depth_m[keyframe.depth_m > 0].median())
    chosen, rays = choose_sources(camera, relative, typical_m, CHECKED), rays_of(half, grey.device)
    error = keyframe.sigma_m[::2, ::2] / depth_m.clamp(min=1e-3)
    corrected_m, error = ground.correct(rays, depth_m, error, near_m=0.0)
    colors = [halved(others[index].color) for index in chosen]
    wrong = unexplained(half, halved(keyframe.color), corrected_m, colors, relative[chosen])
    level, suspect = ground.marks(rays, corrected_m, error, wrong)
    agrees = doubled((corrected_m - depth_m).abs() < 2 * SURE * depth_m)
    return GroundMarks(level & agrees, suspect, torch.zeros_like(level), None)
