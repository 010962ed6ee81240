"""Objects and rooms as our own messages, and as boxes and names for RViz."""

from itertools import combinations, product

import numpy as np
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker

from objectsplat_ros import msg
from objectsplat_ros.core.snapshot import MapObject, Room
from objectsplat_ros.msg import Object
from objectsplat_ros.objectgs.colors import id_colors
from objectsplat_ros.ros.convert import common

_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_EDGES = np.concatenate([(a, b) for a, b in combinations(_CORNERS, 2) if (a != b).sum() == 1])


def message(item: MapObject) -> Object:
    return Object(
        id=int(item.id),
        kind=item.kind,
        name=item.name,
        score=float(item.score),
        pose=common.pose(item.map_from_box),
        size=common.vector(item.size_m),
        points=int(item.points),
        views=int(item.views),
        last_seen=common.stamp(item.last_seen_ns),
        rests_on=int(item.rests_on),
        inside=int(item.inside),
        room=int(item.room),
        room_name=item.room_name,
    )


def room_message(room: Room) -> msg.Room:
    return msg.Room(
        id=int(room.id),
        name=room.name,
        score=float(room.score),
        center=common.point(room.center),
        area_m2=float(room.area_m2),
        outline=[common.point([*xy, room.center[2]]) for xy in room.outline],
        neighbors=[int(each) for each in room.neighbors],
    )


def looks(item: Object) -> tuple:
    """All that its markers show."""
    return item.kind, item.name, item.pose, item.size


def markers(header: Header, item: Object, action: int = Marker.ADD) -> list[Marker]:
    """The box and the name, in namespaces by kind so that RViz can hide the structure."""
    box = Marker(header=header, ns=f"{item.kind} boxes", id=item.id, action=action)
    name = Marker(header=header, ns=f"{item.kind} names", id=item.id, action=action)
    if action == Marker.ADD:
        r, g, b = (id_colors(item.id) / 255).tolist()
        box.color = name.color = ColorRGBA(r=r, g=g, b=b, a=1.0)
        box.frame_locked = name.frame_locked = True
        size = common.xyz(item.size)
        box.type, box.pose, box.scale.x = Marker.LINE_LIST, item.pose, 0.01
        box.points = [common.point(end) for end in _EDGES * size]
        map_from_box = common.matrix(item.pose.position, item.pose.orientation)
        above_m = np.abs(map_from_box[2, :3]) @ size / 2 + 0.08
        name.type, name.text, name.scale.z = Marker.TEXT_VIEW_FACING, f"{item.name} {item.id}", 0.1
        name.pose.position = common.point(map_from_box[:3, 3] + (0, 0, above_m))
    return [box, name]
