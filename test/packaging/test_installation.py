import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_the_package_data_and_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    ignored = shutil.ignore_patterns("__pycache__")
    for name in ("objectsplat_ros", "config"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "setup.py", "LICENSE"):
        shutil.copy(ROOT / name, source)
    files = {str(p.relative_to(source)) for p in source.glob("objectsplat_ros/**/*") if p.is_file()}
    files |= {f"objectsplat_ros/{p.relative_to(source)}" for p in source.glob("config/**/*.*")}
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index"]
    subprocess.run(
        [*pip, "wheel", *offline, "--no-build-isolation", source], cwd=tmp_path, check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    assert files <= set(zipfile.ZipFile(wheel).namelist())

    target = tmp_path / "installed"
    subprocess.run([*pip, "install", *offline, "--target", target, wheel], check=True)
    command = [sys.executable, "-X", "importtime", target / "bin/objectsplat", "--help"]
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(target)}}
    result = subprocess.run(command, capture_output=True, text=True, check=True, **options)
    assert "map" in result.stdout and "rclpy" not in result.stderr
    overlay = ["doctor", "--config", "realsense.yaml", "--set", "map.voxel_m=none"]
    result = subprocess.run([*command[:-1], *overlay], capture_output=True, text=True, **options)
    assert "map.voxel_m cannot be 'none'" in result.stderr  # which is read after the files


def test_no_dependency_makes_a_robot_give_up_numpy_1_26():
    """A new environment has the newest releases that our ranges admit, so a change shows."""
    waiting, seen = ["objectsplat_ros"], set()
    while waiting:
        name = waiting.pop()
        for needed in map(Requirement, metadata.requires(name) or ()):
            if needed.marker and not needed.marker.evaluate({"extra": ""}):
                continue
            if needed.name == "numpy":
                assert "1.26.4" in needed.specifier, f"{name} needs {needed}"
            elif needed.name not in seen:
                seen.add(needed.name)
                waiting.append(needed.name)
    assert {"scipy", "numba", "opencv-python-headless"} <= seen
