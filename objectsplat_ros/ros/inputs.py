"""Subscriptions that take their type and quality of service from whoever publishes."""

import importlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription

from objectsplat_ros.sensors.assembler import Assembler
from objectsplat_ros.sensors.image_feed import ImageFeed
from objectsplat_ros.sensors.messages import Message
from objectsplat_ros.sensors.tf_topics import is_static, namespace_of, own_tf_topics
from objectsplat_ros.sensors.topics import CAMERAS, IMAGES, INFOS, info_topic_beside
from objectsplat_ros.settings.input import InputSettings
from objectsplat_ros.settings.tree import Settings

TF = ("tf2_msgs/msg/TFMessage",)
POSES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
)


class Stream:
    """No fixed profile serves every camera: a reliable subscriber hears nothing from a best-effort
    one, and a best-effort subscriber loses most large frames from a reliable one."""

    def __init__(
        self, node: Node, topic: str, types: tuple[str, ...], callback: Callable, reliability: str
    ) -> None:
        self.problem: str | None = None
        self._node, self._topic, self._types = node, node.resolve_topic_name(topic), types
        self._callback, self._reliability = callback, reliability
        self._subscription: Subscription | None = None
        self._terms: tuple[str, bool, bool] | None = None

    def follow_publishers(self) -> None:
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        usable = [each for each in publishers if each.topic_type in self._types]
        self.problem = None
        if usable:
            offers = [each.qos_profile for each in usable]
            reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in offers)
            latched = all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in offers)
            if self._reliability == "reliable" and not reliable:
                self.problem = f"{self._topic} is best effort. Set node.reliability to auto."
            if self._reliability != "auto":
                reliable = self._reliability == "reliable"
            self.subscribe(min(each.topic_type for each in usable), reliable, latched)
        elif publishers:
            self.problem = (
                f"{self._topic} carries {publishers[0].topic_type}. "
                f"Choose a topic of {' or '.join(self._types)}."
            )

    def subscribe(self, type_name: str, reliable: bool, latched: bool) -> None:
        if (type_name, reliable, latched) == self._terms:
            return
        self.close()
        package, _, name = type_name.split("/")
        try:
            kind = getattr(importlib.import_module(f"{package}.msg"), name)
        except ImportError:
            self.problem = (
                f"{self._topic} carries {type_name}, which this machine lacks. Install "
                f"the ROS package {package}, and start the mapper again."
            )
            return
        self._terms = type_name, reliable, latched
        qos = QoSProfile(
            depth=30 if type_name in IMAGES else 200,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        self._subscription = self._node.create_subscription(kind, self._topic, self._callback, qos)

    @property
    def fragile(self) -> bool:
        """Best-effort raw images: one lost fragment loses the image."""
        return self._terms is not None and self._terms[:2] == (IMAGES[0], False)

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        self._subscription = self._terms = None


def resolve_topics(node: Node, settings: InputSettings) -> InputSettings:
    """Full names, after namespace and remapping. Images default to `image`, for remapping."""
    image = node.resolve_topic_name(settings.image_topic or "image")
    info = node.resolve_topic_name(settings.info_topic or "camera_info")
    if not settings.info_topic and info == node.resolve_topic_name("camera_info", only_expand=True):
        info = info_topic_beside(image)
    resolved: dict[str, Any] = {
        name: node.resolve_topic_name(topic)
        for name, topic in vars(settings).items()
        if name.endswith("_topic") and topic
    }
    resolved |= {"image_topic": image, "info_topic": info}
    if not settings.use_depth:
        resolved |= {"depth_topic": "", "depth_info_topic": ""}
    return replace(settings, **resolved)


def _tf_topics(node: Node, settings: InputSettings, usual: list[str]) -> list[str]:
    """Names before remapping. `usual` are a bag's, or else /tf and /tf_static."""
    if settings.tf_namespace:
        return own_tf_topics(settings)
    if node.resolve_topic_name("/tf") != "/tf":
        return ["/tf", "/tf_static"]
    return list(dict.fromkeys([*usual, *own_tf_topics(settings)]))


class Inputs:
    """Feeds the assembler from every topic that the resolved settings name."""

    def __init__(
        self, node: Node, settings: Settings, tf_topics: list[str], assembler: Assembler
    ) -> None:
        topics, reliability = settings.input, settings.node.reliability
        wanted = (
            (topics.image_topic, CAMERAS, self._add_image),
            (topics.info_topic, INFOS, assembler.add_info),
            (topics.depth_topic, IMAGES, assembler.add_depth),
            (topics.depth_info_topic, INFOS, assembler.add_depth_info),
            (topics.pose_topic, POSES, assembler.add_pose),
            (topics.path_topic, ("nav_msgs/msg/Path",), assembler.add_path),
            (topics.masks_topic, IMAGES, assembler.add_masks),
            (topics.mask_names_topic, ("vision_msgs/msg/LabelInfo",), assembler.add_mask_names),
            (topics.ignore_topic, IMAGES, assembler.add_ignore),
        )
        self._node, self._assembler, self._image_topic = node, assembler, topics.image_topic
        self._streams = [
            Stream(node, topic, types, add, reliability) for topic, types, add in wanted if topic
        ]
        self._feed = ImageFeed(topics.image_topic, assembler.health)
        self._static: list[Stream] = []
        self._tf_topics = _tf_topics(node, topics, tf_topics)
        self._unheard_tf = list(self._tf_topics)
        self.follow_publishers()

    def _add_image(self, message: Message) -> None:
        for image in self._feed.images(message):
            self._assembler.add_image(image)

    def _listen_to_tf(self, topic: str) -> None:
        add = partial(self._assembler.add_tf, static=is_static(topic))
        stream = Stream(self._node, topic, TF, add, "auto")
        if is_static(topic):  # one volatile publisher must not hide the latched ones
            stream.subscribe(TF[0], reliable=True, latched=True)
            self._static.append(stream)
        else:
            self._streams.append(stream)

    def follow_publishers(self) -> None:
        for topic in list(self._unheard_tf):
            if self._node.count_publishers(self._node.resolve_topic_name(topic)):
                self._unheard_tf.remove(topic)
                self._listen_to_tf(topic)
        for stream in self._streams:
            stream.follow_publishers()

    def problems(self) -> list[str]:
        return [stream.problem for stream in self._streams if stream.problem]

    def warnings(self) -> list[str]:
        received = self._assembler.received
        if self._streams[0].fragile and received["info"] > 30 + 2 * received["image"]:
            return [
                f"Far fewer images than CameraInfos arrive, so most on {self._image_topic} may be "
                "lost. Make the camera reliable, use its compressed topic, or start it with "
                "config/fastdds_large_images.xml."
            ]
        return self._foreign_transforms()

    def _foreign_transforms(self) -> list[str]:
        moving = [
            self._node.resolve_topic_name(topic)
            for topic in self._tf_topics
            if not is_static(topic)
        ]
        if not self._assembler.problem() or any(map(self._node.count_publishers, moving)):
            return []
        others = [topic for topic in self._published(TF) if topic.endswith("/tf")]
        if not others or not self._assembler.received["image"]:
            return []
        return [
            f"Nobody publishes {moving[0]}, but there are transforms on "
            f"{', '.join(others[:8])}. Launch with tf_namespace:={namespace_of(others[0])}, or "
            "set input.tf_namespace, to use the camera's robot's."
        ]

    def image_topics(self) -> list[str]:
        """What the user may have meant."""
        return self._published(CAMERAS)

    def _published(self, kinds: tuple[str, ...]) -> list[str]:
        return [
            name
            for name, types in sorted(self._node.get_topic_names_and_types())
            if set(types) & set(kinds) and self._node.count_publishers(name)
        ]

    def close(self) -> None:
        for stream in self._streams + self._static:
            stream.close()
