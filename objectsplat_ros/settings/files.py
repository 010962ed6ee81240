"""YAML settings files: nested, dotted, or in the form of ROS parameter files."""

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.overlays import find_overlay

MAX_BYTES = 1 << 20
MAX_ENTRIES = 20_000  # with MAX_DEPTH, this stops aliases that expand without end
MAX_DEPTH = 16
_OUR_NODES = re.compile(r"\*|objectsplat|(^|/)(mapper|segmenter)$")
_READ_BY_ROS = ("use_sim_time", "qos_overrides")

Keys = tuple[str, ...]


def read_settings_file(path: Path) -> list[tuple[str, object, int]]:
    """Dotted name, text and line of each entry.

    Values stay text until their declared type is known, because YAML's own guesses are wrong for
    `1e-2`, `no` and `007`. A file shared with other nodes gives only the sections of ours.
    """
    entries = []
    for keys, node in _leaves(_compose(path), (), path):
        entries.append((keys, node))
        if len(entries) > MAX_ENTRIES:
            raise UserError(f"{path} has over {MAX_ENTRIES} entries. Give a settings file.")
    named = [(*_split(keys), node) for keys, node in entries]
    nodes = {section for section, _, _ in named if section}
    ours = {name for name in nodes if len(nodes) == 1 or _OUR_NODES.search(name)}
    if nodes and not ours:
        raise UserError(f"{path} has sections for other nodes only. Put ours under /**.")
    lines: dict[tuple[str, str], int] = {}
    settings = []
    for section, name, node in named:
        if not name or (section and section not in ours) or name.split(".")[0] in _READ_BY_ROS:
            continue
        line = node.start_mark.line + 1
        if (section, name) in lines:
            raise UserError(
                f"{path}, line {line}: {name} is already set on line {lines[section, name]}. "
                "Remove one of the two."
            )
        lines[section, name] = line
        settings.append((name, _text(node), line))
    return settings


def _compose(path: Path) -> yaml.Node | None:
    try:
        with find_overlay(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UserError(f"{path} is larger than {MAX_BYTES >> 20} MB. Give a settings file.")
        return yaml.compose(content, yaml.SafeLoader)
    except OSError as error:
        raise UserError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = "it has a no-break space" if "\xa0".encode() in content else error.problem
        raise UserError(f"{path}, line {line}: not valid YAML: {cause}.") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply. Give a settings file.") from None


def _leaves(node: yaml.Node | None, keys: Keys, path: Path) -> Iterator[tuple[Keys, yaml.Node]]:
    if node is None:
        return
    if len(keys) > MAX_DEPTH:
        raise UserError(f"{path} is nested too deeply. Give a settings file.")
    if isinstance(node, yaml.MappingNode) and node.value:
        for key, value in node.value:
            yield from _leaves(value, (*keys, str(_text(key))), path)
    elif keys or _is_empty(node):
        yield keys, node
    else:
        raise UserError(f"{path} holds no settings. Write them as `map.voxel_m: 0.04`.")


def _split(keys: Keys) -> tuple[str, str]:
    """The node that an entry is for, which is empty in a plain file, and its dotted name."""
    if "ros__parameters" not in keys:
        return "", ".".join(keys)
    at = keys.index("ros__parameters")
    return "/".join(keys[:at]), ".".join(keys[at + 1 :])


def _is_empty(node: yaml.Node) -> bool:
    return node.tag.endswith(":null") or node.value == []


def _text(node: yaml.Node) -> object:
    """Lists, which no setting takes, become a stand-in that every declaration refuses."""
    if _is_empty(node):
        return ""
    return node.value if isinstance(node, yaml.ScalarNode) else [...]
