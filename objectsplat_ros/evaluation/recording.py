"""Reads a sample of a bag's frames, with their depth and masks, at the bag's best poses."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count, pairwise
from pathlib import Path

import cv2
import numpy as np

from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Frame, Masks, Route
from objectsplat_ros.core.poses import along_route
from objectsplat_ros.errors import UserError
from objectsplat_ros.evaluation.truth import TrueView, judged_pixels, true_view
from objectsplat_ros.recordings.bags import Bag, absolute
from objectsplat_ros.recordings.replay import Replay
from objectsplat_ros.recordings.survey import Survey, survey
from objectsplat_ros.sensors.messages import SECOND_NS, stamp_ns
from objectsplat_ros.sensors.registration import resize_nearest
from objectsplat_ros.sensors.topics import IMAGES, base_topic, topics_of
from objectsplat_ros.settings.input import InputSettings
from objectsplat_ros.settings.tree import Settings

PHOTO_PIXELS = 640 * 480
_INSTANCES = re.compile("instance|panoptic", re.IGNORECASE)


@dataclass(frozen=True)
class Photo:
    """A frame to compare with a render."""

    view: TrueView
    color: np.ndarray
    valid: np.ndarray  # bool; false on the robot's body and on rectified borders


def find_truth(path: Path, settings: InputSettings, masks_topic: str, with_depth: bool) -> Survey:
    """The bag's topics to score against. Raises UserError if it cannot be read."""
    with Bag(path) as bag:
        images = topics_of(bag.types, IMAGES)
        if masks_topic and base_topic(absolute(masks_topic)) not in map(base_topic, images):
            raise UserError(
                f"{path} has no masks on {masks_topic}. Its images are on: {', '.join(images)}."
            )
        found = sorted({base_topic(topic) for topic in images if _INSTANCES.search(topic)})
        if not masks_topic and len(found) > 1:
            raise UserError(
                f"Several topics could be the true masks: {', '.join(found)}. "
                f"Pick one with --true-masks {found[0]}"
            )
        topic = masks_topic or next(iter(found), "")
        return survey(bag, replace(settings, use_depth=with_depth, masks_topic=topic))


def read_views(path: Path, settings: Settings, most: int) -> tuple[list[TrueView], list[str]]:
    """Evenly spaced frames, and warnings about them. `settings.input` is from `find_truth`."""
    chosen = settings.input
    with Bag(path) as bag:
        frames = min(bag.counts[each] for each in (chosen.image_topic, chosen.depth_topic) if each)
        due, masked = _every(frames / most), set()
        # Masks that come for only some images would slip between evenly spaced frames.
        if chosen.masks_topic and bag.counts[chosen.masks_topic] < frames and frames > most:
            offset_ns = round(chosen.time_offset_s * SECOND_NS)
            stamps_ns = [stamp_ns(each) + offset_ns for each in bag.messages(chosen.masks_topic)]
            masked = set(stamps_ns[:: math.ceil(len(stamps_ns) / most) or 1])

        def wanted(time_ns: int, has_depth: bool) -> bool:
            return (has_depth or not chosen.depth_topic) and (due() or time_ns in masked)

        shots, warnings = _read(bag, settings, wanted, as_photos=False)
    return [shot.view for shot in shots], warnings


def read_photos(
    path: Path, settings: Settings, eligible: Callable[[int], bool], among: int | None, most: int
) -> list[Photo]:
    """Evenly spaced over the frames whose stamps are eligible: `among` of them, or else all."""
    with Bag(path) as bag:
        due = _every((among or bag.counts[settings.input.image_topic]) / most)
        shots, _ = _read(bag, settings, lambda at_ns, _: eligible(at_ns) and due(), as_photos=True)
    return [replace(shot.photo, view=shot.view) for shot in shots[:most] if shot.photo]


def _every(step: float) -> Callable[[], bool]:
    calls = count()
    return lambda: next(calls) % max(1, math.ceil(step)) == 0


class _Shot:
    """The little that is kept of a frame."""

    def __init__(self, frame: Frame, as_photo: bool) -> None:
        self.map_from_odom, self.odom_from_camera = frame.map_from_odom, frame.odom_from_camera
        self.photo = _photo(frame) if as_photo else None
        self.view = (
            self.photo.view
            if self.photo
            else true_view(frame.camera, frame.map_from_camera, frame.depth_m)
        )
        self.view = replace(self.view, base_from_camera=frame.base_from_camera)
        self._camera = frame.camera

    def add_masks(self, numbers: np.ndarray) -> None:
        if self.photo:
            self.view = replace(self.view, numbers=resize_nearest(numbers, self.view.camera))
        else:
            self.view = replace(self.view, numbers=judged_pixels(self._camera, numbers))


def _photo(frame: Frame) -> Photo:
    camera = frame.camera
    if camera.width * camera.height > PHOTO_PIXELS:
        camera = camera.with_area(PHOTO_PIXELS, multiple=1)
    color = cv2.resize(frame.color, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    valid = np.ones(color.shape[:2], bool)
    if frame.ignore is not None:
        valid = resize_nearest(frame.ignore.astype(np.uint8), camera) == 0
    depth_m = None if frame.depth_m is None else resize_nearest(frame.depth_m, camera)
    return Photo(TrueView(camera, frame.map_from_camera, depth_m), color, valid)


class _Stretch:
    """A part of the bag in which time only goes forward."""

    def __init__(self) -> None:
        self.stamps_ns: list[int] = []
        self.odometry: list[np.ndarray] = []
        self.shots: dict[int, _Shot] = {}
        self.routes: list[Route] = []

    def add_route(self, route: Route) -> None:
        self.routes = [old for old in self.routes if old.stamps_ns[0] < route.stamps_ns[0]]
        self.routes.append(route)

    def correct(self, jump_m: float) -> bool:
        """Move shots to the routes. False if the poses jump and no route says what that means."""
        stamps_ns, odometry, moved = np.array(self.stamps_ns), np.array(self.odometry), set()
        for route in self.routes:
            covered = (stamps_ns >= route.stamps_ns[0]) & (stamps_ns <= route.stamps_ns[-1])
            if covered.any():
                poses = along_route(stamps_ns[covered], odometry[covered], route)
                for time_ns, pose in zip(stamps_ns[covered].tolist(), poses, strict=True):
                    if shot := self.shots.get(time_ns):
                        shot.view = replace(shot.view, map_from_camera=pose)
                        moved.add(shot)
        return all(
            rigid.separation(a.map_from_odom @ b.odom_from_camera, b.view.map_from_camera)[0]
            < jump_m
            for a, b in pairwise(self.shots.values())
            if a not in moved
        )


def _read(
    bag: Bag, settings: Settings, wanted: Callable[[int, bool], bool], as_photos: bool
) -> tuple[list[_Shot], list[str]]:
    stretches: list[_Stretch] = []

    def accept(time_ns: int, odom_from_camera: np.ndarray, has_depth: bool) -> bool:
        if not stretches or time_ns <= stretches[-1].stamps_ns[-1]:
            stretches.append(_Stretch())
        stretches[-1].stamps_ns.append(time_ns)
        stretches[-1].odometry.append(odom_from_camera)
        return wanted(time_ns, has_depth)

    replay = Replay(bag, settings, accept)
    for job in replay.jobs():
        item = job.decode()
        if isinstance(item, Frame):
            stretches[-1].shots[item.stamp_ns] = _Shot(item, as_photos)
        elif isinstance(item, Masks) and (shot := stretches[-1].shots.get(item.stamp_ns)):
            shot.add_masks(item.numbers)
        elif isinstance(item, Route):
            stretches[-1].add_route(item)
    health = replay.assembler.health
    warnings = [*bag.damage, *filter(None, map(health.fault, ("range", "masks", "route")))]
    for reason, frames in health.drops.most_common():
        warnings.append(f"{frames} frames are not in the truth. {health.explain(reason)}")
    if not all([stretch.correct(settings.map.jump_m) for stretch in stretches]):
        warnings.append(
            "The bag's poses jump and no Path corrects the earlier ones, so the truth keeps their "
            "drift. Record the corrected Path."
        )
    return [shot for stretch in stretches for shot in stretch.shots.values()], warnings
