"""Questions to the map, and edits of it. Each function runs on the mapping thread."""

from collections.abc import Callable
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped

from objectsplat_ros.errors import UserError
from objectsplat_ros.goals.approach import approach
from objectsplat_ros.ros.convert import cloud, common, images, mesh, objects
from objectsplat_ros.ros.worker import Worker
from objectsplat_ros.srv import (
    ApproachObject,
    FindObjects,
    GetDistances,
    GetObject,
    MapFile,
    MergeObjects,
    RecolorObject,
    RemoveObject,
    RenameObject,
)
from objectsplat_ros.surface.distance import box_points


def find_objects(worker: Worker, request: Any, response: Any) -> None:
    by_id = {item.id: item for item in worker.mapper.map.objects()}
    found = [(i, score) for i, score in worker.mapper.map.find(request.text) if i in by_id]
    response.header = worker.header()
    response.objects = [objects.message(by_id[i]) for i, _ in found]
    response.scores = [float(score) for _, score in found]
    pictures = worker.mapper.map.pictures(i for i, _ in found[: request.pictures])
    response.pictures = [images.picture_message(picture) for picture in pictures]


def get_object(worker: Worker, request: Any, response: Any) -> None:
    """An id that has been merged away gives the object that it is now part of."""
    wanted = int(worker.mapper.map.labels.resolve(np.array([request.id], np.uint32))[0])
    item = next((item for item in worker.mapper.map.objects() if item.id == wanted), None)
    if item is None:
        raise UserError(f"The map has no object {request.id}. The topic `objects` lists them.")
    chunk = worker.mapper.map.object_chunk(wanted)
    response.header = worker.header()
    response.object = objects.message(item)
    response.mesh = mesh.chunk_message((0, 0, 0), chunk.mesh)
    response.cloud = cloud.message(response.header, [cloud.pack(chunk.cloud)])
    response.picture = images.picture_message(next(worker.mapper.map.pictures([wanted])))


def approach_object(worker: Worker, request: Any, response: Any) -> None:
    if bool(request.id) == bool(request.text):
        raise UserError("Name the object by its id or by a text, and not by both.")
    start_xy, radius_m = list(request.start) or None, request.radius_m or None
    item, goals = approach(worker.mapper.map, request.id or request.text, start_xy, radius_m)
    response.header = worker.header()
    response.object = objects.message(item)
    # With no stamp, Nav2 takes the latest transform. The map's may be older than TF remembers.
    header = common.header(worker.mapper.map.map_frame, 0)
    response.poses = [PoseStamped(header=header, pose=common.pose(g.map_from_base)) for g in goals]
    response.distances_m = [goal.distance_m for goal in goals]
    response.travels_m = [goal.travel_m for goal in goals]
    response.route = [common.point(xyz) for xyz in goals[0].route]


def remove_object(worker: Worker, request: Any, response: Any) -> None:
    worker.mapper.map.remove_object(request.id)
    worker.changed()


def recolor_object(worker: Worker, request: Any, response: Any) -> None:
    worker.mapper.map.recolor_object(request.id, tuple(request.rgb.tolist()))
    worker.changed()


def rename_object(worker: Worker, request: Any, response: Any) -> None:
    worker.mapper.map.rename_object(request.id, request.name)
    worker.changed()


def merge_objects(worker: Worker, request: Any, response: Any) -> None:
    response.id = worker.mapper.map.merge_objects(request.ids)
    worker.changed()


def get_distances(worker: Worker, request: Any, response: Any) -> None:
    if len(request.points) % 3:
        raise UserError(f"points has {len(request.points)} numbers. Give x, y, z for each point.")
    points = np.reshape(request.points, (-1, 3))
    if not len(points):
        low, high = common.xyz(request.box_min), common.xyz(request.box_max)
        points, shape = box_points(low, high, request.box_step_m)
        response.box_shape = np.array(shape, np.uint32)
    distances_m, gradients, known = worker.mapper.distances(points)
    response.header = worker.header()
    common.fill(response.distances_m, distances_m)
    common.fill(response.gradients, gradients)
    common.fill(response.known, known)


def save(worker: Worker, request: Any, response: Any) -> None:
    worker.save(request.path)


SERVICES: dict[Callable[[Worker, Any, Any], None], type] = {
    find_objects: FindObjects,
    get_object: GetObject,
    approach_object: ApproachObject,
    remove_object: RemoveObject,
    recolor_object: RecolorObject,
    rename_object: RenameObject,
    merge_objects: MergeObjects,
    get_distances: GetDistances,
    save: MapFile,
}
