import importlib.util
import os

from hypothesis import settings

# Set before rclpy is imported: nodes stay on this machine, and wrong field types are errors.
os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_PYTHON_CHECK_FIELDS="1")
for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
    os.environ.pop(name, None)

settings.register_profile("repeatable", deadline=None, derandomize=True, database=None)
settings.load_profile("repeatable")

collect_ignore = [] if importlib.util.find_spec("rclpy") else ["ros"]


def pytest_report_header():
    return (
        "test/ros is left out, as there is no rclpy: `make test` runs it" if collect_ignore else []
    )
