"""Layers keep their content as tiles go between the device, the host and the disk."""

import tempfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import mapping, parts

from objectsplat_ros.core.tiles import TILE, as_tiles
from objectsplat_ros.core.transfer import CPU
from objectsplat_ros.map import anchor_store
from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.map.blocks import ACROSS, ScoreLayer
from objectsplat_ros.map.hits import Hits
from objectsplat_ros.map.layers import Layers
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.map.packing import pack
from objectsplat_ros.map.tsdf import Tsdf
from objectsplat_ros.splat.anchors import Anchors

seeds = st.integers(0, 2**16)
budgets = st.integers(0, 24).map(lambda power: 2**power - 1)


def rest(rng, memory, layer):
    """What may happen between two updates."""
    if rng.random() < 0.3:
        layer.write_back()
    memory.settle()


@settings(max_examples=25)
@given(seeds, budgets)
def test_block_layers_that_share_a_budget_act_as_dictionaries(seed, budget_bytes):
    rng, memory = np.random.default_rng(seed), Memory(CPU, budget_bytes, tempfile.gettempdir())
    layers = Tsdf(memory, 0.04), ScoreLayer("scores", memory), Hits(memory, 0.04)
    models = {layer: {} for layer in layers}
    for _ in range(30):
        model = models[layer := layers[rng.integers(len(layers))]]
        blocks, action = np.unique(rng.integers(-2, 2, (5, 3)) * (3, 1, 1), axis=0), rng.random()
        if action < 0.1:
            layer.drop(tiles := set(as_tiles(blocks[:2] // ACROSS)))
            models[layer] = {
                b: v for b, v in model.items() if tuple(np.array(b) // ACROSS) not in tiles
            }
        else:
            create = rng.random(len(blocks)) < 0.7
            slots = layer.open(blocks, create, None)
            for block, slot, made in zip(as_tiles(blocks), slots, create, strict=True):
                assert (slot >= 0) == (made or block in model)
                if slot >= 0:
                    assert (layer.pool[slot].numpy() == model.get(block, 0)).all()
                    model[block] = rng.integers(1, 100, layer.pool.shape[1:])
                    layer.pool[slot] = torch.from_numpy(model[block])
        rest(rng, memory, layer)
        assert 0 <= memory.resident_bytes <= budget_bytes
    for layer, model in models.items():
        blocks = layer.blocks_of(layer.tiles())
        assert sorted(as_tiles(blocks)) == sorted(model)
        for block, slot in zip(as_tiles(blocks), layer.find(blocks), strict=True):
            assert np.array_equal(layer.pool[slot], model[block])


def random_anchors(rng, cells):
    anchors = Anchors.blank(len(cells), 0.04, CPU)
    anchors.floats[:] = torch.from_numpy(rng.normal(size=anchors.table.shape))
    anchors.cell, anchors.label = torch.from_numpy(cells), int(rng.integers(2**31))
    anchors.offset = torch.from_numpy(rng.integers(-500, 500, cells.shape) / 1000 + 1e-4)
    anchors.completed = int(rng.integers(2))
    anchors.latent_update *= int(rng.integers(2))
    return anchors


def by_cell(anchors):
    return dict(zip(as_tiles(anchors.cell), anchors.table.tolist(), strict=True))


@settings(max_examples=25)
@given(seeds, budgets)
def test_the_anchor_store_acts_as_a_dictionary_of_cells(seed, budget_bytes):
    rng, memory = np.random.default_rng(seed), Memory(CPU, budget_bytes, tempfile.gettempdir())
    store, model, changed = AnchorStore(memory, 0.04), {}, memory.changes.reader(anchor_store.LAYER)
    for _ in range(15):
        cells, action = np.unique(rng.integers(-3, 3, (20, 3)), axis=0) * 11, rng.random()
        tiles = sorted(set(as_tiles(cells // TILE)))
        if action < 0.2:
            store.drop(tiles := [tile for tile in tiles[:3] if tile in store])
            model = {c: row for c, row in model.items() if tuple(np.array(c) // TILE) not in tiles}
        elif action < 0.5:
            held = store.gather(tiles).cell.numpy()
            anchors, rows = random_anchors(rng, held[::2]), torch.arange(len(held))[::2]
            rest(rng, memory, store)
            store.write(tiles, rows, anchors)
            model, tiles = model | by_cell(anchors), as_tiles(held[::2] // TILE)
        else:
            parts.put(store, anchors := random_anchors(rng, cells))
            model |= by_cell(anchors)
        assert set(changed.take()) == set(tiles)
        rest(rng, memory, store)
        assert 0 <= memory.resident_bytes <= budget_bytes
    stored = store.gather(store.tiles())
    assert by_cell(stored) == model and len(stored) == len(model)
    assert np.array_equal(store.records(store.tiles()), parts.records_of(stored))

    stored.vote_weights += 1
    store.write(store.tiles(), torch.arange(len(stored)), stored)
    assert not changed.take()


@pytest.fixture(scope="module")
def layers():
    """Of a map from RGB, so that it has a hull, and with all that surfels can learn."""
    some = mapping.frames(mapping.slide(6, -0.6), depth=False)
    return mapping.mapped(some, splat__steps=1, splat__refine_iterations=2).map.layers


@pytest.mark.parametrize("name", ["tsdf", "free", "hits", "hull", "anchors"])
def test_a_page_comes_back_from_the_device_byte_for_byte(layers, name):
    layer, fresh = layers.by_name[name], Layers(mapping.settings().map, CPU)
    layer.write_back()
    copy, tiles = fresh.by_name[name], layers.memory.pages.keys(name)
    assert tiles
    for key in tiles:
        page = layer.page(tile := key[1:])
        fresh.memory.pages.put(key, page)
        if name == "anchors":
            anchors = copy.gather([tile])
            copy.write([tile], torch.arange(len(anchors)), anchors)
        else:
            blocks = copy.blocks_of([tile])
            copy.open(blocks, np.zeros(len(blocks), bool), None)
        assert key not in fresh.memory.pages
        assert layer.is_sound(tile, page) and pack(copy.page(tile)) == pack(page)
