"""A page as one HTML file, which may run its own script and fetch nothing."""

import base64
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from string import Template

_PAGE = Path(__file__).with_name("page")


def assemble(name: str, **fields: str) -> str:
    """The layout, style and script of that name, with those of the 3D view. Fields are HTML."""
    layout, script, style = (
        "\n".join((_PAGE / file).read_text(encoding="utf-8") for file in files)
        for files in (
            [f"{name}.html"],
            ["orbit.js", "viewer.js", f"{name}.js"],
            ["viewer.css", f"{name}.css"],
        )
    )
    script_hash = as_base64(hashlib.sha256(script.encode()).digest())
    return Template(layout).substitute(fields, style=style, script=script, script_hash=script_hash)


def as_json(content: object) -> str:
    """For a script element, which no text in it can close."""
    return json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")


def as_css(rgb: Iterable[int]) -> str:
    return "#" + "".join(f"{value:02x}" for value in rgb)


def as_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
