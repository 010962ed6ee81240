"""What publishing costs for a mesh of a million triangles: whole, in small updates, and unheard.

make ros && test/ros/run python benchmarks/publishing.py
"""

import sys
import time
from pathlib import Path

import numpy as np
import psutil
from objectsplat_ros.msg import MeshChunks
from visualization_msgs.msg import MarkerArray

from objectsplat_ros.core.snapshot import CLOUD, Chunk, Mesh, Snapshot
from objectsplat_ros.ros.outputs import Outputs

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
from support.peer import LATCHED, Peer

CHUNKS, TRIANGLES, UPDATES = 500, 2000, 100


class LargeMap:
    """Stands in for the map, so that meshing is not timed. Two chunks change in each update."""

    map_frame, stamp_ns = "map", 1

    def __init__(self):
        self._rng = rng = np.random.default_rng(0)
        size = TRIANGLES // 2
        corners = (np.arange(TRIANGLES)[:, None] + np.arange(3)) % size
        mesh = Mesh(
            rng.random((size, 3)),
            corners.astype(np.uint32),
            np.zeros((size, 3), np.uint8),
            np.zeros(size, np.uint32),
            np.zeros(size, bool),
        )
        self._chunk = Chunk(mesh, np.zeros(size, CLOUD))

    def snapshot(self, numbers=range(CHUNKS)):
        return Snapshot("map", 1, {(int(number), 0, 0): self._chunk for number in numbers})

    def changes(self):
        return self.snapshot(self._rng.choice(CHUNKS, 2, replace=False))


def measure(peer, outputs, label, updates, sizes=None):
    source, spent_s, started = LargeMap(), 0.0, time.perf_counter()
    for _ in range(updates):
        before, cpu_s = len(sizes or ()), time.thread_time()
        outputs.update(source, changed=True)
        spent_s += time.thread_time() - cpu_s
        peer.until(lambda before=before: sizes is None or len(sizes) > before)
    delivered_ms = (time.perf_counter() - started) / updates * 1e3
    print(
        f"{label:<28}{spent_s / updates * 1e3:9.2f}{delivered_ms:14.1f}"
        f"{sizes[-1] / 1e6 if sizes else 0:9.2f}{psutil.Process().memory_info().rss >> 20:12}"
    )


def main():
    print(f"{'each update':<28}{'CPU ms':>9}{'delivered ms':>14}{'MB':>9}{'memory MB':>12}")
    with Peer("benchmark") as peer, Peer("benchmark") as mapper:
        outputs = Outputs(mapper)
        outputs._subscriber.snapshot = LargeMap.changes
        measure(peer, outputs, "nobody listens", UPDATES)
        for kind, topic in ((MeshChunks, "mesh"), (MarkerArray, "mesh_markers")):
            sizes = []
            listener = peer.create_subscription(
                kind, topic, lambda data, sizes=sizes: sizes.append(len(data)), LATCHED, raw=True
            )
            peer.spin_for(1.0)
            measure(peer, outputs, f"{topic}, whole", 1, sizes)
            measure(peer, outputs, f"{topic}, two chunks", UPDATES, sizes)
            peer.destroy_subscription(listener)


if __name__ == "__main__":
    main()
