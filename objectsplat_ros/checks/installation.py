"""Checks of the libraries, the processor, the models and ROS. Nothing is downloaded."""

import importlib
import importlib.util
import os
import platform
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from objectsplat_ros.checks.finding import Finding
from objectsplat_ros.errors import UserError
from objectsplat_ros.hub import local_folder
from objectsplat_ros.settings.tree import Settings

if TYPE_CHECKING:
    import torch

LIBRARIES = (
    *("numpy", "scipy", "cv2", "PIL", "numba"),
    *("torch", "safetensors", "transformers", "rosbags"),
)
NODES = ("mapper_node", "segmenter_node", "moveit_node")
_REINSTALL = "Install objectsplat_ros in an environment of its own, as install.sh does on a robot."


def check_installation(settings: Settings) -> Iterator[Finding]:
    yield Finding("ok", "python", f"{platform.python_version()} at {sys.executable}")
    libraries = list(_libraries())
    yield from libraries
    if all(finding.level == "ok" for finding in libraries):
        yield from _device_and_models(settings)
        yield _ros()


def _cause(error: BaseException) -> str:
    """The first error of a chain, as transformers hides it behind one that names no library."""
    if isinstance(error, UserError):
        return str(error)
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0].rstrip(".: ") + "."


def _advice(error: Exception) -> str:
    return _cause(error) if isinstance(error, UserError) else f"{_cause(error)} {_REINSTALL}"


def _libraries() -> Iterator[Finding]:
    found = []
    for name in LIBRARIES:
        try:
            module = importlib.import_module(name)
        except Exception as error:  # a binary built for another NumPy raises anything
            yield Finding("FAIL", "libraries", f"{name} does not import. {_advice(error)}")
        else:
            found.append(f"{name} {getattr(module, '__version__', '')}".strip())
    yield Finding("ok", "libraries", ", ".join(found))


def _device_and_models(settings: Settings) -> Iterator[Finding]:
    from objectsplat_ros.checks import trials
    from objectsplat_ros.device import choose_device
    from objectsplat_ros.mapper import Mapper

    try:
        device = choose_device(settings.device)
        trials.render_a_surfel(device)
        trials.run_a_kernel(device)
        Mapper(replace(settings, stereo=replace(settings.stereo, prior_every=0))).warm_up()
    except Exception as error:
        yield Finding("FAIL", "device", f"No kernel runs, so no model is tried. {_advice(error)}")
        return
    yield _describe(device, settings.device)

    objects = settings.objects
    needed = []
    if settings.stereo.prior_every:
        needed.append((settings.stereo.prior_model, trials.describe_a_square))
    if objects.enabled and not settings.input.masks_topic:
        needed.append((objects.box_model, trials.box_a_square))
        needed.append((objects.mask_model, trials.segment_a_square))
    if objects.enabled and objects.naming:
        needed.append((objects.name_model, trials.name_a_square))
    for name, trial in needed:
        folder = local_folder(name)
        if folder is None:
            advice = "Run `objectsplat fetch` before going offline, or name a folder that holds it."
            yield Finding("warn", "model", f"{name} is not on this machine. {advice}")
            continue
        try:
            trial(str(folder), device)
        except Exception as error:
            yield Finding("FAIL", "model", f"{name} does not run. {_advice(error)}")
        else:
            yield Finding("ok", "model", f"{name} loads and runs")


def _describe(device: "torch.device", asked_for: str) -> Finding:
    import torch

    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        return Finding("ok", "device", f"{gpu.name}, {gpu.total_memory >> 20} MB: gsplat renders")
    if asked_for == "auto" and any(map(os.path.exists, ("/dev/nvidia0", "/etc/nv_tegra_release"))):
        return Finding(
            "warn",
            "device",
            f"There is an NVIDIA GPU, but torch {torch.__version__} cannot use it. "
            "Install a CUDA build of torch.",
        )
    return Finding("ok", "device", f"CPU, {torch.get_num_threads()} threads: Numba renders")


def _ros() -> Finding:
    """Only ever a warning, as bags are mapped without ROS."""
    if not importlib.util.find_spec("rclpy"):
        return Finding(
            "warn", "ros", "No rclpy. Bags need none; for the nodes, source ROS 2 first."
        )
    try:
        for node in NODES:
            importlib.import_module(f"objectsplat_ros.ros.{node}")
        importlib.import_module("objectsplat_ros.msg").Objects.__import_type_support__()
    except Exception as error:
        advice = "Run install.sh, and source the workspace's install/setup.bash."
        return Finding("warn", "ros", f"The nodes do not import. {_cause(error)} {advice}")
    return Finding("ok", "ros", f"The nodes import ({os.environ.get('ROS_DISTRO', 'no distro')})")
