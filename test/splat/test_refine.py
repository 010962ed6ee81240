from dataclasses import replace

import numpy as np
import pytest
import torch
from support import parts, scenes
from support.parts import VOXEL_M

from objectsplat_ros.map.records import normals_of
from objectsplat_ros.settings.objects import ObjectSettings
from objectsplat_ros.splat.anchors import render_anchors
from objectsplat_ros.splat.ids import render_ids
from objectsplat_ros.splat.planes import rotation_matrices
from objectsplat_ros.splat.refine import REACH, is_sound, refine
from objectsplat_ros.splat.sharpen import sharpen

WALL_X = 2.01
SCENE = scenes.Scene(boxes=())
POSE = scenes.look_at((0.5, 0, 1.2), (2, 0, 1.2))
Y, Z = np.mgrid[-0.38:0.4:VOXEL_M, 0.82:1.6:VOXEL_M].reshape(2, -1)
PATCH = np.stack([np.full_like(Y, WALL_X), Y, Z], axis=1)
PIXELS = scenes.CAMERA.project((PATCH - POSE[:3, 3]) @ POSE[:3, :3])[:2]


def wall_patch():
    """Seeds on a square of the wall that fills only part of each view."""
    return parts.seeds(
        PATCH, (-1, 0, 0), scenes.render(SCENE, scenes.CAMERA, POSE)[0][PIXELS] / 255
    )


def views():
    poses = [scenes.look_at((0.5, y, 1.2), (2, 0, 1.2)) for y in (0, -0.3, 0.3)]
    return [
        parts.keyframe_of(
            scenes.CAMERA, pose, *scenes.render(SCENE, scenes.CAMERA, pose)[:2], number=k
        )
        for k, pose in enumerate(poses)
    ]


def draw(anchors):
    return render_anchors(anchors, scenes.CAMERA, POSE)


def depth_error_m(anchors):
    rendering = draw(anchors)
    return (rendering.depth[rendering.alpha > 0.5] - (WALL_X - 0.5)).abs().mean()


def test_seeds_face_along_any_normal():
    normals = np.vstack([np.random.default_rng(0).normal(size=(200, 3)), np.eye(3), -np.eye(3)])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    seeds = parts.seeds(np.zeros_like(normals), normals)
    axes = rotation_matrices(seeds.surfels(np.zeros(3)).quats)
    for found in (seeds.normals(), normals_of(parts.records_of(seeds)), axes[:, :, 2]):
        np.testing.assert_allclose(found, normals, atol=1e-5)


@pytest.mark.parametrize("count", [0, 1, 50])
def test_anchors_far_from_the_origin_keep_their_place_on_the_device(count):
    origin = np.array([4e4, -3e4, 100])
    anchors = parts.seeds(PATCH[:count] + origin)
    np.testing.assert_allclose(anchors.surfels(origin).means, PATCH[:count], rtol=0, atol=1e-6)
    stored = parts.records_of(anchors)["position"]
    np.testing.assert_allclose(stored, PATCH[:count] + origin, rtol=0, atol=1e-6)


def test_a_rough_wall_is_flattened_and_neither_grows_nor_tears():
    rough = wall_patch()
    rough.offset[:, 0] += torch.tensor(np.random.default_rng(0).normal(0, 0.2, len(rough)))
    refined, _ = refine(rough, views(), 30)
    assert depth_error_m(refined) < 0.4 * depth_error_m(rough)
    assert 0.95 < (draw(refined).alpha > 0.5).sum() / (draw(rough).alpha > 0.5).sum() < 1.05
    assert torch.equal(refined.table, refine(rough, views(), 30)[0].table)


def test_uncertain_depth_does_not_move_a_good_wall():
    keyframes = views()
    keyframes[1].depth_m.add_(0.2)
    keyframes[1].sigma_m.fill_(0.3)
    assert depth_error_m(refine(wall_patch(), keyframes, 30)[0]) < 0.002


def test_all_runs_together_take_a_surfel_only_so_far_from_its_measurement():
    anchors = wall_patch()
    anchors.offset[:, 0] -= 1
    for _ in range(4):
        anchors, _ = refine(anchors, views(), 15)
    assert anchors.refinement.abs().max() == pytest.approx(REACH)


def test_a_darker_view_changes_its_gain_and_not_the_colours():
    keyframes, anchors = views(), wall_patch()
    keyframes[1].color.floor_divide_(2)
    refined, log_gains = refine(anchors, keyframes, 15)
    assert log_gains == pytest.approx({0: 0, 1: np.log(0.5), 2: 0}, abs=0.05)
    assert abs(refined.color.mean() - anchors.color.mean()) < 0.02


def test_unusable_pixels_have_no_effect():
    results, usable = [], np.arange(scenes.CAMERA.width) >= 60
    for shade in (0, 200):
        keyframes = []
        for view in views():
            color, depth_m, _ = scenes.render(SCENE, view.camera, pose := view.world_from_camera)
            color[:, ~usable], depth_m[:, ~usable] = shade, shade / 99
            keyframes.append(parts.keyframe_of(view.camera, pose, color, depth_m, usable=usable))
        results.append(refine(wall_patch(), keyframes, 6)[0].table)
    assert torch.equal(*results)


def test_faint_and_degenerate_surfels_are_unsound_and_unseen_ones_stay_as_they_are():
    anchors = wall_patch()
    anchors.opacity[0], anchors.scale_m[1, 0], anchors.cell[2, 0] = 0.001, 0, -50
    refined, _ = refine(anchors, views(), 3)
    assert is_sound(refined).tolist() == [False] * 2 + [True] * (len(anchors) - 2)
    assert torch.equal(refined.cell, anchors.cell)
    assert torch.equal(refined.table[2], anchors.table[2])
    assert len(refine(anchors[torch.arange(0)], views(), 3)[0]) == 0
    assert torch.equal(refine(anchors, [], 3)[0].table, anchors.table)


def test_the_id_loss_moves_a_boundary_to_the_masks():
    anchors = wall_patch()
    anchors.label = torch.tensor(np.where(Y > 0, 7, 2_000_000_000))
    truth = anchors.copy()
    truth.offset[:, 1] += 0.015 / VOXEL_M
    ids = render_ids(truth, scenes.CAMERA, POSE)
    ids[:5] = 99  # on no anchor

    def wrong(surfels):
        found = render_ids(surfels, scenes.CAMERA, POSE)
        return ((found != ids) & (found > 0) & (ids > 0)).sum()

    sharpened = anchors
    for _ in range(3):
        sharpened = sharpen(sharpened, replace(views()[0], ids=ids), ObjectSettings().id_weight)
    assert wrong(sharpened) < 0.5 * wrong(anchors)
    lifted = ((sharpened.offset - anchors.offset) * anchors.normals()).sum(1)
    assert lifted.abs().max() < 1e-3 and torch.equal(sharpened.opacity, anchors.opacity)


def test_hundreds_of_ids_render():
    anchors = wall_patch()
    anchors.label, anchors.scale_m = 70_000 + torch.arange(len(anchors)), 0.015
    ids = render_ids(anchors, scenes.CAMERA, POSE)
    assert np.array_equal(ids[PIXELS], anchors.label) and ids[0, 0] == 0
