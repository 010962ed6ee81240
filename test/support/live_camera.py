"""A camera in the box room that publishes as a driver does."""

import numpy as np
from rclpy.qos import QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image
from support import scenes
from support.peer import LATCHED
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import LabelInfo, VisionClass

from objectsplat_ros.recordings import bag_writer
from objectsplat_ros.recordings.message_types import typestore

NAMES = {7: "crate", 8: "<script>locker"}


def sweep(steps):
    """Poses that slide sideways in front of the two boxes."""
    return [scenes.look_at((-1.5, y, 1.3), (0.6, y, 0.3)) for y in np.linspace(-0.7, 0.7, steps)]


class LiveCamera:
    def __init__(self, peer):
        self.stamp_ns = 10**9
        self._peer, self._publishers = peer, {}
        names = LabelInfo(
            class_map=[VisionClass(class_id=i, class_name=n) for i, n in NAMES.items()]
        )
        peer.create_publisher(LabelInfo, "camera/names", LATCHED).publish(names)

    def connect(self, reliable=True):
        qos = QoSProfile(depth=30) if reliable else qos_profile_sensor_data
        kinds = dict.fromkeys(("camera/image_raw", "camera/depth", "camera/masks"), Image)
        kinds |= {"camera/camera_info": CameraInfo, "/tf": TFMessage}
        for publisher in self._publishers.values():
            self._peer.destroy_publisher(publisher)
        self._publishers = {t: self._peer.create_publisher(k, t, qos) for t, k in kinds.items()}

        def heard(topic, publisher):
            listeners = self._peer.get_subscriptions_info_by_topic(publisher.topic_name)
            same = [each.qos_profile.reliability == qos.reliability for each in listeners]
            return same and all(same) and publisher.get_subscription_count()

        self._peer.until(lambda: all(heard(*each) for each in self._publishers.items()))
        self._peer.spin_for(0.5)  # the other end matches in its own time

    def show(self, poses, scene=None, masks=True, error=None):
        """`error` changes the poses that are published, and not those that are seen from."""
        for pose in poses:
            at = self.stamp_ns = self.stamp_ns + 200_000_000
            color, depth_m, ids = scenes.render(scene or scenes.Scene(), scenes.CAMERA, pose)
            pictures = {"camera/depth": depth_m, "camera/image_raw": color}
            if masks:
                pictures["camera/masks"] = np.where(ids > 6, ids, 0).astype(np.uint16)
            told = pose if error is None else error @ pose
            self._send("/tf", bag_writer.tf_message(at, [("map", "camera_optical", told)]))
            self._send_info()
            for topic, pixels in pictures.items():
                self._send(topic, bag_writer.image_message(at, "camera_optical", pixels))
            self._peer.spin_for(0.1)

    def lose_images(self, count):
        for _ in range(count):
            self._send_info()
            self._peer.spin_for(0.01)

    def _send_info(self):
        info = bag_writer.info_message(self.stamp_ns, "camera_optical", scenes.CAMERA)
        self._send("camera/camera_info", info)

    def _send(self, topic, message):
        data = typestore().serialize_cdr(message, message.__msgtype__)
        self._publishers[topic].publish(bytes(data))
