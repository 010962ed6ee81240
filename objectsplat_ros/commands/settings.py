"""List every setting, with its default and valid values, as Markdown."""

import argparse
import json
from itertools import groupby

from objectsplat_ros.settings.load import Declaration, describe

_INTRODUCTION = """\
# Settings

`objectsplat settings` prints this page from the declarations in `objectsplat_ros/settings/`.

A setting has one dotted name, which serves as `--set map.voxel_m=0.02`, as a key in a file given to
`--config`, and as a ROS parameter. Later sources win: the profile's defaults, each file in turn,
then the flags. An unknown name, a value out of range or a key given twice is refused.

```yaml
/**:                    # these two lines let the nodes read the file too;
  ros__parameters:      # --config takes it with or without them
    profile: realtime
    map:
      voxel_m: 0.02
    input.image_topic: /camera/color/image_raw
```

Of a file with sections for several nodes, `--config` reads those with a wildcard and those named
`mapper`, `segmenter` or with `objectsplat` in the name. A file may have 1 MB.
`config/` has overlays to start from: `realsense.yaml`, `usb_camera.yaml`, `tabletop.yaml` and
`cpu_robot.yaml`. They are installed with the package, and found by name from any folder.
"""


def _row(each: Declaration) -> str:
    default = f"`{json.dumps(each.default)}`"
    if each.realtime is not None:
        default += f", realtime `{json.dumps(each.realtime)}`"
    return f"| `{each.name}` | {default} | {each.valid_values} | {each.description} |"


def reference() -> str:
    lines = [_INTRODUCTION]
    for group, members in groupby(describe(), lambda each: each.name.rpartition(".")[0]):
        lines += [f"## {group or 'General'}\n", "| Name | Default | Values | Meaning |"]
        lines += ["|---|---|---|---|", *map(_row, members), ""]
    return "\n".join(lines)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command takes none."""


def run(args: argparse.Namespace) -> None:
    print(reference(), end="")
