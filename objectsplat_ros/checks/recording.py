"""Checks of a bag: topics, calibration, transform chain, clocks, and what its keyframes show."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from objectsplat_ros.checks.finding import Finding
from objectsplat_ros.checks.motion import Motion
from objectsplat_ros.core.frames import Frame
from objectsplat_ros.core.selection import KeyframeSelector
from objectsplat_ros.errors import UserError
from objectsplat_ros.recordings.bags import Bag
from objectsplat_ros.recordings.replay import Replay
from objectsplat_ros.sensors.messages import SECOND_NS, stamp_ns
from objectsplat_ros.settings.tree import Settings

MAX_KEYFRAMES = 300
CLOCK_SAMPLES = 50

_SUBJECTS = dict.fromkeys(("uncalibrated", "distortion_model", "image_size"), "calibration")
_SUBJECTS |= dict.fromkeys(
    ("no_pose", "pose_gap", "invalid_pose", "body_frame", "two_publishers"), "transforms"
)
_SUBJECTS |= dict.fromkeys(("out_of_order", "time_jump"), "clocks")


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
    motion, jumps = Motion(replace(settings, input=replay.survey.settings)), 0
    warnings: dict[str, None] = {}
    for job in replay.jobs():
        if isinstance(item := job.decode(), Frame):
            motion.add(item)
        elif job.kind == "jump":
            motion.end_run()
            jumps += 1
        warnings |= dict.fromkeys(replay.assembler.warnings())
        if motion.keyframes == MAX_KEYFRAMES:
            yield Finding("skip", "bag", f"Only its first {MAX_KEYFRAMES} keyframes are checked.")
            break
    motion.end_run()
    health = replay.assembler.health
    for reason, count in health.drops.most_common():
        text = f"{count} of {health.received['image']} images dropped. {health.explain(reason)}"
        yield Finding("warn" if motion.last else "FAIL", _SUBJECTS.get(reason, "images"), text)
    yield from (Finding("warn", "inputs", text) for text in warnings)
    yield _clocks(bag, replay)
    if jumps:
        yield Finding("warn", "clocks", "Time jumps back, as in a replay that loops.")
    if motion.last is not None:
        yield Finding("ok", "transforms", " -> ".join(replay.survey.chain))
        yield from _with_camera(motion.findings(), motion.last)


def _with_camera(findings: Iterator[Finding], frame: Frame) -> Iterator[Finding]:
    """The line on the calibration also gives its numbers, and warns of impossible ones."""
    camera = frame.camera
    view_deg = np.degrees(2 * np.arctan(camera.width / 2 / camera.fx))
    text = (
        f"{camera.width}x{camera.height}, fx {camera.fx:.1f}, fy {camera.fy:.1f}, "
        f"centre ({camera.cx:.1f}, {camera.cy:.1f}), {view_deg:.0f} degrees wide"
    )
    usual = 10 < view_deg < 160 and 0 < camera.cx < camera.width and 0 < camera.cy < camera.height
    for finding in findings:
        if finding.subject != "calibration":
            yield finding
        elif usual or finding.level in ("warn", "FAIL"):
            yield finding._replace(text=f"{text}. {finding.text}")
        else:
            yield Finding("warn", "calibration", f"{text}. That is unusual: check the calibration.")


def _clocks(bag: Bag, replay: Replay) -> Finding:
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
    if len(delays_s) < 2:
        return Finding("skip", "clocks", "Not checked: there is only one stream of stamps.")
    text = "Recorded after their stamps by: "
    text += ", ".join(f"{topic} {delay_s:.3f} s" for topic, delay_s in delays_s.items())
    if np.ptp(list(delays_s.values())) > chosen.max_wait_s:
        advice = "Synchronise the clocks, or set input.time_offset_s; live, raise input.max_wait_s."
        return Finding("warn", "clocks", f"{text}. {advice}")
    return Finding("ok", "clocks", text)
