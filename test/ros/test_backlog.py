import numpy as np

from objectsplat_ros.ros.backlog import Backlog
from objectsplat_ros.sensors.assembler import Job


def filled(size, *jobs):
    backlog = Backlog(size)
    for kind, stamp_ns in jobs:
        backlog.put(Job(kind, stamp_ns, lambda: None))
    return backlog


def drained(backlog):
    return [(job.kind, job.stamp_ns) for job, _ in iter(backlog.take, None)]


def test_effort_gives_way_before_any_keyframe_is_skipped():
    backlog = filled(8, *(("frame", stamp) for stamp in range(8)))
    assert [effort for _, effort in iter(backlog.take, None)] == [0, 0, 0, 0, 0.25, 0.5, 0.75, 1]
    assert backlog.skipped == 0


def test_a_full_queue_is_thinned_evenly_with_its_masks():
    backlog = filled(8, *((kind, stamp) for stamp in range(100) for kind in ("frame", "masks")))
    jobs = drained(backlog)
    frames, masks = ([at for each, at in jobs if each == kind] for kind in ("frame", "masks"))
    assert (len(frames), frames[0], frames[-1], backlog.skipped) == (8, 0, 99, 92)
    assert np.diff(frames).max() <= 2 * 100 / 7
    assert masks == frames


def test_only_the_newest_route_waits():
    backlog = filled(8, ("route", 1), ("frame", 2), ("route", 3))
    assert drained(backlog) == [("frame", 2), ("route", 3)]


def test_a_jump_back_in_time_clears_the_queue():
    backlog = filled(8, ("frame", 8), ("masks", 8), ("jump", 1), ("frame", 1))
    assert drained(backlog) == [("jump", 1), ("frame", 1)]
