"""How often each object was segmented, in which keyframes, and when it was last seen."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from objectsplat_ros.core.images import project
from objectsplat_ros.core.transfer import download, indices
from objectsplat_ros.map.keyframe_store import Entry
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.map.packing import Arrays
from objectsplat_ros.objectgs.labeller import Labeller
from objectsplat_ros.splat.anchors import camera_from_origin

REMEMBERED = 64  # keyframes for each object
MIN_PIXELS = 6
# Depth has to meet this much of an object. What is taken away leaves a rim, which must not do.
MIN_SHARE, AMPLE_ANCHORS = 0.3, 100


@dataclass
class Seen:
    views: int = 0
    keyframes: list[int] = field(default_factory=list)  # the newest of those views, in order
    last: tuple[int, int] = (-1, 0)  # keyframe number and stamp; the clock may have restarted


class Sightings:
    def __init__(self, layers: Layers, labels: Labeller) -> None:
        self._layers, self._labels = layers, labels
        self._seen: dict[int, Seen] = {}
        self._merges_followed = 0
        self._new_views: set[int] = set()
        self._prune_at = REMEMBERED

    def of(self, object_id: int) -> Seen:
        self._follow_merges()
        return self._seen.get(object_id) or Seen()

    def take_new_views(self) -> set[int]:
        """The ids that have been segmented since the last call."""
        ids, self._new_views = self._new_views, set()
        return ids

    def add_masks(self, entry: Entry, ids: np.ndarray) -> None:
        """A keyframe's image of ids."""
        self._follow_merges()
        flat = ids.ravel()
        starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
        present, runs = np.unique(self._labels.resolve(flat[starts]), return_inverse=True)
        pixels = np.bincount(runs, np.diff(starts, append=flat.size))
        for object_id in present[(present > 0) & (pixels >= MIN_PIXELS)].tolist():
            self._join(object_id, Seen(1, [entry.number], (entry.number, entry.stamp_ns)))
        if len(self._seen) > self._prune_at:
            self._prune(entry.number - REMEMBERED)

    def add_depth(self, entries: Sequence[Entry]) -> None:
        """Few keyframes are segmented. The others see the objects that their depth lands on."""
        if not self._seen:
            return
        store, keyframes = self._layers.anchors, self._layers.keyframes
        tiles = {t for e in entries for t in store.in_view(e.camera, e.world_from_camera, e.far_m)}
        anchors = store.gather(sorted(tiles))
        origin = entries[0].world_from_camera[:3, 3]
        labelled = indices(anchors.label > 0)
        positions = anchors.positions(origin)[labelled]
        ids, groups, sizes = anchors.label[labelled].unique(return_inverse=True, return_counts=True)
        needed, newest = (MIN_SHARE * sizes).clamp(max=AMPLE_ANCHORS), torch.full_like(ids, -1)
        for index, keyframe in enumerate(keyframes.replay(entries)):
            pose = camera_from_origin(keyframe.world_from_camera, origin)
            pixels, inside, z = project(positions, keyframe.camera, pose)
            slack_m = store.voxel_m + keyframe.sigma_m.take(pixels).clamp_(max=store.voxel_m)
            met = inside & ((keyframe.depth_m.take(pixels) - z).abs() < slack_m)
            counts = torch.zeros_like(needed).index_add_(0, groups, met.float())
            newest = newest.masked_fill(counts >= needed, index)
        self._follow_merges()
        for object_id, index in download(torch.stack([ids, newest], 1)).tolist():
            if index >= 0 and (seen := self._seen.get(object_id)):
                seen.last = max(seen.last, (entries[index].number, entries[index].stamp_ns))

    def state(self) -> Arrays:
        self._follow_merges()
        totals = [(i, seen.views, *seen.last) for i, seen in self._seen.items()]
        views = [(i, number) for i, seen in self._seen.items() for number in seen.keyframes]
        return {
            "totals": np.array(totals, np.int64).reshape(-1, 4),
            "keyframes": np.array(views, np.int64).reshape(-1, 2),
        }

    def restore(self, state: Arrays) -> None:
        totals = state["totals"].tolist()
        self._seen = {i: Seen(views, [], (number, stamp)) for i, views, number, stamp in totals}
        for object_id, number in state["keyframes"].tolist():
            self._seen[object_id].keyframes.append(number)

    def _join(self, object_id: int, other: Seen) -> None:
        seen = self._seen.setdefault(object_id, Seen())
        self._new_views.add(object_id)
        both = sorted({*seen.keyframes, *other.keyframes})
        seen.views += other.views - (len(seen.keyframes) + len(other.keyframes) - len(both))
        if len(both) > REMEMBERED:
            both = [number for number in both if number in self._layers.keyframes.entries]
        seen.keyframes, seen.last = both[-REMEMBERED:], max(seen.last, other.last)

    def _follow_merges(self) -> None:
        changes = self._labels.id_changes
        for change in changes[self._merges_followed :]:
            if change.kind == "merged" and change.source in self._seen:
                self._join(change.target, self._seen.pop(change.source))
        self._merges_followed = len(changes)

    def _prune(self, before: int) -> None:
        """Many a mask never gets any surface."""
        for object_id, seen in list(self._seen.items()):
            if seen.last[0] < before and not self._labels.tiles_of(object_id):
                del self._seen[object_id]
                self._new_views.discard(object_id)
        self._prune_at = 2 * len(self._seen) + REMEMBERED
