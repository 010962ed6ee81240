"""The anchors as the user has edited them.

An edit belongs to an id and is applied on the way out. The anchors keep their ids and votes, so
a removed object is recognised, and stays removed, however often it is seen again.
"""

from collections.abc import Iterable

import numpy as np
import torch

from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.core.transfer import indices, upload
from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.splat.anchors import Anchors


class Edits:
    def __init__(self, store: AnchorStore) -> None:
        self.removed: set[int] = set()
        self.recolored: dict[int, tuple[int, ...]] = {}
        self.renamed: dict[int, str] = {}
        self.store = store

    def records(self, tiles: Iterable[Tile]) -> np.ndarray:
        """Those of the tiles' anchors that are shown, on the host."""
        records = self.store.records(tiles)
        if self.removed:
            records = records[self.shown(records["label"])]
        if self.recolored:
            records["color"] = self.colors(records["label"], records["color"])
        return records

    def removed_records(self, tiles: Iterable[Tile]) -> np.ndarray:
        records = self.store.records(tiles if self.removed else ())
        return records[~self.shown(records["label"])] if self.removed else records

    def gather(self, tiles: list[Tile]) -> Anchors:
        """Those that are shown, on the device."""
        anchors = self.store.gather(tiles)
        for object_id, rgb in self.recolored.items():
            color = upload(np.divide(rgb, 255), anchors.device, np.float32)
            anchors.color = torch.where(anchors.label[:, None] == object_id, color, anchors.color)
        if not self.removed:
            return anchors
        removed = upload(list(self.removed), anchors.device, np.int32)
        return anchors[indices(~torch.isin(anchors.label, removed))]

    def shown(self, labels: np.ndarray) -> np.ndarray:
        return ~np.isin(labels, list(self.removed))

    def colors(self, labels: np.ndarray, colors: np.ndarray) -> np.ndarray:
        """Colours from 0 to 1, with those of recoloured objects replaced."""
        if self.recolored:
            colors = colors.copy()
            for object_id in self.recolored.keys() & set(np.unique(labels).tolist()):
                colors[labels == object_id] = np.divide(self.recolored[object_id], 255)
        return colors
