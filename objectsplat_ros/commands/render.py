"""Render colour, depth and ids of a saved result from any pose.

Writes color.png, depth.png (uint16 millimetres), ids.tiff (int32) and ids.png (each object in its
colour, with its name and id). Poses are of an optical frame (x right, y down, z forward) in the
map's frame.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from objectsplat_ros.errors import UserError
from objectsplat_ros.saved import add_result_arguments, objects_by_id, open_result

if TYPE_CHECKING:
    import numpy as np

    from objectsplat_ros.core.camera import Pinhole

MAX_PIXELS = 1920 * 1080
_DEFAULT_CAMERA = [640, 480, 500, 500, 319.5, 239.5]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to write to")
    view = parser.add_mutually_exclusive_group(required=True)
    view.add_argument(
        "--pose", type=float, nargs=7, metavar=("X", "Y", "Z", "QX", "QY", "QZ", "QW")
    )
    view.add_argument(
        "--look",
        type=float,
        nargs=6,
        metavar=("X", "Y", "Z", "AT_X", "AT_Y", "AT_Z"),
        help="an upright camera at the first point that looks at the second",
    )
    view.add_argument("--keyframe", type=int, metavar="N", help="from a keyframe's pose and camera")
    parser.add_argument(
        "--camera",
        type=float,
        nargs=6,
        metavar=("WIDTH", "HEIGHT", "FX", "FY", "CX", "CY"),
        help=f"default: {' '.join(map(str, _DEFAULT_CAMERA))}",
    )
    parser.add_argument("--only", type=int, nargs="+", metavar="ID", help="other ids become 0")
    parser.add_argument("--no-labels", action="store_true", help="write no text on ids.png")


def run(args: argparse.Namespace) -> None:
    import cv2
    import numpy as np

    from objectsplat_ros.results.id_picture import id_picture

    camera = _camera(args.camera or _DEFAULT_CAMERA)
    map_from_camera = _pose(args) if args.keyframe is None else None
    scene = open_result(args)
    if map_from_camera is None:
        entries = list(scene.keyframes.entries.values())
        if not 0 <= args.keyframe < len(entries):
            raise UserError(f"The map has {len(entries)} keyframes. Count them from 0.")
        camera = camera if args.camera else entries[args.keyframe].camera
        map_from_camera = entries[args.keyframe].world_from_camera.copy()
        map_from_camera[:3, 3] += scene.placement.origin

    color, depth_m, ids = scene.render(camera, map_from_camera)
    if args.only:
        ids = ids * np.isin(ids, [found.id for found in objects_by_id(scene, args.only)])
    names = {found.id: found.name for found in scene.objects()}
    images = {
        "color.png": color[..., ::-1],
        "depth.png": np.rint(depth_m * 1000).clip(0, 65535).astype(np.uint16),
        "ids.png": id_picture(ids, {} if args.no_labels else names)[..., ::-1],
        "ids.tiff": ids.astype(np.int32),
    }
    args.out.mkdir(parents=True, exist_ok=True)
    for name, image in images.items():
        (args.out / name).write_bytes(cv2.imencode(Path(name).suffix, image)[1].tobytes())
    print(f"Rendered {np.count_nonzero(np.unique(ids))} objects to {args.out}")


def _camera(values: list[float]) -> "Pinhole":
    import numpy as np

    from objectsplat_ros.core.camera import Pinhole

    width, height, *lens = values
    if not np.isfinite(values).all() or min(values[:4]) < 1 or width * height > MAX_PIXELS:
        raise UserError(
            f"--camera is out of range. Give sizes and focal lengths of at least 1, in pixels, "
            f"and at most {MAX_PIXELS} pixels in all."
        )
    return Pinhole(round(width), round(height), *lens)


def _pose(args: argparse.Namespace) -> "np.ndarray":
    import numpy as np

    from objectsplat_ros.core import rigid

    values = np.array(args.pose or args.look)
    forward = values[3:] if args.pose else values[3:] - values[:3]
    if not np.isfinite(values).all() or np.linalg.norm(forward) < 1e-6:
        raise UserError(
            "The view has no direction. Give a unit quaternion, or two distinct points."
        )
    if args.pose:
        return rigid.from_parts(values[:3], values[3:])
    right = np.cross(forward, (0, 0, 1) if forward[:2].any() else (0, 1, 0))
    axes = np.column_stack([right, np.cross(forward, right), forward])
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = axes / np.linalg.norm(axes, axis=0), values[:3]
    return pose
