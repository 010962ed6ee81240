"""Corner tracks and bundle adjustment, on a box room with exact geometry."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import mapping, scenes
from support.sliding import CAMERA, POSES, images

from objectsplat_ros.core import rigid
from objectsplat_ros.depth.adjustment import PoseAdjuster, adjust
from objectsplat_ros.depth.matching import grey_of
from objectsplat_ros.depth.tracks import Corners, CornerTracker


def grey(image):
    return grey_of(image.color.transpose(2, 0, 1).astype(np.float32), image.usable)


def pixels_of(points, pose, camera=CAMERA):
    local = rigid.apply(rigid.invert(pose), points) @ camera.matrix.T
    return local[:, :2] / local[:, 2:]


def exact_corners(poses, camera, rng):
    points = rng.uniform((1, -1, 0), (3, 1, 1.5), (250, 3))
    return [Corners(np.arange(len(points)), pixels_of(points, pose, camera)) for pose in poses]


def relative_turns(poses):
    return Rotation.from_matrix(poses[:-1, :3, :3].transpose(0, 2, 1) @ poses[1:, :3, :3])


def test_corners_follow_their_points_through_a_change_of_exposure():
    tracker, (first, second) = CornerTracker(), images()[:2]
    before = tracker.track(CAMERA, grey(first), first.usable, POSES[0])
    after = tracker.track(CAMERA, 0.6 * grey(second) - 30, second.usable, POSES[1])
    _, old, new = np.intersect1d(before.ids, after.ids, return_indices=True)
    column, row = before.pixels[old].astype(int).T
    local = CAMERA.rays() * scenes.render(mapping.SCENE, CAMERA, POSES[0])[1][..., None]
    expected = pixels_of(rigid.apply(POSES[0], local[row, column]), POSES[1])
    assert len(old) > 100
    assert np.median(np.linalg.norm(after.pixels[new] - expected, axis=1)) < 0.3


@pytest.mark.parametrize("seed", range(3))
def test_adjustment_takes_out_most_of_the_poses_jitter(seed):
    rng, given = np.random.default_rng(seed), POSES.copy()
    jitter = Rotation.from_rotvec(rng.normal(0, 0.15, (len(POSES), 3)), degrees=True)
    given[:, :3, :3] = jitter.as_matrix() @ POSES[:, :3, :3]
    adjusted, _ = adjust(CAMERA, given, exact_corners(POSES, CAMERA, rng))
    before, after = (
        (relative_turns(poses) * relative_turns(POSES).inv()).magnitude().mean()
        for poses in (given, adjusted)
    )
    assert after < before / 2


def test_shake_tells_rough_poses_from_exact_ones():
    def shake(degrees):
        adjuster, rng = PoseAdjuster(), np.random.default_rng(0)
        for image, pose in zip(images(), POSES.copy(), strict=True):
            pose[:3, :3] @= Rotation.from_rotvec(rng.normal(0, degrees, 3), True).as_matrix()
            adjuster.add(CAMERA, grey(image), image.usable, pose)
        return adjuster.shake

    assert shake(0) < 0.4 and shake(0.2) > 1


def test_exact_poses_and_a_right_focal_length_are_left_alone():
    adjusted, zoom = adjust(CAMERA, POSES, exact_corners(POSES, CAMERA, np.random.default_rng(0)))
    assert np.abs(adjusted - POSES).max() < 1e-4 and zoom == pytest.approx(1, abs=1e-4)


def test_false_matches_do_not_pull_exact_poses():
    rng = np.random.default_rng(0)
    corners = exact_corners(POSES, CAMERA, rng)
    for each in corners:
        each.pixels[:40] = rng.uniform(0, 192, (40, 2))
    assert np.abs(adjust(CAMERA, POSES, corners)[0] - POSES).max() < 5e-4


def test_the_focal_length_moves_towards_the_true_one():
    true = replace(CAMERA, fx=CAMERA.fx * 1.01, fy=CAMERA.fy * 1.01)
    turning = [scenes.look_at((-0.6, k / 10, 1.2), (2, k % 3 - 1, k % 2)) for k in range(10)]
    corners = exact_corners(turning, true, np.random.default_rng(0))
    assert 1.005 < adjust(CAMERA, np.array(turning), corners)[1] < 1.0101
