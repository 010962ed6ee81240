"""What install.sh and setup.py refuse. `make test-install` runs the installation itself."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCED = {"ROS_DISTRO": "jazzy"}


@pytest.mark.parametrize(
    ("folder", "environment", "advice"),
    [
        ("ws/src/ours", {}, "Source ROS 2 first"),
        ("ws/src/ours", SOURCED | {"VIRTUAL_ENV": "/other"}, "Deactivate /other"),
        ("ours", SOURCED, "into the src folder"),
        ("my ws/src/ours", SOURCED, "the space in"),
        ("ws/src/ours", SOURCED, "cannot import rclpy"),
    ],
)
def test_install_refuses_before_it_changes_anything(tmp_path, folder, environment, advice):
    (tmp_path / folder).mkdir(parents=True)
    script = shutil.copy(ROOT / "install.sh", tmp_path / folder)
    before = set(tmp_path.rglob("*"))
    done = subprocess.run(
        [script], env={"PATH": os.defpath} | environment, capture_output=True, text=True
    )
    assert done.returncode == 1 and advice in done.stderr
    assert set(tmp_path.rglob("*")) == before


def test_an_old_setuptools_is_refused_and_builds_no_empty_package():
    script = "import setuptools; setuptools.__version__ = '59.6.0'; import setup"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "pip install --upgrade pip" in done.stderr
