"""What all commands share: the version, and output that nobody reads."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from objectsplat_ros.cli import main

ROOT = Path(__file__).parents[2]


def test_the_version_is_the_packages(capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["--version"])
    version = ElementTree.parse(ROOT / "package.xml").findtext("version")
    assert (stopped.value.code, capsys.readouterr().out) == (0, f"objectsplat {version}\n")


@pytest.mark.parametrize("argument", ["settings", "--version"], ids=["long", "short"])
def test_a_reader_that_has_left_is_no_fault(argument):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "objectsplat_ros", argument]
    result = subprocess.run(command, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")
