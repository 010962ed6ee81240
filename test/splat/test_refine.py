from dataclasses import replace

import numpy as np
import pytest
import torch
from support import scenes

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.splat import anchors as records
from objectsplat_ros.splat.ids import render_ids
from objectsplat_ros.splat.planes import rotation_matrices
from objectsplat_ros.splat.records import POINT
from objectsplat_ros.splat.refine import refine

CPU, VOXEL_M, WALL_X = torch.device("cpu"), 0.04, 2.01
SCENE = scenes.Scene(boxes=())
POSE = scenes.look_at((0.5, 0, 1.2), (2, 0, 1.2))


def wall_patch():
    """Seeds on a square of the wall that fills only part of each view."""
    y, z = np.mgrid[-0.38:0.4:VOXEL_M, 0.82:1.6:VOXEL_M].reshape(2, -1)
    points = np.zeros(len(y), POINT)
    points["position"] = np.stack([np.full_like(y, WALL_X), y, z], axis=1)
    points["cell"], points["normal"] = points["position"] // VOXEL_M, (-1, 0, 0)
    rows, columns, _ = scenes.CAMERA.project((points["position"] - POSE[:3, 3]) @ POSE[:3, :3])
    points["color"] = scenes.render(SCENE, scenes.CAMERA, POSE)[0][rows, columns] / 255
    return records.seed(points, VOXEL_M)


def views():
    keyframes = []
    for y in (0, -0.3, 0.3):
        pose = scenes.look_at((0.5, y, 1.2), (2, 0, 1.2))
        color, depth, _ = scenes.render(SCENE, scenes.CAMERA, pose)
        sigma = np.full_like(depth, 0.005)
        keyframes.append(Keyframe(0, 0, scenes.CAMERA, color, depth > 0, pose, pose, depth, sigma))
    return keyframes


def draw(anchors):
    return records.render_anchors(anchors, scenes.CAMERA, POSE, CPU)


def depth_error_m(anchors):
    rendering = draw(anchors)
    return (rendering.depth[rendering.alpha > 0.5] - (WALL_X - 0.5)).abs().mean()


def test_seeds_face_along_any_normal():
    normals = np.vstack([np.random.default_rng(0).normal(size=(200, 3)), np.eye(3), -np.eye(3)])
    points = np.zeros(len(normals), POINT)
    points["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    seeds = records.seed(points, VOXEL_M)
    np.testing.assert_allclose(records.normals_of(seeds), points["normal"], atol=1e-5)
    axes = rotation_matrices(records.to_surfels(seeds, np.zeros(3), CPU).quats)
    np.testing.assert_allclose(axes[:, :, 2], points["normal"], atol=1e-5)


@pytest.mark.parametrize("count", [0, 1, 50])
def test_anchors_far_from_the_origin_survive_the_trip_through_tensors(count):
    anchors, origin = wall_patch()[:count], np.array([4e6, -5e5, 100])
    anchors["position"] += origin
    back = records.with_surfels(anchors, records.to_surfels(anchors, origin, CPU), origin)
    for name in anchors.dtype.names:
        np.testing.assert_allclose(back[name], anchors[name], rtol=0, atol=1e-6)


def test_a_rough_wall_is_flattened_and_neither_grows_nor_tears():
    rough = wall_patch()
    rough["position"][:, 0] += np.random.default_rng(0).normal(0, 0.008, len(rough))
    refined = refine(rough, views(), 30, VOXEL_M, CPU)
    assert depth_error_m(refined) < 0.4 * depth_error_m(rough)
    assert 0.95 < (draw(refined).alpha > 0.5).sum() / (draw(rough).alpha > 0.5).sum() < 1.05
    assert refined.tobytes() == refine(rough, views(), 30, VOXEL_M, CPU).tobytes()


def test_uncertain_depth_does_not_move_a_good_wall():
    keyframes = views()
    keyframes[1].depth_m += 0.2
    keyframes[1].sigma_m[:] = 0.3
    assert depth_error_m(refine(wall_patch(), keyframes, 30, VOXEL_M, CPU)) < 0.002


def test_a_darker_view_changes_its_gain_and_not_the_colours():
    keyframes, anchors = views(), wall_patch()
    keyframes[1].color //= 2
    refined = refine(anchors, keyframes, 15, VOXEL_M, CPU)
    assert [view.log_gain for view in keyframes] == pytest.approx([0, np.log(0.5), 0], abs=0.05)
    assert refined["color"].mean() == pytest.approx(anchors["color"].mean(), abs=0.02)


def test_unusable_pixels_have_no_effect():
    results = []
    for shade in (0, 200):
        keyframes = views()
        for view in keyframes:
            view.usable[:, :60], view.color[:, :60], view.depth_m[:, :60] = False, shade, shade / 99
        results.append(refine(wall_patch(), keyframes, 6, VOXEL_M, CPU).tobytes())
    assert results[0] == results[1]


def test_faint_and_degenerate_surfels_go_and_unseen_ones_stay_as_they_are():
    anchors = wall_patch()
    anchors["opacity"][0], anchors["scale_m"][1, 0], anchors["position"][2, 0] = 0.001, 0, -2
    refined = refine(anchors, views(), 3, VOXEL_M, CPU)
    assert np.array_equal(refined["cell"], anchors["cell"][2:])
    assert refined[0] == anchors[2]
    assert len(refine(anchors[:0], views(), 3, VOXEL_M, CPU)) == 0
    assert np.array_equal(refine(anchors, [], 3, VOXEL_M, CPU), anchors[2:])


def test_the_id_loss_moves_a_boundary_to_the_masks():
    anchors, truth = wall_patch(), wall_patch()
    anchors["label"] = np.where(anchors["position"][:, 1] > 0, 7, 4_000_000_000)
    truth["label"] = anchors["label"]
    truth["position"][:, 1] += 0.015
    ids = render_ids(truth, scenes.CAMERA, POSE, CPU)
    ids[:5] = 99  # on no anchor

    def wrong(id_weight):
        refined = refine(anchors, [replace(views()[0], ids=ids)], 20, VOXEL_M, CPU, id_weight)
        found = render_ids(refined, scenes.CAMERA, POSE, CPU)
        return ((found != ids) & (found > 0) & (ids > 0)).sum()

    assert wrong(1.0) < 0.5 * wrong(0.0)


def test_hundreds_of_ids_render_and_a_subset_hides_the_rest():
    anchors = wall_patch()
    anchors["label"], anchors["scale_m"] = 70_000 + np.arange(len(anchors)), 0.015
    rows, columns, _ = scenes.CAMERA.project((anchors["position"] - POSE[:3, 3]) @ POSE[:3, :3])
    ids = render_ids(anchors, scenes.CAMERA, POSE, CPU)
    assert np.array_equal(ids[rows, columns], anchors["label"]) and ids[0, 0] == 0
    subset = render_ids(anchors, scenes.CAMERA, POSE, CPU, only=np.array([70_210]))
    assert set(np.unique(subset)) == {0, 70_210}
