"""A map of version 1, completed from its keyframes. It has no hits, no hull and no track."""

import itertools
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np
import torch

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.depth.ground import SURE, GroundTracker
from objectsplat_ros.depth.level_sweep import Views
from objectsplat_ros.depth.matching import grey_of
from objectsplat_ros.depth.residual import CHECKED, unexplained
from objectsplat_ros.depth.sources import choose_sources
from objectsplat_ros.map.keyframe_store import ENTRY
from objectsplat_ros.scene_map import Atlas

BEFORE, AFTER = 12, 4  # keyframes that one is matched with


def with_stretches(table: np.ndarray) -> np.ndarray:
    """The keyframes' table, with a stretch of no width for each."""
    names = [name for name in ENTRY.names or () if name != "stretch"]
    whole = np.zeros(len(table), ENTRY)
    whole[names] = table[names]
    return whole


def add_ground(atlas: Atlas) -> None:
    """Nothing that the file held is changed."""
    window: deque[Keyframe | None] = deque([None] * AFTER, BEFORE + 1 + AFTER)
    tracker = GroundTracker()
    for newest in itertools.chain(atlas.keyframes, [None] * AFTER):
        window.append(newest)
        if (keyframe := window[-1 - AFTER]) is None:
            continue
        if not keyframe.from_sensor:
            alike = [other for other in window if other and other.camera == keyframe.camera]
            _mark(keyframe, alike, tracker, atlas.device)
            atlas.keyframes.store_marks(keyframe)
        atlas.planning.hits.integrate(keyframe)
        atlas.planning.hull.integrate(keyframe)


def _mark(
    keyframe: Keyframe, others: Sequence[Keyframe], tracker: GroundTracker, device: torch.device
) -> None:
    """As stereo does, but ground counts only where the stored depth has it too."""
    assert keyframe.depth_m is not None and keyframe.sigma_m is not None
    camera, depth_m = keyframe.camera, keyframe.depth_m[::2, ::2]
    if not depth_m.any():
        return
    half = camera.resized(camera.width // 2, camera.height // 2)
    relative = np.linalg.inv([o.world_from_camera for o in others]) @ keyframe.world_from_camera
    views = Views(camera, grey_of(keyframe), [grey_of(o) for o in others], relative, device)
    ground, rays = tracker.find(keyframe, views), half.rays()
    chosen = choose_sources(camera, relative, float(np.median(depth_m[depth_m > 0])), CHECKED)
    own, *colors = (
        cv2.resize(each.color, (half.width, half.height), interpolation=cv2.INTER_AREA)
        for each in (keyframe, *(others[index] for index in chosen))
    )
    error = keyframe.sigma_m[::2, ::2] / np.maximum(depth_m, 1e-3)
    corrected_m, error = ground.correct(rays, depth_m, error, near_m=0.0)
    wrong = unexplained(half, own, corrected_m, colors, relative[chosen])
    level, keyframe.unexplained = ground.marks(rays, corrected_m, error, wrong)
    agrees = np.abs(corrected_m - depth_m) < 2 * SURE * depth_m
    keyframe.level = level & agrees.repeat(2, 0).repeat(2, 1)
