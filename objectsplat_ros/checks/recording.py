"""Checks of a bag: topics, calibration, transform chain, clocks and parallax."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from objectsplat_ros import rigid
from objectsplat_ros.atlas.selection import KeyframeSelector
from objectsplat_ros.checks.finding import Finding
from objectsplat_ros.checks.motion import Agreement, compare
from objectsplat_ros.errors import UserError
from objectsplat_ros.frames import Frame
from objectsplat_ros.sensors.messages import SECOND_NS, stamp_ns
from objectsplat_ros.settings.tree import Settings
from objectsplat_ros.storage.bags import Bag
from objectsplat_ros.storage.replay import Replay

MAX_KEYFRAMES = 300
CLOCK_SAMPLES = 50
MAX_ERROR_DEG = 0.5
MIN_PARALLAX_DEG = 0.3

_SUBJECTS = dict.fromkeys(("uncalibrated", "distortion_model", "image_size"), "calibration")
_SUBJECTS |= dict.fromkeys(
    ("no_pose", "pose_gap", "invalid_pose", "body_frame", "two_publishers"), "transforms"
)
_SUBJECTS |= dict.fromkeys(("out_of_order", "time_jump"), "clocks")


@dataclass
class _Tour:
    """What the first keyframes of a bag showed."""

    last: Frame | None = None
    keyframes: int = 0
    with_depth: int = 0
    jumps: int = 0
    steps_m: list[float] = field(default_factory=list)
    agreements: list[Agreement] = field(default_factory=list)

    def add(self, frame: Frame) -> None:
        if self.last is not None:
            distance_m, _ = rigid.separation(self.last.odom_from_camera, frame.odom_from_camera)
            self.steps_m.append(distance_m)
            self.agreements += filter(None, [compare(self.last, frame)])
        self.last = frame
        self.keyframes += 1
        self.with_depth += frame.depth_m is not None


def check_recording(path: Path, settings: Settings) -> Iterator[Finding]:
    try:
        with Bag(path) as bag:
            yield Finding("ok", "bag", f"{bag.counts.total()} messages on {len(bag.types)} topics")
            yield from (Finding("warn", "bag", text) for text in bag.damage)
            yield from _check(bag, settings)
    except UserError as error:
        yield Finding("FAIL", "topics", str(error))


def _check(bag: Bag, settings: Settings) -> Iterator[Finding]:
    replay = Replay(bag, settings, KeyframeSelector(settings.map).accept)
    for role, name in replay.survey.choices().items():
        yield Finding("ok", "topics", f"{role}: {name}")
    yield from (Finding("warn", "topics", text) for text in replay.survey.warnings)
    tour = _Tour()
    warnings: dict[str, None] = {}
    for job in replay.jobs():
        if isinstance(item := job.decode(), Frame):
            tour.add(item)
        tour.jumps += job.kind == "jump"
        warnings |= dict.fromkeys(replay.assembler.warnings())
        if tour.keyframes == MAX_KEYFRAMES:
            break
    health = replay.assembler.health
    for reason, count in health.drops.most_common():
        text = f"{count} of {health.received['image']} images dropped. {health.explain(reason)}"
        yield Finding("warn" if tour.last else "FAIL", _SUBJECTS.get(reason, "images"), text)
    yield from (Finding("warn", "inputs", text) for text in warnings)
    yield from _clocks(bag, replay, tour)
    if tour.last is not None:
        yield _calibration(tour.last)
        yield Finding("ok", "transforms", " -> ".join(replay.survey.chain))
        yield from _parallax(tour, settings)


def _calibration(frame: Frame) -> Finding:
    camera = frame.camera
    view_deg = np.degrees(2 * np.arctan(camera.width / 2 / camera.fx))
    text = (
        f"{camera.width}x{camera.height}, fx {camera.fx:.1f}, fy {camera.fy:.1f}, "
        f"centre ({camera.cx:.1f}, {camera.cy:.1f}), {view_deg:.0f} degrees wide"
    )
    if 10 < view_deg < 160 and 0 < camera.cx < camera.width and 0 < camera.cy < camera.height:
        return Finding("ok", "calibration", text)
    return Finding("warn", "calibration", f"{text}. That is unusual: check the calibration.")


def _clocks(bag: Bag, replay: Replay, tour: _Tour) -> Iterator[Finding]:
    chosen = replay.survey.settings
    moving = [topic for topic in replay.survey.tf_topics if topic.endswith("/tf")]
    delays_s = {}
    for topic in filter(None, (chosen.image_topic, chosen.depth_topic, chosen.pose_topic, *moving)):
        delays = [
            (record.recorded_ns - stamp_ns(stamped)) / SECOND_NS
            for record in islice(bag.records({topic}), CLOCK_SAMPLES)
            if (message := record.message()) is not None
            for stamped in getattr(message, "transforms", [message])
        ]
        if delays:
            delays_s[topic] = float(np.median(delays))
    text = "Recorded after their stamps by: "
    text += ", ".join(f"{topic} {delay_s:.3f} s" for topic, delay_s in delays_s.items())
    if delays_s and np.ptp(list(delays_s.values())) > chosen.max_wait_s:
        advice = "Synchronise the clocks, or set input.time_offset_s; live, raise input.max_wait_s."
        yield Finding("warn", "clocks", f"{text}. {advice}")
    else:
        yield Finding("ok", "clocks", text)
    if tour.jumps:
        yield Finding("warn", "clocks", "Time jumps back, as in a replay that loops.")


def _parallax(tour: _Tour, settings: Settings) -> Iterator[Finding]:
    moves = np.sum(np.array(tour.steps_m) > settings.map.keyframe_distance_m / 2)
    parallaxes_deg, errors_deg = np.transpose(tour.agreements or [Agreement(0, 0)])
    # Turns between stretches of motion do no harm, so the better steps decide.
    parallax_deg, error_deg = np.quantile(parallaxes_deg, 0.8), np.median(errors_deg)
    text = (
        f"{tour.keyframes} keyframes over {sum(tour.steps_m):.2f} m, {tour.with_depth} with "
        f"depth; features move {parallax_deg:.1f} degrees in the larger steps"
    )
    if tour.with_depth:
        yield Finding("ok", "parallax", text)
    elif moves < 2:
        advice = "Without depth, the camera has to move and not only turn."
        yield Finding("FAIL", "parallax", f"{text}. {advice}")
    elif not tour.agreements:
        advice = "No features could be tracked: check light, focus and texture."
        yield Finding("warn", "parallax", f"{text}. {advice}")
    elif parallax_deg < MIN_PARALLAX_DEG:
        advice = "That is little: move closer, or raise map.keyframe_distance_m."
        yield Finding("warn", "parallax", f"{text}. {advice}")
    else:
        yield Finding("ok", "parallax", text)
    if tour.agreements:
        text = f"Features lie {error_deg:.2f} degrees from where the poses put them"
        if error_deg > MAX_ERROR_DEG:
            advice = "Check the camera's mount, input.camera_axes and input.time_offset_s."
            yield Finding("warn", "poses", f"{text}. {advice}")
        else:
            yield Finding("ok", "poses", text)
