"""Settings from profiles, files and flags."""

from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from objectsplat_ros.commands.settings import reference
from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.load import describe, find, flatten, load_settings
from objectsplat_ros.settings.tree import PROFILES, Settings

ROOT = Path(__file__).parents[2]
OVERLAYS = ("realsense", "usb_camera", "tabletop", "cpu_robot")


@pytest.fixture
def load(tmp_path):
    def load_text(text, encoding="utf-8", **options):
        (tmp_path / "robot.yaml").write_bytes(text.encode(encoding))
        return load_settings(files=[tmp_path / "robot.yaml"], **options)

    return load_text


@pytest.mark.parametrize("profile", PROFILES)
def test_every_default_is_valid_and_round_trips_as_text(profile):
    values = flatten(load_settings(profile))
    assert values == {each.name: each.default_in(profile) for each in describe()} | {
        "profile": profile
    }
    as_text = {name: str(value) for name, value in values.items()}
    assert flatten(load_settings(overrides=as_text)) == values


@pytest.mark.parametrize(
    "text",
    [
        "map:\n  voxel_m: 0.01\n  max_range_m: 2.0\n  memory_mb: 100\n",
        "map.voxel_m: 1e-2\nmap.max_range_m: 2\nmap.memory_mb: 100.0\nobjects:\n",
        "\ufeffmap:\r\n  voxel_m: '0.01'\r\n\r\n  max_range_m: 2 # m\r\nmap.memory_mb: 1e2",
        "/**:\n  ros__parameters:\n    use_sim_time: true\n"
        "    map: {voxel_m: .01, max_range_m: 2., memory_mb: 100}\n",
        "amcl:\n  ros__parameters: {alpha1: 0.2}\nrobot:\n  mapper:\n    ros__parameters:\n"
        "      {map.voxel_m: 0.01, map.max_range_m: 2, map.memory_mb: 100}\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_every_form_of_file_gives_the_same_settings(load, text, encoding):
    expected = {"map.voxel_m": 0.01, "map.max_range_m": 2.0, "map.memory_mb": 100}
    loaded = load(text.lstrip("\ufeff") if encoding == "utf-16" else text, encoding)
    assert loaded == load_settings(overrides=expected)
    assert (type(loaded.map.max_range_m), type(loaded.map.memory_mb)) == (float, int)


def test_text_stays_text(load):
    loaded = load("input: {map_frame: no, odom_frame: 007}")
    assert (loaded.input.map_frame, loaded.input.odom_frame) == ("no", "007")


def test_later_sources_win_and_a_file_may_choose_the_profile(load):
    loaded = load("map.voxel_m: 0.1\nprofile: Realtime", overrides={"map.voxel_m": 0.2})
    assert loaded == load_settings("realtime", overrides={"map.voxel_m": 0.2})
    assert load("# nothing\n") == load("---\n") == Settings()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("map:\n  voxel_size: 0.02", r"line 2: .*nearest is map\.voxel_m"),
        ("voxel_m: 0.02", r"nearest is map\.voxel_m"),
        ("map: {voxel_m: 0.02}\nmap.voxel_m: 0.03", "line 2: .* already set on line 1"),
        ("map.voxel_m: 4", "a number from"),
        ("map.voxel_m: 0,02", "cannot be '0,02'"),
        ("map.voxel_m: nan", "a number from"),
        ("map.voxel_m: [1, 2]", "a number from"),
        ("map.memory_mb: 1.5", "whole number"),
        ("input.use_depth: maybe", "true or false"),
        ("device: gpu", "one of auto, cpu, cuda"),
        ("planning: {band_low_m: 2, band_high_m: 1}", "band is empty"),
        ("map:\n\tvoxel_m: 0.02", "line 2: not valid YAML"),
        ("profile:\xa0realtime\ndevice: cpu", "no-break space"),
        ("just some words", "holds no settings"),
        ("a: &a {b: *a}", "nested too deeply"),
        pytest.param("#" * 2**21, "larger than", id="huge"),
    ],
)
def test_mistakes_are_refused_in_one_line(load, text, message):
    with pytest.raises(UserError, match=message) as refusal:
        load(text)
    assert "\n" not in str(refusal.value)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from(describe()), st.text() | st.floats() | st.integers() | st.booleans())
def test_any_value_is_refused_or_is_of_the_declared_type(declaration, value):
    try:
        parsed = declaration.parse(value)
    except UserError as error:
        assert declaration.name in str(error)
    else:
        assert type(parsed) is type(declaration.default)


@pytest.mark.parametrize("name", OVERLAYS)
def test_overlays_load_and_have_the_types_that_ros_expects(name):
    path = ROOT / f"config/{name}.yaml"
    assert load_settings(files=[path]) != Settings()
    for group, members in yaml.safe_load(path.read_text())["/**"]["ros__parameters"].items():
        for member, value in members.items() if isinstance(members, dict) else ():
            assert type(value) is type(find(f"{group}.{member}").default)


def test_the_reference_page_is_current():
    page = (ROOT / "docs/settings.md").read_text()
    assert page == reference(), "run `objectsplat settings > docs/settings.md`"
