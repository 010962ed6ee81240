"""The GPU's path, without a GPU: on a pretend device, and through CUDA's compiler."""

import gc
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch
from support import gsplat_kernels
from support.mapping import SCENE, feed, frames, id_of, motion, on_surface, settings, slide, whole
from support.scenes import CAMERA

from benchmarks import pretend_device
from benchmarks.pretend_device import CUDA, PretendDevice
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Route
from objectsplat_ros.core.kernels import Kernel, as_argument, interface_of
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.objectgs.segmenter import Segmenter
from objectsplat_ros.splat.comparison import CAMERA_FROM_WORLD, room_surfels
from objectsplat_ros.splat.cuda import render_cuda
from objectsplat_ros.splat.surfels import Surfels

EVERYTHING = {"splat__steps": 2, "splat__refine_iterations": 2, "map__memory_mb": 8}


def whole_path(device, folder):
    """Stereo, all networks, Adam, ids, a depth camera, a loop, edits, paging and the map file."""
    chosen = settings("quality", learned=True, device=device, map__region_keyframes=4, **EVERYTHING)
    mapper = feed(Mapper(chosen), frames(slide(8), depth=False), SCENE)
    later = frames(slide(4), first=8)
    feed(mapper, later, SCENE)
    stamps_ns = np.array([frame.stamp_ns for frame in later])
    moved = motion(x=0.02) @ np.stack([frame.map_from_camera for frame in later])
    mapper.correct_route(Route(stamps_ns, moved))
    mapper.finish()
    assert all(mapper.map.pictures(each.id for each in mapper.map.objects() if each.points > 50))
    mapper.map.recolor_object(id_of(mapper, SCENE.boxes[0]), (255, 0, 0))
    mapper.map.remove_object(id_of(mapper, SCENE.boxes[1]))
    mapper.save(folder / f"{device}.osplat")
    mapper = Mapper.load(folder / f"{device}.osplat", chosen)
    pictures = mapper.map.render(CAMERA, slide(1)[0])
    return mapper.stats()["device"], whole(mapper), mapper.map.grid(), pictures


@pytest.fixture(scope="module")
def on_device(tmp_path_factory):
    with PretendDevice() as device:
        return device, whole_path("cuda", tmp_path_factory.mktemp("maps"))


def test_the_whole_path_keeps_to_its_device_and_gives_the_cpus_map(on_device, tmp_path):
    _, (name, chunk, grid, pictures) = on_device
    _, wanted, wanted_grid, wanted_pictures = whole_path("cpu", tmp_path)
    assert name == "cuda" and on_surface(chunk.mesh.vertices, within_m=0.05) > 0.9
    assert len(np.unique(chunk.cloud["label"])) > 2
    assert len(chunk.cloud) == pytest.approx(len(wanted.cloud), rel=0.01)
    assert np.mean(grid.cells == wanted_grid.cells) > 0.999
    assert np.mean(pictures[2] == wanted_pictures[2]) > 0.99


def test_a_version_1_map_opens_on_the_device():
    with PretendDevice():
        path = Path(__file__).parents[1] / "storage/version_1_stereo.osplat"
        assert len(whole(Mapper.load(path, settings(device="cuda"))).mesh.triangles) > 1000


def test_the_segmenter_keeps_to_its_device():
    chosen = settings(device="cuda", objects__mask_px=256, objects__prompts=8)
    with PretendDevice():
        mapper = feed(Mapper(chosen), frames(slide(3)))
        segmenter = Segmenter(settings(objects__naming=True, objects__mask_px=256).objects, CUDA)
        mapper.add_masks(segmenter.segment(mapper.mask_request()))
        assert whole(mapper).cloud["label"].any()


def test_a_keyframe_costs_few_syncs_and_little_more_than_its_image():
    camera = CAMERA.resized(320, 240)  # the prior's grid has one size, whatever the image's
    some = frames(slide(24), depth=False, camera=camera)
    with PretendDevice() as device:
        mapper = feed(Mapper(settings(device="cuda")), some[:12])
        device.counts.clear()
        feed(mapper, some[12:])
    assert 0 < device.counts["syncs"] <= 25 * 12
    assert device.counts["up"] + device.counts["down"] < 12 * 40 * camera.width * camera.height


@pytest.mark.parametrize("capability", [(8, 7), (9, 0)], ids=["sm_87", "sm_90"])
def test_every_kernel_compiles_for_cuda_without_float64(on_device, capability, monkeypatch):
    from numba import cuda
    from numba.cuda import dispatcher

    # Numba asks the driver only for which GPU to compile the functions that a kernel calls.
    gpu = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: gpu)
    launched = on_device[0].kernels
    known = [each for each in gc.get_objects() if type(each) is Kernel]
    assert not [each.body.__name__ for each in known if each not in launched]
    with_float64 = []
    for kernel, calls in launched.items():
        for arguments in calls.values():
            signature = tuple(numba.typeof(as_argument(each)) for each in arguments)
            options = {"cc": capability, "device": False, "fastmath": True}
            code, _ = cuda.compile_ptx(kernel.for_cuda(), signature, **options)
            assert ".target sm_{}{}".format(*capability) in code and ".entry" in code
            assert ".extern .func" not in code  # Numba cannot cache a kernel that has to be linked
            if re.search(r"\b(add|sub|mul|div|fma|sqrt)\S*\.f64", code):
                with_float64.append(f"{kernel.body.__module__}.{kernel.body.__name__}")
    assert not with_float64


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64, torch.float32])
def test_a_tensor_is_described_to_numba_as_it_lies_in_memory(dtype):
    whole_tensor = (torch.arange(60).view(3, 4, 5) % 7).to(dtype)
    for tensor in (whole_tensor, whole_tensor[1:], whole_tensor[:, ::2, 1]):
        described = SimpleNamespace(__array_interface__=interface_of(tensor))
        assert np.array_equal(np.asarray(described), tensor.numpy())


def test_threads_that_share_a_loop_agree_with_one_that_runs_it_alone():
    script = Path(__file__).parents[1] / "support/simulated_cuda.py"
    switches = {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_DISABLE_JIT": "1"}
    switches["PYTHONPATH"] = str(Path(__file__).parents[2])
    subprocess.run([sys.executable, script], env=os.environ | switches, check=True)


def test_gsplats_path_keeps_to_its_device_at_the_cost_that_is_counted_for_it(monkeypatch):
    def compiled(operation):
        def run(*arguments):
            with device.computing():
                return pretend_device.tag_all(operation(*arguments))

        return run

    names = [name for name in dir(gsplat_kernels) if name.startswith(("intersect", "rasterize"))]
    kernels = SimpleNamespace(**{name: compiled(getattr(gsplat_kernels, name)) for name in names})
    monkeypatch.setitem(sys.modules, "gsplat.cuda._backend", SimpleNamespace(_C=kernels))
    camera = Pinhole(32, 32, 40.0, 40.0, 15.5, 15.5)
    with PretendDevice() as device:
        monkeypatch.setattr(torch.cuda, "synchronize", device.sync)
        *values, extra = (each.to(CUDA).requires_grad_() for each in room_surfels(50, camera, 2))
        device.counts.clear()
        rendering = render_cuda(Surfels(*values), camera, CAMERA_FROM_WORLD, extra)
        forward = device.counts.copy()
        (rendering.color.sum() + rendering.depth.sum() + rendering.extra.sum()).backward()
        backward = device.counts - forward
        assert all(value.grad.is_cuda for value in values)
    # gsplat's compiled tile sort waits once, which is not seen here.
    assert (forward["syncs"] + 1, backward["syncs"]) == pretend_device.RENDER_SYNCS
    assert max(forward["launches"], backward["launches"]) <= pretend_device.RENDER_LAUNCHES


def test_the_pretend_device_refuses_and_counts_what_a_gpu_would():
    with PretendDevice() as device:
        there, here = torch.ones(4, device="cuda"), torch.ones(4)
        with pytest.raises(RuntimeError, match="same device"):
            there + here
        with pytest.raises(TypeError, match="numpy"):
            np.asarray(there * 2)
        assert not device.counts["syncs"]
        float(there.sum()), there[there > 0], there.nonzero(), here.to("cuda"), there.cpu()
    assert (device.counts["syncs"], device.counts["up"], device.counts["down"]) == (5, 16, 16)
