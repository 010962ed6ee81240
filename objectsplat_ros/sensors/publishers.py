"""Two publishers of one transform, which show as a pose that leaps back and forth."""

import numpy as np

from objectsplat_ros.sensors.messages import SECOND_NS, PoseParts, Unusable
from objectsplat_ros.sensors.timeline import Timeline

AROUND = 40  # poses that are looked at, either side of the one in use
WITHIN_NS = 3 * SECOND_NS
MIN_LEAP = 0.04  # metres, or radians
MIN_RETURNS = 5
RETURN_NS = SECOND_NS // 4  # no robot is there and back so soon, again and again
LIKENESS = 0.3  # noise leaps too, but not by the same amount each time


def check_one_publisher(poses: Timeline[PoseParts | None], index: int, name: str) -> None:
    """Raises Unusable if the poses around an index alternate between two tracks."""
    span = slice(max(0, index - AROUND), index + AROUND)
    near = [
        (stamp_ns, parts)
        for stamp_ns, parts in zip(poses.stamps_ns[span], poses.values[span], strict=True)
        if parts and abs(stamp_ns - poses.stamps_ns[index]) <= WITHIN_NS
    ]
    if len(near) <= MIN_RETURNS + 1:
        return
    stamps_ns, parts = (np.array(column) for column in zip(*near, strict=True))
    # Twice a quaternion's change is its turn in radians; q and -q are one rotation.
    parts[:, 3:] *= np.where(parts[:, 3:] @ parts[0, 3:] < 0, -2, 2)[:, None]
    steps = np.diff(parts, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    leaps = np.flatnonzero(lengths > max(MIN_LEAP, lengths.max() / 2))
    back, there = leaps[1:], leaps[:-1]
    returns = np.linalg.norm(steps[back] + steps[there], axis=1) < LIKENESS * lengths[back]
    soon = stamps_ns[back] - stamps_ns[there] < RETURN_NS
    if (returns & soon).sum() >= MIN_RETURNS and returns.mean() > 0.7:
        apart_m = np.median(np.linalg.norm(steps[leaps, :3], axis=1))
        apart_deg = np.degrees(np.median(np.linalg.norm(steps[leaps, 3:], axis=1)))
        raise Unusable(
            "two_publishers",
            f"{name} has two publishers, {apart_m:.1f} m and {apart_deg:.0f} degrees apart: it "
            "leaps back and forth between them. Stop one, as by its setting publish_tf.",
        )
