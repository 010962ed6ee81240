"""Write the mesh, points, splats and best picture of single objects from a saved result.

Each object gets a folder DIR/object_ID. Without --id or --text, every object is written.
"""

import argparse
import json
from pathlib import Path

from objectsplat_ros.errors import UserError
from objectsplat_ros.saved import add_result_arguments, objects_by_id, open_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to write to")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--id", type=int, nargs="+", action="extend", help="these objects")
    choice.add_argument("--text", help="the object that best fits this text")


def run(args: argparse.Namespace) -> None:
    from objectsplat_ros.results import ply
    from objectsplat_ros.results.folder import describe_object, join_chunks

    scene = open_result(args)
    if args.text is not None:
        if not (matches := scene.find(args.text)):
            raise UserError(f"Nothing fits {args.text!r}. `objectsplat query` lists the objects.")
        objects = objects_by_id(scene, [matches[0][0]])
    else:
        objects = objects_by_id(scene, args.id) if args.id else list(scene.objects())
    chunks = scene.object_chunks(found.id for found in objects)
    pictures = scene.pictures(found.id for found in objects)
    for found, parts, picture in zip(objects, chunks, pictures, strict=True):
        folder = args.out / f"object_{found.id}"
        folder.mkdir(parents=True, exist_ok=True)
        chunk = join_chunks([parts])
        anchors = scene.anchors(scene.labels.tiles_of(found.id))
        ply.write_mesh(folder / "mesh.ply", chunk.mesh)
        ply.write_cloud(folder / "cloud.ply", chunk.cloud)
        ply.write_splats(folder / "splats.ply", anchors[anchors["label"] == found.id])
        if picture:
            (folder / "picture.jpg").write_bytes(picture.jpeg())
        description = {"frame": scene.map_frame, **describe_object(found)}
        (folder / "object.json").write_text(json.dumps(description, indent=2) + "\n")
    print(f"Wrote {len(objects)} of {len(scene.objects())} objects to {args.out}")
