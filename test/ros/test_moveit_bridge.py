"""The bridge's process between a scripted map and a stand-in for move_group."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from moveit_msgs.msg import CollisionObject
from objectsplat_ros.msg import IdChange, MeshChunks, Objects
from objectsplat_ros.srv import WithholdObject
from scipy.spatial import ConvexHull, KDTree
from support.launching import Processes, program
from support.move_group import MoveGroup
from support.peer import LATCHED, Peer

from objectsplat_ros.core import rigid
from objectsplat_ros.core.snapshot import MapObject, Mesh
from objectsplat_ros.ros import collision_shapes
from objectsplat_ros.ros.convert import common, mesh, objects

HEADER = common.header("map", 1)


def sheet(rows, columns, step_m):
    """A flat patch at z = 0, facing up."""
    index = np.arange(rows * columns).reshape(rows, columns)
    a, b, c, d = (
        part.ravel() for part in (index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:])
    )
    vertices = np.column_stack([*np.divmod(index.ravel(), columns), 0 * index.ravel()]) * step_m
    return vertices, np.concatenate([np.column_stack([a, b, c]), np.column_stack([a, c, d])])


def chunk(number, label, cells=2):
    vertices, triangles = sheet(cells, cells, 0.1)
    size = len(vertices)
    gray, labels = np.zeros((size, 3), np.uint8), np.full(size, label, np.uint32)
    patch = Mesh(np.add(vertices, (number, 0, 0)), triangles, gray, labels, np.zeros(size, bool))
    return mesh.chunk_message((number, 0, 0), patch)


def box_at(number):
    pose = rigid.from_parts((number, 0, 0), (0, 0, 0, 1))
    kind = "structure" if 20 <= number < 30 else "object"
    return objects.message(MapObject(number, kind, "box", 1.0, pose, np.full(3, 0.2), 4))


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    command = [program("moveit_bridge"), "--settings=moveit.shape=box moveit.period_s=0.1"]
    command += ["--ros-args", "-r", "__ns:=/arm"]
    with Peer("arm") as peer, Processes(tmp_path_factory.mktemp("bridge") / "log", command) as node:
        peer.watch(node, "moveit_bridge")
        assert "No map on /arm/mesh" in peer.status("moveit_bridge")[0]
        meshes, sequence = peer.create_publisher(MeshChunks, "mesh", LATCHED), count()

        def send(chunks, whole=False):
            message = MeshChunks(header=HEADER, sequence=next(sequence), whole=whole, chunks=chunks)
            meshes.publish(message)

        boxes = Objects(header=HEADER, objects=[box_at(number) for number in range(1, 51)])
        listing = peer.create_publisher(Objects, "objects", LATCHED)
        listing.publish(boxes)
        changes = peer.create_publisher(IdChange, "id_changes", LATCHED)

        def merge(source, target, notice_first=True):
            peer.until(changes.get_subscription_count)
            notice = IdChange(kind=IdChange.MERGED, source=source, target=target)
            if notice_first:
                changes.publish(notice)
            send([chunk(source, target)])
            boxes.objects = [each for each in boxes.objects if each.id != source]
            listing.publish(boxes)
            peer.until(lambda: f"objectsplat/{source}" not in moveit.world)
            if not notice_first:
                changes.publish(notice)

        send([chunk(number, number) for number in range(51)], whole=True)
        peer.hears("moveit_bridge", "Nobody serves /apply_planning_scene")
        moveit = MoveGroup(peer)
        peer.until(lambda: moveit.diffs)
        yield SimpleNamespace(peer=peer, moveit=moveit, send=send, merge=merge)
        assert node.stop() == [0] and "someone else's" in moveit.world


def next_diff(bridge, cause):
    before = len(bridge.moveit.diffs)
    cause()
    bridge.peer.until(lambda: len(bridge.moveit.diffs) > before)
    return {item.id: item.operation for item in bridge.moveit.diffs[before]}


def test_fifty_objects_and_the_background_come_in_one_diff(bridge):
    first = {item.id: item for item in bridge.moveit.diffs[0]}
    assert set(first) == {f"objectsplat/{name}" for name in (*range(1, 51), "background/0_0_0")}
    box = first["objectsplat/1"]
    outer, inner = (
        common.matrix(p.position, p.orientation) for p in (box.pose, *box.primitive_poses)
    )
    np.testing.assert_allclose(outer @ inner, rigid.from_parts((1, 0, 0), (0, 0, 0, 1)))
    assert list(box.primitives[0].dimensions) == pytest.approx([0.2] * 3)


def test_a_diff_holds_only_what_changed(bridge):
    grown = next_diff(bridge, lambda: bridge.send([chunk(0, 0, cells=3)]))
    assert grown == {"objectsplat/background/0_0_0": CollisionObject.ADD}
    gone = next_diff(bridge, lambda: bridge.send([chunk(50, 50, cells=0)]))
    assert gone == {"objectsplat/50": CollisionObject.REMOVE}


def test_an_object_is_withheld_and_stays_out_while_the_gripper_holds_it(bridge):
    def withhold(number, on):
        return bridge.peer.call(WithholdObject, "moveit_bridge/withhold", id=number, withhold=on)

    assert withhold(3, True).success and "objectsplat/3" not in bridge.moveit.world
    bridge.moveit.attached = {"objectsplat/3"}
    assert withhold(3, False).success and "objectsplat/3" not in bridge.moveit.world
    assert next_diff(bridge, bridge.moveit.attached.clear) == {"objectsplat/3": CollisionObject.ADD}
    assert "no object 999" in withhold(999, True).message


def test_objects_stay_in_the_map_when_the_base_drives(bridge):
    translation = bridge.moveit.map_in_base.transform.translation
    moved = next_diff(bridge, lambda: setattr(translation, "x", 0.5))
    assert moved == dict.fromkeys(
        set(bridge.moveit.world) - {"someone else's"}, CollisionObject.MOVE
    )


def test_a_restarted_move_group_gets_everything_again(bridge):
    ours = set(bridge.moveit.world) - {"someone else's"}
    added = next_diff(bridge, lambda: [bridge.moveit.world.pop(name) for name in ours])
    assert added == dict.fromkeys(ours, CollisionObject.ADD)


def allow(bridge, link, number):
    bridge.moveit.allowed.add(frozenset((link, f"objectsplat/{number}")))


def may_touch(bridge, link):
    pairs = (pair - {link} for pair in bridge.moveit.allowed if link in pair)
    return {name.removeprefix("objectsplat/") for pair in pairs for name in pair}


def test_the_floors_allowance_follows_its_merges_in_either_order_of_the_topics(bridge):
    allow(bridge, "wheel", 20)
    bridge.merge(20, 21)
    bridge.peer.until(lambda: may_touch(bridge, "wheel") == {"base", "21"})
    bridge.merge(21, 22, notice_first=False)
    bridge.peer.until(lambda: may_touch(bridge, "wheel") == {"base", "22"})


def test_an_objects_allowance_outlasts_withholding_and_never_passes_to_a_wall(bridge):
    allow(bridge, "finger", 10)
    for on in (True, False):
        assert bridge.peer.call(
            WithholdObject, "moveit_bridge/withhold", id=10, withhold=on
        ).success
        assert may_touch(bridge, "finger") == (set() if on else {"10"})
    bridge.merge(10, 23)
    assert bridge.peer.call(WithholdObject, "moveit_bridge/withhold", id=1, withhold=False).success
    assert may_touch(bridge, "finger") == set()


def test_a_withheld_floor_stays_out_after_a_merge_and_returns_by_its_old_id(bridge):
    assert bridge.peer.call(WithholdObject, "moveit_bridge/withhold", id=24, withhold=True).success
    bridge.merge(24, 25)
    bridge.peer.until(lambda: "objectsplat/25" not in bridge.moveit.world)

    def released():  # the list of objects may come after the notice
        bridge.peer.call(WithholdObject, "moveit_bridge/withhold", id=24, withhold=False)
        return "objectsplat/25" in bridge.moveit.world

    bridge.peer.until(released)


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(1, 400), st.booleans(), st.sampled_from([0.0, 0.05]))
def test_a_hull_holds_every_point_within_its_budget(seed, size, flat, padding_m):
    points = np.random.default_rng(seed).normal(size=(size, 3))
    points = points / np.linalg.norm(points, axis=1, keepdims=True) * (1, 0.3, not flat) + 1000
    vertices, triangles = collision_shapes.hull(points, padding_m, 50)
    planes = ConvexHull(vertices).equations
    assert len(triangles) <= 50
    assert (points @ planes[:, :3].T + planes[:, 3]).max() <= 1e-6 - padding_m


def test_decimation_keeps_a_thin_pole_and_pads_towards_free_space():
    strip, faces = sheet(2, 100, 0.02)
    pole = np.add(strip[:, [0, 2, 1]], (2, 2, 0)), faces
    vertices, triangles = collision_shapes.joined([sheet(100, 100, 0.04), pole])
    kept, kept_faces = collision_shapes.decimated(vertices, triangles, 0.03, 500)
    assert 100 < len(kept_faces) <= 500
    assert KDTree(kept).query(vertices)[0].max() < 0.4
    assert np.median(kept[:, 2]) == pytest.approx(0.03)
