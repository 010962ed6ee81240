"""pip builds the ROS-free core from pyproject.toml; colcon uses CMakeLists.txt instead."""

from setuptools import setup

setup()
