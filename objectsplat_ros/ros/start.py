"""Starts a node and ends it cleanly. Only the standard library is imported before the checks."""

import importlib
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from objectsplat_ros.errors import UserError
from objectsplat_ros.threads import share_cores


def run(module: str, node_class: str) -> NoReturn:
    """Spin a node until Ctrl-C. A fault that users can mend is one line and a non-zero exit."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    share_cores()
    try:
        sys.exit(
            _spin(getattr(importlib.import_module(f"objectsplat_ros.ros.{module}"), node_class))
        )
    except ModuleNotFoundError as error:
        sys.exit(
            f"{sys.executable} has no module '{error.name}'. Run objectsplat_ros's install.sh. "
            "With an environment of your own, activate it, or install the dependencies with "
            f"`{sys.executable} -m pip install <objectsplat_ros's source folder>`."
        )
    except UserError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(0)


def _spin(node_class: type) -> int:
    import rclpy
    from rclpy.exceptions import InvalidHandle
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions
    from rclpy.utilities import remove_ros_args

    # rclpy's own handler would shut the context down under a node that has a map to save.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    # Each callback wins the GIL back from the worker several times, by default in 5 ms each.
    sys.setswitchinterval(0.0005)
    executor = SingleThreadedExecutor()
    node = node_class(remove_ros_args(sys.argv)[1:])
    executor.add_node(node)
    try:
        node.start()
        stopping = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        while not stopping.is_set():
            with suppress(InvalidHandle):  # a service was deactivated before it could answer
                executor.spin_once(timeout_sec=0.2)
    finally:
        node.stop()
        executor.shutdown()
        node.destroy_node()
        rclpy.shutdown()
    return int(node.exit_status)
