"""Chooses the camera's topics from those that exist, where there is one sensible choice."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from objectsplat_ros.errors import UserError
from objectsplat_ros.sensors.images import DEPTH_ENCODINGS, decode_depth, encoding_of
from objectsplat_ros.sensors.messages import Message, Unusable, frame_id
from objectsplat_ros.sensors.video import VIDEOS, Packet
from objectsplat_ros.settings.input import InputSettings

IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
CAMERAS = IMAGES + VIDEOS
INFOS = ("sensor_msgs/msg/CameraInfo",)

_TRANSPORTS = ("compressed", "ffmpeg", "foxglove", "compressed_video", "h264", "h265")
_TRANSPORT = re.compile(f"/({'|'.join(_TRANSPORTS)}|compressedDepth)$")
_THEORA = ("theora_image_transport/msg/Packet",)
_DEPTH = re.compile(r"depth(?!_?cam|ai)", re.IGNORECASE)
_DERIVED = re.compile(
    "instance|mask|segment|label|semantic|panoptic|confidence|disparity|debug|annotat|overlay",
    re.IGNORECASE,
)
_INFRARED = re.compile(r"infra|/ir[/_]|/ir$")
_RANGING = re.compile(r"stereo|(?<![a-z])tof(?![a-z])", re.IGNORECASE)
_NOT_PICTURES = ("16uc1", "16sc1", "32sc1", "32fc1", "64fc1")
# image_proc's views of one camera, best first.
_VIEWS = ("image_rect_color", "image_color", "image_raw", "image", "image_rect", "image_mono")


def base_topic(topic: str) -> str:
    return _TRANSPORT.sub("", topic)


def info_topic_beside(image_topic: str) -> str:
    return base_topic(image_topic).rpartition("/")[0] + "/camera_info"


def topics_of(types: Mapping[str, str], kinds: tuple[str, ...]) -> list[str]:
    return sorted(topic for topic, kind in types.items() if kind in kinds)


def given(types: Mapping[str, str], kinds: tuple[str, ...], name: str, topic: str) -> str:
    """The topic that the user named for a setting, or its compressed form."""
    fitting = topics_of(types, kinds)
    transports = ("compressedDepth",) * ("depth" in name) + _TRANSPORTS
    for candidate in (topic, *(f"{topic}/{transport}" for transport in transports)):
        if candidate in fitting:
            return candidate
    names = " or ".join(kind.rpartition("/")[2] for kind in kinds)
    others = f"Set input.{name} to one of: {', '.join(fitting)}" if fitting else "No topic has any"
    raise UserError(f"There are no {names} messages on {topic}. {others}.")


def only(candidates: list[str], what: str, name: str) -> str:
    if len(candidates) > 1:
        raise UserError(
            f"Several topics could be the {what}: {', '.join(candidates)}. "
            f"Pick one with --set input.{name}={candidates[0]}"
        )
    return candidates[0] if candidates else ""


def choose_camera_topics(
    types: Mapping[str, str], settings: InputSettings, samples: Mapping[str, Message]
) -> InputSettings:
    """Fill in the image, depth and CameraInfo topics, from the type of each topic.

    `samples` holds a message of each image and CameraInfo topic. Without them, names decide.
    """
    images = topics_of(types, CAMERAS)
    spoken_for = {base_topic(topic) for topic in (settings.masks_topic, settings.ignore_topic)}
    free = [topic for topic in images if base_topic(topic) not in spoken_for]
    cameras = _cameras([each for each in free if _is_color(each, samples)], types, samples)
    if cameras and not topics_of(types, INFOS):
        raise UserError(
            f"There is no CameraInfo for {', '.join(cameras)}. Record or publish the camera_info "
            "topic of a calibrated camera."
        )
    if settings.image_topic:
        image = given(types, CAMERAS, "image_topic", settings.image_topic)
    else:
        image = only(cameras, "camera", "image_topic")
    if not image and (theora := topics_of(types, _THEORA)):
        raise UserError(
            f"{theora[0]} is Theora video, which is not read. Decode it to images with "
            "`ros2 run image_transport republish`, and record those."
        )
    if not image:
        hint = f"Set input.image_topic if one of these is: {', '.join(images)}." if images else ""
        raise UserError(f"No topic has a camera's colour or grey images. {hint or 'Record some.'}")
    info = _info(image, "info_topic", settings, types, samples)
    if not info:
        raise UserError(
            f"There is no CameraInfo for {image}. Record {info_topic_beside(image)} from a "
            "calibrated camera, or set input.info_topic."
        )
    depth = depth_info = ""
    if settings.use_depth and settings.depth_topic:
        depth = given(types, IMAGES, "depth_topic", settings.depth_topic)
    elif settings.use_depth:
        depths = [topic for topic in free if _is_depth(topic, samples)]
        depths = depths or [
            topic
            for topic in unnamed_depths(types, settings, samples)
            if _same_frame(topic, image, samples)
            or (_RANGING.search(topic) and info_topic_beside(topic) in types)
            if _shows_surfaces(samples[topic], settings.depth_scale)
        ]
        depth = only(_depths_for(image, cameras, depths, samples), "depth", "depth_topic")
    if depth:
        depth_info = _info(depth, "depth_info_topic", settings, types, samples)
    return replace(
        settings,
        image_topic=image,
        info_topic=info,
        depth_topic=depth,
        depth_info_topic="" if depth_info == info else depth_info,
    )


def _is_color(topic: str, samples: Mapping[str, Message]) -> bool:
    if _DERIVED.search(topic) or _DEPTH.search(topic):
        return False
    return topic not in samples or encoding_of(samples[topic]) not in _NOT_PICTURES


def _is_depth(topic: str, samples: Mapping[str, Message]) -> bool:
    """The encoding alone is not enough: instance masks and infrared images are 16UC1 too."""
    if _DERIVED.search(topic) or not _DEPTH.search(base_topic(topic)):
        return False
    if topic not in samples:
        return not topic.endswith("/compressed")
    form = getattr(samples[topic], "format", "")
    return "jpeg" not in form and encoding_of(samples[topic]) in (*DEPTH_ENCODINGS, "png")


def unnamed_depths(
    types: Mapping[str, str], settings: InputSettings, samples: Mapping[str, Message]
) -> list[str]:
    """Topics in an encoding of depth whose names say neither that nor anything else."""
    spoken_for = {base_topic(topic) for topic in (settings.masks_topic, settings.ignore_topic)}
    return [
        topic
        for topic in topics_of(types, IMAGES)
        if topic in samples and encoding_of(samples[topic]) in ("16uc1", "32fc1", "64fc1")
        if not any(words.search(base_topic(topic)) for words in (_DEPTH, _DERIVED, _INFRARED))
        if base_topic(topic) not in spoken_for
    ]


def _shows_surfaces(message: Message, scale: float) -> bool:
    """Depth is smooth, has many values, and lies at the distances of a room. Instance numbers are
    few, and a thermal image in centikelvin would be 27 m away."""
    try:
        depth_m = decode_depth(message, scale)
    except Unusable:
        return False
    measured = (depth_m[:, 1:] > 0) & (depth_m[:, :-1] > 0)
    here_m, beside_m = depth_m[:, 1:][measured], depth_m[:, :-1][measured]
    if len(np.unique(here_m)) < 32:
        return False
    return bool(0.15 < np.median(here_m) < 20 and np.median(abs(here_m / beside_m - 1)) < 0.02)


def _prefer(topics: list[str], better: Callable[[str], object]) -> list[str]:
    return [topic for topic in topics if better(topic)] or topics


def _one_per_camera(topics: list[str], samples: Mapping[str, Message]) -> list[str]:
    def rank(topic: str) -> tuple[bool, int, bool, bool]:
        view = base_topic(topic).rpartition("/")[2]
        grey = topic in samples and "mono" in encoding_of(samples[topic])
        video = isinstance(samples.get(topic), Packet)
        return grey, _VIEWS.index(view) if view in _VIEWS else 0, video, topic != base_topic(topic)

    best: dict[str, str] = {}
    for topic in sorted(topics, key=rank):
        namespace, _, view = base_topic(topic).rpartition("/")
        best.setdefault(namespace if view in _VIEWS else base_topic(topic), topic)
    return sorted(best.values())


def _cameras(
    topics: list[str], types: Mapping[str, str], samples: Mapping[str, Message]
) -> list[str]:
    cameras = _prefer(_one_per_camera(topics, samples), lambda each: not _INFRARED.search(each))
    return _prefer(cameras, lambda each: info_topic_beside(each) in types)


def _depths_for(
    image: str, cameras: list[str], depths: list[str], samples: Mapping[str, Message]
) -> list[str]:
    def kinship(first: str, second: str) -> int:
        return len(os.path.commonpath(["/" + first, "/" + second]))

    own = [
        depth
        for depth in _one_per_camera(depths, samples)
        if all(kinship(depth, image) >= kinship(depth, other) for other in cameras)
    ]
    own = _prefer(own, lambda each: _same_frame(each, image, samples))
    return _prefer(own, lambda each: re.search("aligned_depth_to_color|registered", each))


def _same_frame(first: str, second: str, samples: Mapping[str, Message]) -> bool:
    known = first in samples and second in samples
    return known and frame_id(samples[first]) == frame_id(samples[second])


def _info(
    image: str,
    name: str,
    settings: InputSettings,
    types: Mapping[str, str],
    samples: Mapping[str, Message],
) -> str:
    if getattr(settings, name):
        return given(types, INFOS, name, getattr(settings, name))
    infos = topics_of(types, INFOS)
    if info_topic_beside(image) in infos:
        return info_topic_beside(image)
    if name == "depth_info_topic":  # depth with no CameraInfo of its own may be aligned
        infos = [topic for topic in infos if _DEPTH.search(topic)]
    taken = {info_topic_beside(topic) for topic in topics_of(types, CAMERAS)}
    fitting = [each for each in infos if each not in taken and _same_frame(each, image, samples)]
    if name == "info_topic":
        fitting = fitting or [topic for topic in infos if topic not in taken]
        fitting = _prefer(fitting, lambda each: not _DEPTH.search(each))
    return only(fitting, f"CameraInfo of {image}", name)
