"""What optimisation has learned lasts, and going on from it does not lead away from the surface."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import mapping, scenes
from support.mapping import SCENE, feed, frames, slide, whole
from support.parts import VOXEL_M

from objectsplat_ros.core.tiles import cell_keys
from objectsplat_ros.mapper import Mapper

POSES = slide(6, x=-0.6)


def anchors_of(mapper):
    store = mapper.map.layers.anchors
    anchors = store.gather(store.tiles())
    return anchors[cell_keys(anchors.cell).argsort()]


def visit(mapper, some_frames, effort=1.0):
    first = mapper.map.keyframes.next_number
    for number, frame in enumerate(some_frames, first):
        mapper.add_frame(replace(frame, stamp_ns=number * mapping.STEP_NS), effort)
    mapper.flush(effort)
    return mapper


@pytest.mark.parametrize("teacher", ["adam", "id loss"])
def test_what_surfels_learned_survives_a_save_and_a_revisit(teacher, tmp_path):
    by_adam, some = teacher == "adam", frames(POSES[2:3] * 3)
    settings = mapping.settings(splat__refine_iterations=8 * by_adam, objects__id_weight=0.1)
    mapper = feed(Mapper(settings), some, None if by_adam else SCENE)
    learned = anchors_of(mapper)
    assert (learned.refinement.abs().amax(1) > 1).float().mean() > 0.05
    mapper.save(tmp_path / "map.osplat")
    loaded = Mapper.load(tmp_path / "map.osplat", settings)
    assert torch.equal(anchors_of(loaded).refinement, learned.refinement)

    # With no effort and no masks nothing is learned, so whatever is there has been kept.
    kept = anchors_of(visit(loaded, some, effort=0))
    _, before, after = np.intersect1d(*(cell_keys(a.cell) for a in (learned, kept)), True, True)
    assert len(before) > 0.99 * len(learned)
    for name in ("refinement", "offset", "opacity", "color"):
        gaps = (getattr(kept, name)[after] - getattr(learned, name)[before]).abs()
        assert gaps.quantile(0.95) < 0.01, name


def figures(mapper):
    chunk = whole(mapper)
    errors_m = scenes.distance_m(SCENE, chunk.mesh.vertices)
    seen = mapping.covered(mapping.seen_points(POSES[1:-1]), chunk.mesh.vertices)
    return {
        "median_m": np.median(errors_m),
        "mean_m": errors_m.mean(),
        "seen": seen,
        "surfels": len(chunk.cloud),
    }


@pytest.mark.parametrize(("depth", "steps"), [(True, 0), (False, 0), (False, 5)])
def test_ten_visits_do_not_drift(depth, steps):
    mapper = Mapper(mapping.settings("quality", learned=True, splat__steps=steps))
    some = frames(POSES, depth=depth)
    first, *_, fifth = (figures(visit(mapper, some[:: (-1) ** turn])) for turn in range(5))
    for turn in range(5, 10):
        visit(mapper, some[:: (-1) ** turn])
    last = figures(mapper)
    print(f"After one visit: {first}\nAfter five: {fifth}\nAfter ten: {last}")
    # The first revisits add surface that stereo is less sure of, which raises the mean error.
    assert last["median_m"] < first["median_m"] + VOXEL_M / 20
    assert last["mean_m"] < fifth["mean_m"] + VOXEL_M / 20
    assert last["seen"] > first["seen"] - 0.01 and last["surfels"] < 1.15 * first["surfels"]
