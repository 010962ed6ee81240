"""A live mapper whose inputs or disk go wrong."""

from nav_msgs.msg import OccupancyGrid
from std_srvs.srv import Trigger
from support.launching import Processes, program
from support.live_camera import LiveCamera, sweep
from support.peer import Peer
from support.recordings import shift
from support.wandering import turn

SETTINGS = (
    "profile=realtime map.keyframe_pixels=12288 objects.naming=false node.queue_size=100 "
    "input.max_wait_s=20 input.image_topic=camera/image_raw input.depth_topic=camera/depth "
    "input.masks_topic=camera/masks"
)


def test_a_failed_last_save_is_a_failing_exit_status(tmp_path):
    command = [program("mapper"), "--settings", f"{SETTINGS} node.map_path={tmp_path}/a.osplat"]
    command += ["--ros-args", "-r", "__ns:=/faults"]
    (tmp_path / "a.osplat.partial").mkdir()  # where a save is written first
    with Peer("faults") as peer, Processes(tmp_path / "log", command) as node:
        peer.watch(node, "mapper")
        camera = LiveCamera(peer)
        camera.connect()
        camera.show(sweep(12)[:3])
        peer.status("mapper", lambda _, values: values.get("keyframes") == "3")
        assert node.stop() == [1] and "The last save failed" in node.log


def test_a_wild_pose_and_a_world_with_z_down_are_told_and_the_grid_recovers(tmp_path):
    command = [program("mapper"), "--settings", SETTINGS, "--ros-args", "-r", "__ns:=/checks"]
    with Peer("checks") as peer, Processes(tmp_path / "log", command) as node:
        peer.watch(node, "mapper")
        grids, camera, route = peer.listen(OccupancyGrid, "grid"), LiveCamera(peer), sweep(12)
        camera.connect()
        camera.show(route[:6])
        camera.show(route[6:7], error=shift(2000))
        camera.show(route[7:])
        peer.hears("mapper", "from those around it")
        values = peer.status("mapper", lambda _, values: values.get("keyframes") == "11")[1]
        assert values["dropped.wild_pose"] == "1"
        assert values["calibration.time_offset_s"].startswith("0.0 +- ")
        peer.until(lambda: grids and 0 in grids[-1].data)

        assert peer.call(Trigger, "mapper/reset").success
        camera.show(route, error=turn(180))
        peer.hears("mapper", "z points down")
        peer.status("mapper", lambda _, values: values.get("keyframes") == "12")
        assert set(grids[-1].data) == {-1}
