"""Keyframes, tiles, the volume and its mesh, on shapes with known answers."""

from collections import Counter

import numpy as np
import pytest
from support.mapping import frames, motion, slide
from support.scenes import CAMERA, look_at

from objectsplat_ros.core import rigid
from objectsplat_ros.core.resample import make_keyframe, resize_depth
from objectsplat_ros.core.selection import KeyframeSelector
from objectsplat_ros.core.tiles import as_tiles, tiles_in_view
from objectsplat_ros.map import keyframe_codec
from objectsplat_ros.map.fusion import CHANNELS, DISTANCE, WEIGHT
from objectsplat_ros.map.pages import Pages
from objectsplat_ros.map.surfel_store import AnchorStore
from objectsplat_ros.map.tsdf import Evidence
from objectsplat_ros.settings.mapping import MapSettings
from objectsplat_ros.splat.records import ANCHOR, cell_keys
from objectsplat_ros.surface.meshing import surface_nets


@pytest.mark.parametrize(
    ("seconds", "pose", "has_depth", "accepted"),
    [
        (1, motion(0.07, yaw=0.13), True, False),
        (1, motion(0.09), False, True),
        (1, motion(yaw=0.15), False, True),
        (3, motion(), False, False),
        (3, motion(), True, True),
    ],
)
def test_keyframes_follow_motion_or_with_depth_time(seconds, pose, has_depth, accepted):
    selector = KeyframeSelector(MapSettings())
    assert selector.accept(0, np.eye(4), has_depth)
    assert selector.accept(seconds * 10**9, pose, has_depth) == accepted


def test_resized_depth_blends_no_edge_and_fills_only_small_holes():
    depth_m = np.where(np.arange(200) < 101, 1.0, 3.0) * np.ones((150, 1))
    depth_m[::3], depth_m[:, ::4] = 0, np.nan
    depth_m[60:90, 20:50] = 0
    small = resize_depth(depth_m, (80, 64))
    assert set(small.round(4).ravel().tolist()) == {0, 1, 3}
    assert small[:24].all() and not small[28:36, 10:18].any()


def test_stored_keyframes_keep_their_depth_and_ids():
    keyframe = make_keyframe(frames(slide(1))[0], 0, np.eye(4), MapSettings())
    keyframe.depth_m[:9], keyframe.usable[:, :5] = 0, False
    ids = np.random.default_rng(0).integers(0, 2**32, keyframe.usable.shape, np.uint32)
    back = keyframe_codec.decode(keyframe_codec.encode(keyframe) | keyframe_codec.encode_ids(ids))
    assert np.allclose(back["depth_m"], keyframe.depth_m, rtol=1e-4, atol=0)
    assert np.allclose(back["sigma_m"], keyframe.sigma_m, rtol=0.03)
    assert np.array_equal(back["ids"], ids) and np.array_equal(back["usable"], keyframe.usable)
    assert np.abs(back["color"] - keyframe.color.astype(int)).mean() < 3


@pytest.mark.parametrize("seed", range(5))
def test_tiles_in_view_miss_nothing(seed):
    rng = np.random.default_rng(seed)
    pose = rigid.from_parts(rng.normal(0, 9, 3), rng.normal(size=4))
    points = CAMERA.rays().reshape(-1, 3) * rng.uniform(0, 6, (CAMERA.width * CAMERA.height, 1))
    touched = as_tiles((rigid.apply(pose, points) // 0.7).astype(int))
    assert set(touched) <= set(tiles_in_view(CAMERA, pose, 6, 0.7))


def test_the_anchor_store_acts_as_a_dictionary_of_cells():
    rng, store, model = np.random.default_rng(0), AnchorStore(Pages(1 << 30), 0.04), {}
    changed = store.watch()
    for step in range(1, 30):
        cells = np.unique(rng.integers(-3, 3, (40, 3)), axis=0) * 11
        anchors = np.zeros(len(cells), ANCHOR)
        anchors["cell"], anchors["label"] = cells, step
        changed.clear()
        store.update(anchors[10:])
        store.remove(cells[:10])
        assert changed >= set(as_tiles(cells[10:] // 32))
        model |= dict.fromkeys(as_tiles(cells), step)
        model = {cell: label for cell, label in model.items() if cell not in as_tiles(cells[:10])}
    stored = store.gather(store.tiles())
    assert dict(zip(as_tiles(stored["cell"]), stored["label"], strict=True)) == model
    changed.clear()
    stored["vote_weights"] += 1
    store.update(stored)
    assert not changed


def test_evidence_points_are_one_layer_on_the_surface_with_its_normal():
    evidence = Evidence(Pages(1 << 30), 0.04)
    pose = look_at((0.9, 0, 1.7), (2, 0.3, 1.7))
    world_from_room = rigid.from_parts((0, 0, 0), (0.2, 0.1, 0.3, 1))
    evidence.integrate(make_keyframe(frames([pose])[0], 0, world_from_room @ pose, MapSettings()))
    points = evidence.points()
    normal = -world_from_room[:3, 0]
    assert np.quantile(np.abs(points["position"] @ normal + 2.01), 0.95) < 0.003
    assert np.quantile(points["normal"] @ normal, 0.1) > 0.99
    assert np.array_equal(points["position"] // 0.04, points["cell"])
    columns = cell_keys(points["cell"] * (0, 1, 1))
    assert len(np.unique(columns)) > 0.97 * len(points) > 500


@pytest.mark.parametrize("seed", range(3))
def test_a_ball_across_eight_tiles_is_closed_and_faces_outwards(seed):
    centre = 16 + np.random.default_rng(seed).uniform(-2, 2, 3) * (seed > 0)
    radius, corners = 9.5, []
    for tile in np.ndindex(2, 2, 2):
        voxels = np.moveaxis(np.indices((18,) * 3), 0, -1) - 0.5 + 16 * np.array(tile)
        window = np.zeros((18, 18, 18, CHANNELS), np.float32)
        window[..., WEIGHT] = 1
        window[..., DISTANCE] = np.linalg.norm(voxels - centre, axis=-1) - radius
        vertices, triangles = surface_nets(window, 1.0)
        corners.append((vertices[:, :3] + 16 * np.array(tile))[triangles] - centre)
    a, b, c = np.concatenate(corners).round(6).transpose(1, 0, 2)
    assert np.abs(np.linalg.norm(a, axis=1) - radius).max() < 0.1
    assert (np.sum(np.cross(b - a, c - a) * a, axis=1) > 1e-4).all()
    starts, ends = (map(tuple, np.concatenate(part)) for part in ([a, b, c], [b, c, a]))
    edges = Counter(zip(starts, ends, strict=True))
    assert all(count == edges[end, start] == 1 for (start, end), count in edges.items())


def test_noise_gives_no_degenerate_face():
    window = np.random.default_rng(0).integers(-1, 2, (18, 18, 18, CHANNELS)).astype(np.float32)
    window[..., WEIGHT] += 1
    vertices, triangles = surface_nets(window, 1.0)
    a, b, c = vertices[:, :3][triangles].transpose(1, 0, 2)
    assert len(a) > 1000 and np.linalg.norm(np.cross(b - a, c - a), axis=1).min() > 1e-5
