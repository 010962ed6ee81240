import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch
from support import gsplat_kernels

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.splat.anchors import facing
from objectsplat_ros.splat.comparison import errors, room_surfels, values_and_gradients
from objectsplat_ros.splat.cuda import render_cuda
from objectsplat_ros.splat.rasterizer import render, solid_depth
from objectsplat_ros.splat.reference import render_dense
from objectsplat_ros.splat.surfels import Surfels

CAMERA = Pinhole(45, 35, 120.0, 110.0, 17.3, 20.1)


@pytest.fixture(params=["numba", "gsplat's python", "gsplat on a gpu"])
def rasterizer(request, monkeypatch):
    if request.param == "numba":
        return render
    if request.param == "gsplat on a gpu":
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")
        return render_on_gpu
    monkeypatch.setitem(sys.modules, "gsplat.cuda._backend", SimpleNamespace(_C=gsplat_kernels))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    empty = torch.empty  # uninitialised memory can hold anything
    monkeypatch.setattr(torch, "empty", lambda *a, **k: empty(*a, **k).fill_(torch.nan))
    return render_cuda


def render_on_gpu(surfels, camera, pose, extra):
    rendering = render(
        Surfels(*(v.cuda() for v in vars(surfels).values())), camera, pose, extra.cuda()
    )
    return type(rendering)(*(image.cpu() for image in vars(rendering).values()))


def discs(means, normal, scale_m=0.025, opacity=0.95):
    count = len(means)
    normals = np.broadcast_to(normal / np.linalg.norm(normal), (count, 3))
    rest = np.full((count, 2), scale_m), np.full(count, opacity), np.full((count, 3), 0.5)
    values = (np.reshape(means, (count, 3)), facing(torch.tensor(normals)).numpy(), *rest)
    return Surfels(*(torch.tensor(v, dtype=torch.float32).requires_grad_() for v in values))


def draw(rasterizer, surfels):
    return rasterizer(surfels, CAMERA, np.eye(4), torch.ones(len(surfels.means), 1))


def lattice(left, right):
    return np.mgrid[left:right:0.04, -0.5:0.5:0.04].reshape(2, -1)


@pytest.mark.parametrize(("seed", "extras", "focal"), [(0, 0, 120), (1, 3, 25), (2, 37, 300)])
def test_values_and_gradients_match_the_dense_reference(rasterizer, seed, extras, focal):
    camera = Pinhole(29, 21, focal, 0.9 * focal, 10.3, 12.1)
    values = room_surfels(200, camera, extras, seed)
    wanted = values_and_gradients(render_dense, [value.double() for value in values], camera)
    found = errors(values_and_gradients(rasterizer, values, camera), wanted)
    assert wanted["alpha"].mean() > 0.3
    assert {name: error for name, error in found.items() if not error < 5e-3} == {}


def test_depth_lies_on_a_slanted_plane(rasterizer):
    x, y = lattice(-0.6, 0.6)
    rendering = draw(rasterizer, discs(np.stack([x, y, 1.5 + 1.2 * x], 1), [1.2, 0, -1]))
    wanted = 1.5 / (1 - 1.2 * CAMERA.rays()[..., 0])
    np.testing.assert_allclose(solid_depth(rendering).detach(), wanted, atol=1e-4)
    assert (rendering.normal[..., 2] < 0).all()


def test_no_depth_hangs_between_an_edge_and_the_wall_behind(rasterizer):
    near, far = lattice(-0.5, 0), lattice(-0.6, 0.6)
    means = np.vstack([np.insert(near, 2, 1.0, 0).T, np.insert(far, 2, 2.0, 0).T])
    rendering = draw(rasterizer, discs(means, [0, 0, 1]))
    depth, solid = rendering.depth.detach(), solid_depth(rendering) > 0
    assert ((depth / depth.round() - 1).abs() < 0.01).all()
    assert solid[:, :5].all() and solid[:, -5:].all() and not solid.all()


@pytest.mark.parametrize(
    "means",
    [[], [[0, 0, -1]], [[0, 0, 0]], [[0.02, 0, 0.06]], [[50, 0, 1]], [[1e9, 0, 1]]],
    ids=["none", "behind", "on the lens", "crossing the camera plane", "aside", "far aside"],
)
def test_surfels_out_of_view_draw_nothing(rasterizer, means):
    surfels = discs(means, [1, 0, 0.2])
    images = vars(draw(rasterizer, surfels)).values()
    assert not any(image.any() for image in images)
    sum(image.sum() for image in images).backward()
    assert not any(value.grad.any() for value in vars(surfels).values())


def test_an_edge_on_surfel_has_its_centres_depth_and_finite_gradients(rasterizer):
    surfels = discs([[0, 0, 1]], [1, 0, 0], opacity=1.0)
    rendering = draw(rasterizer, surfels)
    assert set(rendering.depth.flatten().tolist()) == {0, 1}
    sum(image.sum() for image in vars(rendering).values()).backward()
    assert all(value.grad.isfinite().all() for value in vars(surfels).values())


def test_broken_surfels_are_left_out():
    good = discs([[0, 0, 1]], [0, 0, 1])
    for field, bad in [(0, np.nan), (0, np.inf), (1, 0), (2, 0), (2, np.inf), (3, np.nan)]:
        values = [value.detach().repeat_interleave(2, dim=0) for value in vars(good).values()]
        values[field][1] = bad
        assert torch.equal(draw(render, Surfels(*values)).color, draw(render, good).color)


def test_results_do_not_depend_on_the_threads():
    def run(threads):
        numba.set_num_threads(threads)
        return values_and_gradients(render, room_surfels(2000, CAMERA, 2), CAMERA)

    with ThreadPoolExecutor(1) as worker:
        one, many = worker.map(run, [1, numba.config.NUMBA_NUM_THREADS])
    for name, value in one.items():
        np.testing.assert_array_equal(many[name], value)
