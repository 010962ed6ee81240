"""A node in the test's own process, which talks to the product's as a user's would."""

import signal
import time
from collections import defaultdict

import numpy as np
import pointcloud2
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from objectsplat_ros.core.snapshot import CLOUD
from objectsplat_ros.ros.convert.mesh import read_chunk

LATCHED = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
PATIENCE_S = 300  # only ends a test that hangs; a first start compiles kernels


class Peer(Node):
    def __init__(self, namespace):
        context = rclpy.Context()
        context.init(args=[])
        super().__init__(f"peer_{id(self)}", namespace=namespace, context=context)
        self._watched = {}
        self._spinner = SingleThreadedExecutor(context=context)
        self._spinner.add_node(self)
        self._statuses = defaultdict(list)
        self.create_subscription(DiagnosticArray, "/diagnostics", self._note, 10)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._spinner.shutdown()
        self.destroy_node()
        self.context.shutdown()

    def _note(self, message):
        for status in message.status:
            self._statuses[status.name].append(status)

    def until(self, condition, patience_s=PATIENCE_S):
        """Spin until the condition gives something true, and return that."""
        deadline = time.monotonic() + patience_s
        while not (result := condition()):
            for process, owner in self._watched.items():
                assert process.is_running() and process.status() != "zombie", owner.log
            latest = {name: all_[-1].message for name, all_ in self._statuses.items() if all_}
            assert time.monotonic() < deadline, f"Gave up waiting. {latest}"
            self._spinner.spin_once(timeout_sec=0.05)
        return result

    def watch(self, processes, executable):
        """From now on, this program's death ends any wait with its log."""
        process = self.until(lambda: processes.process(executable))
        self._watched[process] = processes
        return process

    def kill(self, process, number=signal.SIGKILL):
        del self._watched[process]
        process.send_signal(number)

    def spin_for(self, seconds):
        end = time.monotonic() + seconds
        while (left_s := end - time.monotonic()) > 0:
            self._spinner.spin_once(timeout_sec=left_s)

    def listen(self, kind, topic, qos=LATCHED):
        """A list that grows with the topic's messages."""
        messages = []
        self.create_subscription(kind, topic, messages.append, qos)
        return messages

    def call(self, kind, name, /, **fields):
        client = self.create_client(kind, name)
        self.until(client.service_is_ready)
        future = client.call_async(kind.Request(**fields))
        self.until(future.done)
        self.destroy_client(client)
        return future.result()

    def status(self, node, wanted=lambda message, values: True):
        """The message and values of the node's next diagnostic status that is wanted."""
        statuses = self._statuses[f"{self.get_namespace()}/{node}"]
        seen = len(statuses)

        def found():
            for status in statuses[seen:]:
                values = {pair.key: pair.value for pair in status.values}
                if wanted(status.message, values):
                    return status.message, values

        return self.until(found)

    def hears(self, node, text):
        return self.status(node, lambda message, _: text in message)[0]


def held_meshes(messages):
    """The chunks that a subscriber of `mesh` holds after these messages."""
    meshes = {}
    for message in messages:
        meshes = ({} if message.whole else meshes) | dict(map(read_chunk, message.chunks))
    return {key: mesh for key, mesh in meshes.items() if len(mesh.triangles)}


def read_cloud(message):
    """CLOUD records, through a reader that is not ours."""
    points = pointcloud2.read_points(message)
    cloud = np.empty(len(points), CLOUD)
    cloud["position"] = np.column_stack([points[axis] for axis in "xyz"])
    cloud["color"] = (points["rgb"][:, None] >> np.array([16, 8, 0], np.uint32)) & 255
    cloud["label"], cloud["completed"] = points["label"], points["completed"]
    return cloud
