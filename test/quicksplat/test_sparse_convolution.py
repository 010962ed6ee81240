"""Sparse layers against torch's dense ones, in values and gradients."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import conv3d, conv_transpose3d

from objectsplat_ros.core.tiles import cell_keys
from objectsplat_ros.quicksplat import convolution
from objectsplat_ros.quicksplat.grid import Grid
from objectsplat_ros.quicksplat.latent import LATENT, centres, settle

SIDE, INPUTS, OUTPUTS = 12, 3, 5
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def random_grid(seed, share, device="cpu"):
    """Cells on both sides of zero."""
    torch.manual_seed(seed)
    filled = torch.rand(SIDE, SIDE, SIDE) < share
    filled[0, 0, 0] = True
    return Grid.of((filled.nonzero() - SIDE // 2).to(device))


def features(grid):
    shape = len(grid), INPUTS
    return torch.randn(shape, dtype=torch.float64, device=grid.keys.device, requires_grad=True)


def dense(x, grid, side=SIDE):
    volume = x.new_zeros(side, side, side, x.shape[1])
    return volume.index_put(tuple((grid.cells + side // 2).T), x).permute(3, 0, 1, 2)


def sparse(volume, grid):
    return volume.permute(1, 2, 3, 0)[tuple((grid.cells + volume.shape[1] // 2).T)]


def assert_same(found, expected, inputs):
    torch.testing.assert_close(found, expected)
    weights = torch.randn_like(found)
    gradients = (torch.autograd.grad(each, inputs, weights) for each in (found, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("share", [0.0, 0.05, 0.6, 1.0])
def test_convolution_equals_the_dense_one(share, device):
    grid = random_grid(0, share, device)
    layer, x = convolution.SparseConv(INPUTS, OUTPUTS).to(device).double(), features(grid)
    kernel = layer.weight.view(OUTPUTS, 3, 3, 3, INPUTS).permute(0, 4, 1, 2, 3)
    expected = sparse(conv3d(dense(x, grid), kernel, padding=1), grid)
    assert_same(layer(x, grid), expected, [x, layer.weight])


def test_going_down_equals_a_dense_convolution_with_stride_two():
    grid = random_grid(1, 0.2)
    layer, x = convolution.Down(INPUTS, OUTPUTS).double(), features(grid)
    kernel = layer.linear.weight.view(OUTPUTS, 2, 2, 2, INPUTS).permute(0, 4, 1, 2, 3)
    expected = sparse(conv3d(dense(x, grid), kernel, layer.linear.bias, stride=2), grid.coarser)
    assert_same(layer(x, grid), expected, [x, layer.linear.weight])


def test_going_up_equals_a_dense_transposed_convolution():
    fine = random_grid(2, 0.2)
    layer, x = convolution.Up(INPUTS, OUTPUTS).double(), features(fine.coarser)
    torch.nn.init.zeros_(layer.linear.bias)
    kernel = layer.linear.weight.view(2, 2, 2, OUTPUTS, INPUTS).permute(4, 3, 0, 1, 2)
    expected = sparse(conv_transpose3d(dense(x, fine.coarser, SIDE // 2), kernel, stride=2), fine)
    assert_same(layer(x, fine.coarser, fine), expected, [x, layer.linear.weight])


@settings(max_examples=30)
@given(st.sets(st.tuples(*[st.integers(-100_000, 100_000)] * 3), min_size=1, max_size=20))
def test_a_grid_holds_its_cells_and_no_others(cells):
    grid = Grid.of(torch.tensor(list(cells)))
    assert grid.cells.tolist() == sorted(map(list, cells))
    above = [(x, y, z + 1) for x, y, z in cells]
    assert grid.has(cell_keys(torch.tensor(above))).tolist() == [cell in cells for cell in above]


def test_settling_moves_no_gaussian_and_keeps_the_best_of_each_cell():
    grid = random_grid(3, 0.5)
    latents, rank = torch.randn(len(grid), LATENT), torch.rand(len(grid))
    before = centres(grid.cells, latents)
    best = {tuple(before[index].floor().tolist()): index for index in rank.argsort().tolist()}
    settled = settle(grid.cells, latents, rank)
    expected = before[[best[tuple(cell)] for cell in settled.grid.cells.tolist()]]
    assert len(settled.grid) == len(best)
    torch.testing.assert_close(centres(settled.grid.cells, settled.latents), expected)
