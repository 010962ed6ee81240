"""A robot in a namespace, whose camera publishes H.264, beside another robot."""

from dataclasses import replace

import numpy as np
from ffmpeg_image_transport_msgs.msg import FFMPEGPacket
from sensor_msgs.msg import CameraInfo, Image
from support import scenes
from support.launching import SHARE, commands
from support.live_camera import sweep
from support.peer import LATCHED, Peer
from support.video import encode, packet_message
from tf2_msgs.msg import TFMessage

from objectsplat_ros.recordings import bag_writer as write
from objectsplat_ros.recordings.message_types import typestore
from objectsplat_ros.ros.inputs import Inputs, resolve_topics
from objectsplat_ros.sensors.assembler import Assembler
from objectsplat_ros.settings.load import load_settings

CAMERA, ROUTE = scenes.CAMERA, sweep(8)
KINDS = {"/r0/image/ffmpeg": FFMPEGPacket, "/r0/camera_info": CameraInfo, "/r0/depth": Image}
KINDS |= dict.fromkeys(("/r0/tf", "/r0/tf_static", "/r1/tf"), TFMessage)


def drive(peer):
    """Latched, so that nothing is lost to discovery."""
    publishers = {
        topic: peer.create_publisher(kind, topic, LATCHED) for topic, kind in KINDS.items()
    }

    def send(topic, message):
        publishers[topic].publish(bytes(typestore().serialize_cdr(message, message.__msgtype__)))

    views = [scenes.render(scenes.Scene(), CAMERA, pose) for pose in ROUTE]
    send("/r0/tf_static", write.tf_message(0, [("base_link", "optical", np.eye(4))]))
    for index, data in encode([view[0] for view in views]):
        at = 10**9 + index * 200_000_000
        send("/r0/tf", write.tf_message(at, [("odom", "base_link", ROUTE[index])]))
        send("/r1/tf", write.tf_message(at + 1, [("odom", "base_link", np.eye(4))]))
        send("/r0/camera_info", write.info_message(at, "optical", CAMERA))
        send("/r0/depth", write.image_message(at, "optical", views[index][1]))
        send("/r0/image/ffmpeg", packet_message("FFMPEGPacket", at, "optical", "libx264", data))


def listening(peer, **topics):
    """The mapper's inputs, without its mapping."""
    overrides = {"input.image_topic": "/r0/image/ffmpeg", "input.max_wait_s": 20}
    overrides["input.map_frame"] = "odom"  # or the first image waits for a frame called map
    settings = load_settings(overrides=overrides | {f"input.{k}": v for k, v in topics.items()})
    settings = replace(settings, input=resolve_topics(peer, settings.input))
    assembler = Assembler(settings.input, lambda *_: True)
    return assembler, Inputs(peer, settings, ["/tf", "/tf_static"], assembler)


def test_the_video_is_decoded_and_posed_by_the_tf_of_its_own_namespace():
    with Peer("elsewhere") as peer:
        drive(peer)
        (assembler, inputs), jobs = listening(peer), []
        peer.until(
            lambda: inputs.follow_publishers() or jobs.extend(assembler.poll()) or len(jobs) == 8
        )
    for job, pose in zip(jobs, ROUTE, strict=True):
        frame, color = job.decode(), scenes.render(scenes.Scene(), CAMERA, pose)[0]
        np.testing.assert_allclose(frame.map_from_camera, pose, atol=1e-6)
        assert np.abs(frame.color.astype(int) - color).mean() < 6


def test_transforms_in_other_namespaces_are_named_with_the_argument_that_picks_them():
    with Peer("elsewhere") as peer:
        drive(peer)
        assembler, inputs = listening(peer, tf_namespace="/r9")
        (warning,) = peer.until(
            lambda: inputs.follow_publishers() or assembler.poll(True) or inputs.warnings()
        )
    assert "Nobody publishes /r9/tf" in warning and "tf_namespace:=/r0" in warning


def test_the_launch_argument_reaches_the_mapper_and_rviz(monkeypatch):
    monkeypatch.setattr("support.launching.program", lambda name, _: name)
    given = {"tf_namespace": "/r0", "rviz": "true"}
    mapper, _, rviz = commands(SHARE / "launch/objectsplat.launch.xml", given)
    assert "--set=input.tf_namespace=/r0" in mapper
    assert {"/tf:=/r0/tf", "/tf_static:=/r0/tf_static"} <= set(rviz)
