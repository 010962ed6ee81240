import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from support import parts

from objectsplat_ros.core import groups
from objectsplat_ros.core.tiles import tiles_around
from objectsplat_ros.core.transfer import CPU
from objectsplat_ros.evaluation.image_metrics import instance_ious, mean_ious, psnr
from objectsplat_ros.map.cell_index import CellIndex, TileIndex
from objectsplat_ros.objectgs import shapes, voting
from objectsplat_ros.objectgs.colors import id_colors

VOXEL_M = 0.04


def anchors_at(positions, label=0):
    anchors = parts.seeds(positions)
    if label:
        vote(anchors, label, 3.0)
        anchors.label = label
    return anchors


def heirs_of(old, positions):
    new, tiles = anchors_at(positions), tiles_around([(0, 0, 0)])
    voting.inherit(new, old, *CellIndex(old, tiles, TileIndex(tiles, CPU)).nearest(new))
    return new


def sheet(side=40):
    return (np.indices((side, side, 1)).reshape(3, -1).T + 0.5) * VOXEL_M


def vote(anchors, object_id, weight):
    count = len(anchors)
    voting.cast(anchors, torch.full((count,), object_id), torch.full((count,), weight))


def test_majority_takes_the_commonest_id_and_probability_draws_repeatably():
    anchors = anchors_at(sheet(), 70_000)
    vote(anchors, 5, 1.0)
    everyone = anchors.vote_ids > 0
    assert (voting.elect(anchors, everyone, "majority") == 70_000).all()
    drawn = voting.elect(anchors, everyone, "probability")
    assert np.mean(drawn.numpy() == 5) == pytest.approx(0.25, abs=0.04)
    backwards = anchors[torch.arange(len(anchors)).flip(0)]
    assert (voting.elect(backwards, everyone, "probability") == drawn.flip(0)).all()


def test_many_stray_votes_do_not_unseat_a_label_but_a_lasting_change_does():
    anchors = anchors_at(sheet(2), 1)
    for stray in range(2, 200):
        vote(anchors, 1, 1.0)
        vote(anchors, stray, 1.0)
    assert (voting.elect(anchors, anchors.vote_ids > 0, "majority") == 1).all()
    for _ in range(30):
        vote(anchors, 500, 1.0)
    assert (voting.elect(anchors, anchors.vote_ids > 0, "majority") == 500).all()


def test_a_surface_that_moves_keeps_its_votes_and_growth_does_not_creep():
    old = anchors_at(sheet(10), 9)
    moved = heirs_of(old, sheet(10) + np.array([0, 0, 0.08]))
    assert (moved.vote_weights == old.vote_weights).all()
    for _ in range(5):
        old = heirs_of(old, sheet(30))
    assert voting.is_firm(old).sum() == 100
    assert 100 < np.count_nonzero(old.label) <= 13 * 13


@pytest.mark.parametrize("seed", range(8))
def test_a_box_fits_two_visible_sides_at_any_yaw_despite_outliers(seed):
    rng = np.random.default_rng(seed)
    size_m = np.array([rng.uniform(1, 2), rng.uniform(0.4, 0.8), rng.uniform(0.4, 1)])
    points = rng.uniform(-0.5, 0.5, (4000, 3))
    points[:2000, 0], points[2000:, 1] = 0.5, 0.5
    turn, centre = Rotation.from_euler("z", rng.uniform(-3, 3)), rng.uniform(-5000, 5000, 3)
    spill = rng.normal(3, 0.05, (60, 3))
    anchors = anchors_at(turn.apply(np.vstack([points * size_m, spill])) + centre, 4)

    pieces = shapes.without_outliers(shapes.pieces_of(parts.records_of(anchors), VOXEL_M), VOXEL_M)
    world_from_box, found_m = shapes.upright_box(pieces, VOXEL_M)
    assert found_m == pytest.approx(size_m, abs=0.05)
    assert world_from_box[:3, 3] == pytest.approx(centre, abs=0.02)
    assert abs(world_from_box[:3, 0] @ turn.as_matrix()[:, 0]) > 0.999


def test_neighbouring_ids_have_clearly_different_colours():
    colors = id_colors(np.arange(1, 2000)).astype(int)
    assert np.abs(np.diff(colors, axis=0)).max(axis=1).min() > 60
    assert (id_colors([[7, 0]]) == [[colors[6], (128, 128, 128)]]).all()


def test_image_scores_on_known_overlaps():
    truth = np.zeros((60, 80), np.uint32)
    truth[:, :40], truth[:, 40:70] = 9, 3
    ids = np.where(np.arange(80) < 30, 1, 2) * np.ones((60, 1), np.uint32)
    ious, boundary_ious = instance_ious(ids, truth)
    assert ious == pytest.approx([30 / 40, 30 / 40])
    assert boundary_ious == pytest.approx([232 / 496, 232 / 496])
    assert mean_ious([(truth + 5, truth), (truth * 0, truth), (ids, truth * 0)]) == (0.5, 0.5)
    grey = np.full((4, 4, 3), 100, np.uint8)
    assert psnr(grey, grey + 51) == pytest.approx(20 * np.log10(5))


@pytest.mark.parametrize("seed", range(8))
def test_groups_are_those_of_the_full_graph(seed):
    rng = np.random.default_rng(seed)
    # Some clumps lie a whole turn of the lookup table apart.
    points = rng.normal(size=(300, 3)) * 0.12 + 32 * 0.08 * rng.integers(-1, 1, (300, 1))
    labels = rng.integers(1, 3, len(points))
    linked = (cdist(points, points) <= 0.08) & (labels == labels[:, None])
    count, expected = connected_components(linked)
    assert 2 < count < len(points)
    assert np.array_equal(groups.linked_groups(points, labels, 0.08), expected)
    assert np.array_equal(groups.components(np.argwhere(linked), len(points)), expected)
