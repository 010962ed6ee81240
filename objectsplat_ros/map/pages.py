"""The map's data on the host: pages of named arrays. The least recently used go to disk."""

import contextlib
import os
import tempfile
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Iterator

from objectsplat_ros.errors import UserError
from objectsplat_ros.map.packing import Arrays, pack, unpack

PageKey = tuple[str, int, int, int]


class Pages:
    """Its arrays are never changed in place. It keeps to its budget while the disk has room."""

    def __init__(self, budget_bytes: int, folder: str = "/var/tmp") -> None:
        self.budget_bytes = budget_bytes
        self.resident_bytes = 0
        self._layers: defaultdict[str, set[PageKey]] = defaultdict(set)
        self._resident: OrderedDict[PageKey, Arrays] = OrderedDict()
        self._sizes: dict[PageKey, int] = {}
        self._packed: dict[PageKey, bytes] = {}  # so that a save compresses only what changed
        self._disk, self._disk_is_full = _PageFile(folder), False

    def __contains__(self, key: PageKey) -> bool:
        return key in self._layers[key[0]]

    def keys(self, layer: str) -> list[PageKey]:
        return sorted(self._layers[layer])

    def count(self, layer: str) -> int:
        return len(self._layers[layer])

    @property
    def disk_bytes(self) -> int:
        return self._disk.size

    def get(self, key: PageKey) -> Arrays | None:
        if key in self._resident:
            self._resident.move_to_end(key)
        elif key in self._disk:
            self._hold(key, arrays := unpack(self._disk.read(key)))
            self._try_trim()
            return arrays
        return self._resident.get(key)

    def put(self, key: PageKey, arrays: Arrays, packed: bytes = b"") -> None:
        """`packed` is `pack(arrays)`, for a caller that has it already."""
        self.delete(key)
        self._layers[key[0]].add(key)
        self._hold(key, arrays)
        if packed:
            self._remember(key, packed)
        self._try_trim()

    def delete(self, key: PageKey) -> None:
        self._layers[key[0]].discard(key)
        self._disk.release(key)
        self._let_go(key)

    def trim(self) -> None:
        """Come back under the budget. A page leaves memory only once it is on disk."""
        self._disk_is_full = True
        while self.resident_bytes > self.budget_bytes:
            key, arrays = next(iter(self._resident.items()))
            if key not in self._disk:
                self._disk.write(key, self._packed.get(key) or pack(arrays))
            self._let_go(key)
        self._disk_is_full = False

    def _try_trim(self) -> None:
        """A full disk must not stop work that is half done. The next `trim` reports it."""
        if not self._disk_is_full:
            with contextlib.suppress(UserError):
                self.trim()

    def packed(self) -> Iterator[tuple[PageKey, bytes]]:
        """Every page as bytes, without bringing any back into memory."""
        for key in sorted(key for keys in self._layers.values() for key in keys):
            if key in self._disk:
                yield key, self._disk.read(key)
                continue
            if key not in self._packed:
                self._remember(key, pack(self._resident[key]))
            yield key, self._packed[key]

    def _remember(self, key: PageKey, packed: bytes) -> None:
        self._packed[key] = packed
        self._sizes[key] += len(packed)
        self.resident_bytes += len(packed)

    def _hold(self, key: PageKey, arrays: Arrays) -> None:
        self._resident[key] = arrays
        self._sizes[key] = sum(array.nbytes for array in arrays.values())
        self.resident_bytes += self._sizes[key]

    def _let_go(self, key: PageKey) -> None:
        self._resident.pop(key, None)
        self._packed.pop(key, None)
        self.resident_bytes -= self._sizes.pop(key, 0)


class _PageFile:
    """Slots in one file that has no name, so that not even a killed process leaves it behind."""

    def __init__(self, folder: str) -> None:
        self.size = 0
        self._folder = folder
        self._descriptor = -1
        self._slots: dict[PageKey, tuple[int, int]] = {}  # offset and length
        self._spare: defaultdict[int, list[int]] = defaultdict(list)  # offsets by capacity

    def __contains__(self, key: PageKey) -> bool:
        return key in self._slots

    def read(self, key: PageKey) -> bytes:
        offset, length = self._slots[key]
        return os.pread(self._descriptor, length, offset)

    def write(self, key: PageKey, data: bytes) -> None:
        capacity = _capacity(len(data))
        spare = self._spare[capacity]
        if not spare:
            spare.append(self.size)
            self.size += capacity
        try:
            if self._descriptor < 0:
                with tempfile.TemporaryFile(dir=self._folder) as file:
                    self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)
            written = 0
            while written < len(data):
                written += os.pwrite(self._descriptor, data[written:], spare[-1] + written)
        except OSError as error:
            raise UserError(
                f"Cannot page the map to {self._folder}: {error.strerror}. It stays in memory; "
                "free some space, or change map.page_folder or map.memory_mb."
            ) from error
        self._slots[key] = spare.pop(), len(data)

    def release(self, key: PageKey) -> None:
        if key in self._slots:
            offset, length = self._slots.pop(key)
            self._spare[_capacity(length)].append(offset)


def _capacity(length: int) -> int:
    """Few distinct sizes, so that freed slots are used again."""
    step = 1 << max(length.bit_length() - 2, 10)
    return -(-length // step) * step
