"""Definitions of the messages that we read, so that a bag need not carry its own."""

from functools import cache

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from objectsplat_ros.sensors.video import VIDEOS

TRANSFORMS = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
POSES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
)
PATHS = ("nav_msgs/msg/Path",)
LABELS = ("vision_msgs/msg/LabelInfo",)

_MORE = dict.fromkeys(TRANSFORMS, "geometry_msgs/TransformStamped[] transforms") | {
    "vision_msgs/msg/VisionClass": "uint16 class_id\nstring class_name",
    LABELS[0]: "std_msgs/Header header\nVisionClass[] class_map\nfloat32 threshold",
    VIDEOS[0]: "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\n"
    "uint8 flags\nbool is_bigendian\nuint8[] data",
    VIDEOS[1]: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
}


@cache
def typestore(ros1: bool = False) -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name, definition in _MORE.items():
        if name not in store.types:
            store.register(get_types_from_msg(definition, name))
    return store
