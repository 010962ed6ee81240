"""Small voxels are refused by what the camera sees, not by the settings alone."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import mapping, scenes

from objectsplat_ros.errors import UserError
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.settings.extent import check_extent
from objectsplat_ros.settings.load import load_settings
from objectsplat_ros.settings.mapping import MapSettings

CORRIDOR = scenes.Scene(replace(scenes.ROOM, low=(-1, -1, 0), high=(30, 1, 2.5)), ())
(AHEAD,) = mapping.frames([scenes.look_at((0, 0, 1), (1, 0, 1))], CORRIDOR)


def test_two_millimetres_in_a_corridor_are_refused_before_any_is_filled():
    mapper = Mapper(mapping.settings(map__voxel_m=0.002))
    with pytest.raises(UserError, match=r"at least 0\.007, or lower map\.max_range_m to 2\.5"):
        mapper.add_frame(AHEAD)
    assert not len(mapper.map.anchors())


def test_what_the_refusal_advises_and_the_overlays_are_accepted():
    overlays = (Path(__file__).parents[2] / "config").glob("*.yaml")
    advised = MapSettings(voxel_m=0.007), MapSettings(voxel_m=0.002, max_range_m=2.5)
    furthest = MapSettings(max_range_m=50.0)
    for settings in (*advised, furthest, *(load_settings(files=[each]).map for each in overlays)):
        assert check_extent(torch.tensor(AHEAD.depth_m) * 10, settings) is None


def test_two_millimetres_at_arms_length_need_no_shorter_range():
    depth_m = torch.full((48, 64), 0.4)
    depth_m[:2] = 6  # a glimpse of the room
    assert check_extent(depth_m, MapSettings(voxel_m=0.002)) is None
