"""Replays a bag into the real nodes, and measures what a subscriber gets and when.

    make ros && test/ros/run python benchmarks/live.py BAG --out DIR

DIR gets mesh.ply, cloud.ply and objects.json (ids and names) as the subscriber holds them --settle
seconds after the last image, live.json with the figures and the map's growth, and the nodes' log.
"""

import argparse
import json
import os
import platform
import shlex
import sys
import time
from pathlib import Path

import numpy as np
from objectsplat_ros.msg import MeshChunks, Objects
from rclpy.qos import qos_profile_sensor_data
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from objectsplat_ros.core.snapshot import CLOUD, Chunk
from objectsplat_ros.recordings.bags import Bag
from objectsplat_ros.recordings.survey import survey
from objectsplat_ros.results import ply
from objectsplat_ros.results.folder import join_chunks
from objectsplat_ros.settings.load import load_settings

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
from support.launching import launch
from support.peer import LATCHED, Peer, held_meshes, read_cloud


def seconds(stamp):
    return stamp.sec + stamp.nanosec / 1e9


class Recording:
    def __init__(self, peer, rate):
        self.rate = rate
        self.offset_s = np.inf  # of the steady clock from the bag's, once scaled by the rate
        self.meshes, self.growth, self.cloud = [], [], None
        self.keyframes = peer.listen(Header, "keyframes", 1000)
        self.objects = peer.listen(Objects, "objects")
        peer.create_subscription(Clock, "/clock", self._tick, qos_profile_sensor_data)
        peer.create_subscription(MeshChunks, "mesh", self._add_mesh, LATCHED)
        peer.create_subscription(PointCloud2, "cloud", self._add_cloud, LATCHED)

    def played_at(self, bag_time_s):
        return self.offset_s + bag_time_s / self.rate

    def _tick(self, message):
        self.offset_s = min(self.offset_s, time.monotonic() - seconds(message.clock) / self.rate)

    def _add_mesh(self, message):
        self.meshes.append((time.monotonic(), message))

    def _add_cloud(self, message):
        self.cloud = message
        self.growth.append((time.monotonic(), message.width))

    def latencies_s(self):
        """From each keyframe's stamp to the first mesh that is as new; infinite if none was."""
        arrivals = [(at, seconds(mesh.header.stamp)) for at, mesh in self.meshes]
        return [
            next((at for at, newest in arrivals if newest >= stamp), np.inf) - self.played_at(stamp)
            for stamp in (seconds(keyframe.stamp) for keyframe in self.keyframes)
        ]

    def triangles_over_time(self):
        counts = {}
        for at, message in self.meshes:
            counts = {} if message.whole else counts
            counts |= {tuple(chunk.key): len(chunk.triangles) // 3 for chunk in message.chunks}
            yield at, sum(counts.values())


def usage(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak_mb = int(status.partition("VmHWM:")[2].split()[0]) // 1024
    return {"peak_memory_mb": peak_mb, "cpu_s": round(sum(process.cpu_times()[:2]), 1)}


def counts(diagnostics, prefix):
    return {k.removeprefix(prefix): int(n) for k, n in diagnostics.items() if k.startswith(prefix)}


def replay(args, settings):
    with Bag(args.bag) as bag:
        chosen = load_settings(overrides=dict(each.split("=", 1) for each in settings)).input
        images = [
            r.recorded_ns / 1e9 for r in bag.records({survey(bag, chosen).settings.image_topic})
        ]
    arguments = {"bag": args.bag, "rate": args.rate} | (
        {"set": shlex.join(settings)} if settings else {}
    )
    with Peer("objectsplat") as peer:
        recording = Recording(peer, args.rate)
        with launch("replay.launch.xml", args.out / "nodes.log", **arguments) as nodes:
            peer.watch(nodes, "mapper")
            peer.until(lambda: np.isfinite(recording.offset_s))
            peer.spin_for(1.0)
            peer.spin_for(recording.played_at(images[-1]) + args.settle - time.monotonic())
            held = held_meshes(mesh for _, mesh in recording.meshes), recording.cloud
            objects = recording.objects[-1].objects if recording.objects else []
            running = {name: nodes.process(name) for name in ("mapper", "segmenter")}
            used = {name: usage(process) for name, process in running.items() if process}
            diagnostics = peer.status("mapper")[1]
    start_s = recording.played_at(images[0])
    latencies_s = np.minimum(recording.latencies_s() or [np.inf], 1e6)
    return (
        held,
        objects,
        {
            "machine": f"{platform.machine()}, {os.cpu_count()} cores, {diagnostics['device']}",
            "replay_s": round((images[-1] - images[0]) / args.rate, 1),
            "images": len(images),
            "received": counts(diagnostics, "received."),
            "keyframes": len(recording.keyframes),
            "dropped": counts(diagnostics, "dropped."),
            "keyframes_segmented": int(diagnostics["segmented_keyframes"]),
            "objects": len(objects),
            "latency_median_s": round(float(np.median(latencies_s)), 2),
            "latency_p95_s": round(float(np.percentile(latencies_s, 95, method="higher")), 2),
            "nodes": used,
            "peak_memory_mb": sum(node["peak_memory_mb"] for node in used.values()),
            "points_at_s": [(round(at - start_s, 1), n) for at, n in recording.growth],
            "triangles_at_s": [
                (round(at - start_s, 1), n) for at, n in recording.triangles_over_time()
            ],
        },
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bag", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rate", type=float, default=1.0)
    parser.add_argument("--no-objects", action="store_true", help="geometry alone")
    parser.add_argument("--settle", type=float, default=5.0, metavar="SECONDS")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    settings = args.set + ["objects.enabled=false"] * args.no_objects
    (meshes, cloud), objects, figures = replay(args, settings)
    nothing = np.zeros(0, CLOUD)
    ply.write_mesh(
        args.out / "mesh.ply", join_chunks(Chunk(m, nothing) for m in meshes.values()).mesh
    )
    ply.write_cloud(args.out / "cloud.ply", read_cloud(cloud) if cloud else nothing)
    listed = [{"id": each.id, "name": each.name} for each in objects]
    (args.out / "objects.json").write_text(json.dumps({"objects": listed}))
    (args.out / "live.json").write_text(json.dumps(figures))
    for name, value in figures.items():
        shown = value[:: -max(1, len(value) // 6)][::-1] if isinstance(value, list) else value
        print(f"{name + ':':<21}{shown}")


if __name__ == "__main__":
    main()
