"""One launch of the mapper, with depth and another node's masks. Each start imports torch, so
the tests share it; those that change the map put it back."""

import signal
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from nav2_msgs.action import NavigateToPose
from nav_msgs.msg import OccupancyGrid, Path
from objectsplat_ros.msg import IdChange, MeshChunks, Objects
from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.action import ActionServer, CancelResponse
from rclpy.parameter import Parameter
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_srvs.srv import Trigger
from support import scenes
from support.launching import Processes, launch, program
from support.live_camera import NAMES, LiveCamera, sweep
from support.move_group import MoveGroup
from support.peer import Peer, held_meshes, read_cloud
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import Marker, MarkerArray

from objectsplat_ros import srv
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.ros.convert import common, mesh

ROUTE = sweep(12)
EXAMPLE, TO_THE_CRATE = "plan_to_object.py", ("crate", "--start", "0", "0.5", "--radius", "0.1")
SETTINGS = (
    "map.keyframe_pixels=12288 objects.naming=false input.mask_names_topic=camera/names "
    "node.queue_size=100 input.max_wait_s=20"
)


def start(live, autosave_s):
    topics = {"image": "camera/image_raw", "depth": "camera/depth", "masks": "camera/masks"}
    options = {"map_path": live.folder / "room.osplat", "profile": "realtime"}
    options["set"] = f"{SETTINGS} node.autosave_period_s={autosave_s}"
    log = live.folder / "log"
    live.nodes = launch("objectsplat.launch.xml", log, moveit="true", **topics, **options)
    live.mapper = live.peer.watch(live.nodes, "mapper")


def named(live):
    return {item.name: item.id for item in live.objects[-1].objects if item.kind == "object"}


def cloud_of(live):
    return read_cloud(live.clouds[-1])


def settle(live):
    """Wait until the last frame is in what the subscribers hold."""
    newest = common.header("map", live.camera.stamp_ns)
    live.peer.until(
        lambda: all(got and got[-1].header == newest for got in (live.clouds, live.meshes))
    )


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with Peer("objectsplat") as peer:
        live = SimpleNamespace(peer=peer, folder=tmp_path_factory.mktemp("live"))
        live.clouds, live.meshes = (
            peer.listen(PointCloud2, "cloud"),
            peer.listen(MeshChunks, "mesh"),
        )
        live.objects, live.grids = (
            peer.listen(Objects, "objects"),
            peer.listen(OccupancyGrid, "grid"),
        )
        live.camera, live.moveit = LiveCamera(peer), MoveGroup(peer)
        start(live, autosave_s=2)
        try:
            live.first_complaint = peer.hears("mapper", "No images")
            live.early = [*live.clouds, *live.meshes, *live.objects, *live.grids]
            live.camera.connect()
            for half in (ROUTE[:6], ROUTE[6:]):
                live.camera.show(half)
                settle(live)
            peer.until(lambda: live.objects and set(named(live)) == set(NAMES.values()))
            live.received = peer.status("mapper")[1]
            yield live
        finally:
            live.nodes.stop()


@pytest.fixture
def restored(live, tmp_path):
    path = str(tmp_path / "before.osplat")
    assert live.peer.call(srv.MapFile, "mapper/save", path=path).success
    before = np.sort(cloud_of(live)["label"])
    yield
    assert live.peer.call(srv.MapFile, "mapper/load", path=path).success
    assert live.peer.call(srv.MapFile, "mapper/save").success
    live.peer.until(lambda: np.array_equal(np.sort(cloud_of(live)["label"]), before))
    live.peer.until(lambda: len(named(live)) == 2)


def test_it_says_why_nothing_is_mapped_and_publishes_nothing_until_then(live):
    assert "/objectsplat/camera/image_raw" in live.first_complaint
    assert live.first_complaint.split(".")[0] in live.nodes.log
    assert live.early == []


def test_every_frame_of_a_reliable_camera_is_mapped(live):
    assert live.received["received.image"] == live.received["keyframes"] == str(len(ROUTE))
    assert {"rate_hz.image", "map_age_s", "memory_mb", "device"} <= live.received.keys()


def test_cloud_and_mesh_grow_and_lie_on_the_surface(live):
    assert live.clouds[0].width < live.clouds[-1].width > 3000
    vertices = np.concatenate([each.vertices for each in held_meshes(live.meshes).values()])
    for points in (cloud_of(live)["position"], vertices):
        assert np.percentile(scenes.distance_m(scenes.Scene(), points), 90) < 0.04  # a voxel
    assert [each.whole for each in live.meshes[:2]] == [True, False]
    assert np.diff([each.sequence for each in live.meshes]).tolist() == [1] * (len(live.meshes) - 1)


def test_labels_boxes_and_detections_agree(live):
    cloud, detections = cloud_of(live), live.peer.listen(Detection3DArray, "detections")
    found = {each.id: each for each in live.peer.until(lambda: detections)[-1].detections}
    for box in scenes.Scene().boxes:
        number = named(live)[NAMES[box.id]]
        centre = common.xyz(found[str(number)].bbox.center.position)
        for point in (centre, cloud["position"][cloud["label"] == number].mean(axis=0)):
            assert (box.low <= point + 0.03).all() and (point - 0.03 <= box.high).all()


def test_a_late_subscriber_gets_the_whole_map_even_if_volatile(live):
    with Peer("objectsplat") as late:
        meshes, markers = (
            late.listen(MeshChunks, "mesh", 10),
            late.listen(MarkerArray, "mesh_markers", 10),
        )
        boxes = late.listen(MarkerArray, "object_markers", 10)
        late.until(lambda: meshes and markers and boxes)
    sizes = [
        {key: len(each.triangles) for key, each in held_meshes(got).items()}
        for got in (meshes, live.meshes)
    ]
    assert sizes[0] == sizes[1]
    assert sum(len(marker.points) for marker in markers[0].markers) == 3 * sum(sizes[0].values())
    assert f"crate {named(live)['crate']}" in [marker.text for marker in boxes[0].markers]


def test_an_object_is_found_by_text_and_fetched_by_id(live):
    found = live.peer.call(srv.FindObjects, "mapper/find_objects", text="crate")
    assert [item.id for item in found.objects] == [named(live)["crate"]]
    nothing = live.peer.call(srv.FindObjects, "mapper/find_objects", text="elephant")
    assert nothing.success and not nothing.objects
    got = live.peer.call(srv.GetObject, "mapper/get_object", id=found.objects[0].id)
    assert set(read_cloud(got.cloud)["label"]) == {got.object.id}
    assert np.abs(mesh.read_chunk(got.mesh)[1].vertices - (1.11, -0.46, 0.36)).max() < 0.45
    assert "no object 999" in live.peer.call(srv.GetObject, "mapper/get_object", id=999).message


def test_a_query_sends_the_best_picture_and_may_name_a_place(live):
    def ask(**fields):
        return live.peer.call(srv.FindObjects, "mapper/find_objects", **fields)

    answer = ask(text="the crate near the locker")
    (crate,), (picture,) = answer.objects, answer.pictures
    image = cv2.imdecode(np.frombuffer(picture.data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    true = 255 * (0.55 + 0.2 * np.sin(7 * np.array([1.3, 2.9, 4.7])))
    middle = image[len(image) // 3 : -len(image) // 3, image.shape[1] // 3 : -image.shape[1] // 3]
    assert np.ptp(middle.mean(axis=(0, 1)) - true) < 15
    assert live.peer.call(srv.GetObject, "mapper/get_object", id=crate.id).picture == picture
    assert [len(ask(text="things in the room", pictures=n).pictures) for n in (0, 9)] == [0, 2]
    assert not ask(text="crate on the locker").objects and "500" in ask(text="x" * 501).message


def test_the_list_has_rooms_supports_and_views(live):
    def complete():
        message = live.objects[-1]
        things = [item for item in message.objects if item.kind == "object"]
        seen = all(item.views > 5 and item.last_seen.sec >= 2 for item in things)
        floors = {item.id for item in message.objects if item.name == "floor"}
        held = all(item.rests_on in floors for item in things)
        return seen and held and {item.room for item in things} == {r.id for r in message.rooms}

    live.peer.until(complete)
    assert 2 < live.objects[-1].rooms[0].area_m2 < 12


def test_a_merge_and_a_name_by_service_outlast_more_frames_and_a_load(live, restored, tmp_path):
    ids, changes = sorted(named(live).values()), live.peer.listen(IdChange, "id_changes")
    assert "two" in live.peer.call(srv.MergeObjects, "mapper/merge_objects", ids=ids[:1]).message
    assert live.peer.call(srv.MergeObjects, "mapper/merge_objects", ids=ids).id == ids[0]
    assert live.peer.call(srv.RenameObject, "mapper/rename_object", id=ids[1], name="dock").success
    live.peer.until(lambda: [ids[1], ids[0]] in [[each.source, each.target] for each in changes])
    path = str(tmp_path / "edited.osplat")
    assert live.peer.call(srv.MapFile, "mapper/save", path=path).success
    assert live.peer.call(srv.MapFile, "mapper/load", path=path).success
    live.camera.show(ROUTE[4:8])
    settle(live)
    live.peer.until(lambda: live.objects[-1].header == live.clouds[-1].header)
    assert named(live) == {"dock": ids[0]}


def test_distances_tell_free_from_unknown(live):
    def ask(**fields):
        return live.peer.call(srv.GetDistances, "mapper/get_distances", **fields)

    answer = ask(points=[0.61, -0.46, 0.45, 9.0, 0.0, 1.0])
    assert list(answer.known) == [1, 0]
    assert answer.distances_m[0] == pytest.approx(0.2, abs=0.05) and answer.gradients[0] < -0.8
    box = ask(box_max=common.point((0.4, 0.2, 0.0)), box_step_m=0.2)
    assert box.box_shape.tolist() == [3, 2, 1] and len(box.gradients) == 18
    for wrong in ({"points": [1.0]}, {"points": [np.nan] * 3}, {}):
        assert not ask(**wrong).success
    assert not ask(box_max=common.point((1e3,) * 3), box_step_m=1e-3).success


def test_ids_are_rendered_from_a_requested_pose(live):
    images, infos = (
        live.peer.listen(Image, "view/ids"),
        live.peer.listen(CameraInfo, "view/camera_info"),
    )
    pose = scenes.look_at((-1, 0.1, 1.2), (1, 0, 0.5))
    asker = live.peer.create_publisher(PoseStamped, "view/pose", 1)
    request = PoseStamped(header=common.header("map", 42), pose=common.pose(pose))
    live.peer.until(lambda: asker.publish(request) or live.peer.spin_for(0.3) or (images and infos))
    image, k = images[0], infos[0].k
    ids = np.frombuffer(image.data, "<i4").reshape(image.height, image.width)
    true = scenes.true_ids(
        scenes.Scene(), Pinhole(image.width, image.height, *k[[0, 4, 2, 5]]), pose
    )
    assert image.header.stamp.nanosec == 42
    assert np.mean(ids[true == 7] == named(live)["crate"]) > 0.7


def set_robot(live, **values):
    given = [Parameter(name.replace("__", "."), value=value) for name, value in values.items()]
    given = [each.to_parameter_msg() for each in given]
    service = "mapper/set_parameters_atomically"
    return live.peer.call(SetParametersAtomically, service, parameters=given).result


def value_at(grid, x, y):
    corner = common.xyz(grid.info.origin.position)[:2]
    column, row = ((np.array([x, y]) - corner) // grid.info.resolution).astype(int)
    return grid.data[row * grid.info.width + column]


def test_the_service_gives_poses_that_face_an_object_or_says_why_not(live):
    def ask(**fields):
        return live.peer.call(srv.ApproachObject, "mapper/approach_object", **fields)

    answer = ask(text="crate", start=[0.0, 0.5], radius_m=0.1)
    assert answer.success and answer.object.id == named(live)["crate"], answer.message
    assert len(answer.poses) == len(answer.distances_m) == len(answer.travels_m)
    assert ask(id=answer.object.id, start=[0.0, 0.5], radius_m=0.1).poses == answer.poses
    for each in answer.poses:
        pose = common.matrix(each.pose.position, each.pose.orientation)
        towards = np.subtract((1.11, -0.46), pose[:2, 3])
        assert (
            each.header == common.header("map", 0) and value_at(live.grids[-1], *pose[:2, 3]) == 0
        )
        assert pose[:2, 0] @ towards > 0.9 * np.linalg.norm(towards)
    for fields, cause in (
        ({}, "by its id or by a text"),
        ({"id": 999}, "no object 999"),
        ({"text": "elephant"}, "Nothing in the map fits"),
        ({"text": "crate", "start": [40.0, 0.0]}, "no free space within"),
        ({"text": "crate", "start": [1.0]}, "two finite numbers"),
        ({"text": "crate", "radius_m": 2.0}, "wide enough"),
    ):
        refused = ask(**fields)
        assert not refused.success and cause in refused.message and not refused.poses


def test_the_example_plans_through_free_space_to_a_named_object(live):
    plans = live.peer.listen(Path, "plan")
    with Processes(live.folder / "example.log", [program(EXAMPLE), *TO_THE_CRATE]) as example:
        live.peer.until(lambda: plans or not example.process(EXAMPLE))
        assert plans, example.log
        assert example.stop() == [0]
    route = np.array([common.xyz(each.pose.position) for each in plans[0].poses])
    assert not any(value_at(live.grids[-1], x, y) for x, y, _ in route)
    assert np.linalg.norm(route[-1, :2] - (1.11, -0.46)) < 0.9


def test_the_example_sends_poses_to_nav2_in_turn_and_cancels_on_ctrl_c(live, tmp_path):
    goals = []
    server = ActionServer(
        live.peer,
        NavigateToPose,
        "/navigate_to_pose",
        lambda goal: goal.abort() or NavigateToPose.Result(),
        handle_accepted_callback=goals.append,
        cancel_callback=lambda _: CancelResponse.ACCEPT,
    )
    with Processes(tmp_path / "log", [program(EXAMPLE), *TO_THE_CRATE, "--go"]) as example:
        process = live.peer.watch(example, EXAMPLE)
        live.peer.until(lambda: goals)[0].execute()
        live.peer.until(lambda: len(goals) == 2 and "Driving to pose 2" in example.log)
        live.peer.kill(process, signal.SIGINT)
        live.peer.until(lambda: goals[1].is_cancel_requested)
    server.destroy()
    fields = {"text": "crate", "start": [0.0, 0.5], "radius_m": 0.1}
    answer = live.peer.call(srv.ApproachObject, "mapper/approach_object", **fields)
    assert [goal.request.pose for goal in goals] == answer.poses[:2]


def test_the_robot_can_be_changed_and_outlasts_reset_and_load(live, restored, tmp_path):
    def robot():
        names = ["planning.band_low_m", "planning.band_high_m"]
        values = live.peer.call(GetParameters, "mapper/get_parameters", names=names).values
        return [value.double_value for value in values]

    def refuses(cause, **values):
        result = set_robot(live, **values)
        assert not result.successful and cause in result.reason and robot() == before

    def shelf_blocks():
        return value_at(live.grids[-1], 0.3, 0) == 100

    before, shelf = robot(), scenes.Box((0.21, -0.19, 0.71), (0.51, 0.19, 0.79))
    refuses("from 0.01 to 3", planning__band_high_m=0.5, planning__radius_m=9)
    refuses("must be a number", planning__band_high_m="tall")
    refuses("below band_high_m", planning__band_high_m=0.02)
    refuses("nearest is planning.radius_m", planning__radius=0.3)
    refuses("read-only", planning__band_high_m=0.5, map__voxel_m=0.05)
    assert set_robot(live, planning__band_high_m=0.02, planning__band_low_m=0.01).successful
    assert set_robot(live, planning__band_low_m=before[0], planning__band_high_m=2).successful
    assert robot() == [before[0], 2.0]
    live.camera.show(ROUTE[::-1], scenes.Scene(boxes=(*scenes.Scene().boxes, shelf)))
    settle(live)
    live.peer.until(shelf_blocks)
    assert set_robot(live, planning__band_high_m=0.5).successful
    live.peer.until(lambda: not shelf_blocks())

    path = str(tmp_path / "shelf.osplat")
    assert live.peer.call(srv.MapFile, "mapper/save", path=path).success
    assert live.peer.call(Trigger, "mapper/reset").success
    live.peer.until(lambda: set(live.grids[-1].data) == {-1})
    assert live.peer.call(srv.MapFile, "mapper/load", path=path).success
    live.peer.until(lambda: set(live.grids[-1].data) != {-1})
    assert not shelf_blocks()
    assert set_robot(live, planning__band_high_m=before[1]).successful
    live.peer.until(shelf_blocks)


def test_an_edit_reaches_every_output_as_a_small_change(live, restored):
    crate, locker = (named(live)[name] for name in NAMES.values())
    boxes = live.peer.listen(MarkerArray, "object_markers")
    live.peer.until(lambda: boxes and f"objectsplat/{crate}" in live.moveit.world)
    assert live.peer.call(
        srv.RecolorObject, "mapper/recolor_object", id=locker, rgb=[1, 2, 3]
    ).success
    assert live.peer.call(srv.RemoveObject, "mapper/remove_object", id=crate).success
    live.peer.until(lambda: crate not in cloud_of(live)["label"] and "crate" not in named(live))
    live.peer.until(lambda: f"objectsplat/{crate}" not in live.moveit.world)
    cloud = cloud_of(live)
    assert (cloud["color"][cloud["label"] == locker] == (1, 2, 3)).all()
    assert len(live.meshes[-1].chunks) < len(held_meshes(live.meshes))
    changes = [{(each.id, each.action) for each in array.markers} for array in boxes]
    assert {(crate, Marker.DELETE)} in changes


def test_a_box_that_has_gone_leaves_cloud_mesh_grid_and_planning_scene(live, restored):
    def outputs_that_hold_it():
        grid = live.grids[-1]
        rows, columns = np.nonzero(np.reshape(grid.data, (grid.info.height, -1)) == 100)
        cells = np.column_stack([columns, rows, 0 * rows]) * grid.info.resolution
        collision = [
            common.xyz(vertex) + common.xyz(item.pose.position)
            for item in live.moveit.world.values()
            for shape in item.meshes
            for vertex in shape.vertices
        ]
        outputs = (
            cloud_of(live)["position"],
            np.concatenate([each.vertices for each in held_meshes(live.meshes).values()]),
            cells + common.xyz(grid.info.origin.position) + (0, 0, 0.6),
            np.reshape(collision, (-1, 3)),
        )
        return sum((abs(xyz - (1.11, 0.56, 0.6)) < (0.3, 0.3, 0.5)).all(1).any() for xyz in outputs)

    def held_by(count):
        live.peer.until(lambda: outputs_that_hold_it() == count or live.peer.spin_for(0.5))

    held_by(4)
    live.camera.show(ROUTE[::-1] + ROUTE[1:], scenes.Scene(boxes=scenes.Scene().boxes[:1]))
    held_by(0)


def test_pause_reset_and_a_best_effort_camera_without_masks(live, restored):
    assert live.peer.call(Trigger, "mapper/pause").success
    assert live.peer.call(Trigger, "mapper/reset").success
    live.peer.until(lambda: not (live.clouds[-1].width or held_meshes(live.meshes) or named(live)))
    live.peer.until(lambda: set(live.grids[-1].data) == {-1})
    live.camera.connect(reliable=False)
    live.camera.show(ROUTE[:3], masks=False)
    assert live.peer.status("mapper", lambda text, _: "Paused" in text)[1]["keyframes"] == "0"
    assert live.peer.call(Trigger, "mapper/resume").success
    live.camera.show(ROUTE + ROUTE[::-1] + ROUTE, masks=False)
    live.peer.hears("mapper", "/objectsplat/camera/masks is silent")
    live.peer.until(lambda: live.clouds[-1].width > 3000)
    live.peer.until(lambda: "may be lost" in live.nodes.log or live.camera.lose_images(50))
    live.camera.connect()


def test_a_looped_replay_does_not_double_the_map(live, restored):
    live.camera.stamp_ns += 60 * 10**9
    live.camera.show(ROUTE[:1])
    live.camera.stamp_ns, before = 10**9, live.clouds[-1].width
    live.camera.show(ROUTE)
    settle(live)
    assert "Time jumped back" in live.nodes.log
    assert live.clouds[-1].width == pytest.approx(before, rel=0.1)


@pytest.mark.parametrize("how", ["load", "reset"])
def test_an_autosave_never_replaces_a_different_map(live, restored, tmp_path, how):
    path = live.folder / "room.osplat"
    if how == "load":
        other = str(tmp_path / "before.osplat")
        assert live.peer.call(srv.MapFile, "mapper/load", path=other).success
    else:
        assert live.peer.call(Trigger, "mapper/reset").success
    kept, files = path.read_bytes(), set(live.folder.glob("room.*.osplat"))
    live.camera.show(ROUTE[:3])
    (new,) = live.peer.until(lambda: set(live.folder.glob("room.*.osplat")) - files)
    live.peer.until(lambda: f"{new}, as {path} holds a different one" in live.nodes.log)
    assert path.read_bytes() == kept


def test_a_bad_file_is_named_and_leaves_the_map_alone(live, tmp_path):
    (tmp_path / "foreign.osplat").write_text("not a map")
    for service, name in (
        ("load", "foreign.osplat"),
        ("load", "absent"),
        ("save", "foreign.osplat/x"),
    ):
        answer = live.peer.call(srv.MapFile, f"mapper/{service}", path=str(tmp_path / name))
        assert not answer.success and name.split("/")[0] in answer.message
    assert live.peer.call(srv.GetObject, "mapper/get_object", id=named(live)["crate"]).success


def test_a_topic_that_nobody_followed_hands_out_nothing_stale(live, restored):
    def first_cloud():
        with Peer("objectsplat") as visitor:
            clouds = visitor.listen(PointCloud2, "object_cloud")
            return read_cloud(visitor.until(lambda: clouds)[0])

    crate = named(live)["crate"]
    assert crate in first_cloud()["label"]
    live.peer.until(lambda: not live.peer.count_subscribers("object_cloud"))
    assert live.peer.call(srv.RemoveObject, "mapper/remove_object", id=crate).success
    live.peer.until(lambda: "crate" not in named(live))
    assert crate not in first_cloud()["label"]


def test_a_lifecycle_manager_can_take_it_down_and_up_with_its_map(live):
    ids = named(live)
    for label in ("deactivate", "cleanup", "configure", "activate"):
        live.objects.clear()
        step = Transition(label=label)
        assert live.peer.call(ChangeState, "mapper/change_state", transition=step).success
    live.peer.until(lambda: live.objects and named(live) == ids)
    live.camera.connect()


def test_it_resumes_after_sigkill_with_the_same_ids_and_saves_on_ctrl_c(live):
    path, ids = live.folder / "room.osplat", named(live)
    path.unlink()
    live.camera.show(ROUTE[:2])
    live.peer.until(path.exists)
    live.camera.show(ROUTE[2:5])
    live.peer.kill(live.mapper)
    live.nodes.stop()
    live.peer.spin_for(0.5)
    live.objects.clear()
    start(live, autosave_s=3600)
    live.peer.until(lambda: live.objects)
    assert named(live) == ids
    live.camera.connect()
    live.camera.show(ROUTE[5:])
    settle(live)
    assert named(live) == ids
    path.unlink()
    assert not any(live.nodes.stop()) and path.exists()
    assert "Traceback" not in live.nodes.log
    assert f"Resumed from {path}" in live.nodes.log and f"the map to {path}" in live.nodes.log
