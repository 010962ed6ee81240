"""The memory budget, and keyframes that would otherwise pile up."""

import numpy as np
import pytest
from support import mapping
from support.mapping import SCENE, feed, frames, in_box, mapped, slide, whole
from support.scenes import Box, Scene, look_at

from objectsplat_ros.core.frames import Route
from objectsplat_ros.errors import UserError
from objectsplat_ros.map.keyframe_store import CROWD
from objectsplat_ros.mapper import Mapper


def test_a_long_corridor_under_a_small_budget_loses_nothing(tmp_path):
    corridor = Scene(Box((-2.01, -0.81, 0.01), (40.01, 0.81, 2.41)), ())
    out = [look_at((x, 0, 1.2), (x + 0.5, 1, 1.0)) for x in np.arange(0, 18, 0.75)]
    some = frames(out + out[::-1], corridor)
    tight = Mapper(mapping.settings(map__memory_mb=2, map__page_folder=str(tmp_path)))
    for frame in some:
        tight.add_frame(frame)
        assert tight.map.layers.memory.resident_bytes <= 2 << 20
    roomy = mapped(some)
    assert tight.map.layers.memory.pages.disk_bytes > 0 == roomy.map.layers.memory.pages.disk_bytes
    assert not list(tmp_path.iterdir())

    tight.save(tmp_path / "map.osplat")
    loaded = Mapper.load(tmp_path / "map.osplat", tight.settings)
    assert loaded.map.layers.memory.resident_bytes <= 2 << 20
    expected = whole(roomy)
    for chunk in (whole(tight), whole(loaded)):
        assert np.array_equal(chunk.cloud, expected.cloud)
        assert np.array_equal(chunk.mesh.vertices, expected.mesh.vertices)


def test_nothing_is_lost_when_pages_cannot_be_written(tmp_path):
    mapper = Mapper(mapping.settings(map__memory_mb=1, map__page_folder=str(tmp_path / "absent")))
    for frame in frames(slide(3)):
        with pytest.raises(UserError, match=r"absent: No such file.*map\.page_folder"):
            mapper.add_frame(frame)
    assert np.array_equal(whole(mapper).cloud, whole(mapped(frames(slide(3)))).cloud)


def test_a_day_in_one_place_keeps_few_keyframes_and_they_rebuild_the_present():
    pose, (low_box, tall_box) = slide()[4], SCENE.boxes
    mapper = mapped(frames([pose] * 3), SCENE)
    low_id = mapping.id_of(mapper, low_box)
    feed(mapper, frames([pose] * 24, first=3) + frames([pose] * 6, Scene(boxes=(low_box,)), 27))
    assert mapper.stats()["keyframes_kept"] == CROWD

    nudged = np.stack([mapping.motion(0.02) @ pose] * 33)
    mapper.correct_route(Route(np.arange(33) * mapping.STEP_NS, nudged))
    assert not in_box(whole(mapper).cloud["position"], tall_box).any()
    assert mapping.id_of(mapper, low_box) == low_id
