"""pip builds the ROS-free core from pyproject.toml; colcon uses CMakeLists.txt instead."""

import sys

import setuptools

# Ubuntu 22.04's pip builds with the system's setuptools, whatever pyproject.toml asks for. That one
# cannot read the file, and would install an empty UNKNOWN-0.0.0.
if int(setuptools.__version__.partition(".")[0]) < 77:
    sys.exit(
        f"pip is building with setuptools {setuptools.__version__}, and objectsplat_ros needs 77. "
        f"Run `{sys.executable} -m pip install --upgrade pip` first. On a robot, use install.sh."
    )

setuptools.setup()
