"""A first look through a bag: which topics and frames to map from."""

import re
from dataclasses import dataclass, replace
from itertools import islice
from types import SimpleNamespace
from typing import Any

from objectsplat_ros.errors import UserError
from objectsplat_ros.recordings.bags import Bag, absolute
from objectsplat_ros.recordings.message_types import LABELS, PATHS, POSES, TRANSFORMS
from objectsplat_ros.sensors.calibration import Calibration
from objectsplat_ros.sensors.messages import Message, Unusable, frame_id, frame_name
from objectsplat_ros.sensors.poses import frame_called, is_fixed
from objectsplat_ros.sensors.routes import past_poses
from objectsplat_ros.sensors.tf_topics import is_static, namespace_of, own_tf_topics
from objectsplat_ros.sensors.topics import (
    CAMERAS,
    IMAGES,
    INFOS,
    choose_camera_topics,
    given,
    only,
    topics_of,
    unnamed_depths,
)
from objectsplat_ros.sensors.transforms import TransformTree
from objectsplat_ros.settings.input import InputSettings

_TF_SAMPLES = 100
_NOT_THE_ROBOT = re.compile("goal|initial|target|plan|setpoint|command|waypoint|carrot")
_NOT_CORRECTED = re.compile("odom|truth|(?<![a-z])gt(?![a-z])|predict|reference")


@dataclass(frozen=True)
class Survey:
    settings: InputSettings  # with every topic and the map frame filled in
    tf_topics: list[str]
    first_transforms: list[tuple[Message, bool]]  # each link's first, and whether it is static
    first_infos: dict[str, Message]  # each CameraInfo topic's first valid message
    chain: list[str]  # frames from the root down to the camera
    warnings: list[str]

    def choices(self) -> dict[str, str]:
        settings = self.settings
        chosen = {
            "images": settings.image_topic,
            "calibration": settings.info_topic,
            "depth": settings.depth_topic,
            "depth calibration": settings.depth_info_topic,
            "poses": settings.pose_topic or ", ".join(self.tf_topics),
            "poses are of": settings.pose_frame if settings.pose_frame != "base_link" else "",
            "corrected path": settings.path_topic,
            "masks": settings.masks_topic,
            "mask names": settings.mask_names_topic,
            "ignore masks": settings.ignore_topic,
            "map frame": settings.map_frame,
        }
        return {role: name for role, name in chosen.items() if name}


def survey(bag: Bag, settings: InputSettings) -> Survey:
    """Raises UserError naming what the bag lacks, or the candidates where it has several."""
    named: dict[str, Any] = {
        name: absolute(topic) for name, topic in vars(settings).items() if name.endswith("_topic")
    }
    samples = {
        topic: message
        for topic in topics_of(bag.types, CAMERAS + INFOS)
        for message in islice(bag.messages(topic), 1)
    }
    settings = choose_camera_topics(bag.types, replace(settings, **named), samples)
    if settings.image_topic not in samples:
        raise UserError(f"Every message on {settings.image_topic} is corrupt. Record it again.")
    camera = frame_name(settings.camera_frame) or frame_id(samples[settings.image_topic])
    if not camera:
        raise UserError(
            f"Images on {settings.image_topic} have no frame_id. "
            "Set input.camera_frame to the camera's optical frame."
        )
    infos = filter(None, (settings.info_topic, settings.depth_info_topic))
    first_infos = {topic: _first_valid_info(bag, topic) for topic in infos}
    tf_topics = _tf_topics(bag, settings)
    tree, first_transforms = _read_tree(bag, tf_topics, camera, settings)
    warnings: list[str] = []
    unused = unnamed_depths(bag.types, settings, samples)
    if unused and settings.use_depth and not settings.depth_topic:
        warnings.append(
            f"Mapping from colour alone. If {unused[0]} is depth, use it with "
            f"--set input.depth_topic={unused[0]}"
        )
    settings = _choose_poses(bag, tree, camera, settings)
    settings = _choose_path(bag, settings, warnings)
    settings = _check_masks(bag, settings, warnings)
    chain = tree.lineage(camera)[::-1]
    if settings.pose_topic:
        chain = [f"{settings.map_frame} (by {settings.pose_topic})", *chain]
    return Survey(settings, tf_topics, first_transforms, first_infos, chain, warnings)


def _first_valid_info(bag: Bag, topic: str) -> Message:
    """Or else the last one, for the assembler to find fault with."""
    info = None
    for info in bag.messages(topic):
        try:
            Calibration.from_info(info, rectified=True)
        except Unusable:
            continue
        break
    if info is None:
        raise UserError(f"Every message on {topic} is corrupt. Record it again.")
    return info


def _tf_topics(bag: Bag, settings: InputSettings) -> list[str]:
    topics = topics_of(bag.types, TRANSFORMS)
    own = [topic for topic in topics if topic in own_tf_topics(settings)]
    if settings.tf_namespace and not own:
        raise UserError(
            f"The bag has no {own_tf_topics(settings)[0]}. Correct input.tf_namespace; its "
            f"transforms are on: {', '.join(topics) or 'no topic'}."
        )
    if own:
        return own
    standard = [topic for topic in topics if re.search("/tf(_static)?$", topic)]
    _refuse_rivals(bag, standard)
    return standard or topics


def _refuse_rivals(bag: Bag, tf_topics: list[str]) -> None:
    """Robots in namespaces of their own use the same frame names."""
    movers: dict[str, str] = {}
    for topic in (topic for topic in tf_topics if not is_static(topic)):
        for message in islice(bag.messages(topic), _TF_SAMPLES):
            for frame in (frame_name(each.child_frame_id) for each in message.transforms):
                if (first := movers.setdefault(frame, topic)) != topic:
                    raise UserError(
                        f"Both {first} and {topic} move '{frame}'. Pick the camera's robot with "
                        f"--set input.tf_namespace={namespace_of(first)}"
                    )


def _read_tree(
    bag: Bag, topics: list[str], camera: str, settings: InputSettings
) -> tuple[TransformTree, list[tuple[Message, bool]]]:
    tree, firsts = TransformTree(settings.max_pose_gap_s), []
    for static in (True, False):
        for record in bag.records({topic for topic in topics if is_static(topic) == static}):
            transforms = getattr(record.message(), "transforms", ())
            new = [each for each in transforms if frame_name(each.child_frame_id) not in tree.links]
            if new:
                firsts.append((SimpleNamespace(transforms=new), static))
                tree.add(*firsts[-1])
                if not static and frame_called(settings.map_frame or "map", tree.lineage(camera)):
                    break
    return tree, firsts


def _choose_poses(
    bag: Bag, tree: TransformTree, camera: str, settings: InputSettings
) -> InputSettings:
    root = tree.lineage(camera)[-1]
    moves = not tree.is_rigid(root, camera)
    topic = ""
    if settings.pose_topic:
        topic = given(bag.types, POSES, "pose_topic", settings.pose_topic)
    elif not (moves and (is_fixed(root) or settings.map_frame in tree.lineage(camera))):
        poses = topics_of(bag.types, POSES)
        poses = [each for each in poses if bag.counts[each] > 1 and not _NOT_THE_ROBOT.search(each)]
        frames = {
            each: frame_id(first) for each in poses for first in islice(bag.messages(each), 1)
        }
        # TF is the better source for a frame that it moves the camera in.
        poses = [each for each in frames if not (moves and frames[each] in tree.lineage(camera))]
        topic = only(poses, "robot's pose", "pose_topic")
    if not topic and not moves and not is_fixed(root) and not settings.map_frame:
        raise UserError(
            f"The bag has no poses for the camera's frame '{camera}'. Record /tf and /tf_static, "
            "or an Odometry or PoseStamped topic. For a fixed camera, set input.map_frame."
        )
    below_map = camera
    if topic:
        below_map = next((frame_id(pose) for pose in bag.messages(topic)), "") or "map"
        if not tree.links and settings.pose_frame == InputSettings.pose_frame:
            settings = replace(settings, pose_frame=camera)  # there is no other frame
    lineage = tree.lineage(below_map)
    map_frame = frame_name(settings.map_frame) or frame_called("map", lineage) or lineage[-1]
    return replace(settings, pose_topic=topic, map_frame=map_frame)


def _choose_path(bag: Bag, settings: InputSettings, warnings: list[str]) -> InputSettings:
    if not settings.use_path:
        return replace(settings, path_topic="")
    if settings.path_topic:
        return replace(
            settings, path_topic=given(bag.types, PATHS, "path_topic", settings.path_topic)
        )
    paths = [
        topic
        for topic in topics_of(bag.types, PATHS)
        if not _NOT_THE_ROBOT.search(topic) and not _NOT_CORRECTED.search(topic)
        if _holds_past_poses(bag, topic, settings.map_frame)
    ]
    try:
        return replace(settings, path_topic=only(paths, "corrected Path", "path_topic"))
    except UserError as error:
        warnings.append(f"No Path is used. {error}")
        return settings


def _holds_past_poses(bag: Bag, topic: str, map_frame: str) -> bool:
    for path in bag.messages(topic):
        if len(path.poses) > 1:
            try:
                past_poses(path, map_frame)
            except Unusable:
                return False
            return True
    return False


def _check_masks(bag: Bag, settings: InputSettings, warnings: list[str]) -> InputSettings:
    if settings.ignore_topic:
        ignore = given(bag.types, IMAGES, "ignore_topic", settings.ignore_topic)
        settings = replace(settings, ignore_topic=ignore)
    if settings.mask_names_topic:
        given(bag.types, LABELS, "mask_names_topic", settings.mask_names_topic)
    if settings.masks_topic:
        try:
            masks = given(bag.types, IMAGES, "masks_topic", settings.masks_topic)
        except UserError as error:
            warnings.append(f"The mask topic is silent, so objects get no labels. {error}")
            return replace(settings, masks_topic="")
        settings = replace(settings, masks_topic=masks)
    return settings
