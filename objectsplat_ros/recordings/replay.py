"""Feeds a bag to the assembler, reading ahead for whatever an image still needs."""

from collections.abc import Callable, Iterator
from functools import partial

from objectsplat_ros.recordings.bags import Bag, Record
from objectsplat_ros.recordings.survey import is_static, survey
from objectsplat_ros.sensors.assembler import Accept, Assembler, Job
from objectsplat_ros.sensors.image_feed import ImageFeed
from objectsplat_ros.sensors.messages import SECOND_NS, Message, stamp_ns
from objectsplat_ros.sensors.timeline import JUMP_NS
from objectsplat_ros.settings.tree import Settings

READ_AHEAD_NS = 30 * SECOND_NS
# SLAM systems send their whole Path with every image, which would cost quadratic time.
PATH_PERIOD_NS = 5 * SECOND_NS
# How far each stream is read before an image is tried, from that image's recorded time. Depth and
# ignore masks are large, so they lag and are fetched when an image asks for them.
_LEAD_NS = {"pose": 0, "info": SECOND_NS // 2, "depth": -5 * SECOND_NS, "ignore": -5 * SECOND_NS}

Handler = Callable[[Message], None]


class _Cursor:
    """A position in some of a bag's topics."""

    def __init__(self, bag: Bag, handlers: dict[str, Handler]) -> None:
        self._handlers = {topic: handler for topic, handler in handlers.items() if topic}
        self._records, self._corrupt = bag.records(self._handlers.keys()), bag.corrupt
        self._next = next(self._records, None)

    def take(self, until_ns: float) -> Record | None:
        record = self._next
        if record is None or record.recorded_ns > until_ns:
            return None
        self._next = next(self._records, None)
        return record

    def deliver(self, record: Record | None) -> bool:
        if record is None:
            return False
        if (message := record.message()) is None:
            self._corrupt[record.topic] += 1
        else:
            self._handlers[record.topic](message)
        return True

    def step(self, until_ns: float) -> bool:
        return self.deliver(self.take(until_ns))


class Replay:
    """A bag's keyframes, masks and routes. Time stands still, so no image waits in vain."""

    def __init__(self, bag: Bag, settings: Settings, accept: Accept) -> None:
        self.survey = survey(bag, settings.input)
        chosen = self.survey.settings
        self.assembler = assembler = Assembler(
            chosen, accept, lambda: 0.0, settings.map.max_range_m
        )
        self.images = bag.counts[chosen.image_topic]
        self._bag = bag
        infos: dict[str, Handler] = {chosen.info_topic: assembler.add_info}
        infos[chosen.depth_info_topic] = assembler.add_depth_info
        for topic, info in self.survey.first_infos.items():
            infos[topic](info)
        for transforms, static in self.survey.first_transforms:
            assembler.add_tf(transforms, static)
        poses: dict[str, Handler] = {chosen.pose_topic: assembler.add_pose}
        for topic in self.survey.tf_topics:
            poses[topic] = partial(assembler.add_tf, static=is_static(topic))
        self._cursors = {
            "pose": _Cursor(bag, poses),
            "info": _Cursor(bag, infos),
            "depth": _Cursor(bag, {chosen.depth_topic: assembler.add_depth}),
            "ignore": _Cursor(bag, {chosen.ignore_topic: assembler.add_ignore}),
        }
        masks = {chosen.mask_names_topic: assembler.add_mask_names}
        self._masks = _Cursor(bag, masks | {chosen.masks_topic: assembler.add_masks})
        self._paths = _Cursor(bag, {chosen.path_topic: assembler.add_path})
        self._unread_path: Record | None = None
        self._path_due_ns = 0.0

    def jobs(self, on_image: Callable[[], object] = lambda: None) -> Iterator[Job]:
        previous_ns = 0
        for recorded_ns, image in self._images(on_image):
            yield from self._corrections(recorded_ns)
            jumped = stamp_ns(image) < previous_ns - JUMP_NS
            previous_ns = stamp_ns(image)
            yield from self._join(image, recorded_ns, catch_up=jumped)
        yield from self._corrections(float("inf"))

    def _images(self, on_image: Callable[[], object]) -> Iterator[tuple[int, Message]]:
        topic, recorded_ns = self.survey.settings.image_topic, 0
        feed = ImageFeed(topic, self.assembler.health)
        for record in self._bag.records({topic}):
            recorded_ns = record.recorded_ns
            yield from ((recorded_ns, image) for image in feed.images(record.message()))
            on_image()
        yield from ((recorded_ns, image) for image in feed.finish())

    def _join(self, image: Message, recorded_ns: int, catch_up: bool) -> Iterator[Job]:
        for stream, cursor in self._cursors.items():
            while cursor.step(recorded_ns + (0 if catch_up else _LEAD_NS[stream])):
                pass
        self.assembler.add_image(image)
        yield from self.assembler.poll()
        while self.assembler.waiting:
            awaited = self._cursors.get(self.assembler.awaited or "")
            more = awaited is not None and awaited.step(recorded_ns + READ_AHEAD_NS)
            yield from self.assembler.poll(give_up=not more)

    def _corrections(self, until_ns: float) -> Iterator[Job]:
        while self._masks.step(until_ns):
            yield from self.assembler.poll()
        while record := self._paths.take(until_ns):
            self._unread_path = record
        if until_ns >= self._path_due_ns and self._paths.deliver(self._unread_path):
            self._unread_path, self._path_due_ns = None, until_ns + PATH_PERIOD_NS
            yield from self.assembler.poll()
