"""Where the map's data is: what is in use on the device, and the rest in pages on the host."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from typing import Protocol
from weakref import WeakValueDictionary

import torch

from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.map.changes import Changes
from objectsplat_ros.map.pages import Pages

DEVICE_SHARE = 0.5  # of the budget, for the tiles in use
SLACK = 0.9  # tiles leave the device in batches, down to this much of its share


class Pooled(Protocol):
    pool: torch.Tensor

    def evict(self, tiles: list[Tile]) -> None: ...

    def compact(self) -> None: ...


class Memory:
    """What all the layers of one map share. The budget covers the device and the host together."""

    def __init__(self, device: torch.device, budget_bytes: int, folder: str = "/var/tmp") -> None:
        self.device, self.changes = device, Changes()
        self.pages = Pages(budget_bytes, folder)
        # Weak, as a cycle would keep a dropped map on the device.
        self.layers: WeakValueDictionary[str, Pooled] = WeakValueDictionary()
        self.device_bytes = 0  # of the tiles there, without the pools' spare rows
        self._budget_bytes = budget_bytes
        self._used: OrderedDict[tuple[str, Tile], int] = OrderedDict()  # the least recent first

    def use(self, layer: str, sizes: Iterable[tuple[Tile, int]]) -> None:
        """These tiles are on the device now, with so many bytes. Others may have to leave."""
        kept, share_bytes = 0, DEVICE_SHARE * self._budget_bytes
        for tile, size in sizes:
            self.device_bytes += size - self._used.pop((layer, tile), 0)
            if size:
                self._used[layer, tile], kept = size, kept + 1
        if self.device_bytes > share_bytes:
            leaving = defaultdict(list)
            while len(self._used) > kept and self.device_bytes > SLACK * share_bytes:
                (name, tile), size = self._used.popitem(last=False)
                leaving[name].append(tile)
                self.device_bytes -= size
            for name in sorted(leaving.keys() & self.layers.keys()):
                self.layers[name].evict(leaving[name])

    def settle(self) -> None:
        """Come back under the budget. Raises UserError if the disk is full."""
        self.use("", ())
        for layer in self.layers.values():
            layer.compact()
        self.pages.budget_bytes = max(self._budget_bytes - self._pool_bytes(), 0)
        self.pages.trim()

    @property
    def resident_bytes(self) -> int:
        return self._pool_bytes() + self.pages.resident_bytes

    def _pool_bytes(self) -> int:
        return sum(layer.pool.nbytes for layer in self.layers.values())
