from pathlib import Path

import pytest

from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.load import load_settings


@pytest.mark.parametrize("name", ["realsense.yaml", "config/realsense.yaml"])
def test_an_overlay_is_found_from_anywhere_and_the_users_own_file_wins(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert load_settings(files=[name]).map.max_range_m == 4
    Path("config").mkdir()
    Path(name).write_text("map.max_range_m: 3")
    assert load_settings(files=[name]).map.max_range_m == 3


def test_a_mistyped_folder_does_not_give_the_shipped_overlay(tmp_path):
    with pytest.raises(UserError, match="Cannot read"):
        load_settings(files=[tmp_path / "realsense.yaml"])
