"""What we serialise, read back by ROS's own deserialiser and by readers that are not ours."""

from dataclasses import astuple

import numpy as np
import pointcloud2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from objectsplat_ros.srv import Segment
from rclpy.serialization import deserialize_message, serialize_message
from scipy.spatial.transform import Rotation
from support.peer import read_cloud
from visualization_msgs.msg import Marker, MarkerArray

from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Detection, MaskRequest, Masks
from objectsplat_ros.core.snapshot import CLOUD, Grid, MapObject, Mesh, Room
from objectsplat_ros.errors import UserError
from objectsplat_ros.objectgs.colors import id_colors
from objectsplat_ros.ros.convert import cloud, common, detections, grid, images, mesh, objects
from objectsplat_ros.ros.convert import segmentation as wire
from objectsplat_ros.ros.convert.mesh_markers import MeshMarkers

HEADER = common.header("map", 1_700_000_000_123_456_789)
generators = st.integers(0, 2**32).map(np.random.default_rng)
texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=9)
quick = settings(max_examples=25)


def sent(message):
    return deserialize_message(serialize_message(message), type(message))


def random_mesh(rng, triangles, far_m=0.0):
    count = 3 * triangles
    return Mesh(
        rng.uniform(-1, 1, (count, 3)) + far_m,
        rng.permutation(count).astype(np.uint32).reshape(-1, 3),
        rng.integers(0, 256, (count, 3), np.uint8),
        rng.integers(0, 2**32, count, np.uint32),
        rng.random(count) < 0.5,
    )


def random_cloud(rng, count):
    points, source = np.empty(3 * count, CLOUD), random_mesh(rng, count)
    points["position"], points["color"] = source.vertices.astype(np.float32), source.colors
    points["label"], points["completed"] = source.labels, source.completed
    return points


@quick
@given(generators, st.lists(st.integers(0, 5), max_size=3))
def test_a_cloud_is_read_back_unchanged(rng, sizes):
    parts = [random_cloud(rng, size) for size in sizes]
    message = sent(cloud.message(HEADER, map(cloud.pack, parts)))
    assert len(message.data) == message.width * message.height * message.point_step
    assert np.array_equal(read_cloud(message), np.concatenate([np.zeros(0, CLOUD), *parts]))


def test_a_cloud_can_take_its_objects_colours():
    points = random_cloud(np.random.default_rng(0), 9)
    message = cloud.message(HEADER, [cloud.pack(points, by_object=True)])
    assert np.array_equal(read_cloud(message)["color"], id_colors(points["label"]))
    assert len(pointcloud2.read_points(message, skip_nans=True)) == len(points)


def test_sensor_msgs_py_reads_the_cloud():
    reader = pytest.importorskip("sensor_msgs_py.point_cloud2", reason="it comes with a full ROS")
    points = random_cloud(np.random.default_rng(0), 9)
    read = reader.read_points(cloud.message(HEADER, [cloud.pack(points)]))
    assert np.array_equal(read["label"], points["label"])
    assert np.array_equal(read["z"], points["position"][:, 2])


@quick
@given(generators, st.integers(0, 6), st.sampled_from([0.0, -5e6]))
def test_a_chunk_is_exact_however_far_from_the_origin(rng, triangles, far_m):
    original = random_mesh(rng, triangles, far_m)
    key, read = mesh.read_chunk(sent(mesh.chunk_message((1, -2, 3), original)))
    assert key == (1, -2, 3)
    np.testing.assert_allclose(read.vertices, original.vertices, rtol=0, atol=1e-6)
    for name in ("triangles", "colors", "labels", "completed"):
        assert np.array_equal(getattr(read, name), getattr(original, name))


@quick
@given(generators, texts, st.lists(st.integers(0, 3), max_size=4), st.booleans())
def test_ros_reads_our_serialisation_of_markers(rng, frame, sizes, whole):
    meshes = {(i, 0, 0): random_mesh(rng, size, 900.0) for i, size in enumerate(sizes)}
    header = common.header(frame, 5_000_000_007)
    data = MeshMarkers().serialise(header, meshes, whole)
    markers = deserialize_message(data, MarkerArray).markers
    assert len({(marker.ns, marker.id) for marker in markers}) == len(sizes) + whole
    assert not whole or markers[0].action == Marker.DELETEALL
    for marker, original in zip(markers[whole:], meshes.values(), strict=True):
        corners = original.triangles.ravel()
        assert (marker.header, marker.type) == (header, Marker.TRIANGLE_LIST)
        assert marker.action == (Marker.ADD if len(corners) else Marker.DELETE)
        assert (marker.scale.z, marker.color.a, marker.pose.orientation.w) == (1, 1, 1)
        points = np.reshape([common.xyz(point) for point in marker.points], (-1, 3))
        points += common.xyz(marker.pose.position)
        np.testing.assert_allclose(points, original.vertices[corners], rtol=0, atol=1e-6)
        rgb = np.reshape([(c.r, c.g, c.b) for c in marker.colors if c.a == 1], (-1, 3))
        assert np.array_equal(np.rint(rgb * 255), original.colors[corners])


def test_markers_keep_their_ids_and_hold_no_degenerate_face():
    rng, markers = np.random.default_rng(0), MeshMarkers()
    flawed = random_mesh(rng, 3)
    flawed.triangles[0, 1] = flawed.triangles[0, 0]
    flawed.vertices[flawed.triangles[1]] = 0.5

    def send(meshes):
        return deserialize_message(markers.serialise(HEADER, meshes, False), MarkerArray).markers

    first, second = send({(0, 0, 0): random_mesh(rng, 2), (0, 0, 1): random_mesh(rng, 2)})
    (changed,) = send({(0, 0, 1): flawed})
    (emptied,) = send({(0, 0, 0): random_mesh(rng, 0)})
    assert (changed.id, len(changed.points)) == (second.id, 3)
    assert (emptied.id, emptied.action) == (first.id, Marker.DELETE)


@quick
@given(generators, st.sampled_from(["<script>", "../x"]) | texts)
def test_an_object_keeps_its_box_name_and_colour_in_every_form(rng, name):
    pose = rigid.from_parts(rng.normal(size=3), Rotation.from_rotvec(rng.normal(size=3)).as_quat())
    size = rng.uniform(0.1, 2, 3).astype(np.float32)
    item = MapObject(np.uint32(70_000), "object", name, np.float32(0.5), pose, size, np.int64(9))
    facts = np.int64(4), np.int64(1_700_000_000_000_000_007), np.uint32(5), 6, np.uint32(2), name
    message = sent(objects.message(MapObject(*astuple(item)[:7], *facts)))
    assert (message.views, message.last_seen.sec, message.last_seen.nanosec) == (4, 17 * 10**8, 7)
    assert (message.rests_on, message.inside, message.room, message.room_name) == (5, 6, 2, name)
    assert (message.id, message.name, message.score, message.points) == (70_000, name, 0.5, 9)
    read_pose = common.matrix(message.pose.position, message.pose.orientation)
    np.testing.assert_allclose(read_pose, pose, atol=1e-12)
    box, text = sent(MarkerArray(markers=objects.markers(HEADER, message))).markers
    corners = np.array([common.xyz(point) for point in box.points])
    np.testing.assert_allclose(np.abs(corners), np.tile(size / 2, (24, 1)))
    assert text.text == f"{name} 70000"
    assert text.pose.position.z > rigid.apply(pose, corners)[:, 2].max()
    assert round(box.color.g * 255) == id_colors(70_000)[1]
    (found,) = sent(detections.message(HEADER, [message])).detections
    assert (found.id, found.results[0].hypothesis.class_id) == ("70000", name)
    assert (found.bbox.center, found.bbox.size) == (message.pose, message.size)


@quick
@given(generators, st.integers(0, 9))
def test_a_room_keeps_its_outline_on_its_floor(rng, count):
    center, outline = rng.normal(size=3), rng.normal(size=(count, 2)).astype(np.float32)
    neighbors = tuple(rng.integers(1, 99, count))
    room = Room(np.int64(3), "office", np.float32(0.5), center, np.float32(8), outline, neighbors)
    message = sent(objects.room_message(room))
    assert (message.id, message.name, message.score, message.area_m2) == (3, "office", 0.5, 8)
    assert (common.xyz(message.center) == center).all() and tuple(message.neighbors) == neighbors
    assert [(p.x, p.y, p.z) for p in message.outline] == [(x, y, center[2]) for x, y in outline]


def test_a_grid_is_row_major_from_its_corner():
    cells = np.array([[-1, 0, 0], [0, 0, 100]], np.int8)
    message = sent(grid.message(HEADER, Grid(np.asfortranarray(cells), 0.25, np.array([-1, 2, 3]))))
    info = message.info
    assert (info.width, info.height, info.resolution, info.origin.orientation.w) == (3, 2, 0.25, 1)
    assert (message.data[1 * 3 + 2], message.data[0]) == (100, -1)
    assert common.xyz(info.origin.position).tolist() == [-1, 2, 3]


def test_cv_bridge_reads_an_id_image():
    bridge = pytest.importorskip("cv_bridge", reason="it comes with a full ROS").CvBridge()
    ids = np.arange(70_000, 70_012, dtype=np.uint32).reshape(3, 4)
    assert np.array_equal(bridge.imgmsg_to_cv2(sent(images.id_image(HEADER, ids))), ids)


@quick
@given(generators, st.integers(0, 3))
def test_the_segmenter_gets_and_gives_exact_ids(rng, embedded):
    ids = rng.integers(0, 2**32, (5, 7), np.uint32)
    color = np.full((16, 24, 3), (200, 90, 20), np.uint8)
    request = wire.read_request(sent(wire.request_message(MaskRequest(2**60, color, ids, (4, 9)))))
    assert (request.stamp_ns, request.wanted_embeddings) == (2**60, (4, 9))
    assert np.array_equal(request.known_ids, ids)
    assert np.abs(request.color - color.astype(int)).max() <= 2
    vectors = {number + 1: rng.random(8, np.float32) for number in range(embedded)}
    response = Segment.Response()
    found = {n + 2: Detection(n / 4, vector) for n, vector in vectors.items()}
    wire.fill_response(response, Masks(1, (ids // 2).astype(np.int32), {}, vectors, found))
    masks = wire.read_response(1, sent(response))
    assert np.array_equal(masks.numbers, ids // 2)
    np.testing.assert_equal(masks.embeddings, vectors)
    np.testing.assert_equal(
        *({n: vars(d) for n, d in x.items()} for x in (masks.detections, found))
    )


@pytest.mark.parametrize("data", [b"", b"not an image"])
def test_a_corrupt_request_is_refused(data):
    with pytest.raises(UserError, match="8-bit image"):
        wire.read_request(Segment.Request(color=list(data)))
