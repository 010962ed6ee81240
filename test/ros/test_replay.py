"""replay.launch.xml on bags of JPEG images, whose topics the mapper finds by itself."""

import numpy as np
from sensor_msgs.msg import PointCloud2
from support import scenes
from support.launching import Processes, launch, program
from support.live_camera import sweep
from support.peer import Peer, read_cloud

from objectsplat_ros.recordings.bag_writer import BagWriter
from objectsplat_ros.ros.convert import common

CAMERA = scenes.CAMERA.resized(320, 240)
STAMPS_NS = 10**9 + 250_000_000 * np.arange(12)
SETTINGS = "profile=realtime objects.naming=false objects.prompts=8 node.queue_size=100"


def replay(folder, with_depth, **arguments):
    with BagWriter(folder / "my bag") as bag:
        bag.static_transforms(STAMPS_NS[0], [("base_link", "camera_optical", np.eye(4))])
        for at, pose in zip(STAMPS_NS, sweep(12), strict=True):
            color, depth_m, _ = scenes.render(scenes.Scene(), CAMERA, pose)
            bag.transforms(at, [("odom", "base_link", pose)])
            bag.camera_info("/front/camera_info", at, "camera_optical", CAMERA)
            bag.jpeg("/front/image_raw/compressed", at, "camera_optical", color)
            if with_depth:
                bag.image("/front/depth", at, "camera_optical", depth_m)
    arguments |= {"bag": folder / "my bag", "set": SETTINGS}
    return launch("replay.launch.xml", folder / "log", **arguments)


def wait_for_the_last_frame(peer, clouds):
    peer.until(lambda: clouds and clouds[-1].header == common.header("odom", STAMPS_NS[-1]))


def test_colour_and_poses_alone_give_the_surface(tmp_path):
    with Peer("r1") as peer, replay(tmp_path, False, namespace="r1", objects="false") as nodes:
        peer.watch(nodes, "mapper")
        clouds = peer.listen(PointCloud2, "cloud")
        wait_for_the_last_frame(peer, clouds)
        assert not any(nodes.stop()) and "Traceback" not in nodes.log
    points = read_cloud(clouds[-1])["position"]
    assert len(points) > 2000
    assert np.median(scenes.distance_m(scenes.Scene(), points)) < 0.05


def test_the_segmenter_labels_the_map_and_may_die_and_return(tmp_path):
    def segmented_beyond(count):
        values = peer.status("mapper", lambda _, v: int(v["segmented_keyframes"]) > count)[1]
        return int(values["segmented_keyframes"])

    with Peer("r2") as peer, replay(tmp_path, True, namespace="r2") as nodes:
        peer.watch(nodes, "mapper")
        first = peer.watch(nodes, "segmenter")
        clouds = peer.listen(PointCloud2, "cloud")
        peer.status("segmenter")
        first.suspend()  # so that keyframes are left for its successor
        wait_for_the_last_frame(peer, clouds)
        peer.kill(first)
        peer.hears("mapper", "No segmenter is heard on /r2/segmenter_alive")
        before = segmented_beyond(-1)
        again = [program("segmenter"), f"--settings={SETTINGS}", "--ros-args", "-r", "__ns:=/r2"]
        with Processes(tmp_path / "log", again) as second:
            peer.watch(second, "segmenter")
            segmented_beyond(before)

            def ids_on_boxes():
                cloud = read_cloud(clouds[-1])
                x, y, z = cloud["position"].T
                on_box = (abs(x - 1.1) < 0.35) & (abs(y) < 0.85) & (z > 0.1)
                return set(cloud["label"][on_box]) - {0}

            peer.until(lambda: len(ids_on_boxes()) >= 2 or peer.spin_for(0.5))
            assert second.stop() == [0]
    assert "Traceback" not in nodes.log
