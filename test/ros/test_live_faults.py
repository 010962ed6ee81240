"""A live mapper whose inputs or disk go wrong."""

from support.launching import Processes, program
from support.live_camera import LiveCamera, sweep
from support.peer import Peer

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
