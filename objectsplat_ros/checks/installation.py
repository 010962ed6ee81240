"""Checks of the libraries, the processor and the models. Nothing is downloaded."""

import importlib
import importlib.util
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

from objectsplat_ros.checks.finding import Finding
from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.tree import Settings

LIBRARIES = ("numpy", "scipy", "cv2", "numba", "torch", "safetensors", "transformers", "rosbags")


def check_installation(settings: Settings) -> Iterator[Finding]:
    yield Finding("ok", "python", f"{platform.python_version()} at {sys.executable}")
    libraries = list(_libraries())
    yield from libraries
    if all(finding.level == "ok" for finding in libraries):
        yield _device(settings.device)
        yield from _models(settings)
    if importlib.util.find_spec("rclpy"):
        yield Finding("ok", "ros", f"rclpy is there ({os.environ.get('ROS_DISTRO', 'no distro')})")
    else:
        yield Finding("warn", "ros", "No rclpy. Bags need none; for the nodes, source ROS 2 first.")


def _libraries() -> Iterator[Finding]:
    found = []
    for name in LIBRARIES:
        try:
            module = importlib.import_module(name)
        except Exception as error:  # a binary built for another NumPy raises anything
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
            advice = f"Install objectsplat_ros again with `{sys.executable} -m pip`."
            yield Finding("FAIL", "libraries", f"{name} does not import: {cause}. {advice}")
        else:
            found.append(f"{name} {getattr(module, '__version__', '')}".strip())
    yield Finding("ok", "libraries", ", ".join(found))


def _device(name: str) -> Finding:
    import torch

    from objectsplat_ros.device import choose_device

    try:
        device = choose_device(name)
    except UserError as error:
        return Finding("FAIL", "device", str(error))
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        return Finding("ok", "device", f"{gpu.name}, {gpu.total_memory >> 20} MB, with gsplat")
    if name == "auto" and any(map(os.path.exists, ("/dev/nvidia0", "/etc/nv_tegra_release"))):
        return Finding(
            "warn",
            "device",
            f"There is an NVIDIA GPU, but torch {torch.__version__} cannot use it. "
            "Install a CUDA build of torch.",
        )
    return Finding("ok", "device", f"CPU, {torch.get_num_threads()} threads")


def _models(settings: Settings) -> Iterator[Finding]:
    from huggingface_hub import try_to_load_from_cache

    objects = settings.objects
    needed = {
        objects.mask_model: objects.enabled and not settings.input.masks_topic,
        objects.name_model: objects.enabled and objects.naming,
    }
    for name in (name for name, used in needed.items() if used):
        if Path(name).is_dir():
            present = any(Path(name).glob("*.safetensors"))
        else:
            try:
                present = isinstance(try_to_load_from_cache(name, "model.safetensors"), str)
            except ValueError:  # a path, and not a name on the hub
                present = False
        if present:
            yield Finding("ok", "model", name)
        else:
            advice = "Run `objectsplat fetch` before going offline, or name a folder that holds it."
            yield Finding("warn", "model", f"{name} is not on this machine. {advice}")
